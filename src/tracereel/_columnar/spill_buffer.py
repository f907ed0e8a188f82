"""Bytes that wait in memory while they are few, and in a temporary file beyond that."""

import itertools
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from tracereel._columnar.binaries import Buffer
from tracereel._model.schemas import conform
from tracereel._util.files import release_pages, temporary_file_errors

_MOST_IN_MEMORY = 4 << 20
# Once there is a file, more bytes than this are written to it without a copy.
_LARGE = 64 << 10


class ByteRange(NamedTuple):
    offset: int
    size: int


class SpillBuffer:
    """Bytes that are only appended, and read back by their range. It is not for several threads."""

    def __init__(self) -> None:
        self.size = 0
        self._memory = bytearray()
        self._file: BinaryIO | None = None
        self._map: mmap.mmap | None = None

    def add(self, data: Buffer) -> ByteRange:
        byte_range = ByteRange(self.size, memoryview(data).nbytes)
        self.size += byte_range.size
        if self._file and byte_range.size > _LARGE:
            self._flush(data)
        else:
            self._memory += memoryview(data)
            if len(self._memory) > _MOST_IN_MEMORY:
                self._flush()
        return byte_range

    def read(self, offset: int, size: int) -> bytes:
        written = self.size - len(self._memory)
        from_file = b""
        if self._file and offset < written:
            from_file = os.pread(self._file.fileno(), min(size, written - offset), offset)
        if len(from_file) == size:
            return from_file
        return from_file + self._memory[max(0, offset - written) : max(0, offset + size - written)]

    def view(self) -> mmap.mmap | bytearray:
        """All the bytes, once nothing more will be added. Call `release` after each use."""
        if self._file and not self._map:
            self._flush()
            self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._map or self._memory

    def release(self) -> None:
        """Give back the memory that reading through `view` has taken."""
        if self._map:
            release_pages(self._map, 0, self.size)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _flush(self, more: Buffer = b"") -> None:
        with temporary_file_errors():
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.write(self._memory)
            self._file.write(more)
            self._file.flush()
        self._memory = bytearray()


class SpilledBatches:
    """A list of batches that are kept in a SpillBuffer. Several lists may share one.

    Each is stored as a flag for each column, and then the flagged ones: nulls alone take no room.
    """

    def __init__(self, buffer: SpillBuffer) -> None:
        self._buffer = buffer
        self._entries: list[tuple[ByteRange, pa.Schema]] = []

    def append(self, batch: pa.RecordBatch) -> int:
        """Returns how many bytes it takes."""
        schema = batch.schema
        if self._entries and schema == self._entries[-1][1]:
            schema = self._entries[-1][1]  # Else each entry would hold a copy.
        # The first column is always kept, since it tells the number of rows.
        is_kept = bytes(n == 0 or c.null_count < len(c) for n, c in enumerate(batch.columns))
        offset, size = self._buffer.add(is_kept.ljust(_flags_size(schema), b"\0"))
        kept = batch.select([n for n, flag in enumerate(is_kept) if flag])
        size += self._buffer.add(kept.serialize()).size
        self._entries.append((ByteRange(offset, size), schema))
        return size

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, number: int) -> pa.RecordBatch:
        byte_range, schema = self._entries[number]
        data = self._buffer.read(*byte_range)
        kept = pa.schema(itertools.compress(schema, data))
        batch = pa.ipc.read_record_batch(pa.py_buffer(data)[_flags_size(schema) :], kept)
        return batch if len(kept) == len(schema) else conform(schema, batch)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self[number] for number, _ in enumerate(self._entries))


def _flags_size(schema: pa.Schema) -> int:
    return -(-len(schema) // 16) * 16  # What follows must stay aligned.
