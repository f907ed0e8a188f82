"""Making this process's pool."""

import errno
import os

from tracereel._probe import _native, folders
from tracereel._probe.library_folders import PACKAGE_FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

POOL_SUFFIX = ".pool"
POOL_BYTES = 8 << 20
#: Starts the name of a pool that lies outside its session's folder, where a link stands for it.
SPARE_PREFIX = "tracereel-"
SHARED_MEMORY = "/dev/shm"
_SMALLEST_POOL_BYTES = 256 << 10
_PLENTY_OF_SHARED_MEMORY = 2 << 30


def map_pool(
    session: folders.Folders,
    options: "dict[str, Any]",
    at_start_up: bool,
    is_idle: bool,
) -> str:
    """Start the native side on a new pool, and return its name in the session.

    From then on, all code but tracereel's is recorded.
    """
    spare_folder, settings = options["spare_folder"], options["attach"]
    folder, name = session.reachable(), folders.new_name()
    is_guest = folder == session.guest  # The collector follows no link of another user's.
    path = entry = f"{folder}/{name}"
    size = pool_size_in(folder)
    if size < POOL_BYTES and not is_guest and (spare_size := pool_size_in(spare_folder)) > size:
        # The link comes first: the collector finds the pool by it, however soon we are killed.
        path, size = f"{spare_folder}/{SPARE_PREFIX}{name}{POOL_SUFFIX}", spare_size
        os.symlink(path, entry)
    if not size:
        os.stat(folder)  # It is gone if the recording is over.
        raise OSError(errno.ENOSPC, "what room is left is the program's")
    try:
        is_shared = is_guest and options.get("shares_pools", True)
        _create(path, _SMALLEST_POOL_BYTES if is_idle else size, is_shared)
        namespace = folders.pid_namespace()
        _native.attach(
            os.fsencode(path), namespace, PACKAGE_FOLDER + os.sep, at_start_up, is_idle, **settings
        )
        os.rename(entry, entry + POOL_SUFFIX)
    except OSError:
        _native.detach()
        if os.path.lexists(path):
            os.unlink(path)
        raise
    return name + POOL_SUFFIX


def pool_size_in(folder: str, is_shared_memory: bool = False) -> int:
    """How large a new pool may be there, so that the program keeps the room that it counts on."""
    try:
        usage = os.statvfs(folder)
    except OSError:
        return 0
    free = usage.f_bavail * usage.f_frsize
    size = free // 8
    # A program gets no error when shared memory runs out, but SIGBUS. Docker gives it 64 MB.
    if free < _PLENTY_OF_SHARED_MEMORY and (is_shared_memory or _is_shared_memory(folder)):
        size = _SMALLEST_POOL_BYTES if usage.f_bavail > 0.9 * usage.f_blocks else 0
    elif free >= 2 * _SMALLEST_POOL_BYTES:
        size = max(size, _SMALLEST_POOL_BYTES)
    return min(POOL_BYTES, size - size % _SMALLEST_POOL_BYTES)


def _is_shared_memory(folder: str) -> bool:
    try:
        return os.stat(folder).st_dev == os.stat(SHARED_MEMORY).st_dev != os.stat("/").st_dev
    except OSError:
        return False


def _create(path: str, size: int, is_shared: bool) -> None:
    """Make the file and allocate all of it, since touching a page with no room would be SIGBUS."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        if is_shared:
            os.fchmod(fd, 0o666)  # In a container, root may be bound by permissions too.
        os.posix_fallocate(fd, 0, _native.POOL_HEADER_SIZE + size)
    finally:
        os.close(fd)
