"""Appending chunks to a file: written in order by one thread.

That thread also packs them while it keeps up, since handing a chunk from thread to thread can cost
more than packing it. When it falls behind, others pack in parallel.
"""

import functools
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from tracereel._errors import UsageError
from tracereel._model.rows import BATCH_ROWS, Row
from tracereel.formats._reel import codecs, layout
from tracereel.formats._reel.index_log import IndexLog
from tracereel.formats._reel.layout import Chunk, Kind
from tracereel.formats._reel.payloads import Payload, json_payload, rows_payload
from tracereel.formats._shared.compression import Compression, parse_compression, parse_streams

if TYPE_CHECKING:  # Importing them would slow the start of every recording.
    from concurrent.futures import ThreadPoolExecutor

    from tracereel._model.metadata import Metadata

# A definition's copy is written this far from it, so that one bad sector cannot take both.
_COPY_DISTANCE = 256 << 10
# The writer is behind once so many jobs are not done.
_BACKLOG_JOBS = 2
_MOST_ACTIONS_IN_A_JOB = 16

_Action = Callable[[], object]


class Settings(NamedTuple):
    compression: Compression
    streams: int


def parse_settings(compression: str = "zstd", streams: int | None = None) -> Settings:
    return Settings(parse_compression(compression, 1), parse_streams(streams, 4))


class Output:
    """One file: its chunks' numbers and its index. Only the writing thread changes it."""

    def __init__(self, file: BinaryIO, version: int) -> None:
        self.file, self.version = file, version
        self.size = 0
        self.index = IndexLog()
        self._chunks = 0
        self._write(layout.file_header(version))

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

    def __init__(
        self,
        file: BinaryIO,
        settings: Settings,
        version: int = layout.PLAIN_VERSION,
        around_new_threads: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._around_new_threads = around_new_threads
        #: The files that get the chunks added from now on.
        self.outputs: tuple[Output, ...] = (Output(file, version),)
        self.metadata: Metadata = {}
        self.has_definitions = False
        self._compression = settings.compression
        self._streams = settings.streams
        self._compressors: ThreadPoolExecutor | None = None
        #: Each job is a list of actions. None ends the writer.
        self._jobs: SimpleQueue[list[_Action] | None] = SimpleQueue()
        #: Gets an item for each job that is done.
        self._receipts: SimpleQueue[None] = SimpleQueue()
        self._jobs_without_receipt = 0
        #: The next job, while `together` gathers it.
        self._gathered: list[_Action] | None = None
        self._failure: BaseException | None = None
        #: What waits for its second copy: rows by table and id, and under "" the metadata.
        self._uncopied: dict[str, dict[Any, Any]] = {}
        self._uncopied_since = 0
        self._stored_bytes = 0
        self._writer = threading.Thread(target=self._do_jobs, name="tracereel-write", daemon=True)
        with around_new_threads():
            self._writer.start()

    def __enter__(self) -> "Appender":
        return self

    def __exit__(self, *exception: object) -> None:
        self._failure = self._failure or ValueError("the file is closed")
        self._jobs.put(None)
        self._writer.join()
        if self._compressors:
            self._compressors.shutdown(cancel_futures=True)

    @contextmanager
    def together(self) -> Iterator[None]:
        """What is added within this wakes the writer only once, at its end."""
        self._gathered = []
        try:
            yield
        finally:
            self._submit_gathered()
            self._gathered = None

    def add(self, make_payload: Callable[..., Payload], *arguments: Any) -> None:
        """Append the chunk that `make_payload(*arguments)` gives on another thread."""
        self.raise_failure()
        if self._jobs_without_receipt - self._receipts.qsize() < _BACKLOG_JOBS:
            self._add_for_writer(make_payload, *arguments)
            return
        outputs, compressors = self.outputs, self._started_compressors()
        with self._around_new_threads():
            packed = compressors.submit(lambda: self._pack(make_payload(*arguments)))
        self.then(lambda: self._write_chunk(outputs, *packed.result()))

    def add_stored(self, chunk: Chunk, stored: bytes) -> None:
        """Append another file's chunk as it is."""
        self.then(functools.partial(self._write_chunk, self.outputs, chunk, stored))

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        self.metadata |= metadata
        self._add_for_writer(json_payload, Kind.METADATA, dict(metadata))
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

    def then(self, action: _Action) -> None:
        """Run `action` once all that was added is in the file. It is skipped after a failure."""
        self.raise_failure()
        if self._gathered is None:
            self._submit([action])
            return
        self._gathered.append(action)
        if len(self._gathered) == _MOST_ACTIONS_IN_A_JOB:
            self._submit_gathered()

    def flush(self) -> None:
        self.raise_failure()
        self._submit_gathered()
        self._wait_until_at_most(0)
        self.raise_failure()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        """Write the last copies of definitions, the index and the end marker."""
        with self.together():
            self.copy_definitions()
        self.flush()
        (output,) = self.outputs
        index_offset = 0
        if (index := output.index.read()) is not None:
            index_offset = output.size
            output.append(*self._pack(Payload(Kind.INDEX, index)))
        output.append(*self._pack(Payload(Kind.END, layout.OFFSET.pack(index_offset))))

    def _add_for_writer(self, make_payload: Callable[..., Payload], *arguments: Any) -> None:
        outputs = self.outputs
        self.then(lambda: self._write_chunk(outputs, *self._pack(make_payload(*arguments))))

    def _add_rows(self, table: str, rows: list[Row], flags: int) -> None:
        for start in range(0, len(rows), BATCH_ROWS):
            self._add_for_writer(rows_payload, table, rows[start : start + BATCH_ROWS], flags)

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
                self._add_for_writer(json_payload, Kind.METADATA, items, layout.IS_COPY)

    def _started_compressors(self) -> "ThreadPoolExecutor":
        if not self._compressors:
            from concurrent.futures import ThreadPoolExecutor

            self._compressors = ThreadPoolExecutor(self._streams, "tracereel-compress")
        return self._compressors

    def _submit_gathered(self) -> None:
        if self._gathered:
            job, self._gathered = self._gathered, []
            self._submit(job)

    def _submit(self, job: list[_Action]) -> None:
        self._wait_until_at_most(15 + 2 * self._streams)
        self._jobs.put(job)
        self._jobs_without_receipt += 1

    def _wait_until_at_most(self, jobs: int) -> None:
        while self._jobs_without_receipt > jobs:
            self._receipts.get()
            self._jobs_without_receipt -= 1

    def _do_jobs(self) -> None:
        for job in iter(self._jobs.get, None):
            job.reverse()
            try:
                while job and not self._failure:
                    job.pop()()  # Popped, so that its chunk's memory goes at once.
            except BaseException as error:
                self._failure = error
            self._receipts.put(None)

    def _pack(self, payload: Payload) -> tuple[Chunk, bytes]:
        raw = payload.raw
        if len(raw) > layout.MOST_RAW_BYTES:
            raise UsageError(f"a row of {payload.table} is larger than a chunk may be (1 GiB)")
        if payload.kind == Kind.END:
            codec, stored = layout.STORED, raw
        else:
            codec, stored = codecs.compress(raw, self._compression, payload.is_planes)
        flags = payload.flags | (layout.HAS_TIMES if payload.time_range else 0)
        header = (payload.kind, codec, flags, payload.table, 0, payload.rows)
        sizes = (len(raw), len(stored), zlib.crc32(stored))
        return Chunk(*header, *(payload.time_range or (0, 0)), *sizes), stored

    def _write_chunk(self, outputs: tuple[Output, ...], chunk: Chunk, stored: bytes) -> None:
        for output in outputs:
            output.append(chunk, stored)
        self._stored_bytes += len(stored)
