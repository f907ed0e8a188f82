"""Moving between Arrow batches and the plain buffers of the native loops, without copying."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._model.rows import BATCH_ROWS, ZONE_COLUMN_SIZES, ZoneColumns
from tracereel._model.schemas import SCHEMAS, nulls

ZONE_TEXTS = ("name", "text", "args")
_NUMBERS = ZoneColumns._fields[1:-1]


def to_numpy(array: Any, null: int | None = None) -> npt.NDArray[Any]:
    """An array of numbers or booleans. It has no nulls, or they become `null`."""
    if null is not None and array.null_count:
        array = array.fill_null(null)
    data = array.buffers()[1] or b""
    if array.type == pa.bool_():
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        return bits[array.offset : array.offset + len(array)].view(np.bool_)
    dtype = numpy_type(array.type)
    return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)


def numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    """Of numbers or booleans. Arrow's own `to_pandas_dtype` needs pandas before version 26."""
    if kind == pa.bool_():
        return np.dtype(np.bool_)
    letter = "f" if pa.types.is_floating(kind) else "i"
    letter = "u" if pa.types.is_unsigned_integer(kind) else letter
    return np.dtype(f"{letter}{kind.byte_width}")


def to_arrow(values: npt.NDArray[Any], valid: npt.NDArray[np.bool_] | None = None) -> Any:
    """Like `pa.array`, which would spend a third of a second importing pandas if it is there."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else values
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers: list[Any] = [validity, pa.py_buffer(np.require(data, requirements=["C", "A"]))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def take(batch: pa.RecordBatch, rows: npt.NDArray[Any]) -> pa.RecordBatch:
    """Like `batch.take`, which is as slow on a column of nulls as on a full one."""

    def taken(column: Any) -> Any:
        if column.null_count == len(column):
            return nulls(len(rows), column.type)
        if not column.null_count and pa.types.is_integer(column.type):
            return to_arrow(to_numpy(column).take(rows))
        return column.take(to_arrow(rows))

    return pa.RecordBatch.from_arrays(list(map(taken, batch.columns)), schema=batch.schema)


def concat(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Likewise for `pa.concat_batches`."""
    rows = sum(map(len, batches))
    columns = [
        nulls(rows, parts[0].type)
        if sum(part.null_count for part in parts) == rows
        else pa.concat_arrays(parts)
        for parts in zip(*(batch.columns for batch in batches), strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batches[0].schema)


def valid_utf8(kind: pa.DataType, offsets: npt.NDArray[Any], data: Any) -> Any:
    """An array of strings. Bytes that are not UTF-8 become escapes, such as \\xe9."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    strings = pa.Array.from_buffers(kind, len(offsets) - 1, buffers)
    try:
        strings.validate(full=True)
    except pa.ArrowInvalid:
        pairs = itertools.pairwise(offsets.tolist())
        return pa.array((str(data[a:b], "utf-8", "backslashreplace") for a, b in pairs), kind)
    return strings


def counter_columns(numbers: npt.NDArray[Any]) -> dict[str, Any]:
    """`value`, and for integers the columns that keep them exact."""
    columns = {"value": to_arrow(numbers.astype(np.float64))}
    if numbers.dtype.kind in "iu":
        is_signed = numbers <= np.iinfo(np.int64).max
        columns["int_value"] = to_arrow(numbers.astype(np.int64), is_signed)
        columns["uint_value"] = to_arrow(numbers.astype(np.uint64), ~is_signed)
    return columns


def new_zone_columns(rows: int) -> ZoneColumns:
    # Arrow's allocator keeps its pages. Fresh ones from malloc would fault on every batch.
    buffers: list[Any] = [pa.allocate_buffer(rows * size) for size in ZONE_COLUMN_SIZES]
    pairs = zip(buffers, ZONE_COLUMN_SIZES, strict=True)
    return ZoneColumns(rows, *(np.frombuffer(buffer, f"i{size}") for buffer, size in pairs))


def zone_columns(batch: pa.RecordBatch) -> ZoneColumns:
    return ZoneColumns(
        batch.num_rows, *(to_numpy(batch.column(name)) for name in ZoneColumns._fields[1:])
    )


def zone_batch(columns: ZoneColumns, texts: Mapping[str, Any]) -> pa.RecordBatch:
    arrays = {name: to_arrow(getattr(columns, name)) for name in _NUMBERS}
    arrays["finished"] = to_arrow(columns.finished.view(np.bool_))
    for name in ZONE_TEXTS:
        arrays[name] = texts[name] if name in texts else nulls(columns.rows, pa.string())
    schema = SCHEMAS["zones"]
    return pa.RecordBatch.from_arrays([arrays[name] for name in schema.names], schema=schema)


def rebatch(batches: Iterable[pa.RecordBatch], most_bytes: int) -> Iterator[pa.RecordBatch]:
    """The same rows, in batches of at most BATCH_ROWS rows and, where possible, `most_bytes`."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        for piece in _split(batch, most_bytes):
            if waiting and (rows + len(piece) > BATCH_ROWS or size + piece.nbytes > most_bytes):
                yield pa.concat_batches(waiting)
                waiting, rows, size = [], 0, 0
            waiting.append(piece)
            rows += len(piece)
            size += piece.nbytes
    if waiting:
        yield pa.concat_batches(waiting)


def _split(batch: pa.RecordBatch, most_bytes: int) -> Iterator[pa.RecordBatch]:
    if len(batch) > BATCH_ROWS or (len(batch) > 1 and batch.nbytes > most_bytes):
        middle = BATCH_ROWS if len(batch) > BATCH_ROWS else len(batch) // 2
        for start in range(0, len(batch), middle):
            yield from _split(batch.slice(start, middle), most_bytes)
    elif len(batch):
        yield batch


def slices_within(sizes: npt.NDArray[Any], most: int) -> Iterator[slice]:
    """Runs of rows whose sizes add up to at most `most`, unless one row alone is larger."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(ends):
        stop = max(
            start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + most, "right"))
        )
        yield slice(start, stop)
        start = stop


def distinct(values: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Like `np.unique`, which hashes, and is far slower on integers in order."""
    ordered = np.sort(values, kind="stable")
    return ordered.compress(np.diff(ordered, prepend=~ordered[:1]) != 0)


def runs(batch: pa.RecordBatch, column: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each run of rows that have the same integer in a column."""
    values = to_numpy(batch.column(column))
    starts = np.flatnonzero(np.diff(values, prepend=~values[:1])).tolist()
    for start, stop in itertools.pairwise([*starts, len(batch)]):
        yield int(values[start]), batch.slice(start, stop - start)


def groups(
    batches: Iterable[pa.RecordBatch], column: str
) -> Iterator[tuple[int, Iterator[pa.RecordBatch]]]:
    """Like `itertools.groupby`, for batches that are sorted by an integer column."""
    pieces = (run for batch in batches for run in runs(batch, column))
    for value, group in itertools.groupby(pieces, lambda run: run[0]):
        yield value, (piece for _, piece in group)


class BatchStream:
    """A table that DuckDB can scan any number of times, each time as a fresh stream."""

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        self._schema = schema
        self._batches = batches
        self.failure: BaseException | None = None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader: Any = pa.RecordBatchReader.from_batches(self._schema, self._scan())
        return reader.__arrow_c_stream__(requested_schema)

    def _scan(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches()
        # DuckDB would pass on only its text, and a bug of ours would seem a fault of the query.
        except (Exception, KeyboardInterrupt) as error:
            self.failure = error
            raise
