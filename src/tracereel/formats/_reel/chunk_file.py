"""Finding a file's sound chunks, and saying what is missing."""

import mmap
import os
import zlib
from contextlib import suppress
from typing import Any

from tracereel._errors import FormatError, UsageError
from tracereel._model.checks import Malformed, as_integer, as_list, parse_object, required
from tracereel._model.rows import Row
from tracereel._util import progress
from tracereel._util.files import is_locked, release_pages
from tracereel.formats._reel import codecs, layout
from tracereel.formats._reel.layout import CHUNK_HEADER_SIZE, Chunk, Kind
from tracereel.formats._reel.tail import tail_path, tails_beside

STILL_BEING_WRITTEN = "the recording is still being written"
TAIL_IS_MISSING = (
    "it lacks the latest totals and detail of --keep-slow, which were in a hidden file (.*.tail)"
    " beside the original"
)
_MOST_CHECKPOINTS_AFTER_TAIL = 16
_DESCRIPTIONS: dict[int, str] = {
    Kind.METADATA: "one copy of the metadata",
    Kind.CHECKPOINT: "a checkpoint",
    Kind.INDEX: "the index",
    Kind.END: "the end marker",
}


class ChunkFile:
    """A mapped .reel file, as long as it was when it was opened."""

    def __init__(self, path: str, name: str, size: int = 0, is_tail: bool = False) -> None:
        """`size` is the file's size between two of its collector's rounds.

        With it only that much is read, and the missing end marker is no fault.
        """
        self.name, self._ends_between_rounds = name, size > 0
        # Before the file itself, which then has the checkpoint that the tail follows.
        self._tail = None if size or is_tail else _open_tail(tail_path(path), name)
        with open(path, "rb") as file:
            self.version = layout.read_version(file.read(layout.FILE_HEADER_SIZE), name)
            self.is_being_written = is_locked(file.fileno())
            self._map = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
        self.size = len(self._map)
        #: The chunks, as the index lists them or, after `scan`, the sound ones.
        self.chunks: list[Chunk] = []
        #: Whether the writer got as far as the index or the end marker.
        self.is_finished = False
        self.is_scanned = False
        #: Whether `chunks` ends with those of the tail, whose offsets follow the file's.
        self.has_tail = False
        self._unsound_bytes = 0
        self._indexed = self._read_index()
        if self._indexed:
            self.chunks, self.is_finished = self._indexed, True

    def close(self) -> None:
        self._map.close()
        if self._tail:
            self._tail.close()

    def stored(self, chunk: Chunk) -> bytes:
        """A chunk's stored bytes. Raises Malformed if they have changed."""
        if self._tail and chunk.offset >= self.size:
            return self._tail.stored(chunk._replace(offset=chunk.offset - self.size))
        try:
            data = self._map[chunk.offset + CHUNK_HEADER_SIZE : chunk.end_offset]
            release_pages(self._map, chunk.offset, chunk.end_offset)
        except ValueError:
            if self._map.closed:  # Another thread may do that at any moment.
                raise UsageError(f"{self.name}: the trace has been closed") from None
            raise
        if len(data) != chunk.stored_size or zlib.crc32(data) != chunk.crc:
            raise Malformed("its checksum does not match")
        return data

    def payload(self, chunk: Chunk) -> bytes:
        return codecs.decompress(self.stored(chunk), chunk)

    def json(self, chunk: Chunk) -> dict[str, Any]:
        return parse_object(self.payload(chunk))

    def columns(self, chunk: Chunk) -> dict[str, list[Any]]:
        """The columns of a chunk of rows. Raises Malformed unless they have one length."""
        columns, length = self.json(chunk), None
        for name, values in columns.items():
            length = len(as_list(values, f"the column {name!r:.60}", length))
        return columns

    def scan(self) -> list[Row]:
        """Walk the whole file, trusting no index. Returns its faults as rows of `losses`."""
        sound: list[Chunk] = []
        faults: list[Row] = []
        offset, number, self._unsound_bytes = layout.FILE_HEADER_SIZE, 0, 0
        with progress.task("Verifying", self.size) as advance:
            while chunk := self._next_sound_chunk(offset, number):
                if chunk.offset != offset or chunk.number != number:
                    missing = range(number, chunk.number)
                    faults += self._faults_between(offset, chunk.offset, missing)
                sound.append(chunk)
                advance(chunk.end_offset - offset)
                offset, number = chunk.end_offset, chunk.number + 1
                if chunk.kind == Kind.END:
                    break
        self.chunks, self.is_scanned = sound, True
        self.is_finished = any(chunk.kind in (Kind.INDEX, Kind.END) for chunk in sound[-2:])
        if not self.is_finished:
            faults += self._add_tail()
        if not sound or sound[-1].kind != Kind.END:
            if offset < self.size or not self._ends_between_rounds:
                faults.append(self._fault_at_end(offset))
        elif offset < self.size:
            faults.append({"reason": f"{self.size - offset:,} stray bytes follow its end marker"})
        return faults

    def _add_tail(self) -> list[Row]:
        """Go back to the checkpoint that the tail follows, and add its chunks. Returns faults."""
        checkpoints = [chunk for chunk in self.chunks if chunk.kind == Kind.CHECKPOINT]
        latest = {}
        for chunk in checkpoints[-_MOST_CHECKPOINTS_AFTER_TAIL:]:
            with suppress(Malformed):
                latest[chunk] = self.json(chunk)
        marked = {chunk: state for chunk, state in latest.items() if "tail" in state}
        if not marked:
            return []
        others = iter(tails_beside(self.name))
        while not self._use_tail(marked):
            if self._tail:
                self._tail.close()
                self._tail = None
            if not (path := next(others, None)):
                return [{"reason": TAIL_IS_MISSING}]
            self._tail = _open_tail(path, self.name)
        return []

    def _use_tail(self, checkpoints: dict[Chunk, dict[str, Any]]) -> bool:
        """Returns whether the open tail follows one of these checkpoints."""
        with suppress(Malformed):
            if self._tail and self._tail.is_finished and not self._tail.scan():
                follows = self._tail.json(self._tail.chunks[0]).get("follows")
                for chunk, state in reversed(checkpoints.items()):
                    if state["tail"] == follows:
                        last = chunk.number + as_integer(required(state, "chunks"), "'chunks'")
                        self._continue_in_tail(last, self._tail.chunks)
                        return True
        return False

    def _continue_in_tail(self, last_number: int, chunks: list[Chunk]) -> None:
        self.chunks = [chunk for chunk in self.chunks if chunk.number <= last_number]
        for number, chunk in enumerate((c for c in chunks if c.table), last_number + 1):
            self.chunks.append(chunk._replace(number=number, offset=self.size + chunk.offset))
        self.has_tail = True

    def _header_at(self, offset: int) -> Chunk | None:
        return layout.unpack_chunk(self._map[offset : offset + CHUNK_HEADER_SIZE], offset)

    def _next_sound_chunk(self, offset: int, lowest_number: int) -> Chunk | None:
        while 0 <= offset < self.size:
            chunk = self._header_at(offset)
            if chunk and chunk.number >= lowest_number and chunk.end_offset <= self.size:
                try:
                    self.stored(chunk)
                    return chunk
                except Malformed:
                    # Bytes may be missing, so the next chunk can begin inside this one. But
                    # headers that all claim the same bytes would take quadratic time.
                    self._unsound_bytes += chunk.stored_size
                    if self._unsound_bytes > 8 * self.size:
                        offset = chunk.end_offset - 1
            offset = self._find_sync(offset + 1)
        return None

    def _find_sync(self, offset: int) -> int:
        step = 1 << 22
        for start in range(offset, self.size, step):
            found = self._map.find(layout.SYNC, start, start + step + len(layout.SYNC))
            if found >= 0:
                return found
            release_pages(self._map, start, start + step)
        return -1

    def _read_index(self) -> list[Chunk]:
        """The chunks that the index lists, or none unless it is sound and covers every byte."""
        end = self._header_at(max(0, self.size - layout.END_CHUNK_SIZE))
        try:
            if not end or end.kind != Kind.END:
                return []
            index = self._header_at(int.from_bytes(self.stored(end), "little"))
            if not index or index.kind != Kind.INDEX:
                return []
            headers = self.payload(index)
        except Malformed:
            return []
        chunks = []
        offset = layout.FILE_HEADER_SIZE
        for start in range(0, len(headers), CHUNK_HEADER_SIZE):
            chunk = layout.unpack_chunk(headers[start : start + CHUNK_HEADER_SIZE], offset)
            if not chunk:
                return []
            chunks.append(chunk)
            offset = chunk.end_offset
        if (offset, index.end_offset) != (index.offset, end.offset):
            return []
        return [*chunks, index, end]

    def _faults_between(self, start: int, end: int, numbers: range) -> list[Row]:
        header = self._header_at(start)
        lost = self._indexed[numbers.start : numbers.stop]
        if not lost and header and len(numbers) == 1 and header.number in numbers:
            lost = [header]
        if lost:
            return [describe_damage(chunk, "its checksum does not match") for chunk in lost]
        where = f"bytes {start:,} to {end:,} are damaged" if end > start else f"at byte {start:,}"
        return [{"reason": f"{where}: {len(numbers):,} chunks of unknown content are missing"}]

    def _fault_at_end(self, offset: int) -> Row:
        torn = self._header_at(offset)
        if self.is_being_written:
            return {"reason": STILL_BEING_WRITTEN}
        if self.is_finished:
            return {"reason": f"its end marker at byte {offset:,} is cut or damaged"}
        reason = f"the file is cut short or was never finished: it is sound up to byte {offset:,}"
        if torn and torn.rows:
            reason += f", and {_contents(torn)} and whatever followed are missing"
        else:
            reason += ", and whatever followed is missing"
        last = max((chunk.end_ns for chunk in self.chunks if chunk.time_range), default=None)
        return {"start_ns": last, "reason": reason}


def _open_tail(path: str, name: str) -> ChunkFile | None:
    with suppress(OSError, FormatError):
        if os.path.isfile(path):
            return ChunkFile(path, name, is_tail=True)
    return None


def describe_damage(chunk: Chunk, cause: str) -> Row:
    """The row of `losses` for a chunk that cannot be used."""
    start, end = chunk.time_range or (None, None)
    return {
        "start_ns": start,
        "end_ns": end,
        "count": chunk.rows if chunk.time_range else 0,
        "reason": f"chunk {chunk.number:,} at byte {chunk.offset:,} is damaged ({cause}):"
        f" it held {_contents(chunk)}",
    }


def _contents(chunk: Chunk) -> str:
    if chunk.table in ("tracks", "sites"):
        return f"one copy of {chunk.rows:,} {chunk.table}"
    return _DESCRIPTIONS.get(chunk.kind) or f"{chunk.rows:,} {chunk.table or 'rows'}"
