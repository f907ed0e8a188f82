"""Errors that name the file, and output that appears only when it is whole."""

import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tracereel._errors import FileError, UsageError


@contextmanager
def file_errors(path: str, action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: cannot {action}: {error.strerror or error}") from error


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


def release_pages(mapped: mmap.mmap, start: int, end: int) -> None:
    """Mapped pages count as this process's memory until they are let go."""
    # The kernel maps a fault's neighbours too, so this reaches back over them.
    start = max(0, start - start % mmap.PAGESIZE - (2 << 20))
    if len(mapped) > 8 << 20:
        mapped.madvise(mmap.MADV_DONTNEED, start, min(end, len(mapped)) - start)


def refuse_to_replace(output: str, source: str) -> None:
    with suppress(OSError):
        if os.path.samefile(output, source):
            raise UsageError(f"{output}: this is also the input; give the output another name")


@contextmanager
def whole_file(path: str) -> Iterator[BinaryIO]:
    """Write under a hidden name, and rename on success."""
    with file_errors(path, "write"):
        if os.path.exists(path) and not os.path.isfile(path):
            # A device or a pipe must not be replaced, and a folder is refused here.
            with open(path, "wb") as file:
                yield file
            return
        with suppress(FileNotFoundError, PermissionError), open(path, "rb") as old:
            if is_locked(old.fileno()):
                raise UsageError(f"{path}: a recording is being written there; pick another name")
        target = os.path.realpath(path)
        partial = os.path.join(os.path.dirname(target), f".tracereel-{os.urandom(6).hex()}.part")
        try:
            with open(partial, "xb") as file:
                yield file
            os.replace(partial, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)
