"""The session of `tracereel attach`: one folder for guests, in the target's own file system.

Whoever rules there may move or replace any path. So the collector makes the folder and holds it by
a descriptor, and follows no link on the way to it.
"""

import errno
import fcntl
import os
import re
import shutil
import stat
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from tracereel._collector import procfs
from tracereel._collector.session import Listing, Session, create_for_guests
from tracereel._probe.pools import SHARED_MEMORY, pool_size_in

_FOLDER_PREFIX = "tracereel-attach-"
_PARENTS = (SHARED_MEMORY, "/tmp", "/var/tmp", "/run")
_OUTER_NAME = re.compile(_FOLDER_PREFIX + "[0-9a-f]{16}")
_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# A folder that is younger may belong to a command that has not locked it yet.
_ABANDONED_AFTER_SECONDS = 2
_DAC_OVERRIDE = 1


class AttachSession(Session):
    programs_run_on = True
    #: If a probe may still use the path, the empty outer folder stays, so that nobody takes it.
    must_keep_its_path = False

    def __init__(self, proc_id: int, children: bool) -> None:
        """OSError if that process has no folder with room."""
        owners = set(procfs.field(procfs.read(proc_id, "status"), b"Uid"))
        is_ours = owners == {os.geteuid()}
        self._reads_any_pool = is_ours or procfs.has_capability(_DAC_OVERRIDE)
        must_be_public = not is_ours or (children and 0 in owners)
        with ExitStack() as undo:
            parent_path, self._parent = _open_roomiest_parent(proc_id, must_be_public)
            undo.callback(os.close, self._parent)
            _remove_abandoned(self._parent)
            self._outer_name, secret = _FOLDER_PREFIX + os.urandom(8).hex(), os.urandom(16).hex()
            # Neither can be listed, and a guest cannot replace another user's file.
            os.mkdir(self._outer_name, 0o700, dir_fd=self._parent)
            undo.callback(self._remove_outer_folder)
            outer = _open_new_folder(self._parent, self._outer_name, 0o711, undo)
            fcntl.flock(outer, fcntl.LOCK_EX)
            os.mkdir(secret, 0o700, dir_fd=outer)
            undo.callback(_remove_folder, outer, secret)
            super().__init__(f"/proc/self/fd/{_open_new_folder(outer, secret, 0o1733, undo)}")
            os.mkfifo(self.path("doorbell"), 0o600)
            self._undo = undo.pop_all()
        #: The folder's path, as the target knows it.
        self.inner_folder = os.path.join(parent_path, self._outer_name, secret)

    def belongs_to_guest(self, name: str) -> bool:
        return True

    def list_files(self) -> Listing:
        """Without requests for snapshots, whose paths would be of another file system."""
        began_ns, files = super().list_files()
        return Listing(began_ns, [name for name in files if not name.endswith(".request")])

    def is_in_reach_of(self, proc_id: int) -> bool:
        try:
            return os.path.samefile(f"/proc/{proc_id}/root{self.inner_folder}", self.folder)
        except OSError:
            return False

    def set_options(self, options: dict[str, Any]) -> None:
        own = {"guest_folder": self.inner_folder, "shares_pools": not self._reads_any_pool}
        super().set_options(options | own)

    def add_file(self, data: bytes) -> tuple[str, os.stat_result]:
        """Returns its path as the target knows it, which nobody can guess, and its status."""
        name = os.urandom(8).hex()
        with open(self.path(name), "wb", opener=create_for_guests) as file:
            file.write(data)
            file.flush()
            return os.path.join(self.inner_folder, name), os.fstat(file.fileno())

    def open_doorbells(self) -> list[int]:
        [doorbell] = super().open_doorbells()
        os.fchmod(doorbell, 0o666)
        return [doorbell]

    def set_failure(self, text: str) -> None:
        """The target's standard error is not the place to tell this command's user anything."""

    def remove(self) -> None:
        self._undo.close()
        self.folder = os.devnull  # The descriptor's number may be used again.

    def _remove_outer_folder(self) -> None:
        if not self.must_keep_its_path:
            _remove_folder(self._parent, self._outer_name)


def _open_roomiest_parent(proc_id: int, must_be_public: bool) -> tuple[str, int]:
    chosen = os.environ.get("TRACEREEL_POOL_DIR")
    sizes = _pool_sizes(proc_id, [os.path.realpath(chosen)] if chosen else [], must_be_public)
    sizes = sizes or _pool_sizes(proc_id, _PARENTS, must_be_public)
    if not sizes:
        raise OSError(errno.EROFS, "none can be written", f"its {', '.join(_PARENTS)}/")
    path = max(sizes, key=sizes.__getitem__)
    return path, _open_inside(proc_id, path, must_be_public)


def _pool_sizes(proc_id: int, paths: Sequence[str], must_be_public: bool) -> dict[str, int]:
    """For each of these folders that will do."""
    sizes = {}
    for path in paths:
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, descriptor := _open_inside(proc_id, path, must_be_public))
            if os.access(".", os.W_OK | os.X_OK, dir_fd=descriptor, effective_ids=True):
                sizes[path] = pool_size_in(f"/proc/self/fd/{descriptor}", path == SHARED_MEMORY)
    return sizes


def _open_inside(proc_id: int, path: str, must_be_public: bool) -> int:
    descriptor = os.open(f"/proc/{proc_id}/root", os.O_RDONLY | os.O_DIRECTORY)
    for name in filter(None, path.split("/")):
        try:
            if must_be_public and not os.lstat(name, dir_fd=descriptor).st_mode & stat.S_IXOTH:
                raise PermissionError(errno.EACCES, "other users cannot enter it", path)
            inner = os.open(name, _AS_FOLDER, dir_fd=descriptor)
        finally:
            os.close(descriptor)
        descriptor = inner
    return descriptor


def _open_new_folder(parent: int, name: str, mode: int, undo: ExitStack) -> int:
    descriptor = os.open(name, _AS_FOLDER, dir_fd=parent)
    undo.callback(os.close, descriptor)
    if os.fstat(descriptor).st_uid != os.geteuid() or os.listdir(descriptor):
        raise PermissionError(errno.EPERM, "another user has replaced the new folder")
    os.fchmod(descriptor, mode)
    return descriptor


def _remove_folder(parent: int, name: str) -> None:
    shutil.rmtree(name, ignore_errors=True, dir_fd=parent)


def _remove_abandoned(parent: int) -> None:
    """What a killed command has left, unless its target could remove that."""
    for name in filter(_OUTER_NAME.fullmatch, os.listdir(parent)):
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(name, _AS_FOLDER, dir_fd=parent))
            status = os.fstat(descriptor)
            is_old = time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS
            if is_old and status.st_uid == os.geteuid():
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_folder(parent, name)
