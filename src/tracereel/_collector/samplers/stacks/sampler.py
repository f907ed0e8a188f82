"""The sampler of stacks, as the collector sees it: it follows processes, and hands over rows."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from tracereel._collector import procfs
from tracereel._collector._pool import Pool
from tracereel._collector.process import TracedProcess
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.process_state import SampledSites
from tracereel._collector.samplers.stacks import refusals
from tracereel._collector.samplers.stacks._reading import Interpreter
from tracereel._collector.samplers.stacks._ticking import Beat, look_ahead
from tracereel._collector.samplers.stacks.process import SampledProcess
from tracereel._collector.samplers.stacks.storing import SampleStore
from tracereel._collector.samplers.stacks.ticker import Ticker
from tracereel._collector.samplers.stacks.timeline import SampleRow, Stack
from tracereel._collector.tables import Tables
from tracereel._collector.threads import ThreadStream
from tracereel._model.rows import Row

_SECOND_NS = 1_000_000_000
# A wait that goes on is stored again after 1, 2, 4 or more seconds, up to this many, and after no
# more than a quarter of its length. So an idle thread costs next to nothing.
_LONGEST_SILENCE = 64
# They matter only since a thread's last call, and those differ in little but their last line.
_MOST_REMEMBERED_STACKS = 100


class _Followed:
    def __init__(self, sampled: SampledProcess) -> None:
        self.sampled = sampled
        self.is_readable = True
        #: Why it cannot be read and since when, until that is known to be worth a warning.
        self.denial: tuple[str, int] | None = None
        #: By inner tid: the threads of the last round, and ended ones that still have samples due.
        self.threads: dict[int, ThreadStream] = {}
        #: By inner tid, for a thread with earlier calls: when its latest stacks were last seen.
        self.last_seen: dict[int, dict[Stack, int]] = {}

    def remember_stacks(self, rows: list[SampleRow]) -> None:
        self.last_seen = {
            tid: self.last_seen.get(tid, {})
            for tid, thread in self.threads.items()
            if thread.has_earlier_calls
        }
        for tid, _, last_ns, _, _, sighting in rows if self.last_seen else ():
            if (stacks := self.last_seen.get(tid)) is not None:
                stacks.pop(sighting.stack, None)
                stacks[sighting.stack] = last_ns
                if len(stacks) > _MOST_REMEMBERED_STACKS:
                    del stacks[next(iter(stacks))]


class StackSampler:
    def __init__(self, tables: Tables, interval_ns: int, forgets: bool) -> None:
        """`forgets` is whether the start of the file may be cut off."""
        #: What the system did not allow, as a warning.
        self.refusal = ""
        self._tables, self._interval_ns = tables, interval_ns
        self._store = SampleStore(tables, interval_ns, forgets)
        self._ticker = Ticker(interval_ns, self._sample_while_needed)
        self._followed: dict[TracedProcess, _Followed] = {}
        #: Those of all processes, while their looks can be dealt with later. Else it is empty.
        self._ahead: list[Interpreter] = []
        self._lock = threading.Lock()
        self._torn = 0
        self._second = time.monotonic_ns() // _SECOND_NS

    def follow(self, process: TracedProcess) -> None:
        pool, ids = process.pool, process.ids
        if not pool or not ids or pool.is_idle:
            return
        if not ids.pid or not procfs.status(ids.proc_id):
            if not procfs.numbers_in("self/task"):  # Else it has ended already.
                self.refusal = self.refusal or refusals.explain_unfound(pool.pid)
            return
        with self._lock:
            self._followed[process] = _Followed(self._new_process(ids.pid, pool, ids))
            self._ahead.clear()
        process.state.sampled_sites = partial(self._sampled_sites, process)
        self._ticker.wake()

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        if is_last:
            self._ticker.close()
        if self._ticker.failure:
            raise self._ticker.failure
        self._take_rows(drained_ns, is_last or self._store.is_wanted_whole)

    def live_tracks(self) -> list[Row]:
        return [t.track for followed in self._followed.values() for t in followed.threads.values()]

    def store_all_in_next_round(self) -> None:
        """For a reader of the file as it then is."""
        self._store.is_wanted_whole = True

    def begin_new_file(self) -> None:
        """Between rounds: from now on, chunks must not depend on earlier ones."""
        self._store.begin_new_file()

    def metadata(self, with_counts: bool = False) -> dict[str, object]:
        found: dict[str, object] = {"interval_ns": self._interval_ns}
        if with_counts:
            found |= {
                "taken": self._store.taken,
                "torn": self._torn,
                "missed": self._ticker.beat.missed,
            }
        return {"sampling": found | {"refusal": self.refusal} if self.refusal else found}

    def holding_no_thread(self) -> AbstractContextManager[None]:
        """Within this the collector may stop itself. Only `--native` ever holds a thread."""
        return nullcontext()

    def close(self) -> None:
        self._ticker.close()
        self._followed.clear()

    def _new_process(self, pid: int, pool: Pool, ids: ProcessIds) -> SampledProcess:
        return SampledProcess(pid, pool, ids)

    def _sampled_sites(self, process: TracedProcess, tid: int, until_ns: int) -> SampledSites:
        with self._lock:
            if not (followed := self._followed.get(process)):
                return []
            self._catch_up()
            stacks = followed.sampled.timeline.stacks_of(tid, until_ns)
        latest = dict([*followed.last_seen.get(tid, {}).items(), *stacks])
        site_ids = self._tables.site_ids
        return [
            (Counter(site_ids[frame.site] for frame in stack), time_ns)
            for stack, time_ns in latest.items()
        ]

    def _sample_while_needed(self, beat: Beat) -> None:
        """Most looks are only kept, and the round deals with them together at far less cost."""
        while (intervals := look_ahead(self._ahead, beat, self._lock)) != 0:
            if not self._tick(intervals or 0):
                return

    def _tick(self, intervals: int) -> bool:
        """With no intervals, only catch up. Returns whether there is anything to look at."""
        with self._lock:
            self._catch_up(intervals)
            ahead = [f.sampled.get_ready_to_look_ahead() for f in self._readable().values()]
            self._ahead[:] = filter(None, ahead) if all(ahead) else ()
            return bool(self._followed)

    def _readable(self) -> dict[TracedProcess, _Followed]:
        return {process: f for process, f in self._followed.items() if f.is_readable}

    def _catch_up(self, intervals: int = 0) -> None:
        for process, followed in self._readable().items():
            try:
                followed.sampled.catch_up(self._interval_ns)
                if intervals:
                    followed.sampled.tick(intervals, self._interval_ns)
            except OSError as error:
                self._give_up(process, followed, error)

    def _give_up(self, process: TracedProcess, followed: _Followed, error: OSError) -> None:
        self._ahead.clear()
        followed.is_readable = False
        followed.sampled.stop()
        ids = process.ids
        if not isinstance(error, ProcessLookupError) and ids and ids.proc_id and ids.is_alive():
            may_look = procfs.may_look_at(ids.proc_id)
            refusal = refusals.explain_unreadable(error, process.state.pid, may_look)
            if may_look:
                self.refusal = self.refusal or refusal
            else:  # It may have become another program, such as sudo, which is not recorded.
                followed.denial = refusal, time.monotonic_ns()

    def _take_rows(self, drained_ns: int, takes_all: bool) -> None:
        second, last_second = time.monotonic_ns() // _SECOND_NS, self._second
        self._second = second
        began_after_ns = 0 if takes_all else _stored_waits_began_after(last_second, second)
        taken = []
        with self._lock:
            self._catch_up()
            for process, followed in list(self._followed.items()):
                sampled, is_over = followed.sampled, process.is_ending
                if is_over:
                    sampled.stop()
                    del self._followed[process]
                    self._ahead.clear()
                elif takes_all or second > last_second:
                    sampled.timeline.store_waits(began_after_ns)
                rows, later = sampled.timeline.rows, []
                if not is_over and not takes_all:  # Their threads' events have not been read yet.
                    later = [row for row in rows if row[1] > drained_ns]
                    rows = [row for row in rows if row[1] <= drained_ns]
                sampled.timeline.rows = later
                taken.append((process, followed, rows))
                self._torn, sampled.torn = self._torn + sampled.torn, 0
                if followed.denial and followed.denial[1] < drained_ns and not is_over:
                    self.refusal = self.refusal or followed.denial[0]
                if sampled.hidden_calls and not self.refusal:
                    self.refusal = refusals.explain_hidden_calls(sampled.hidden_calls)
        for process, followed, rows in taken:
            self._put_on_tracks(process, followed, rows)
        self._end_round(second > last_second, takes_all)

    def _end_round(self, is_due: bool, takes_all: bool) -> None:
        self._store.end_round(is_due or takes_all)

    def _put_on_tracks(
        self, process: TracedProcess, followed: _Followed, rows: list[SampleRow]
    ) -> None:
        """A thread that has sent no event and only idles has no track, and is left out."""
        recent = {t.inner_tid: t for t in process.threads.recent().values() if t.inner_tid}
        threads = followed.threads | recent
        with self._lock:
            due = followed.sampled.timeline.tids() if len(threads) > len(recent) else ()
        followed.threads = {tid: threads[tid] for tid in due if tid in threads} | recent
        followed.remember_stacks(rows)
        for tid in sorted(_tids_worth_a_track(rows, process.state.inner_pid) - threads.keys()):
            process.threads.track_before_events(tid)

        def track_at(tid: int, time_ns: int) -> int | None:
            if tid in threads:
                return threads[tid].track_at(time_ns)
            track = process.threads.tracks_without_stream.get(tid)
            return track["id"] if track else None

        self._add_rows(process, followed.sampled, rows, track_at)

    def _add_rows(
        self,
        process: TracedProcess,
        sampled: SampledProcess,
        rows: list[SampleRow],
        track_at: Callable[[int, int], int | None],
    ) -> None:
        self._store.add(rows, track_at)


def _tids_worth_a_track(rows: list[SampleRow], main_tid: int) -> set[int]:
    """The main thread, and those that run Python code, wait for a mutex or hold one."""
    found = set()
    for tid, _, _, _, _, sighting in rows:
        is_active = sighting.lock or sighting.reason in (None, "gil", "cpu")
        if sighting.stack and (is_active or tid == main_tid):
            found.add(tid)
        if sighting.lock and sighting.holder and sighting.holder.frame:
            found.add(sighting.holder.tid)
    return found


def _stored_waits_began_after(last_second: int, second: int) -> int:
    """All waits keep to the same beat, so that they share a chunk."""
    beat = 1 << max(0, (last_second ^ second).bit_length() - 1)
    return 0 if beat >= _LONGEST_SILENCE else (second - 8 * beat) * _SECOND_NS
