"""Looking at all the threads of one process, with their native frames."""

import os

from tracereel._collector import procfs
from tracereel._collector._pool import Pool
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.samplers.native.stacks import Helpers, NativeStacks
from tracereel._collector.samplers.native.tasks import Task, find_task
from tracereel._collector.samplers.stacks._reading import NOT_BLOCKED, UNKNOWN_CALL
from tracereel._collector.samplers.stacks.process import FEW_THREADS, SampledProcess
from tracereel._collector.samplers.stacks.thread import SampledThread

# io_uring's workers are listed as threads, but run only in the kernel.
_KERNEL_WORKER = "iou-"


class NativeProcess(SampledProcess):
    def __init__(self, pid: int, pool: Pool, ids: ProcessIds, helpers: Helpers) -> None:
        super().__init__(pid, pool, ids)
        assert ids.proc_id
        #: By inner tid: those that have been seen without Python. The sampler removes them.
        self.native_tasks: dict[int, Task] = {}
        #: How many of its threads had a CPU or wanted one, since the sampler last set this to 0.
        self.busy_threads = 0
        #: By inner tid.
        self.tasks: dict[int, Task] = {}
        self._stacks = NativeStacks(pid, ids.proc_id, pool, self._interpreter, helpers)
        self._folder = f"/proc/{ids.proc_id}/task"
        self._listed: list[int] = []
        self._has_listed = False
        self._start_values = procfs.read(ids.proc_id, "auxv")
        self._has_our_ids = ids.proc_id == pid == pool.pid

    def stop(self) -> None:
        super().stop()
        self._set_tasks([])

    def get_ready_to_look_ahead(self) -> None:
        """A native stack must be copied at once."""

    def _look(self, weight_ns: int) -> None:
        """Listing the threads is slow. If their number is the same, one must have ended."""
        self._has_listed = False
        if self._count_tasks() != len(self._listed):
            self._list_tasks()
        super()._look(weight_ns)
        tasks = set(self.tasks.values())
        if not self._look_without_python(tasks, weight_ns):
            self._list_tasks()
            self._look_without_python(set(self.tasks.values()) - tasks, weight_ns)

    def _look_without_python(self, tasks: set[Task], weight_ns: int) -> bool:
        """False if one of them has ended."""
        threads = {}
        for task in tasks:
            if task.inner_tid in self._by_tid:
                task.has_run_python = True
                self._forget_without_python(task)
            elif thread := task.without_python or self._begin_without_python(task):
                threads[thread.raw] = thread
        for raw in self._interpreter.look(list(threads), len(self.tasks) <= FEW_THREADS):
            self._update(threads[raw], weight_ns)
            self._add_to_timeline(threads[raw])
        return not any(raw.is_gone for raw in threads)

    def _count_tasks(self) -> int:
        try:
            return os.stat(self._folder).st_nlink - 2
        except OSError:
            return 0

    def _list_tasks(self) -> None:
        if not self._has_listed:
            self._has_listed = True
            self._set_tasks(procfs.threads(self._ids.proc_id))

    def _set_tasks(self, listed: list[int]) -> None:
        known = {task.proc_id: task for task in self.tasks.values()}
        found = [known.pop(id_, None) or find_task(id_, self._has_our_ids) for id_ in listed]
        for ended in known.values():
            self._stacks.forget(ended)
            if ended.without_python:
                self._forget_without_python(ended)
                self.timeline.end_wait(ended.inner_tid)
        self._listed, self.tasks = listed, {task.inner_tid: task for task in found if task}

    def _begin_without_python(self, task: Task) -> SampledThread | None:
        # After an `exec`, its thread is another program's. The next round will notice that.
        if task.tid == self._pid and procfs.read(task.proc_id, "auxv") != self._start_values:
            return None
        if task.name is None:
            task.read_name()
        if task.name and task.name.startswith(_KERNEL_WORKER):
            return None
        thread = task.without_python = SampledThread(0, 0)
        thread.raw.tid = task.inner_tid
        thread.open_files(f"{self._folder}/{task.proc_id}")
        self.native_tasks[task.inner_tid] = task
        return thread

    def _forget_without_python(self, task: Task) -> None:
        if task.without_python:
            self._forget(task.without_python)
            task.without_python = None

    def _update(self, thread: SampledThread, weight_ns: int) -> None:
        super()._update(thread, weight_ns)
        raw, sighting = thread.raw, thread.sighting
        self.busy_threads += bool(sighting) and raw.call == NOT_BLOCKED
        if sighting and raw.tid not in self.tasks:
            self._list_tasks()
        if not (task := self.tasks.get(raw.tid)):
            return
        if not sighting or (thread.instructions and not thread.stack):  # The code is hidden.
            task.stack = None
        elif raw.call == NOT_BLOCKED:
            task.stack = self._stacks.of_running(task, thread)
        elif sighting.reason == "other" and raw.call != UNKNOWN_CALL and (held := task.stopping):
            # It is we who hold it, for lack of a CPU to let it go with.
            task.stack, thread.sighting = held, sighting._replace(reason="cpu")
        else:
            task.stack = self._stacks.of_blocked(task, thread, sighting.reason == "gil")

    def _add_to_timeline(self, thread: SampledThread) -> None:
        raw, task = thread.raw, self.tasks.get(thread.raw.tid)
        if task and task.without_python is thread and raw.tid in self._by_tid:
            return  # It has just begun to run Python.
        if thread.sighting and task and task.stack:
            self.timeline.add(raw.tid, raw.time_ns, thread.sighting._replace(late=task.stack))
        elif task and task.without_python is thread:
            self.timeline.end_wait(raw.tid)
        else:
            super()._add_to_timeline(thread)
