"""The private folder through which a collector and its traced processes find each other.

| File        | Written by    | Meaning                                                      |
|-------------|---------------|--------------------------------------------------------------|
| `options`   | the collector | How to record. It goes before the last round                 |
| `*.pool`    | each process  | Its events, or a link to them                                |
| `*.skipped` | a process     | Why it is not recorded                                       |
| `*.request` | a process     | It wants a snapshot                                          |
| `*.reply`   | the collector | The snapshot is done, or why not                             |
| `doorbell`  | each process  | A FIFO that wakes the collector. With no reader, it is dead  |
| `capturing` | the collector | With `--listen`: a client wants events now                   |
| `control`   | both          | The program wants to stop; the file is whole                 |
| `failure`   | the collector | What to tell the user if the collector goes away             |
| `told`      | either        | The user has been told                                       |
| `guest`     | the collector | A link to the guests' folder                                 |

The processes of a program that runs as root can become other users, who cannot enter that folder.
These guests get a second one, without `control`, that anyone may add to who knows its secret name.
The collector trusts nothing there: it follows no link, and writes no file for a guest as root.
"""

import marshal
import os
import re
import stat
import time
from contextlib import suppress
from typing import Any, NamedTuple

from tracereel._probe.control import CONTROL_BYTES, Control
from tracereel._probe.folders import Folders, leave_message
from tracereel._probe.pools import POOL_SUFFIX, SHARED_MEMORY, SPARE_PREFIX, pool_size_in
from tracereel._util.files import is_locked

_GUEST = "guest"
_FOLDER_NAME = re.compile(r"tracereel-[0-9a-f]{16}")
_GUEST_FOLDER = re.compile(r".*/tracereel-guests-[0-9a-f]{16}/[0-9a-f]{32}", re.DOTALL)
_SESSION_FILE = re.compile(
    r"options|doorbell|capturing|control|stop|failure|told|guest|[0-9]+-[0-9a-f]{8}(\.[a-z]+)?"
)


class Listing(NamedTuple):
    """A session's files, the guests' included."""

    #: It lacks no pool that had events by this time.
    began_ns: int
    files: list[str]

    def names(self, suffix: str = POOL_SUFFIX) -> list[str]:
        with_suffix = (name for name in self.files if name.endswith(suffix))
        return sorted(n for n in with_suffix if _SESSION_FILE.fullmatch(os.path.basename(n)))


class Session:
    #: Whether its processes are meant to outlive the recording.
    programs_run_on = False

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.guest_folder: str | None = None
        #: None in recovery.
        self.control: Control | None = None

    @classmethod
    def create(cls, wanted_name: str | None = None) -> "Session":
        chosen = os.environ.get("TRACEREEL_POOL_DIR")
        parent = os.path.abspath(chosen) if chosen else _roomiest(_usual_parents())
        if not wanted_name or os.path.lexists(os.path.join(parent, wanted_name)):
            wanted_name = f"tracereel-{os.urandom(8).hex()}"
        session = cls(os.path.join(parent, wanted_name))
        os.mkdir(session.folder, 0o700)
        try:
            os.mkfifo(session.path("doorbell"), 0o600)
            with open(session.path("control"), "wb") as file:
                file.write(bytes(CONTROL_BYTES))
            session.control = Control(session.folder)
            if os.geteuid() == 0:
                session._make_guest_folder([parent, *_usual_parents()])
        except OSError:
            session.remove()
            raise
        return session

    @classmethod
    def find(cls, folder: object) -> "Session | None":
        """The session that a file names. A file may come from anyone, so the name is checked."""
        if isinstance(folder, str) and _FOLDER_NAME.fullmatch(os.path.basename(folder)):
            with suppress(OSError, ValueError):
                if stat.S_ISDIR(os.lstat(folder).st_mode):
                    session = cls(folder)
                    session._find_guest_folder()
                    return session
        return None

    @property
    def folders(self) -> Folders:
        return Folders(self.folder, self.guest_folder)

    def path(self, name: str) -> str:
        """The path of one of its files. A guest's file has the name `guest/NAME`."""
        return os.path.join(self.folder, name)

    def belongs_to_guest(self, name: str) -> bool:
        return name.startswith(f"{_GUEST}/")

    def set_options(self, options: dict[str, Any]) -> None:
        spare = os.environ.get("TRACEREEL_POOL_DIR") or os.environ.get("TMPDIR") or "/tmp"
        folders = {"spare_folder": os.path.abspath(spare), "guest_folder": self.guest_folder}
        for path in self._in_each_folder("options"):
            with open(path, "wb", opener=create_for_guests) as file:
                marshal.dump(folders | options, file, 4)

    def withdraw_options(self) -> None:
        for path in self._in_each_folder("options"):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def open_doorbells(self) -> list[int]:
        paths = self._in_each_folder("doorbell")
        return [os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW) for path in paths]

    def has_collector(self) -> bool:
        try:
            os.close(os.open(self.path("doorbell"), os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def list_files(self) -> Listing:
        files, began_ns = [], time.monotonic_ns()
        for prefix in ("", f"{_GUEST}/") if self.guest_folder else ("",):
            with suppress(FileNotFoundError):
                files += [prefix + name for name in os.listdir(f"{self.folder}/{prefix}")]
        return Listing(began_ns, files)

    def open_pool(self, name: str, flags: int) -> int:
        if not self.belongs_to_guest(name):
            return os.open(self.path(name), flags)
        return open_guest_file(self.path(name), flags)

    def take_message(self, name: str) -> str:
        """Read and remove what `leave_message` left. Empty if it cannot be read."""
        try:
            return os.readlink(self.path(name))
        except OSError:
            return ""
        finally:
            self._unlink(name)

    def leave_message(self, name: str, text: str, uid: int) -> None:
        with suppress(OSError):
            unfinished = self.path(name.partition(".")[0])
            leave_message(unfinished, text)
            with suppress(OSError):  # So that a guest can remove it.
                os.chown(unfinished, uid, -1, follow_symlinks=False)
            os.rename(unfinished, self.path(name))

    def ring(self) -> None:
        """Wake the collector."""
        with suppress(OSError):
            descriptor = os.open(self.path("doorbell"), os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
            with open(descriptor, "wb", buffering=0) as bell:
                bell.write(b"\0")

    def is_in_use(self, pool_name: str) -> bool:
        """Whether a process holds the pool's lock. One that cannot be asked counts as in use."""
        try:
            descriptor = self.open_pool(pool_name, os.O_RDONLY)
        except OSError:
            return True
        try:
            return is_locked(descriptor)
        finally:
            os.close(descriptor)

    def was_stopped(self) -> bool:
        return bool(self.control and self.control.wants_to_stop)

    def set_capturing(self, is_on: bool) -> None:
        for path in self._in_each_folder("capturing"):
            with suppress(OSError):
                if is_on:
                    os.close(create_for_guests(path, os.O_WRONLY))
                else:
                    os.unlink(path)

    def set_failure(self, text: str) -> None:
        for path in self._in_each_folder("failure"):
            # Not truncated first: on a full disk, the old text's block is the only room there is.
            with suppress(OSError), open(path, "r+b", opener=create_for_guests) as file:
                file.write(f"tracereel: warning: {text}\n".encode(errors="backslashreplace"))
                file.truncate()

    def mark_told(self) -> None:
        for path in self._in_each_folder("told"):
            with suppress(OSError):
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))

    def remove_file(self, name: str) -> None:
        """Remove a file, and the pool in another folder that it may link to."""
        with suppress(OSError):
            target = os.readlink(self.path(name))
            spare_name = SPARE_PREFIX + name.partition(".")[0] + POOL_SUFFIX
            if os.path.basename(target) == spare_name and not self.belongs_to_guest(name):
                os.unlink(target)
        self._unlink(name)

    def remove(self) -> None:
        # This goes first, or a probe that finds the doorbell gone would report a failure.
        for path in self._in_each_folder("failure"):
            with suppress(OSError):
                os.unlink(path)
        if self.guest_folder:
            self._remove_folder(self.guest_folder, f"{_GUEST}/")
            with suppress(OSError):
                os.rmdir(os.path.dirname(self.guest_folder))
        self._remove_folder(self.folder, "")

    def _remove_folder(self, folder: str, prefix: str) -> None:
        for _ in range(3):  # A process that is just starting may add its pool meanwhile.
            with suppress(OSError):
                for name in filter(_SESSION_FILE.fullmatch, os.listdir(folder)):
                    self.remove_file(prefix + name)
                os.rmdir(folder)
                return

    def _unlink(self, name: str) -> None:
        with suppress(FileNotFoundError, IsADirectoryError):
            os.unlink(self.path(name))

    def _in_each_folder(self, name: str) -> list[str]:
        return [os.path.join(folder, name) for folder in (self.folder, self.guest_folder) if folder]

    def _make_guest_folder(self, parents: list[str]) -> None:
        public = [parent for parent in parents if _anyone_can_enter(parent)]
        if not public:
            return
        outer = os.path.join(_roomiest(public), f"tracereel-guests-{os.urandom(8).hex()}")
        self.guest_folder = os.path.join(outer, os.urandom(16).hex())
        os.symlink(self.guest_folder, self.path(_GUEST))
        # Neither can be listed, and a guest cannot replace another user's file.
        for folder, mode in ((outer, 0o711), (self.guest_folder, 0o1733)):
            os.mkdir(folder, 0o700)
            os.chmod(folder, mode)
        os.mkfifo(doorbell := os.path.join(self.guest_folder, "doorbell"))
        os.chmod(doorbell, 0o666)

    def _find_guest_folder(self) -> None:
        with suppress(OSError):
            folder = os.readlink(self.path(_GUEST))
            if _GUEST_FOLDER.fullmatch(folder) and stat.S_ISDIR(os.lstat(folder).st_mode):
                self.guest_folder = folder


def pid_in(name: str) -> int:
    """Of the process that made this file of a session, as it knows itself."""
    return int(os.path.basename(name).partition("-")[0])


def open_guest_file(path: str, flags: int, uid: int | None = None) -> int:
    """Open it only if it is a plain file that a guest made, and no way to reach one of root's."""
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1 or uid not in (None, status.st_uid):
        os.close(descriptor)
        raise PermissionError(1, "it is not a plain file of that user's", path)
    return descriptor


def create_for_guests(path: str, flags: int) -> int:
    """Open or make a file that guests can read, whatever the umask."""
    descriptor = open_guest_file(path, flags | os.O_CREAT)
    os.fchmod(descriptor, 0o644)
    return descriptor


def _usual_parents() -> list[str]:
    """Where a session may lie. Memory comes first: pools on a disk are written back in vain."""
    parents = []
    for folder in (SHARED_MEMORY, os.environ.get("TMPDIR") or "/tmp", "/tmp", "."):
        with suppress(FileNotFoundError):  # The working folder may have been removed.
            if os.access(folder, os.W_OK | os.X_OK):
                parents.append(os.path.abspath(folder))
    return parents


def _roomiest(folders: list[str]) -> str:
    return max(folders, key=pool_size_in, default="/tmp")


def _anyone_can_enter(folder: str) -> bool:
    path = os.path.realpath(folder)
    while os.stat(path).st_mode & stat.S_IXOTH:
        if path == "/":
            return True
        path = os.path.dirname(path)
    return False
