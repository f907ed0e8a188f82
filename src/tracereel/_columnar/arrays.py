"""Making, joining, splitting and grouping Arrow arrays and batches."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import Buffer
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.schemas import nulls
from tracereel._model.values import array_of


def concat(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Like `pa.concat_batches`, which is as slow on a column of nulls as on a full one."""
    rows = sum(map(len, batches))
    columns = [
        nulls(rows, arrays[0].type)
        if sum(array.null_count for array in arrays) == rows
        else pa.concat_arrays(arrays)
        for arrays in zip(*(batch.columns for batch in batches), strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batches[0].schema)


def valid_utf8(kind: pa.DataType, offsets: NumpyArray, data: Buffer) -> pa.Array:
    """An array of strings. Bytes that are not UTF-8 become escapes, such as \\xe9."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    strings = pa.Array.from_buffers(kind, len(offsets) - 1, buffers)
    try:
        strings.validate(full=True)
    except pa.ArrowInvalid:
        pairs = itertools.pairwise(offsets.tolist())
        return array_of((str(data[a:b], "utf-8", "backslashreplace") for a, b in pairs), kind)
    return strings


def counter_columns(numbers: NumpyArray) -> dict[str, pa.Array]:
    """The columns of `counters` for these values: `value`, and those that keep integers exact."""
    columns = {"value": to_arrow(numbers.astype(np.float64))}
    if numbers.dtype.kind in "iu":
        is_signed = numbers <= np.iinfo(np.int64).max
        columns["int_value"] = to_arrow(numbers.astype(np.int64), is_signed)
        columns["uint_value"] = to_arrow(numbers.astype(np.uint64), ~is_signed)
    return columns


def rebatch(batches: Iterable[pa.RecordBatch], most_bytes: int) -> Iterator[pa.RecordBatch]:
    """The same rows, in batches of at most BATCH_ROWS rows and, where possible, `most_bytes`."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for whole in batches:
        for batch in _split(whole, most_bytes):
            if waiting and (rows + len(batch) > BATCH_ROWS or size + batch.nbytes > most_bytes):
                yield pa.concat_batches(waiting)
                waiting, rows, size = [], 0, 0
            waiting.append(batch)
            rows += len(batch)
            size += batch.nbytes
    if waiting:
        yield pa.concat_batches(waiting)


def _split(batch: pa.RecordBatch, most_bytes: int) -> Iterator[pa.RecordBatch]:
    if len(batch) > BATCH_ROWS or (len(batch) > 1 and batch.nbytes > most_bytes):
        step = BATCH_ROWS if len(batch) > BATCH_ROWS else len(batch) // 2
        for start in range(0, len(batch), step):
            yield from _split(batch.slice(start, step), most_bytes)
    elif len(batch):
        yield batch


def slices_within(sizes: NumpyArray, most: int) -> Iterator[slice]:
    """Cut rows into slices whose sizes add up to at most `most`, unless one row alone is larger."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(ends):
        limit = ends[start] - sizes[start] + most
        stop = max(start + 1, int(np.searchsorted(ends, limit, "right")))
        yield slice(start, stop)
        start = stop


def sorted_unique(values: NumpyArray) -> NumpyArray:
    """Like `np.unique`, which hashes, and is far slower on integers in order."""
    ordered = np.sort(values, kind="stable")
    return ordered.compress(np.diff(ordered, prepend=~ordered[:1]) != 0)


def split_by(batch: pa.RecordBatch, column: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut a batch wherever the integer in a column changes. Gives each integer with its rows."""
    values = to_numpy(batch.column(column))
    starts = np.flatnonzero(np.diff(values, prepend=~values[:1])).tolist()
    for start, stop in itertools.pairwise([*starts, len(batch)]):
        yield int(values[start]), batch.slice(start, stop - start)


def group_by(
    batches: Iterable[pa.RecordBatch], column: str
) -> Iterator[tuple[int, Iterator[pa.RecordBatch]]]:
    """Like `itertools.groupby`, for batches that are sorted by an integer column."""
    pairs = (pair for batch in batches for pair in split_by(batch, column))
    for value, group in itertools.groupby(pairs, lambda pair: pair[0]):
        yield value, (rows for _, rows in group)
