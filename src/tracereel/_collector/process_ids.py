"""Which of the machine's processes a pool belongs to, and whether it still uses that pool.

A pool has the ids that its process knows. In a pid namespace of its own, they name other processes
to the collector.
"""

from tracereel._collector import procfs
from tracereel._collector._pool import Pool
from tracereel._probe.folders import pid_namespace


class Presence:
    def __init__(self, pool_name: str, pool: Pool) -> None:
        self._stem = pool_name.rpartition("/")[2].partition(".")[0].encode()
        self._own_pid = pool.pid
        self._shares_our_ids = pool.pid_namespace == pid_namespace()
        #: Its name in /proc, and its pid for our system calls. None if it cannot be found.
        self.number: int | None
        self.pid: int | None
        if self._shares_our_ids:
            self.number, self.pid = procfs.number_of(pool.pid), pool.pid
        else:
            self.number = self._search()
            self.pid = procfs.pid_of(self.number) if self.number else None
        self._tids: dict[int, int | None] = {}
        self._has_left = False
        if not pool.holds_lock:
            # In this order, an `exec` between the two readings is noticed.
            self._first_status = procfs.status(self.number)
            self._has_left = self.number is not None and self._maps_pool(self.number) is False

    def uses_pool(self) -> bool | None:
        """For a pool without a lock to tell by. None if /proc cannot tell either."""
        if self.number is None or procfs.link("self", "exe") is None:
            return None
        first, now = self._first_status, procfs.status_if_alive(self.number)
        if self._has_left or not first or not now or now.start != first.start:
            return False
        return not (first.stack and now.stack and first.stack != now.stack)

    def is_alive(self) -> bool:
        return procfs.status_if_alive(self.number) is not None

    def tid_of(self, own_tid: int) -> int | None:
        """One of its threads, as our system calls know it. None if it ended before we looked."""
        if self._shares_our_ids:
            return own_tid
        if own_tid == self._own_pid:
            return self.pid
        if own_tid not in self._tids and self.number:
            self._tids = {own_tid: None}
            for thread in procfs.numbers_in(f"{self.number}/task") or ():
                if ids := procfs.ids(thread):
                    self._tids[ids[-1]] = procfs.pid_of(thread)
        return self._tids.get(own_tid)

    def _search(self) -> int | None:
        for number in reversed(procfs.numbers_in() or []):  # The newest are likeliest.
            if procfs.ids(number)[-1:] == [self._own_pid] and self._maps_pool(number):
                return number
        return None

    def _maps_pool(self, number: int) -> bool | None:
        maps = procfs.read(number, "maps")
        return None if maps is None else self._stem in maps
