"""The sampler of stacks with `--native`. It holds rows back until their frames have names."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, cast

from tracereel._collector._pool import Pool
from tracereel._collector.process import TracedProcess
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.samplers.native.process import NativeProcess
from tracereel._collector.samplers.native.stacks import Helpers
from tracereel._collector.samplers.native.tasks import Task
from tracereel._collector.samplers.stacks.process import SampledProcess
from tracereel._collector.samplers.stacks.sampler import StackSampler
from tracereel._collector.samplers.stacks.timeline import SampleRow
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row

# After these, a row is stored with its Python frames alone.
_LONGEST_HOLD_NS = 30_000_000_000
_LONGEST_WAIT_AT_END_SECONDS = 10
_LONGEST_WAIT_FOR_COPY_SECONDS = 0.2
_LONGEST_WAIT_FOR_STOPS_SECONDS = 1
# How many intervals a sample stands for while the program needs every CPU.
_CROWDED_STEP = 4
_SMOOTHED_TICKS = 8


class _HeldRow(NamedTuple):
    row: SampleRow
    since_ns: int
    process: TracedProcess
    #: Of its thread and of the holder, by tid.
    tracks: dict[int, int | None]
    #: Only if the probe knows no track for the thread.
    task: Task | None


class NativeSampler(StackSampler):
    def __init__(self, tables: Tables, interval_ns: int, forgets: bool, is_strict: bool) -> None:
        """`is_strict` keeps to the interval even while the program needs every CPU."""
        super().__init__(tables, interval_ns, forgets)
        self._tables, self._helpers = tables, Helpers()
        self._held: list[_HeldRow] = []
        self._is_strict, self._cpu_count = is_strict, len(os.sched_getaffinity(0))
        #: The share of the latest ticks that found no CPU to spare.
        self._crowding = 0.0

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        helpers = self._helpers
        if is_last:
            self._ticker.close()
            helpers.stoppers.close(time.monotonic() + _LONGEST_WAIT_FOR_STOPS_SECONDS)
            helpers.resolver.catch_up(time.monotonic() + _LONGEST_WAIT_AT_END_SECONDS)
        if failure := helpers.stoppers.failure or helpers.resolver.failure:
            raise failure
        self.refusal = self.refusal or helpers.refusal
        super().sample(processes, drained_ns, is_last)

    def live_tracks(self) -> list[Row]:
        tasks = {held.task for held in self._held if held.task}
        for sampled in self._processes():
            tasks.update(list(sampled.native_tasks.values()))
        return super().live_tracks() + [task.track for task in tasks if task.track]

    def begin_new_file(self) -> None:
        """Their tracks may not be in the new file."""
        super().begin_new_file()
        live = {None, *(track["id"] for track in self.live_tracks())}
        self._held = [held for held in self._held if live.issuperset(held.tracks.values())]

    def holding_no_thread(self) -> AbstractContextManager[None]:
        return self._helpers.stoppers.paused(time.monotonic() + _LONGEST_WAIT_FOR_STOPS_SECONDS)

    def close(self) -> None:
        super().close()
        self._helpers.stoppers.close(time.monotonic() + _LONGEST_WAIT_FOR_STOPS_SECONDS)
        self._helpers.resolver.close()

    def _new_process(self, pid: int, pool: Pool, ids: ProcessIds) -> SampledProcess:
        return NativeProcess(pid, pool, ids, self._helpers)

    def _tick(self, intervals: int) -> bool:
        """Without a spare CPU, all of the collector's time is taken from the program."""
        goes_on, busy_threads = super()._tick(intervals), 0
        for sampled in self._processes():
            busy_threads, sampled.busy_threads = busy_threads + sampled.busy_threads, 0
        self._crowding += ((busy_threads >= self._cpu_count) - self._crowding) / _SMOOTHED_TICKS
        if not self._is_strict:
            self._ticker.beat.least_step = 1 + round(self._crowding * (_CROWDED_STEP - 1))
        return goes_on

    def _processes(self) -> list[NativeProcess]:
        with self._lock:
            sampled = [followed.sampled for followed in self._followed.values()]
        return cast(list[NativeProcess], sampled)

    def _add_rows(
        self,
        process: TracedProcess,
        sampled: SampledProcess,
        rows: list[SampleRow],
        track_at: Callable[[int, int], int | None],
    ) -> None:
        assert isinstance(sampled, NativeProcess)
        now_ns, tasks = time.monotonic_ns(), set()
        without_stream = process.threads.tracks_without_stream
        for row in rows:
            tid, first_ns, holder = row[0], row[1], row[-1].holder
            tracks = {n: track_at(n, first_ns) for n in (tid, holder.tid if holder else tid)}
            has_stream = tracks[tid] is not None and tid not in without_stream
            task = None if has_stream else sampled.native_tasks.get(tid)
            self._held.append(_HeldRow(row, now_ns, process, tracks, task))
            tasks.add(task)
        for task in filter(None, tasks):  # A thread names itself only once it runs.
            task.read_name()
            if task.track and not task.has_run_python and task.track["name"] != task.name:
                self._tables.update_track(task.track, name=task.name)
        with self._lock:
            wanted = sampled.tasks.keys() | {row[0] for row in sampled.timeline.rows}
            for tid in sampled.native_tasks.keys() - wanted:
                del sampled.native_tasks[tid]

    def _end_round(self, is_due: bool, takes_all: bool) -> None:
        if takes_all:
            self._helpers.resolver.catch_up(time.monotonic() + _LONGEST_WAIT_FOR_COPY_SECONDS)
        overdue_ns = time.monotonic_ns() - (0 if takes_all else _LONGEST_HOLD_NS)
        waiting, self._held = self._held, []
        for held in waiting:
            late = held.row[-1].late
            if late and not late.is_ready and held.since_ns > overdue_ns:
                self._held.append(held)
            else:
                self._store_row(held)
        super()._end_round(is_due, takes_all)

    def _store_row(self, held: _HeldRow) -> None:
        tid, first_ns, last_ns, count, intervals, sighting = held.row
        if sighting.late:
            sighting = sighting._replace(stack=sighting.late.frames)
        if not sighting.stack or (held.task and held.task.is_probes):
            return
        if task := held.task:
            if not task.track:
                if not task.is_worth_a_track(last_ns, sighting.reason):
                    return
                task.track = held.process.threads.track_before_events(tid)
                self._tables.update_track(task.track, name=task.name or "", tid=task.tid)
            held.tracks[tid] = task.track["id"]
        row = tid, first_ns, last_ns, count, intervals, sighting
        self._store.add([row], lambda tid, _: held.tracks[tid])
