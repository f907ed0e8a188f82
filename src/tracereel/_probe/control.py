"""The page of memory through which a program ends its recording, and says how it ended.

Once it is mapped it needs no path, permission or descriptor, all of which a program can lose.
"""

import os
import time

from tracereel._probe import _native

CONTROL_BYTES = 4096
# native/exit.c knows these places too.
_WANTS_TO_STOP, _IS_FINISHED, _HAS_STATUS, _STATUS, _REMARK = range(5)
_BY_REQUEST, _BY_EXIT = 1, 2


class Control:
    def __init__(self, folder: str) -> None:
        fd = os.open(f"{folder}/control", os.O_RDWR)
        try:
            self._page = _native.map_file(fd)
        finally:
            os.close(fd)

    def stop(self, is_exiting: bool) -> str:
        """For the program: wait until the collector is done. Returns what it has to say."""
        self._page[_WANTS_TO_STOP] = _BY_EXIT if is_exiting else _BY_REQUEST
        # Not a poll of the doorbell for its reader's end, which gevent's would never report.
        while not self._page[_IS_FINISHED] and _native.ring():
            time.sleep(0.002)
        _native.ring()  # If the collector has failed, this tells the user.
        return bytes(self._page[_REMARK:]).partition(b"\0")[0].decode(errors="replace")

    def tell_exit(self, waits_for_file: bool) -> None:
        """For the program: leave its exit status here when it ends."""
        _native.tell_exit(self._page, _BY_EXIT if waits_for_file else 0)

    @property
    def exit_status(self) -> int | None:
        return self._page[_STATUS] if self._page[_HAS_STATUS] else None

    @property
    def wants_to_stop(self) -> bool:
        return bool(self._page[_WANTS_TO_STOP])

    @property
    def is_exiting(self) -> bool:
        """Whether it stops only because it is about to end."""
        return self._page[_WANTS_TO_STOP] == _BY_EXIT

    def set_remark(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")[: CONTROL_BYTES - _REMARK]
        self._page[_REMARK : _REMARK + len(data)] = data

    def mark_finished(self) -> None:
        self._page[_IS_FINISHED] = True
