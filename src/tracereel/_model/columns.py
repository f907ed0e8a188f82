"""Moving between Arrow batches and the plain buffers of the native loops, without copying."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._model.rows import ZONE_COLUMN_SIZES, ZoneColumns
from tracereel._model.schemas import SCHEMAS, nulls

#: A NumPy array of any type.
NumpyArray = npt.NDArray[Any]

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
