"""Where a process finds its collector. `_collector/session.py` says what the folders hold."""

import os

#: These end the names of the probe's messages to `tracereel attach`: a warning, and why it gave up.
REMARK_SUFFIX, REFUSAL_SUFFIX = ".remark", ".refusal"
# The target of a symbolic link is at most 4,095 bytes.
_LONGEST_MESSAGE = 4000


class Folders:
    def __init__(self, main: str, guest: str | None) -> None:
        self.main = main
        #: Of a collector that runs as root, for the processes that have become another user.
        self.guest = guest

    def reachable(self) -> str:
        """The one that this process may enter now."""
        try:
            os.stat(f"{self.main}/doorbell")
        except PermissionError:
            return self.guest or self.main
        except OSError:
            return self.main  # What is tried there next will say what is wrong.
        return self.main

    def lasting(self) -> str:
        """The one that stays in reach if this process becomes another user."""
        return self.guest if self.guest and os.access(self.guest, os.F_OK) else self.main


def new_name() -> str:
    """For a file in the session. A pid is not enough: exec keeps it, and containers share it."""
    return f"{os.getpid()}-{os.urandom(4).hex()}"


def leave_message(path: str, text: str) -> None:
    """Store a text as a link's target: it appears whole, takes no descriptor and seldom a block."""
    os.symlink(os.fsencode(text)[:_LONGEST_MESSAGE], path)


def pid_namespace() -> int:
    """A number that identifies this process's pid namespace, or 0 if /proc does not say."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return 0
