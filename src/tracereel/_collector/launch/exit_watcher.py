"""Noticing the end of a program that is not the collector's child."""

import fcntl
import os
import struct
from contextlib import suppress

from tracereel._collector import descriptors, procfs

# PIDFD_GET_INFO, of Linux 6.15: a mask of what is wanted and then of what is known, and the status.
_GET_INFO, _HAS_EXITED = 0xC040FF0B, 8
_INFO = struct.Struct("Q52xi")


class ExitWatcher:
    def __init__(self, pid: int) -> None:
        self._first_status = procfs.status(procfs.proc_id_of(pid))
        descriptor = procfs.open_process(pid)
        #: Readable once it has ended. Without one, the next round notices.
        self.wake_up = [] if descriptor is None else [descriptor]

    def has_ended(self) -> bool:
        if self.wake_up:
            return descriptors.is_readable(self.wake_up[0])
        status = self._status()
        return not status or not status.is_alive

    def returncode(self) -> int | None:
        """None if unknown, as it is before Linux 6.15 once its parent has waited for it."""
        status = self._status()
        if status and status.state == "Z" and procfs.may_look_at(status.proc_id):
            return os.waitstatus_to_exitcode(status.exit_status)
        for descriptor in self.wake_up:
            with suppress(OSError):
                reply = fcntl.ioctl(descriptor, _GET_INFO, _INFO.pack(_HAS_EXITED, 0))
                known, exit_status = _INFO.unpack(reply)
                if known & _HAS_EXITED:
                    return os.waitstatus_to_exitcode(exit_status)
        return None

    def _status(self) -> procfs.Status | None:
        """None if it has gone, even if its pid is another process's by now."""
        first = self._first_status
        status = procfs.status(first.proc_id) if first else None
        return status if first and status and status.start_time == first.start_time else None
