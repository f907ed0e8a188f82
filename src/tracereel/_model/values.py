"""Python's values as Arrow's, without pandas.

pyarrow imports pandas, where that is installed, whenever it converts a Python or NumPy value: in
`pa.array` and `pa.scalar`, and for such an argument of `take`, `fill_null` or a compute function.
That takes longer than reading most traces. So pyarrow gets only what this or `to_arrow` made.
"""

import functools
import itertools
import struct
from collections.abc import Iterable, Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

_INTEGER_CODES = {
    pa.int8(): "b",
    pa.int16(): "h",
    pa.int32(): "i",
    pa.int64(): "q",
    pa.uint8(): "B",
    pa.uint16(): "H",
    pa.uint32(): "I",
    pa.uint64(): "Q",
}
_OFFSET_CODES = {pa.string(): "i", pa.binary(): "i", pa.large_string(): "q", pa.large_binary(): "q"}
_USUAL_KINDS = {bool: pa.bool_(), int: pa.int64(), str: pa.string(), bytes: pa.binary()}
_LARGEST_EXACT_FLOAT = 2**53


class _Unusual(Exception):
    """Only pyarrow can say whether, and how, these values fit the type."""


def array_of(values: Iterable[Any], kind: pa.DataType) -> pa.Array:
    """Gives and raises what `pa.array` does."""
    values = values if isinstance(values, list) else list(values)
    try:
        return _packed(values, kind)
    except (_Unusual, struct.error, UnicodeEncodeError):
        return pa.array(values, kind)


def scalar_of(value: object, kind: pa.DataType | None = None) -> pa.Scalar:
    """Without a `kind`, the value must be a bool, an int, a str or bytes."""
    return array_of([value], _USUAL_KINDS[type(value)] if kind is None else kind)[0]


def fill_null(column: pa.Array, value: object) -> pa.Array:
    return column.fill_null(scalar_of(value, column.type)) if column.null_count else column


def repeated(value: object, count: int, kind: pa.DataType | None = None) -> pa.Array:
    return pa.repeat(scalar_of(value, kind), count)


def whole_column(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would call `pa.array` if there are no chunks."""
    return column.combine_chunks() if column.num_chunks else pa.nulls(0, column.type)


def table_of(batch: pa.RecordBatch) -> pa.Table:
    """`pa.table` would first ask whether the batch is a DataFrame."""
    return pa.Table.from_batches([batch])


def _packed(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    classes = frozenset(map(type, values))
    if classes <= {NoneType}:
        return pa.nulls(len(values), kind)
    filler = _filler(kind, classes)
    validity, children = None, None
    if NoneType in classes:
        validity = _bits([value is not None for value in values])
        values = [filler if value is None else value for value in values]
    if kind in _INTEGER_CODES:
        buffers = [_numbers(_INTEGER_CODES[kind], values)]
    elif kind in _OFFSET_CODES:
        buffers = _texts(_OFFSET_CODES[kind], values)
    elif kind == pa.bool_():
        buffers = [_bits(values)]
    elif kind == pa.float64():
        if any(abs(int(v)) > _LARGEST_EXACT_FLOAT for v in values if not isinstance(v, float)):
            raise _Unusual
        buffers = [_numbers("d", values)]
    else:
        buffers = [_offsets("i", values)]
        children = [_packed(list(itertools.chain.from_iterable(values)), kind.value_type)]
    return pa.Array.from_buffers(kind, len(values), [validity, *buffers], children=children)


@functools.cache
def _filler(kind: pa.DataType, classes: frozenset[type]) -> object:
    """What stands in the place of a null, if values of these classes plainly fit the type."""
    filler: object
    fitting: tuple[type, ...]
    if kind in _INTEGER_CODES:
        filler, fitting = 0, (int, np.integer)
    elif kind in (pa.string(), pa.large_string()):
        filler, fitting = "", (str,)
    elif kind in _OFFSET_CODES:
        filler, fitting = (b"", (bytes,)) if bytes in classes else ("", (str,))
    elif kind == pa.bool_():
        filler, fitting = False, (bool, np.bool_)
    elif kind == pa.float64():
        filler, fitting = 0.0, (float, int, np.integer)
    elif pa.types.is_list(kind):
        filler, fitting = (), (list, tuple)
    else:
        raise _Unusual
    is_bool_as_number = bool in classes and kind != pa.bool_()
    if is_bool_as_number or not all(issubclass(c, fitting) for c in classes - {NoneType}):
        raise _Unusual
    return filler


def _bits(flags: Sequence[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.array(flags, np.bool_), bitorder="little"))


def _numbers(code: str, numbers: Sequence[Any]) -> pa.Buffer:
    return pa.py_buffer(struct.pack(f"={len(numbers)}{code}", *numbers))


def _offsets(code: str, values: Sequence[Any]) -> pa.Buffer:
    return _numbers(code, list(itertools.accumulate(map(len, values), initial=0)))


def _texts(offset_code: str, texts: Sequence[Any]) -> list[pa.Buffer]:
    if isinstance(texts[0], str):
        if (joined := "".join(texts)).isascii():
            return [_offsets(offset_code, texts), pa.py_buffer(joined.encode())]
        texts = list(map(str.encode, texts))
    return [_offsets(offset_code, texts), pa.py_buffer(b"".join(texts))]
