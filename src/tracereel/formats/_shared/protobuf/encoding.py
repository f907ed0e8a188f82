"""Writing protobuf: one field as bytes, or a column of fields as an Arrow array of bytes."""

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import as_binaries, binaries, join_binaries, offsets_and_data
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.values import fill_null, scalar_of
from tracereel.formats._shared.protobuf import _wire

_VARINT, _FIXED_64, _BYTES = 0, 1, 2
BINARY = pa.large_binary()


def field(number: int, value: int | str | bytes | None) -> bytes:
    if value is None:
        return b""
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value % 2**64)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | _BYTES) + _varint(len(data)) + data


def integer_fields(number: int, values: NumpyArray) -> pa.Array:
    return join_binaries(_tag(number, _VARINT), _varints(values))


def fixed_fields(number: int, values: NumpyArray) -> pa.Array:
    return join_binaries(_tag(number, _FIXED_64), as_binaries(values))


def bytes_fields(number: int, values: pa.Array) -> pa.Array:
    """A field for each text or string of bytes. A null stays null."""
    values = values.cast(BINARY)
    sizes = np.diff(offsets_and_data(values)[0])
    return join_binaries(_tag(number, _BYTES), _varints(sizes), values)


def join_fields(*columns: pa.Array | None) -> pa.Array | None:
    """The fields that each row has, one after the other. It is None if all the columns are."""
    present = [fill_null(column, b"") for column in columns if column is not None]
    return join_binaries(*present) if present else None


def repeated_fields(fields: pa.Array, lists: pa.Array) -> pa.Array:
    """Join the fields of each list's items. `fields` has one for each item of all the lists."""
    offsets, data = offsets_and_data(fields)
    counts = to_numpy(lists.value_lengths(), 0)
    return binaries(offsets[appended(0, np.cumsum(counts))], data)


def _tag(number: int, wire_type: int) -> pa.Scalar:
    return scalar_of(_varint(number << 3 | wire_type), BINARY)


def _varints(values: NumpyArray) -> pa.Array:
    offsets = np.empty(len(values) + 1, np.int64)
    return binaries(offsets, _wire.varints(len(values), values.astype(np.int64), offsets))


def _varint(value: int) -> bytes:
    data = bytearray()
    while value > 127:
        data.append(value & 127 | 128)
        value >>= 7
    return bytes([*data, value])
