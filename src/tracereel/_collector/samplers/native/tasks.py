"""A process's threads as the kernel lists them, whether or not they run Python."""

import time

from tracereel._collector import procfs
from tracereel._collector.samplers.stacks.thread import SampledThread
from tracereel._collector.samplers.stacks.timeline import LateStack
from tracereel._model.rows import Row

# Copying ends early at the top of most stacks, since a guard page follows.
_USUAL_STACK_SIZE, _LARGEST_STACK_SIZE = 48 << 10, 256 << 10
_SPARE_STACK_SIZE = 4 << 10
_LONGEST_START_NS = 500_000_000


class Task:
    def __init__(self, proc_id: int, tid: int, inner_tid: int) -> None:
        #: As /proc, the collector's system calls and its own process know it.
        self.proc_id, self.tid, self.inner_tid = proc_id, tid, inner_tid
        #: What the sampler looks at while it has no Python thread state.
        self.without_python: SampledThread | None = None
        self.name: str | None = None
        self.has_library_code = self.has_run_python = self.is_probes = False
        self._found_ns = time.monotonic_ns()
        #: Only if it has had samples, and no track of the probe's.
        self.track: Row | None = None
        #: How much of its stack to copy at first.
        self.stack_size = _USUAL_STACK_SIZE
        #: The stack that its last look found.
        self.stack: LateStack | None = None
        #: The stack that a stop is under way for.
        self.stopping: LateStack | None = None
        #: Its Python frames at the last stop.
        self.when_stopped: SampledThread | None = None
        #: What those were made from.
        self.found_when_stopped: object = None
        #: How many stops in a row were denied, and when to try again.
        self.failures = self.retry_ns = 0

    def read_name(self) -> None:
        if name := procfs.read(self.proc_id, "comm"):
            self.name = name.removesuffix(b"\n").decode(errors="backslashreplace")

    def is_worth_a_track(self, time_ns: int, reason: str | None) -> bool:
        """Not if it may be a thread of Python's, before its first event or after its last."""
        is_lasting = time_ns - self._found_ns > _LONGEST_START_NS and reason != "gil"
        return self.has_library_code or (is_lasting and not self.has_run_python)

    def expect_stack_size(self, size: int) -> None:
        """For a thread with Python frames, which will tell if that is too little."""
        self.stack_size = size + _SPARE_STACK_SIZE

    def note_stack_size(self, size: int) -> None:
        self.stack_size = max(self.stack_size, min(size + _SPARE_STACK_SIZE, _LARGEST_STACK_SIZE))


def find_task(proc_id: int, has_our_ids: bool) -> Task | None:
    """None if it has ended."""
    if has_our_ids:
        return Task(proc_id, proc_id, proc_id)
    ids, tid = procfs.namespace_ids(proc_id), procfs.pid_of(proc_id)
    return Task(proc_id, tid, ids[-1]) if ids and tid else None
