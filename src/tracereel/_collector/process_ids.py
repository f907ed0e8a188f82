"""Which of the machine's processes a pool belongs to, and whether it still uses that pool.

A pool has the inner ids: those that its process knows. If that process is in another pid namespace,
the collector knows it and its threads by other, outer ids.
"""

from tracereel._collector import procfs
from tracereel._collector._pool import Pool
from tracereel._probe.folders import pid_namespace


class ProcessIds:
    def __init__(self, pool_name: str, pool: Pool, proc_id: int | None = None) -> None:
        """`proc_id` is given for a process that has no probe, and so maps no pool."""
        self._pool_stem = pool_name.rpartition("/")[2].partition(".")[0].encode()
        self._inner_pid = pool.pid
        self._shares_our_ids = pool.pid_namespace == pid_namespace()
        #: Its name in /proc, and its outer pid. None if it cannot be found.
        self.proc_id = proc_id or (
            procfs.proc_id_of(pool.pid) if self._shares_our_ids else self._search()
        )
        self.pid: int | None = pool.pid
        if not self._shares_our_ids:
            self.pid = procfs.pid_of(self.proc_id) if self.proc_id else None
        self._outer_tids: dict[int, int | None] = {}
        self._has_left_pool = False
        if not pool.holds_lock:
            # In this order, an `exec` between the two readings is noticed.
            self._first_status = procfs.status(self.proc_id)
            if self.proc_id is not None and not proc_id:
                self._has_left_pool = self._maps_pool(self.proc_id) is False

    def uses_pool(self) -> bool | None:
        """Ask /proc, for a pool that has no lock to tell by. None if /proc cannot tell either."""
        if self.proc_id is None or procfs.link("self", "exe") is None:
            return None
        first, now = self._first_status, procfs.status_if_alive(self.proc_id)
        if self._has_left_pool or not first or not now or now.start_time != first.start_time:
            return False
        has_called_exec = first.stack and now.stack and first.stack != now.stack
        return not has_called_exec

    def is_alive(self) -> bool:
        return procfs.status_if_alive(self.proc_id) is not None

    def tid_of(self, inner_tid: int) -> int | None:
        """The outer id of one of its threads. None if that ended before we looked."""
        if self._shares_our_ids:
            return inner_tid
        if inner_tid == self._inner_pid:
            return self.pid
        if inner_tid not in self._outer_tids and self.proc_id:
            self._outer_tids = {inner_tid: None}
            for thread in procfs.threads(self.proc_id):
                if ids := procfs.namespace_ids(thread):
                    self._outer_tids[ids[-1]] = procfs.pid_of(thread)
        return self._outer_tids.get(inner_tid)

    def proc_id_of_thread(self, inner_tid: int) -> int | None:
        """The name of one of its threads in /proc."""
        if self._shares_our_ids and self.proc_id == self._inner_pid:
            return inner_tid
        for thread in reversed(procfs.threads(self.proc_id)):
            if procfs.namespace_ids(thread)[-1:] == [inner_tid]:
                return thread
        return None

    def _search(self) -> int | None:
        for proc_id in reversed(procfs.numbers_in() or []):  # The newest are likeliest.
            if procfs.namespace_ids(proc_id)[-1:] == [self._inner_pid] and self._maps_pool(proc_id):
                return proc_id
        return None

    def _maps_pool(self, proc_id: int) -> bool | None:
        maps = procfs.read(proc_id, "maps")
        return None if maps is None else self._pool_stem in maps
