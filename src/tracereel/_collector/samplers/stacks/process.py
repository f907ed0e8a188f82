"""Looking at all the threads of one process."""

import time

from tracereel._collector._pool import Pool
from tracereel._collector.helper_processes import is_probe_thread
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.samplers.stacks._reading import NOT_BLOCKED, Interpreter, Thread
from tracereel._collector.samplers.stacks.code import Instructions, Torn
from tracereel._collector.samplers.stacks.locks import Locks
from tracereel._collector.samplers.stacks.reasons import FUTEX_CALLS, reason_of
from tracereel._collector.samplers.stacks.thread import Mutex, SampledThread
from tracereel._collector.samplers.stacks.timeline import Holder, Sighting, Timeline

# With more, a thread that was woken and has not run yet counts as still being in its wait.
FEW_THREADS = 16


class SampledProcess:
    def __init__(self, pid: int, pool: Pool, ids: ProcessIds) -> None:
        self.timeline = Timeline()
        self.torn = 0
        #: Why it is not known what its threads wait for, if it is not.
        self.hidden_calls: OSError | None = None
        self._pid, self._pool, self._ids = pid, pool, ids
        self._interpreter = interpreter = Interpreter(pid, pool)
        self._gil = range(interpreter.layout["gil"], interpreter.layout["gil_end"])
        self._instructions, self._locks = Instructions(interpreter), Locks(interpreter)
        #: By the address of their thread state.
        self._threads: dict[int, SampledThread] = {}
        self._raw_threads: list[Thread] = []
        self._by_tid: dict[int, SampledThread] = {}
        self._gil_waiters: set[SampledThread] = set()
        self._mutex_waiters: set[SampledThread] = set()
        self._list_is_stale = True
        self._has_torn_thread = False
        #: The address of its thread state, at the look that is being dealt with.
        self._gil_holder = 0

    def tick(self, intervals: int, interval_ns: int) -> None:
        """Take a sample of each thread. OSError if the process has gone, or may not be read."""
        if not self._pool.takes_samples:
            self.stop()
            return
        self.timeline.begin_tick(time.monotonic_ns(), intervals)
        if len(self._threads) <= FEW_THREADS or not self._interpreter.has_been_idle():
            self._look(intervals * interval_ns)
        self.timeline.end_tick()

    def get_ready_to_look_ahead(self) -> Interpreter | None:
        """None if each look must be dealt with at once, as a lock's holder must be found."""
        if self._mutex_waiters or self._has_torn_thread or self._list_is_stale:
            return None
        has_few = len(self._threads) <= FEW_THREADS
        self._interpreter.prepare(self._raw_threads, has_few, self._instructions.codes)
        return self._interpreter

    def catch_up(self, interval_ns: int) -> None:
        """Deal with the looks that were kept for later. OSError as for `tick`."""
        self._instructions.add_kept_codes()
        for time_ns, intervals, gil_holder, found in self._interpreter.take_kept_looks():
            self.timeline.begin_tick(time_ns, intervals)
            for raw, state in found:
                raw.recall(state)
            self._deal_with([raw for raw, _ in found], gil_holder, intervals * interval_ns)
            self.timeline.end_tick()
        self._instructions.forget_if_too_many()

    def threads(self) -> list[SampledThread]:
        """As the last tick found them."""
        return list(self._by_tid.values())

    def add_threads_without_frames(self) -> bool:
        """Have the next tick look at those too, which samples leave out. False if none is new."""
        layout, is_any_new = self._interpreter.layout, False
        for thread in self._threads.values():
            raw = thread.raw
            if not raw.tid and not raw.is_gone:
                fields = layout["thread_tid"], layout["thread_ident"]
                tid, ident = self._interpreter.words(fields, raw.address)
                if tid and tid not in self._by_tid:  # A new one has its maker's.
                    raw.tid, raw.ident = tid, ident
                    is_any_new |= self._has_just_begun(thread)
        return is_any_new

    def is_whole(self) -> bool:
        """Whether the last tick could read the list of threads, and each one's stack."""
        return not self._list_is_stale and all(thread.sighting for thread in self.threads())

    @property
    def is_gil_locked(self) -> bool:
        return self._interpreter.is_gil_locked

    def has_gil(self, thread: SampledThread) -> bool:
        return self.is_gil_locked and self._gil_holder == thread.raw.address

    def stop(self) -> None:
        """End all waits, and start afresh at the next tick."""
        self.timeline.end_waits()
        self._set_threads({})
        self._list_is_stale = True
        self._interpreter.forget_idleness()

    def _look(self, weight_ns: int) -> None:
        if (found := self._interpreter.threads_if_changed(self._list_is_stale)) is not None:
            self._list_is_stale = False
            self._set_threads({address: self._thread(address, serial) for address, serial in found})
        looked = self._interpreter.look(self._raw_threads, len(self._threads) <= FEW_THREADS)
        self._deal_with(looked, self._interpreter.gil_holder, weight_ns)

    def _deal_with(self, looked: list[Thread], gil_holder: int, weight_ns: int) -> None:
        self._gil_holder, self._has_torn_thread = gil_holder, False
        changed = [self._threads[raw.address] for raw in looked]
        if new := [thread for thread in changed if self._has_just_begun(thread)]:
            self._interpreter.look([thread.raw for thread in new], True)
        for thread in changed:
            self._update(thread, weight_ns)
        if changed and self._mutex_waiters:
            changed += self._name_lock_holders()
        if self._gil_waiters:
            changed += self._name_gil_holder()
        for thread in changed:
            self._add_to_timeline(thread)

    def _thread(self, address: int, serial: int) -> SampledThread:
        known = self._threads.get(address)
        is_same = known and known.raw.serial == serial and not known.raw.is_gone
        return known if known and is_same else SampledThread(address, serial)

    def _set_threads(self, threads: dict[int, SampledThread]) -> None:
        for thread in {*self._threads.values()} - {*threads.values()}:
            self._forget(thread)
        self._threads = threads
        self._raw_threads = [thread.raw for thread in threads.values()]

    def _forget(self, thread: SampledThread) -> None:
        thread.sighting = None
        self._gil_waiters.discard(thread)
        self._mutex_waiters.discard(thread)
        if self._by_tid.get(thread.raw.tid) is thread:
            del self._by_tid[thread.raw.tid]
            self.timeline.end_wait(thread.raw.tid)

    def _has_just_begun(self, thread: SampledThread) -> bool:
        """If so, get it ready to be looked at."""
        raw = thread.raw
        if raw.state_file or raw.is_gone:
            return False
        if other := self._by_tid.get(raw.tid):  # Each call from C may get a new thread state.
            self._forget(other)
        self._by_tid[raw.tid] = thread
        proc_id = self._ids.proc_id_of_thread(raw.tid)
        thread.is_ours = proc_id is not None and is_probe_thread(proc_id)
        folder = f"/proc/{self._ids.proc_id}/task/{proc_id}"
        self.hidden_calls = thread.open_files(folder) or self.hidden_calls
        return True

    def _update(self, thread: SampledThread, weight_ns: int) -> None:
        raw = thread.raw
        if raw.is_gone:
            self._list_is_stale = True
            self._forget(thread)
            return
        self._gil_waiters.discard(thread)
        self._mutex_waiters.discard(thread)
        try:
            if not raw.is_known:
                raise Torn
            thread.update_stack(self._instructions)
        except Torn:
            self.torn += 1
            thread.sighting, raw.is_known, self._has_torn_thread = None, False, True
            self._interpreter.forget_idleness()
            return
        if raw.call == NOT_BLOCKED:
            reason = self._reason_if_not_blocked(thread, weight_ns)
        else:
            reason = reason_of(raw.call, raw.argument, self._gil)
        is_timed = reason == "lock" and raw.call in FUTEX_CALLS and bool(raw.fourth_argument)
        thread.sighting = Sighting(thread.stack, reason, timed=is_timed)
        if reason == "gil":
            self._gil_waiters.add(thread)
        elif raw.call in FUTEX_CALLS:
            thread.mutex = self._locks.awaited_by(thread, self._by_tid)
            if thread.mutex:
                self._mutex_waiters.add(thread)

    def _reason_if_not_blocked(self, thread: SampledThread, weight_ns: int) -> str | None:
        if not thread.cpu_account.is_waiting(thread.raw, weight_ns):
            return None
        # A thread that waits for the GIL wakes every few milliseconds, only to ask for it again.
        before = thread.sighting
        was_waiting_here = before and before.reason == "gil" and before.stack == thread.stack
        if was_waiting_here and self._gil_holder != thread.raw.address:
            return "gil"
        return "cpu"

    def _name_lock_holders(self) -> list[SampledThread]:
        """Returns the waiters whose sightings have changed."""
        holders: dict[Mutex, Holder | None] = {}
        changed = []
        for thread in self._mutex_waiters:
            mutex, old = thread.mutex, thread.sighting
            assert mutex
            assert old
            if mutex not in holders:
                holders[mutex] = self._locks.holder_of(mutex, self._by_tid.values())
            if old.lock is None or old.holder != holders[mutex]:
                thread.sighting = old._replace(lock=mutex.address, holder=holders[mutex])
                changed.append(thread)
        return changed

    def _name_gil_holder(self) -> list[SampledThread]:
        """Returns the waiters whose sightings have changed."""
        holding = self._threads.get(self._gil_holder)
        holder = (
            holding.as_holder() if holding and holding.sighting and not holding.is_ours else None
        )
        changed = []
        for thread in self._gil_waiters:
            assert thread.sighting
            # One that has just handed the GIL over waits for whoever is about to take it.
            its_holder = None if thread is holding else holder
            if thread.sighting.holder != its_holder:
                thread.sighting = Sighting(thread.stack, "gil", None, its_holder)
                changed.append(thread)
        return changed

    def _add_to_timeline(self, thread: SampledThread) -> None:
        raw = thread.raw
        if thread.sighting and thread.sighting.stack:
            self.timeline.add(raw.tid, raw.time_ns, thread.sighting)
        elif self._by_tid.get(raw.tid) is thread:
            self.timeline.end_wait(raw.tid)
