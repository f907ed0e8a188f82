"""Arrow arrays of bytes, from which the writers join their records a column at a time."""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray
from tracereel._model.values import scalar_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

#: Bytes in memory, in any form that `memoryview` takes, such as a NumPy array.
Buffer: TypeAlias = "bytes | bytearray | memoryview | pa.Buffer"


def binaries(offsets: "ArrayLike", data: Buffer) -> pa.Array:
    """An array whose value `i` is `data[offsets[i] : offsets[i + 1]]`."""
    offsets = np.ascontiguousarray(offsets, np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def as_binaries(values: NumpyArray) -> pa.Array:
    """The bytes of each item of a NumPy array."""
    data = np.ascontiguousarray(values).view(np.uint8)
    return binaries(np.arange(len(values) + 1) * values.itemsize, data)


def offsets_and_data(array: pa.Array) -> tuple[NumpyArray, pa.Buffer]:
    """The inverse of `binaries`. The first offset need not be 0."""
    _, offsets, data = array.buffers()
    return np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset), data or b""


def join_binaries(*columns: "pa.Array | pa.Scalar") -> pa.Array:
    """For each row, the bytes of these columns one after another."""
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(*columns, scalar_of(b"", pa.large_binary()))
