"""Appending chunks to a file: compressed in parallel, written in order."""

import functools
import threading
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from tracereel._errors import UsageError
from tracereel._model.rows import BATCH_ROWS, Row
from tracereel.formats._reel import codecs, layout
from tracereel.formats._reel.index_log import IndexLog
from tracereel.formats._reel.layout import Chunk, Kind
from tracereel.formats._reel.payloads import Payload, json_payload, rows_payload
from tracereel.formats._shared.compression import Compression, parse_compression, parse_streams

if TYPE_CHECKING:  # Importing it would slow the start of every recording.
    from tracereel._model.metadata import Metadata

# A definition's copy is written this far from it, so that one bad sector cannot take both.
_COPY_DISTANCE = 256 << 10


class Settings(NamedTuple):
    compression: Compression
    streams: int


def parse_settings(compression: str = "zstd", streams: int | None = None) -> Settings:
    return Settings(parse_compression(compression, 1), parse_streams(streams, 4))


class Output:
    """One file: its chunks' numbers and its index. Only the writing thread changes it."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = 0
        self.index = IndexLog()
        self._chunks = 0
        self._write(layout.file_header())

    def append(self, chunk: Chunk, stored: bytes) -> None:
        header = chunk._replace(number=self._chunks).pack()
        self.index.add(header)
        self._write(header + stored)
        self._chunks += 1

    def _write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:  # an unbuffered file takes only part of the data when the disk fills
            left = left[self.file.write(left) :]
        self.size += len(data)


class Appender:
    """Writes a .reel file. A failure on one of its threads is raised by the next call."""

    def __init__(self, file: BinaryIO, settings: Settings) -> None:
        #: The files that get the chunks added from now on.
        self.outputs: tuple[Output, ...] = (Output(file),)
        self.metadata: Metadata = {}
        self.has_definitions = False
        self._compression = settings.compression
        self._compressors = ThreadPoolExecutor(settings.streams, "tracereel-compress")
        self._writer = ThreadPoolExecutor(1, "tracereel-write")
        self._queue_slots = threading.Semaphore(16 + 2 * settings.streams)
        self._failure: BaseException | None = None
        #: What waits for its second copy: rows by table and id, and under "" the metadata.
        self._uncopied: dict[str, dict[Any, Any]] = {}
        self._uncopied_since = 0
        self._stored_bytes = 0

    def __enter__(self) -> "Appender":
        return self

    def __exit__(self, *exception: object) -> None:
        self._failure = self._failure or ValueError("the file is closed")
        self._writer.shutdown()
        self._compressors.shutdown(cancel_futures=True)

    def add(self, make_payload: Callable[..., Payload], *arguments: Any) -> None:
        """Append the chunk that `make_payload(*arguments)` gives on a compressor's thread."""
        outputs = self.outputs
        packed = self._compressors.submit(lambda: self._pack(make_payload(*arguments)))
        self.then(lambda: self._write_chunk(outputs, *packed.result()))

    def add_stored(self, chunk: Chunk, stored: bytes) -> None:
        """Append another file's chunk as it is."""
        self.then(functools.partial(self._write_chunk, self.outputs, chunk, stored))

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        self.metadata |= metadata
        self.add(json_payload, Kind.METADATA, dict(metadata))
        self._copy_later("", metadata)

    def define(self, table: str, rows: list[Row]) -> None:
        """Add rows to `tracks` or `sites`, or replace those with the same ids."""
        self.has_definitions = True
        self._add_rows(table, rows, 0)
        self._copy_later(table, {row["id"]: row for row in rows})

    def copy_definitions_if_due(self) -> None:
        waiting = sum(map(len, self._uncopied.values()))
        if self._stored_bytes - self._uncopied_since >= _COPY_DISTANCE or waiting >= BATCH_ROWS:
            self.copy_definitions()

    def then(self, action: Callable[[], object]) -> Future[None]:
        """Run `action` once all that was added is in the file. It is skipped after a failure."""
        self.raise_failure()
        self._queue_slots.acquire()
        return self._writer.submit(self._run, action)

    def flush(self) -> None:
        self.then(lambda: None).result()
        self.raise_failure()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        """Write the last copies of definitions, the index and the end marker."""
        self.copy_definitions()
        self.flush()
        (output,) = self.outputs
        index_offset = 0
        if (index := output.index.read()) is not None:
            index_offset = output.size
            output.append(*self._pack(Payload(Kind.INDEX, index)))
        output.append(*self._pack(Payload(Kind.END, layout.OFFSET.pack(index_offset))))

    def _add_rows(self, table: str, rows: list[Row], flags: int) -> None:
        for start in range(0, len(rows), BATCH_ROWS):
            self.add(rows_payload, table, rows[start : start + BATCH_ROWS], flags)

    def _copy_later(self, table: str, items: Mapping[Any, Any]) -> None:
        if not items:
            return
        if not self._uncopied:
            self._uncopied_since = self._stored_bytes
        self._uncopied.setdefault(table, {}).update(items)

    def copy_definitions(self) -> None:
        uncopied, self._uncopied = self._uncopied, {}
        for table, items in uncopied.items():
            if table:
                self._add_rows(table, list(items.values()), layout.IS_COPY)
            else:
                self.add(json_payload, Kind.METADATA, items, layout.IS_COPY)

    def _run(self, action: Callable[[], object]) -> None:
        try:
            if not self._failure:
                action()
        except Exception as error:
            self._failure = error
        finally:
            self._queue_slots.release()

    def _pack(self, payload: Payload) -> tuple[Chunk, bytes]:
        raw = payload.raw
        if len(raw) > layout.MOST_RAW_BYTES:
            raise UsageError(f"a row of {payload.table} is larger than a chunk may be (1 GiB)")
        if payload.kind == Kind.END:
            codec, stored = layout.STORED, raw
        else:
            codec, stored = codecs.compress(raw, self._compression)
        flags = payload.flags | (layout.HAS_TIMES if payload.time_range else 0)
        header = (payload.kind, codec, flags, payload.table, 0, payload.rows)
        sizes = (len(raw), len(stored), zlib.crc32(stored))
        return Chunk(*header, *(payload.time_range or (0, 0)), *sizes), stored

    def _write_chunk(self, outputs: tuple[Output, ...], chunk: Chunk, stored: bytes) -> None:
        for output in outputs:
            output.append(chunk, stored)
        self._stored_bytes += len(stored)
