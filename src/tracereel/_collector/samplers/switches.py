"""When each thread was off the CPU, for `--switches`.

The kernel writes a ring for each CPU. Threads and processes inherit the events that fill them.
"""

import bisect
import errno
import fcntl
import mmap
import os
import time
from contextlib import ExitStack, suppress

from tracereel._collector import procfs
from tracereel._collector.descriptors import is_one_of_the_last
from tracereel._collector.process import TracedProcess
from tracereel._collector.samplers import _perf
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row, TimeRange

_RING_BYTES = 512 << 10  # what a user may lock for each CPU by default
_WAKE_BYTES = 32 << 10
_SET_OUTPUT = 0x2405  # PERF_EVENT_IOC_SET_OUTPUT
_PARANOIA = "/proc/sys/kernel/perf_event_paranoid"
_TOO_FAST = "context switches came faster than they were read"
_UNKNOWN_THREAD = (
    "a thread in another pid namespace was not found, as when it ends at once, so its context"
    " switches are missing"
)
_ONLINE_CPUS = "/sys/devices/system/cpu/online"

#: A switch's time, thread and CPU; whether the thread left the CPU; and whether it was preempted.
_Record = tuple[int, int, int, bool, bool]


class Switches:
    def __init__(self, tables: Tables, pid: int | None) -> None:
        """Follows a running process or, without a pid, whatever this thread runs from now on."""
        self._tables = tables
        #: These become readable when a ring is worth emptying.
        self.descriptors: list[int] = []
        self._rings: dict[int, mmap.mmap] = {}
        self._held_back: list[_Record] = []
        #: For each thread that is off the CPU: since when, which CPU, and whether it was preempted.
        self._off_cpu: dict[int, tuple[int, int, bool]] = {}
        #: What `_threads_of` gave in the last round.
        self._threads: dict[int, tuple[Row, int]] = {}
        self._unknown_tracks: set[int] = set()
        self._drained_ns: int | None = None
        # A gap is a time range in which a CPU's ring was full. The kernel counts its losses later.
        self._uncounted_gaps: dict[int, TimeRange] = {}
        self._gaps_ahead: list[TimeRange] = []
        self._blind_until_ns = 0
        with ExitStack() as self._resources:
            for cpu in _online_cpus():
                self._follow(pid, cpu)
            self._resources = self._resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def live_tracks(self) -> list[Row]:
        return [track for track, _ in self._threads.values()]

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        current = self._threads_of(processes)
        # A thread that ended in the last round may have had switches that were held back.
        self._threads |= current
        for time_ns, tid, cpu, left, preempted in self._records_until(drained_ns):
            self._pass_gaps(time_ns)
            if not left and tid in self._off_cpu:
                self._store(tid, time_ns)
            elif left and time_ns >= self._blind_until_ns:
                self._off_cpu[tid] = time_ns, cpu, preempted
        if is_last:
            self._pass_gaps(drained_ns)
            while self._uncounted_gaps:
                self._tables.add_loss(_TOO_FAST, *self._uncounted_gaps.popitem()[1])
            for tid in [tid for tid in self._off_cpu if tid in current]:
                self._store(tid, drained_ns)
        self._threads, self._drained_ns = current, drained_ns

    def _threads_of(self, processes: list[TracedProcess]) -> dict[int, tuple[Row, int]]:
        """For each recent thread's tid: its track, and when its process began to be recorded."""
        threads, unknown = {}, set()
        for process in processes:
            for number, thread in process.threads.recent().items():
                if number > 0 and thread.outer_tid:
                    threads[thread.outer_tid] = thread.track, process.state.start_ns
                elif number > 0:
                    unknown.add(thread.track["id"])
        for track in unknown - self._unknown_tracks:
            self._tables.add_loss(_UNKNOWN_THREAD, track=track)
        self._unknown_tracks = unknown
        return threads

    def _follow(self, pid: int | None, cpu: int) -> None:
        try:
            # An event of our own holds the ring, since a thread's event hangs up at its exit.
            holder = self._open(0, cpu, idle=True)
        except OSError as error:
            if error.errno == errno.ENODEV and self._rings:  # The CPU has just gone offline.
                return
            raise
        self._rings[cpu] = self._resources.enter_context(_map_ring(holder))
        self.descriptors.append(holder)
        tids = _tids_of(pid) if pid else [0]
        for tid in tids:
            with suppress(ProcessLookupError):
                fcntl.ioctl(self._open(tid, cpu, from_exec=not pid), _SET_OUTPUT, holder)

    def _open(self, tid: int, cpu: int, from_exec: bool = False, idle: bool = False) -> int:
        descriptor = _perf.open_event(tid, cpu, from_exec, _WAKE_BYTES, idle=idle)
        self._resources.callback(os.close, descriptor)
        if is_one_of_the_last(descriptor):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return descriptor

    def _records_until(self, time_ns: int) -> list[_Record]:
        """The records in order. Later ones wait: another CPU's ring may yet get an earlier one."""
        records = self._held_back
        for cpu, ring in self._rings.items():
            found, lost, was_full = _perf.read_ring(ring, cpu)
            records += found
            if lost:
                gap = self._uncounted_gaps.pop(cpu, None)
                if not gap:  # It filled up in the instant before it was emptied.
                    gap = self._drained_ns or 0, time_ns
                    bisect.insort(self._gaps_ahead, gap)
                self._tables.add_loss(_TOO_FAST, gap[0] or None, gap[1], count=lost)
            if was_full:
                self._uncounted_gaps[cpu] = found[-1][0], time.monotonic_ns()
                bisect.insort(self._gaps_ahead, self._uncounted_gaps[cpu])
        records.sort()
        count = bisect.bisect(records, (time_ns,))
        self._held_back = records[count:]
        return records[:count]

    def _pass_gaps(self, time_ns: int) -> None:
        """Forget who was off the CPU before a gap, in which any thread may have run unseen."""
        while self._gaps_ahead and self._gaps_ahead[0][0] < time_ns:
            self._blind_until_ns = max(self._blind_until_ns, self._gaps_ahead.pop(0)[1])
            self._off_cpu.clear()

    def _store(self, tid: int, end_ns: int) -> None:
        start_ns, cpu, preempted = self._off_cpu.pop(tid)
        track, first_ns = self._threads.get(tid, (None, 0))
        if track and end_ns > first_ns:
            start_ns = max(start_ns, first_ns)
            times = {"start_ns": start_ns, "dur_ns": end_ns - start_ns}
            self._tables.add("switches", track=track["id"], **times, cpu=cpu, preempted=preempted)


def _online_cpus() -> list[int]:
    """The CPUs' numbers, which need not start at 0 or be without holes."""
    try:
        with open(_ONLINE_CPUS) as file:
            ranges = [text.split("-") for text in file.read().strip().split(",")]
    except OSError:
        return sorted(os.sched_getaffinity(0))
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def _tids_of(pid: int) -> list[int]:
    threads = procfs.threads(procfs.proc_id_of(pid))
    return list(filter(None, map(procfs.pid_of, threads))) or [pid]


def _map_ring(descriptor: int) -> mmap.mmap:
    size = _RING_BYTES
    while True:
        try:
            return mmap.mmap(descriptor, mmap.PAGESIZE + size)
        except PermissionError:  # Other recordings have locked some of the allowance.
            size //= 2
            if size <= max(_WAKE_BYTES, mmap.PAGESIZE // 2):
                raise OSError(errno.ENOMEM, "no more memory may be locked") from None


def explain_refusal(error: OSError) -> str:
    level = 0
    with suppress(OSError, ValueError), open(_PARANOIA) as file:
        level = int(file.read())
    if error.errno in (errno.EACCES, errno.EPERM) and level > 2:
        remedy = f"kernel.perf_event_paranoid is {level}; set it to 2 with sysctl"
    elif error.errno in (errno.EACCES, errno.EPERM):
        remedy = (
            "a seccomp filter or a security module forbids it; in Docker add --cap-add PERFMON,"
            " and elsewhere check that kernel.perf_event_paranoid is at most 2"
        )
    elif error.errno == errno.ENOMEM:
        remedy = "raise kernel.perf_event_mlock_kb or `ulimit -l`"
    elif error.errno == errno.EMFILE:
        remedy = "it needs a descriptor for each thread and CPU; raise `ulimit -n`"
    else:
        remedy = "it needs Linux 4.17 or later with perf events, which some sandboxes lack"
    return f"context switches are not recorded: perf_event_open: {error.strerror}; {remedy}"
