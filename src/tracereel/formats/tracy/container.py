"""The block compression around a Tracy capture, as a binary file object.

with container.open(path, "wb", compression="zstd:3", streams=4) as file:
    file.write(payload)
with container.open(path) as file:
    file.read(8), file.skip(4), file.unpack("<qI")
"""

import io
import os
import struct
import sys
from contextlib import ExitStack
from typing import Any, Literal, overload

from tracereel._errors import DamageError, UsageError
from tracereel._util.files import atomic_file, file_errors
from tracereel.formats._shared.compression import parse_compression, parse_streams
from tracereel.formats.tracy._payload import Cursor, MappedContainer
from tracereel.formats.tracy._streams import BLOCK, Header, Streams, compressor

__all__ = ["Reader", "Writer", "open"]

_Path = str | os.PathLike[str]


class Reader(io.BufferedIOBase):
    """The payload of any of the three containers. Other threads decompress ahead.

    A call that needs bytes from a cut or damaged block raises DamageError.
    """

    def __init__(self, path: _Path) -> None:
        self._resources = ExitStack()
        self.name = os.fsdecode(path)
        with file_errors(self.name, "read"):
            mapped = MappedContainer(self.name, self.name)
        self._cursor = Cursor(mapped.blocks())
        self._resources.callback(mapped.close)
        self._resources.callback(self._cursor.close)
        self.codec, self.streams, self.legacy = mapped.header

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._open_cursor().position

    def peek(self, size: int = 0) -> bytes:
        return bytes(self._next(1)[: max(size, 256)])

    def read(self, size: int | None = -1) -> bytes:
        """The next `size` bytes, or fewer at the end."""
        size = sys.maxsize if size is None or size < 0 else size
        data = self._next(size)[:size]
        self._cursor.advance(len(data))
        return bytes(data)

    def read1(self, size: int = -1) -> bytes:
        available = len(self._next(1))
        return self.read(available if size < 0 else min(size, available))

    def skip(self, size: int) -> int:
        """Move forward by `size` bytes. Returns how many there were to skip."""
        if size < 0:
            raise UsageError(f"{self.name}: a container is read forwards; cannot skip {size} bytes")
        skipped = self._open_cursor().skip(size)
        self._next(size - skipped)
        return skipped

    def unpack(self, layout: str | struct.Struct) -> tuple[Any, ...]:
        """The next values, by a format of the `struct` module. Raises if the payload ends first."""
        fields = struct.Struct(layout) if isinstance(layout, str) else layout
        data = self._next(fields.size)
        if len(data) < fields.size:
            raise DamageError(
                f"{self.name}: the payload ends at byte {self.tell() + len(data):,},"
                f" inside the {fields.size} bytes of {fields.format!r}"
            )
        self._cursor.advance(fields.size)
        return fields.unpack_from(data)

    def close(self) -> None:
        self._resources.close()
        super().close()

    def _open_cursor(self) -> Cursor:
        if self.closed:
            raise UsageError(f"{self.name}: the file has been closed")
        return self._cursor

    def _next(self, size: int) -> memoryview:
        data = self._open_cursor().peek(size)
        if len(data) < size and self._cursor.fault:
            raise DamageError(f"{self.name}: {self._cursor.fault}")
        return data


class Writer(io.BufferedIOBase):
    """Compresses on other threads. The file appears when it is closed, and not after an error."""

    def __init__(
        self,
        path: _Path,
        compression: str = "zstd",
        streams: int | None = None,
        legacy: bool = False,
    ) -> None:
        self._resources: ExitStack | None = None
        self.name = os.fsdecode(path)
        mode = parse_compression(compression, default_zstd_level=3)
        self.codec, self.legacy = mode.codec, legacy
        self.streams = parse_streams(streams, most_by_default=1 if legacy else 255)
        if legacy and self.streams > 1:
            raise UsageError(
                f"{self.name}: the container of Tracy before 0.11 has one stream, not {streams}"
            )
        #: The payload's size so far, and the file's. The second lags until the file is closed.
        self.bytes_in = self.bytes_out = 0
        self._blocks: list[bytes] = []
        self._partial = bytearray()
        with ExitStack() as resources:
            self._file = resources.enter_context(atomic_file(self.name))
            self._streams = Streams(self.streams, lambda: compressor(mode))
            resources.callback(self._streams.close)
            self.bytes_out = self._file.write(Header(self.codec, self.streams, legacy).pack())
            self._resources = resources.pop_all()

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.bytes_in

    def write(self, data: Any) -> int:
        if not self._resources:
            raise UsageError(f"{self.name}: the file has been closed")
        view = memoryview(data)
        left = view.cast("B") if view.nbytes and view.c_contiguous else memoryview(view.tobytes())
        while len(left) >= (room := BLOCK - len(self._partial)):
            self._blocks.append(b"".join((self._partial, left[:room])))
            self._partial, left = bytearray(), left[room:]
            if len(self._blocks) == self._streams.round_size:
                self._send(keep_ahead=2)
        self._partial += left
        self.bytes_in += view.nbytes
        return view.nbytes

    def close(self) -> None:
        if self._resources:
            if self._partial:
                self._blocks.append(bytes(self._partial))
            self._send(keep_ahead=0)
        self._end(None)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._end(error)
        self.close()

    def _send(self, keep_ahead: int) -> None:
        try:
            self._streams.submit(self._blocks)
            self._blocks = []
            for stored in self._streams.results(keep_ahead):
                self.bytes_out += self._file.write(len(stored).to_bytes(4, "little") + stored)
        except BaseException as error:
            self._end(error)
            raise

    def _end(self, error: BaseException | None) -> None:
        resources, self._resources = self._resources, None
        super().close()
        if resources:
            resources.__exit__(type(error) if error else None, error, None)


@overload
def open(path: _Path, mode: Literal["r", "rb"] = "rb") -> Reader: ...
@overload
def open(
    path: _Path,
    mode: Literal["w", "wb"],
    *,
    compression: str = "zstd",
    streams: int | None = None,
    legacy: bool = False,
) -> Writer: ...
def open(path: _Path, mode: str = "rb", **options: Any) -> Reader | Writer:
    """Open a container for reading ("rb") or for writing ("wb").

    `compression` is fast, slow, extreme (all LZ4), zstd or zstd:LEVEL. `streams` is from 1 to 255,
    by default one for each core. `legacy` writes the one-stream container of Tracy before 0.11.
    """
    if mode in ("w", "wb"):
        return Writer(path, **options)
    if mode in ("r", "rb") and not options:
        return Reader(path)
    raise UsageError(f"{os.fsdecode(path)}: the mode is 'rb', or 'wb' with options; not {mode!r}")
