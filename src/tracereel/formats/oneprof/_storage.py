"""oneprof's storage: one plain file of bytes for each sub-device."""

import operator
import os
import threading
import warnings
from contextlib import ExitStack
from io import FileIO
from typing import Any, Self, SupportsIndex

from tracereel._errors import FileError, FormatError, TraceWarning, UsageError
from tracereel._util.files import file_errors
from tracereel.formats.oneprof._buffers import Buffers
from tracereel.formats.oneprof._names import data_paths

_Path = str | os.PathLike[str]


def _checked_integer(what: str, value: SupportsIndex, limit: int = 2**63) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = -1
    if 0 <= number < limit:
        return number
    raise UsageError(f"{what} must be an integer from 0 to {limit - 1:,}, not {value!r}")


def _paths(count: int, pid: int, ext: str, path: _Path) -> list[str]:
    if not isinstance(ext, str) or not ext or "/" in ext or "\0" in ext:
        raise UsageError(f"{ext!r} cannot be a file's extension")
    count, pid = _checked_integer("count", count, 65_536), _checked_integer("pid", pid, 2**32)
    return data_paths(os.fsdecode(path), count, pid, ext)


def _open_file(files: list[FileIO], storage_id: int) -> FileIO:
    file = files[_checked_integer("storage_id", storage_id, len(files))]
    if file.closed:
        raise UsageError(f"{file.name}: it has been closed")
    return file


def _without_truncating(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_TRUNC, 0o666)


class MetricStorage(Buffers):
    """Writes `data.<pid>.<i>.<ext>` for each i below `count`, or `data.<pid>.<ext>` if that is 0.

    Each file has a buffer, which grows up to `buffer_size` bytes. If any file cannot be opened,
    none is made or changed. After a failed write, every call raises that error.
    """

    def __init__(
        self, count: int, pid: int, ext: str, path: _Path = "", *, buffer_size: int = 1 << 20
    ) -> None:
        self._files: list[FileIO] = []
        self._lock = threading.RLock()
        self._failure: FileError | None = None
        self._pid = os.getpid()
        self.paths = _paths(count, pid, ext, path)
        self._make_buffers(len(self.paths), _checked_integer("buffer_size", buffer_size))
        files = []
        with ExitStack() as undo:
            for name in self.paths:
                with file_errors(name, "write"):
                    is_new = not os.path.lexists(name)
                    files.append(undo.enter_context(FileIO(name, "w", opener=_without_truncating)))
                    if is_new:
                        undo.callback(os.unlink, name)
            for name in filter(os.path.isfile, self.paths):
                with file_errors(name, "write"):
                    if os.path.getsize(name):  # ext4 is slow to close a file that was truncated.
                        os.truncate(name, 0)
            undo.pop_all()
        self._files = files

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # A child of `fork` has a copy of the buffers.
        if getattr(self, "_files", None) and self._pid == os.getpid():
            self.close()

    def flush(self) -> None:
        """Hand all that is buffered to the operating system."""
        for storage_id in range(len(self._files)):
            self._write_through(b"", storage_id)

    def close(self) -> None:
        with self._lock, ExitStack() as steps:
            self._stop_buffering()
            steps.callback(self._free_buffers)
            for storage_id, file in enumerate(self._files):
                if not file.closed:
                    steps.callback(self._finish, storage_id, file)

    def _finish(self, storage_id: int, file: FileIO) -> None:
        """Flush and close one file, even if another has failed."""
        with file_errors(str(file.name), "write"), file:
            if self._failure and self._failed_id == storage_id:
                raise self._failure
            _write_all(file, memoryview(self._take(storage_id)))

    def _write_through(self, data: Any, storage_id: int) -> None:
        try:
            view = memoryview(data)
        except TypeError:
            raise UsageError(f"only bytes-like objects are stored, not {type(data)}") from None
        with self._lock:
            file = _open_file(self._files, storage_id)
            if self._failure:
                raise self._failure
            try:
                with file_errors(str(file.name), "write"):
                    _write_all(file, memoryview(self._take(storage_id)))
                    _write_all(file, view)
            except FileError as error:
                self._failure, self._failed_id = error, storage_id  # More would follow a hole.
                self._stop_buffering()
                raise


def _write_all(file: FileIO, view: memoryview) -> None:
    is_plain = view.c_contiguous and view.nbytes and len(view.format) == 1
    left = view.cast("B") if is_plain else memoryview(view.tobytes())
    while left:
        left = left[file.write(left) :]


class MetricReader:
    """Reads the files of a `MetricStorage`. Each has a position, which `read` does not use."""

    def __init__(self, count: int, pid: int, ext: str, path: _Path = "") -> None:
        self.paths = _paths(count, pid, ext, path)
        self._files = []
        self._positions = [0] * len(self.paths)
        self._lock = threading.Lock()
        with ExitStack() as undo:
            for name in self.paths:
                with file_errors(name, "read"):
                    self._files.append(undo.enter_context(FileIO(name)))
            undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for file in self._files:
            file.close()

    def read_chunk(self, size: int, storage_id: int = 0) -> bytes:
        """The next `size` bytes: fewer at the end, and then none."""
        file = _open_file(self._files, storage_id)
        with self._lock:
            data = _read_at(file, self._positions[storage_id], size)
            self._positions[storage_id] += len(data)
        return data

    def read(self, start: int, size: int, storage_id: int = 0) -> bytes:
        """Exactly this range, or an error."""
        file = _open_file(self._files, storage_id)
        data = _read_at(file, _checked_integer("start", start), size)
        if len(data) < size:
            raise FormatError(f"{file.name}: it ends before byte {start + size:,}")
        return data

    def read_next(self, size: int, storage_id: int = 0) -> bytes | None:
        """Exactly the next `size` bytes, or None. A partial record gets a warning, and stays."""
        file = _open_file(self._files, storage_id)
        with self._lock:
            data = _read_at(file, self._positions[storage_id], size)
            if len(data) == size:
                self._positions[storage_id] += size
                return data
        if data:
            text = f"{file.name}: it ends with {len(data):,} bytes of a record of {size:,}"
            warnings.warn(text, TraceWarning, stacklevel=2)
        return None

    def reset(self, storage_id: int | None = None) -> None:
        """Go back to the start of one file, or of all."""
        for number in range(len(self._files)) if storage_id is None else [storage_id]:
            _open_file(self._files, number)
            self._positions[number] = 0


def _read_at(file: FileIO, start: int, size: int) -> bytes:
    with file_errors(str(file.name), "read"):
        size = min(_checked_integer("size", size), max(0, os.fstat(file.fileno()).st_size - start))
        data = os.pread(file.fileno(), size, start) if size else b""
        # One read gives 2 GB at most.
        while len(data) < size and (
            more := os.pread(file.fileno(), size - len(data), start + len(data))
        ):
            data += more
    return data
