"""The private folder through which a collector and its traced processes find each other.

| File       | Written by    | Meaning                                                     |
|------------|---------------|-------------------------------------------------------------|
| `options`  | the collector | How to record                                               |
| `*.pool`   | each process  | Its events                                                  |
| `doorbell` | each process  | A FIFO that wakes the collector. With no reader, it is dead |
| `stop`     | the program   | `tracereel.stop()` was called                               |
| `failure`  | the collector | What to tell the user if the collector goes away            |
| `told`     | either        | The user has been told                                      |
"""

import marshal
import os
import re
import stat
from contextlib import suppress
from typing import Any

from tracereel._model.files import is_locked
from tracereel._probe.attachment import POOL_BYTES, POOL_SUFFIX

_FOLDER_NAME = re.compile(r"tracereel-[0-9a-f]{16}")
_OWN_FILE = re.compile(r"options|doorbell|stop|failure|told|[0-9]+-[0-9a-f]{8}(\.pool)?")


class Session:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    @classmethod
    def create(cls, options: dict[str, Any]) -> "Session":
        session = cls(os.path.join(_roomiest_parent(), f"tracereel-{os.urandom(8).hex()}"))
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

    def pool_names(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(name for name in os.listdir(self.folder) if name.endswith(POOL_SUFFIX))
        return []

    def is_in_use(self, pool_name: str) -> bool:
        with suppress(OSError), open(self.path(pool_name), "rb", buffering=0) as file:
            return is_locked(file.fileno())
        return False

    def was_stopped(self) -> bool:
        return os.path.exists(self.path("stop"))

    def set_failure(self, text: str) -> None:
        # Not truncated first: on a full disk, the old text's block is the only room there is.
        with suppress(OSError), open(self.path("failure"), "r+b", opener=_create) as file:
            file.write(f"tracereel: warning: {text}\n".encode(errors="backslashreplace"))
            file.truncate()

    def mark_told(self) -> None:
        with suppress(OSError):
            os.close(_create(self.path("told"), os.O_WRONLY))

    def remove_pool(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(name))

    def remove(self) -> None:
        with suppress(OSError):
            for name in filter(_OWN_FILE.fullmatch, os.listdir(self.folder)):
                os.unlink(self.path(name))
            os.rmdir(self.folder)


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
