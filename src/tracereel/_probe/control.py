"""The page of memory through which a program ends its recording, and says how it ended.

Once it is mapped it needs no path, permission or descriptor, all of which a program can lose.
"""

import os
import time

from tracereel._probe import _native

CONTROL_BYTES = 4096
# native/exit.c knows these offsets too.
_WANTS_TO_STOP, _IS_FINISHED, _HAS_STATUS, _STATUS, _WARNING = range(5)
_BY_REQUEST, _BY_EXIT = 1, 2


class Control:
    def __init__(self, folder: str) -> None:
        fd = os.open(f"{folder}/control", os.O_RDWR)
        try:
            self._page = _native.map_file(fd)
        finally:
            os.close(fd)

    def stop(self, is_exiting: bool) -> str:
        """For the program: end the recording, wait for the file, and return any warning."""
        self._page[_WANTS_TO_STOP] = _BY_EXIT if is_exiting else _BY_REQUEST
        # Polling the doorbell for its reader's end would not do: gevent's poll never reports it.
        while not self._page[_IS_FINISHED] and _native.ring():
            time.sleep(0.002)
        _native.ring()  # If the collector has failed, this tells the user.
        return bytes(self._page[_WARNING:]).partition(b"\0")[0].decode(errors="replace")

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

    def set_warning(self, text: str) -> None:
        data = text.encode(errors="backslashreplace")[: CONTROL_BYTES - _WARNING]
        self._page[_WARNING : _WARNING + len(data)] = data

    def mark_finished(self) -> None:
        self._page[_IS_FINISHED] = True
