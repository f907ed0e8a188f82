"""The collector's descriptors: keeping some in reserve, and holding none of the program's open."""

import os
import resource
import select
import stat
import sys
import time
from contextlib import suppress

from tracereel._collector import procfs

# For what a round opens briefly, snapshots, and a server's clients.
_RESERVE = 64
# Some programs close their standard error just before they exit.
_CLOSED_FOR_GOOD_SECONDS = 0.1


def is_one_of_the_last(descriptor: int) -> bool:
    """Whether a new descriptor is in the reserve. It is the lowest free one, so it tells."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return descriptor >= limit - min(_RESERVE, limit // 2)


def is_readable(descriptor: int, within_seconds: float = 0) -> bool:
    """Wait for input. This does not use `select`, which refuses numbers from 1,024 on."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(within_seconds * 1000))


def let_go_of_inherited() -> None:
    """Close all but standard error, or a pipe that the program closes would give no end of file."""
    for descriptor in procfs.numbers_in("self/fd") or ():
        with suppress(OSError):  # One of them was the listing's own.
            if descriptor > 2 and os.get_inheritable(descriptor):  # Python's own never are.
                os.close(descriptor)
    for stream in (sys.__stdin__, sys.__stdout__):
        if stream:
            redirect_to_null(stream.fileno())


class StandardError:
    """Keeps ours for the summary, unless it is a pipe or a socket that the program has closed."""

    def __init__(self, program: int) -> None:
        self._proc_id = procfs.proc_id_of(program)
        mode = os.fstat(2).st_mode if sys.__stderr__ else 0
        has_reader = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._target = procfs.link("self", "fd/2") if has_reader else None
        self._closed_since: float | None = None

    def follow_program(self) -> None:
        if not self._target or not self._proc_id or not self._program_has_closed_it(self._proc_id):
            self._closed_since = None
        elif self._closed_since is None:
            self._closed_since = time.monotonic()
        elif time.monotonic() - self._closed_since >= _CLOSED_FOR_GOOD_SECONDS:
            self._target = None
            redirect_to_null(2)

    def _program_has_closed_it(self, proc_id: int) -> bool:
        if procfs.link(proc_id, "fd/2") == self._target:
            return False
        held = procfs.numbers_in(f"{proc_id}/fd") or ()
        if any(procfs.link(proc_id, f"fd/{descriptor}") == self._target for descriptor in held):
            return False
        return procfs.link(proc_id, "exe") is not None  # Else it has ended, or we may not look.


def redirect_to_null(descriptor: int) -> None:
    with open(os.devnull, "r+b", buffering=0) as null:
        os.dup2(null.fileno(), descriptor)
