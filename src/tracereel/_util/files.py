"""Errors that name the file, and output that appears only when it is whole."""

import fcntl
import mmap
import os
import resource
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tracereel._errors import FileError, UsageError
from tracereel._util.scratch import remove_folder, undone_at_end, users_temporary_folder


@contextmanager
def file_errors(path: str, action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: cannot {action}: {error.strerror or error}") from error


@contextmanager
def temporary_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        folder = users_temporary_folder() or "the temporary folder"
        cause = error.strerror or error
        raise FileError(
            f"{folder}: cannot write a temporary file: {cause}; set TMPDIR to another folder"
        ) from error


def lock(file: BinaryIO) -> None:
    with suppress(OSError):  # Some network file systems have no locks.
        fcntl.flock(file, fcntl.LOCK_EX)


def is_locked(descriptor: int) -> bool:
    """A collector locks its file, and a probe its pool, for as long as it may write there."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def allow_many_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def size_on_disk(path: str) -> int:
    """Of a file, or of all the files under a folder."""
    paths = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(os.path.getsize(file) for file in (path, *paths) if os.path.isfile(file))


def mapped_file(path: str) -> mmap.mmap:
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def release_pages(mapped: mmap.mmap, start: int, end: int) -> None:
    """Mapped pages count as this process's memory until they are let go."""
    # The kernel maps a fault's neighbours too, so this reaches back over them.
    start = max(0, start - start % mmap.PAGESIZE - (2 << 20))
    if len(mapped) > max(start, 8 << 20):
        mapped.madvise(mmap.MADV_DONTNEED, start, min(end, len(mapped)) - start)


def refuse_to_replace(output: str, source: str) -> None:
    with suppress(OSError):
        if os.path.samefile(output, source):
            raise UsageError(f"{output}: this is also the input; give the output another name")
        if os.path.realpath(output).startswith(os.path.join(os.path.realpath(source), "")):
            raise UsageError(f"{output}: this is a part of the input; give the output another name")


@contextmanager
def atomic_file(path: str) -> Iterator[BinaryIO]:
    """Write under a hidden name, and rename on success."""
    with file_errors(path, "write"):
        is_inherited = names_a_descriptor(path)
        if is_inherited or (os.path.exists(path) and not os.path.isfile(path)):
            # A device, a pipe or a shell's file must not be replaced. A folder is refused here.
            with open(path, "ab" if is_inherited else "wb") as file:
                yield file
            return
        with suppress(FileNotFoundError, PermissionError), open(path, "rb") as old:
            if is_locked(old.fileno()):
                raise UsageError(f"{path}: a recording is being written there; pick another name")
        target = os.path.realpath(path)
        remove_abandoned_parts(target)
        partial = _hidden_beside(target)
        with undone_at_end(lambda: _remove_if_there(partial)):
            with open(partial, "xb") as file:
                lock(file)
                with suppress(OSError):  # A private file stays so.
                    os.fchmod(file.fileno(), os.stat(target).st_mode & 0o777)
                yield file
                with suppress(OSError, ValueError):  # A forked child would keep the lock.
                    fcntl.flock(file, fcntl.LOCK_UN)
            os.replace(partial, target)


def _remove_if_there(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def names_a_descriptor(path: str) -> bool:
    path = os.path.abspath(path)
    folder = os.path.realpath(os.path.dirname(path))
    return path in ("/dev/stdout", "/dev/stderr") or folder == os.path.realpath("/dev/fd")


def _refuse_unless_empty(folder: str) -> None:
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise UsageError(f"{folder}: it exists and is not an empty folder; pick another name")


def make_empty_folder(path: str) -> None:
    with file_errors(path, "write"):
        _refuse_unless_empty(path)
        os.makedirs(path, exist_ok=True)


@contextmanager
def atomic_folder(path: str) -> Iterator[str]:
    """Give a hidden folder to write in, and rename it on success."""
    import shutil

    target = os.path.realpath(path)
    partial = _hidden_beside(target)
    with file_errors(path, "write"), undone_at_end(lambda: remove_folder(partial)):
        _refuse_unless_empty(path)
        try:
            os.mkdir(partial)
            yield partial
            if not os.path.isdir(target):
                os.rename(partial, target)
                return
            for name in os.listdir(partial):  # It may be a shell's working folder.
                shutil.move(os.path.join(partial, name), target)
        except FileError as error:
            raise FileError(str(error).replace(partial, path)) from error


def remove_abandoned_parts(path: str) -> None:
    """Those that a killed writer of this file left behind."""
    folder, name = os.path.split(os.path.realpath(path))
    prefix = _hidden_prefix(name)
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(prefix) and entry.is_file(follow_symlinks=False):
                with open(entry, "rb") as part:
                    if not is_locked(part.fileno()):
                        os.unlink(entry)


def _hidden_beside(target: str) -> str:
    folder, name = os.path.split(target)
    return os.path.join(folder, f"{_hidden_prefix(name)}{os.urandom(6).hex()}.part")


def _hidden_prefix(name: str) -> str:
    return f".tracereel-{zlib.crc32(os.fsencode(name)):08x}-"
