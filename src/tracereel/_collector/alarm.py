"""Sleeping between rounds, until something is worth one."""

import os
import select
from contextlib import suppress


class Alarm:
    def __init__(self, doorbell: int) -> None:
        self._doorbell = doorbell
        self._poller = select.poll()
        self._exits: set[int] = set()
        self.watch(doorbell)

    def watch(self, descriptor: int) -> None:
        self._poller.register(descriptor, select.POLLIN)

    def forget(self, descriptor: int) -> None:
        self._poller.unregister(descriptor)

    def watch_exit(self, pid: int) -> None:
        with suppress(AttributeError, OSError):  # Without it, the next round notices.
            descriptor = os.pidfd_open(pid)
            self._exits.add(descriptor)
            self.watch(descriptor)

    def sleep(self, seconds: float) -> None:
        for descriptor, _ in self._poller.poll(max(0, seconds) * 1000):
            if descriptor in self._exits:
                self.forget(descriptor)
                self._exits.remove(descriptor)
                os.close(descriptor)
        with suppress(BlockingIOError):
            os.read(self._doorbell, 65536)

    def close(self) -> None:
        """Closing the doorbell tells the probes that the collector has gone."""
        for descriptor in (*self._exits, self._doorbell):
            os.close(descriptor)
