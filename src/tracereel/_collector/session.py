"""The private folder through which a collector and its traced processes find each other.

| File        | Written by    | Meaning                                                      |
|-------------|---------------|--------------------------------------------------------------|
| `options`   | the collector | How to record. It goes before the last round                 |
| `*.pool`    | each process  | Its events, or a link to them. Locked while the process runs |
| `*.skipped` | a process     | Why it is not recorded                                       |
| `*.request` | a process     | It wants a snapshot                                          |
| `*.reply`   | the collector | The snapshot is done, or why not                             |
| `doorbell`  | each process  | A FIFO that wakes the collector. With no reader, it is dead  |
| `capturing` | the collector | With `--listen`: a client wants events now                   |
| `stop`      | the program   | `tracereel.stop()` was called                                |
| `failure`   | the collector | What to tell the user if the collector goes away             |
| `told`      | either        | The user has been told                                       |
"""

import marshal
import os
import re
import stat
from contextlib import suppress
from typing import Any

from tracereel._model.files import is_locked
from tracereel._probe.pools import POOL_BYTES, POOL_SUFFIX, SPARE_PREFIX

_FOLDER_NAME = re.compile(r"tracereel-[0-9a-f]{16}")
_OWN_FILE = re.compile(
    r"options|doorbell|capturing|stop|failure|told|[0-9]+-[0-9a-f]{8}(\.[a-z]+)?"
)


class Session:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    @classmethod
    def create(cls, options: dict[str, Any], wanted_name: str | None = None) -> "Session":
        parent = _roomiest_parent()
        if not wanted_name or os.path.lexists(os.path.join(parent, wanted_name)):
            wanted_name = f"tracereel-{os.urandom(8).hex()}"
        session = cls(os.path.join(parent, wanted_name))
        spare = os.environ.get("TRACEREEL_POOL_DIR") or os.environ.get("TMPDIR") or "/tmp"
        options = options | {"spare_folder": os.path.abspath(spare)}
        os.mkdir(session.folder, 0o700)
        try:
            os.mkfifo(session.path("doorbell"), 0o600)
            with open(session.path("options"), "wb") as file:
                marshal.dump(options, file, 4)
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
                    return cls(folder)
        return None

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def open_doorbell(self) -> int:
        return os.open(self.path("doorbell"), os.O_RDWR | os.O_NONBLOCK)

    def has_collector(self) -> bool:
        try:
            os.close(os.open(self.path("doorbell"), os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def names(self, suffix: str = POOL_SUFFIX) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(name for name in os.listdir(self.folder) if name.endswith(suffix))
        return []

    def take(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            self.remove_file(name)
            return file.read()

    def ring(self) -> None:
        with suppress(OSError), open(self.open_doorbell(), "wb", buffering=0) as bell:
            bell.write(b"\0")

    def is_in_use(self, pool_name: str) -> bool:
        """A pool that cannot be asked counts as in use."""
        with suppress(OSError), open(self.path(pool_name), "rb", buffering=0) as file:
            return is_locked(file.fileno())
        return True

    def was_stopped(self) -> bool:
        return os.path.exists(self.path("stop"))

    def set_capturing(self, is_on: bool) -> None:
        with suppress(OSError):
            if is_on:
                os.close(_create(self.path("capturing"), os.O_WRONLY))
            else:
                os.unlink(self.path("capturing"))

    def set_failure(self, text: str) -> None:
        # Not truncated first: on a full disk, the old text's block is the only room there is.
        with suppress(OSError), open(self.path("failure"), "r+b", opener=_create) as file:
            file.write(f"tracereel: warning: {text}\n".encode(errors="backslashreplace"))
            file.truncate()

    def mark_told(self) -> None:
        with suppress(OSError):
            os.close(_create(self.path("told"), os.O_WRONLY))

    def remove_file(self, name: str) -> None:
        with suppress(OSError):
            target = os.readlink(self.path(name))
            if os.path.basename(target) == SPARE_PREFIX + name.partition(".")[0] + POOL_SUFFIX:
                os.unlink(target)
        with suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def remove(self) -> None:
        # This goes first, or a probe that finds the doorbell gone would report a failure.
        with suppress(OSError):
            os.unlink(self.path("failure"))
        for _ in range(3):  # A process that is just starting may add its pool meanwhile.
            with suppress(OSError):
                for name in filter(_OWN_FILE.fullmatch, os.listdir(self.folder)):
                    self.remove_file(name)
                os.rmdir(self.folder)
                return


def _create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def _roomiest_parent() -> str:
    """Memory if it has room, since pools on a disk are written back for nothing."""
    chosen = os.environ.get("TRACEREEL_POOL_DIR")
    if chosen:
        return os.path.abspath(chosen)
    room = {}
    for folder in ("/dev/shm", os.environ.get("TMPDIR") or "/tmp", "/tmp", "."):
        if os.access(folder, os.W_OK | os.X_OK):
            usage = os.statvfs(folder)
            room[os.path.abspath(folder)] = min(usage.f_bavail * usage.f_frsize, 4 * POOL_BYTES)
    return max(room, key=room.__getitem__, default="/tmp")
