"""A temporary file that many threads share, for what the index cannot read again cheaply."""

import threading
from collections.abc import Callable

import pyarrow as pa

from tracereel._columnar.binaries import Buffer
from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel.formats._reel.zones import encode_zones, restore_zones

#: Reads a batch again. Any thread may call it.
Reader = Callable[[], pa.RecordBatch]


class IndexStore:
    def __init__(self) -> None:
        self._buffer = SpillBuffer()
        self._lock = threading.Lock()

    def put(self, data: Buffer) -> ByteRange:
        with self._lock:
            return self._buffer.add(data)

    def get(self, byte_range: ByteRange) -> bytes:
        with self._lock:
            return self._buffer.read(*byte_range)

    def keep_rows(self, batch: pa.RecordBatch) -> Reader:
        byte_range, schema = self.put(batch.serialize()), batch.schema
        return lambda: pa.ipc.read_record_batch(pa.py_buffer(self.get(byte_range)), schema)

    def keep_zones(self, batch: pa.RecordBatch) -> Reader:
        """Like `keep_rows`, in an eighth of the room. The zones must be sorted by track."""
        payload = encode_zones(batch)
        byte_range, rows = self.put(payload.raw), len(batch)
        start_ns, _ = payload.time_range or (0, 0)
        return lambda: restore_zones(self.get(byte_range), rows, start_ns)

    def close(self) -> None:
        self._buffer.close()
