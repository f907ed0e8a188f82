"""Sleeping between rounds, until something is worth one."""

import os
import select
from contextlib import suppress

from tracereel._collector import procfs
from tracereel._collector.descriptors import is_one_of_the_last


class Sleeper:
    def __init__(self, doorbells: list[int]) -> None:
        self._doorbells = doorbells
        self._poller = select.poll()
        #: The pid that each descriptor watches.
        self._exits: dict[int, int] = {}
        for doorbell in doorbells:
            self.watch(doorbell)

    def watch(self, descriptor: int) -> None:
        self._poller.register(descriptor, select.POLLIN)

    def forget(self, descriptor: int) -> None:
        self._poller.unregister(descriptor)

    def watch_exit(self, pid: int) -> None:
        """Wake when this process ends. Where that cannot be done, the next round notices."""
        if pid in self._exits.values():  # A process has a new pool for each capture and `exec`.
            return
        descriptor = procfs.open_process(pid)
        if descriptor is None:
            return
        if is_one_of_the_last(descriptor):
            os.close(descriptor)
        else:
            self._exits[descriptor] = pid
            self.watch(descriptor)

    def sleep(self, seconds: float) -> None:
        for descriptor, _ in self._poller.poll(max(0, seconds) * 1000):
            if descriptor in self._exits:
                self.forget(descriptor)
                del self._exits[descriptor]
                os.close(descriptor)
            elif descriptor in self._doorbells:
                with suppress(BlockingIOError):
                    os.read(descriptor, 65536)

    def close(self) -> None:
        """Close all descriptors. That of the doorbells tells the probes that we have gone."""
        for descriptor in (*self._exits, *self._doorbells):
            os.close(descriptor)
