"""A temporary file that many threads share, for what the index cannot read again cheaply."""

import threading
from collections.abc import Callable

import pyarrow as pa

from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel.formats._reel.zones import encode_zones, restore_zones

Reader = Callable[[], pa.RecordBatch]


class IndexStore:
    def __init__(self) -> None:
        self._spool = SpillBuffer()
        self._lock = threading.Lock()

    def put(self, data: object) -> ByteRange:
        with self._lock:
            return self._spool.add(data)

    def get(self, place: ByteRange) -> bytes:
        with self._lock:
            return self._spool.read(*place)

    def keep_rows(self, batch: pa.RecordBatch) -> Reader:
        place, schema = self.put(batch.serialize()), batch.schema
        return lambda: pa.ipc.read_record_batch(pa.py_buffer(self.get(place)), schema)

    def keep_zones(self, batch: pa.RecordBatch) -> Reader:
        """In a .reel's encoding, which is an eighth of the size. They must be sorted by track."""
        payload = encode_zones(batch)
        place, rows, (start_ns, _) = self.put(payload.raw), len(batch), payload.span or (0, 0)
        return lambda: restore_zones(self.get(place), rows, start_ns)

    def close(self) -> None:
        self._spool.close()
