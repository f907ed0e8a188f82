"""Moving between Arrow batches and the plain buffers of the native loops, without copying."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from tracereel._model.rows import ESTIMATED, ZONE_COLUMN_SIZES, ZoneColumns
from tracereel._model.schemas import SCHEMAS, nulls
from tracereel._model.values import fill_null

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_Item = TypeVar("_Item", bound=np.generic)
#: `numpy.typing.NDArray`, whose import would slow every start.
ArrayOf = np.ndarray[tuple[Any, ...], np.dtype[_Item]]
#: A NumPy array of any type.
NumpyArray = ArrayOf[Any]

#: The columns of `zones` that hold strings.
ZONE_TEXTS = ("name", "text", "args")
_ZONE_NUMBERS = ZoneColumns._fields[1:-1]


def to_numpy(array: pa.Array, null: int | None = None) -> NumpyArray:
    """An Arrow array of numbers or booleans, in NumPy. If it may have nulls, give their value."""
    if null is not None and array.null_count:
        array = fill_null(array, null)
    data = array.buffers()[1] or b""
    if array.type == pa.bool_():
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)].view(np.bool_)
    dtype = numpy_type(array.type)
    return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)


@functools.cache
def numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    """The dtype of Arrow's numbers or booleans. `to_pandas_dtype` needs pandas before Arrow 26."""
    if kind == pa.bool_():
        return np.dtype(np.bool_)
    letter = "f" if pa.types.is_floating(kind) else "i"
    letter = "u" if pa.types.is_unsigned_integer(kind) else letter
    return np.dtype(f"{letter}{kind.byte_width}")


def to_arrow(values: NumpyArray, valid: ArrayOf[np.bool_] | None = None) -> pa.Array:
    """Like `pa.array`, which would import pandas: see `values.py`."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else values
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    flags = data.flags
    buffers = [
        validity,
        pa.py_buffer(data if flags.c_contiguous and flags.aligned else data.copy()),
    ]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def appended(first: "ArrayLike", second: "ArrayLike") -> NumpyArray:
    """`np.append`, with Python's integers as 64 bits. From NumPy 2.6, that warns of a change."""
    return np.concatenate([np.asarray(first).ravel(), np.asarray(second).ravel()])


def take(batch: pa.RecordBatch, rows: NumpyArray) -> pa.RecordBatch:
    """Like `batch.take`, which is as slow on a column of nulls as on a full one."""

    def taken(column: pa.Array) -> pa.Array:
        if column.null_count == len(column):
            return nulls(len(rows), column.type)
        if not column.null_count and pa.types.is_integer(column.type):
            return to_arrow(to_numpy(column).take(rows))
        return column.take(to_arrow(rows))

    return pa.RecordBatch.from_arrays(list(map(taken, batch.columns)), schema=batch.schema)


def filter_rows(batch: pa.RecordBatch, keep: NumpyArray) -> pa.RecordBatch:
    return batch if keep.all() else batch.filter(to_arrow(keep))


def new_zone_columns(rows: int) -> ZoneColumns:
    # Arrow's allocator keeps its pages. Fresh ones from malloc would fault on every batch.
    buffers = [pa.allocate_buffer(rows * size) for size in ZONE_COLUMN_SIZES]
    pairs = zip(buffers, ZONE_COLUMN_SIZES, strict=True)
    return ZoneColumns(rows, *(np.frombuffer(buffer, f"i{size}") for buffer, size in pairs))


def zone_columns(batch: pa.RecordBatch) -> ZoneColumns:
    columns = [to_numpy(batch.column(name)) for name in ZoneColumns._fields[1:]]
    if (finished := batch.column("finished")).null_count:
        columns[-1] = np.where(_is_valid(finished), columns[-1], np.uint8(ESTIMATED))
    return ZoneColumns(batch.num_rows, *columns)


def _is_valid(array: pa.Array) -> ArrayOf[np.bool_]:
    """`array.is_valid()` would import pyarrow.compute."""
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def zone_batch(columns: ZoneColumns, texts: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """A batch of `zones`. Those of ZONE_TEXTS that `texts` lacks are null."""
    arrays = {name: to_arrow(getattr(columns, name)) for name in _ZONE_NUMBERS}
    is_call = columns.finished != ESTIMATED if columns.finished.max(initial=0) > 1 else None
    arrays["finished"] = to_arrow(columns.finished.view(np.bool_), is_call)
    for name in ZONE_TEXTS:
        arrays[name] = texts[name] if name in texts else nulls(columns.rows, pa.string())
    schema = SCHEMAS["zones"]
    return pa.RecordBatch.from_arrays([arrays[name] for name in schema.names], schema=schema)
