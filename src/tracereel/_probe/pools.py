"""Making this process's pool."""

import os

from tracereel._probe import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

POOL_SUFFIX = ".pool"
POOL_BYTES = 8 << 20
#: Starts the name of a pool that lies outside its session's folder, where a link stands for it.
SPARE_PREFIX = "tracereel-"
_SMALLEST_POOL_BYTES = 256 << 10
_OWN_PREFIX = os.path.dirname(os.path.dirname(__file__)) + os.sep


def new_name() -> str:
    # A pid is not enough of a name: exec keeps it, and containers share it.
    return f"{os.getpid()}-{os.urandom(4).hex()}"


def map_pool(
    folder: str, spare_folder: str, at_start_up: bool, is_idle: bool, settings: "dict[str, Any]"
) -> None:
    """Start the native side on a new pool. From then on, Python code elsewhere is recorded."""
    name = new_name()
    # Shared memory is 64 MB in Docker, and the program needs some of it too.
    is_spare = not _has_room(folder) and _has_room(spare_folder)
    path = entry = f"{folder}/{name}"
    if is_spare:
        # The link comes first: the collector finds the pool by it, however soon we are killed.
        path = f"{spare_folder}/{SPARE_PREFIX}{name}{POOL_SUFFIX}"
        os.symlink(path, entry)
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        size = _reserve(fd, _SMALLEST_POOL_BYTES if is_idle else POOL_BYTES)
        _native.attach(fd, size, os.fsencode(folder), _OWN_PREFIX, at_start_up, is_idle, **settings)
        os.rename(entry, entry + POOL_SUFFIX)
    except OSError:
        _native.detach()
        os.unlink(path)
        raise
    finally:
        os.close(fd)


def _has_room(folder: str) -> bool:
    try:
        usage = os.statvfs(folder)
    except OSError:
        return False
    return usage.f_bavail * usage.f_frsize >= 3 * POOL_BYTES


def _reserve(fd: int, size: int) -> int:
    """Allocate as large a pool as fits. Touching a page that was not allocated is SIGBUS."""
    while True:
        try:
            os.posix_fallocate(fd, 0, _native.POOL_HEADER_SIZE + size)
            return _native.POOL_HEADER_SIZE + size
        except OSError:
            size //= 2
            if size < _SMALLEST_POOL_BYTES:
                raise
            os.ftruncate(fd, 0)
