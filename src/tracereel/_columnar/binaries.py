"""Arrow arrays of bytes, from which the writers join their records a column at a time."""

from typing import Any

import numpy as np
import pyarrow as pa


def binaries(offsets: Any, data: Any) -> Any:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def as_binaries(values: Any) -> Any:
    """The bytes of each item of a NumPy array."""
    data = np.ascontiguousarray(values).view(np.uint8)
    return binaries(np.arange(len(values) + 1) * values.itemsize, data)


def offsets_and_data(array: Any) -> tuple[Any, Any]:
    _, offsets, data = array.buffers()
    return np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset), data or b""


def join_binaries(*parts: Any) -> Any:
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(*parts, pa.scalar(b"", pa.large_binary()))
