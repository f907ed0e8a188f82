"""The headers of a file's chunks, which wait to become its index."""

import weakref
from typing import IO

_MOST_IN_MEMORY = 256 << 10
# The index is only a shortcut. A recording of days does without, and so does one with no room.
_MOST_BYTES = 16 << 20


class IndexLog:
    def __init__(self) -> None:
        self._size = 0
        self._newest = bytearray()
        self._older: IO[bytes] | None = None

    def add(self, header: bytes) -> None:
        self._size += len(header)
        if self._size >= _MOST_BYTES:
            return
        self._newest += header
        if len(self._newest) >= _MOST_IN_MEMORY:
            try:
                self._spill()
            except OSError:
                self._size = _MOST_BYTES

    def read(self) -> bytes | None:
        """All the headers, or None if the file must do without an index."""
        if self._size >= _MOST_BYTES:
            return None
        older = b""
        if self._older:
            self._older.seek(0)
            older = self._older.read()
        index = older + self._newest
        return index if len(index) == self._size else None  # A write may have been short.

    def _spill(self) -> None:
        if not self._older:
            import tempfile

            self._older = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._older.close)
        self._older.write(self._newest)
        self._newest.clear()
