"""The collector's rounds. Each drains every pool, appends to the file, and then frees chunks."""

import functools
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tracereel._collector import procfs
from tracereel._collector._pool import NotAPool, Pool, TickConverter
from tracereel._collector.helper_processes import is_helper, is_resource_tracker
from tracereel._collector.overhead import OverheadMeter
from tracereel._collector.process import Checkpoint, TracedProcess
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.session import Listing, Session, pid_in
from tracereel._collector.site import Site
from tracereel._collector.tables import Tables
from tracereel._model.metadata import check_metadata
from tracereel._model.rows import Row
from tracereel._probe._native import map_file
from tracereel.formats._reel.appender import Appender
from tracereel.formats._reel.layout import Kind
from tracereel.formats._reel.payloads import Payload, json_payload

if TYPE_CHECKING:  # Importing it would slow the start of every recording.
    from tracereel._collector.keeping.keeper import Keeper

Calibrate = Callable[[], tuple[TickConverter, int]]

# While nothing happens, a checkpoint still says how long the running calls have lasted. It comes
# ever more seldom, so that an idle service's file hardly grows.
_SHORTEST_IDLE_INTERVAL_NS = 300_000_000
_IDLE_INTERVAL_SHARE = 0.01


class Sampler(Protocol):
    """Watches the processes from outside, and adds rows of its own in each round."""

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        """Add this round's rows. Events up to `drained_ns` have been read from the pools."""

    def live_tracks(self) -> list[Row]:
        """The tracks that later rounds may add rows to."""


class StackSampler(Sampler, Protocol):
    """The sampler of lines and waits, which holds its rows back for more than a round."""

    refusal: str

    def follow(self, process: TracedProcess) -> None: ...

    def store_all_in_next_round(self) -> None: ...

    def begin_new_file(self) -> None: ...

    def holding_no_thread(self) -> AbstractContextManager[None]: ...

    def metadata(self, with_counts: bool = False) -> dict[str, object]: ...


class LastStack(NamedTuple):
    track: Row
    sites: list[int]  # outermost first


class Collector:
    def __init__(
        self,
        session: Session | None,
        appender: Appender,
        calibrate: Calibrate,
        recovering: bool = False,
    ) -> None:
        self.tables = Tables()
        self.meter = OverheadMeter(self.tables)
        self.samplers: list[Sampler] = []
        self.stack_sampler: StackSampler | None = None
        #: With `--keep-slow`, what decides which rows go into the file.
        self.keeper: Keeper | None = None
        self.processes: dict[str, TracedProcess] = {}
        self.known_pools: set[str] = set()
        self.pool_count = 0
        self.on_new_process: Callable[[int], object] = lambda pid: None
        #: The first process's Python and hook.
        self.description: dict[str, str] = {}
        #: Where the latest threads that never finished were.
        self.last_stacks: deque[LastStack] = deque(maxlen=256)
        #: The program's first process, which the recorder sets, and whether it shut down in order.
        self.main_pid: int | None = None
        self.main_left_in_order = True
        self.time_ns = self.last_event_ns = 0
        self._changed_ns = self._checkpoint_ns = 0
        self._stored_library_folders: list[str] = []
        self._line = TickConverter(0, 0, 1.0)
        self._session = session
        self._appender = appender
        self._calibrate = calibrate
        self._recovering = recovering

    def adopt_new_pools(self, listing: Listing | None = None) -> None:
        names, new = (listing or self._list_files()).names(), []
        for name in names:
            if name not in self.known_pools:
                try:
                    pool = self._map_pool(name)
                except (OSError, NotAPool) as error:
                    reason = f"the pool {name} cannot be read: {error}"
                    self.tables.add_loss(reason, self.time_ns or None)
                else:
                    new.append((pool.start_ticks, name, pool))
        self.known_pools = set(names)
        for _, name, pool in sorted(new):
            self.add_process(name, pool, ProcessIds(name, pool))

    def add_process(self, name: str, pool: Pool, ids: ProcessIds) -> TracedProcess:
        process = self.processes[name] = TracedProcess(name, pool, self.tables, ids)
        process.is_resource_tracker = is_resource_tracker(procfs.status(ids.proc_id))
        self.pool_count += 1
        if ids.pid:
            self.on_new_process(ids.pid)
        if self.stack_sampler:
            self.stack_sampler.follow(process)
        return process

    def run_round(self, is_last: bool = False, listing: Listing | None = None) -> None:
        """A caller that has just listed the session's files may spare it that."""
        started_ns = time.monotonic_ns()
        # A process that still finds itself recorded can count on the last round to read that far.
        if is_last and self._session and not self._recovering:
            self._session.withdraw_options()
        listing = listing or self._list_files()
        self.adopt_new_pools(listing)
        self._note_skipped_processes(listing)
        processes = list(self.processes.values())
        for process in processes:
            if is_last and process.pool:
                process.pool.close()
        # Before the scans, so that nothing is written after them.
        in_use = [self._is_in_use(process) for process in processes]
        scans = [process.scan(self._recovering) for process in processes]
        # After the scans, so that their events lie between two readings of the clocks.
        self._line, time_ns = self._calibrate()
        for process, chunks, used in zip(processes, scans, in_use, strict=True):
            process.is_ending = is_last or used is False
            process.drain(chunks, self._line, process.is_ending)
            self.description = self.description or process.state.description
            self.last_event_ns = max(self.last_event_ns, process.latest_ns())
        self.time_ns = max(self.time_ns, time_ns, self.last_event_ns)
        if not self._recovering:
            self.meter.add_round(processes, self.description)
        for sampler in self.samplers:
            sampler.sample(processes, self.time_ns if is_last else started_ns, is_last)
        renewed = self._pids_with_new_pools() if False in in_use and not self._recovering else ()
        for process, used in zip(processes, in_use, strict=True):
            if process.is_ending:
                is_renewed = used is False and pid_in(process.pool_name) in renewed
                self._close(process, bool(used), listing.began_ns if is_renewed else None)
        if self._is_commit_due(processes, is_last):
            with self._appender.together():
                self._commit()
        else:
            self._release_crowded_pools()

    def store_totals(self) -> None:
        """Between rounds: end the period of the totals, so that a new file can begin its own."""
        if self.keeper:
            self._commit(ends_period=True)

    def store_all_in_next_round(self) -> None:
        """Samples otherwise wait for up to a second, and those of a long wait for longer."""
        if self.stack_sampler:
            self.stack_sampler.store_all_in_next_round()
        if self.keeper:
            self.keeper.settle_in_next_round()

    def append_full_state(self) -> None:
        """Between rounds: append all that a new file must know to carry on from here."""
        if self.stack_sampler:
            self.stack_sampler.begin_new_file()
        live = {track["id"]: dict(track) for track in self.live_tracks()}
        unused = {"kind": "unused", "name": ""}
        ids = range(self.tables.track_count)
        self._appender.define("tracks", [live.get(id_) or {"id": id_, **unused} for id_ in ids])
        self._appender.define("sites", self.tables.all_sites())
        self._append_checkpoint(self._checkpoint(in_full=True), 0)

    def live_tracks(self) -> list[Row]:
        holders: list[Sampler | TracedProcess] = [*self.processes.values(), *self.samplers]
        return [track for holder in holders for track in holder.live_tracks()]

    def last_calls_of_main_process(self) -> list[Site]:
        """The calls that it died in."""
        ids = {id_ for s in self.last_stacks if s.track["pid"] == self.main_pid for id_ in s.sites}
        return [site for site, id_ in self.tables.site_ids.items() if id_ in ids]

    def finish(self, ending: object) -> None:
        if self.keeper:
            stated = check_metadata({"ending": ending}).ending
            chunks = self.keeper.last_chunks(has_failed=not stated or stated.is_abnormal)
            self._append_definitions()
            for chunk in chunks:
                self._appender.add(chunk)
        sampling = self.stack_sampler.metadata(with_counts=True) if self.stack_sampler else {}
        self._appender.set_metadata({**self.description, **sampling, "ending": ending})
        self._appender.finish()
        if self.keeper:
            self.keeper.remove_tail()

    def _list_files(self) -> Listing:
        return self._session.list_files() if self._session else Listing(0, [])

    def _pids_with_new_pools(self) -> set[int]:
        """Those that have made one since this round listed the pools, as after an `exec`."""
        return {pid_in(name) for name in self._list_files().names() if name not in self.known_pools}

    def _map_pool(self, name: str) -> Pool:
        assert self._session
        descriptor = self._session.open_pool(name, os.O_RDWR)
        try:
            # Recovery must leave a pool as it was, in case it fails.
            return Pool(map_file(descriptor, self._recovering))
        finally:
            os.close(descriptor)

    def _is_in_use(self, process: TracedProcess) -> bool | None:
        """Whether the process may still write to its pool. None if nothing can tell."""
        pool, ids = process.pool, process.ids
        if not self._session or not pool or not ids:
            return None
        if pool.holds_lock:
            return self._session.is_in_use(process.pool_name)
        return False if pool.has_stopped else ids.uses_pool()

    def _note_skipped_processes(self, listing: Listing) -> None:
        if not self._session:
            return
        for name in listing.names(".skipped"):
            cause = self._session.take_message(name) or "it did not say why"
            readable = os.fsencode(cause).decode(errors="backslashreplace")
            self.tables.add_unrecorded(pid_in(name), readable, self.time_ns or None)

    def _close(self, process: TracedProcess, runs_on: bool, renewed_ns: int | None) -> None:
        """If it has a successor that is not known yet, that began no sooner than `renewed_ns`."""
        has_stopped = process.pool and process.pool.has_stopped
        for thread in () if has_stopped else process.threads.live.values():
            if sites := [zone[0] for zone in thread.stack.zones()]:
                self.last_stacks.append(LastStack(thread.track, sites))
        if process.pool and process.ids and process.ids.pid == self.main_pid:
            has_called_exec = not runs_on and process.ids.is_alive()
            self.main_left_in_order = process.pool.is_leaving_in_order or has_called_exec
        if self.keeper and not runs_on and process.has_died():
            self.keeper.note_death(process.state.pid == self.main_pid)
        # After an exec, the process ended when its successor began, at the latest.
        successors = [
            other.state.start_ns
            for other in self.processes.values()
            if other.identity == process.identity and other.state.start_ns > process.state.start_ns
        ]
        if renewed_ns:
            successors.append(max(renewed_ns, process.latest_ns()))
        process.close(min([self.time_ns, *successors]), runs_on and self._is_cut_short(process))

    def _is_cut_short(self, process: TracedProcess) -> bool:
        """Whether it is a loss that this process runs on. What follows `stop` was not asked for."""
        if process.is_resource_tracker:  # It runs none of the program's code, and is slow to end.
            return False
        if self._session and self._session.programs_run_on:
            return False
        control = self._session.control if self._session else None
        if not control or not control.wants_to_stop:
            return True
        # Helpers end only once the program has, and that waits for the file.
        proc_id = process.ids.proc_id if process.ids else None
        return control.is_exiting and not is_helper(procfs.status(proc_id))

    def _checkpoint(self, in_full: bool = False) -> Checkpoint:
        checkpoint: Checkpoint = {"stacks": [], "spans": [], "pools": {}}
        for process in self.processes.values():
            process.add_to_checkpoint(checkpoint, in_full)
        return checkpoint

    def _append_checkpoint(self, checkpoint: Checkpoint, chunks: int) -> None:
        clock = [self._line.ticks, self._line.ns, self._line.slope]
        checkpoint |= {"time_ns": self.time_ns, "clock": clock, "chunks": chunks}
        if self.tables.server_count:
            checkpoint["servers"] = self.tables.server_count
        if self.tables.stack_count:
            checkpoint["stack_count"] = self.tables.stack_count
        if self.keeper and self.keeper.tail_mark:
            checkpoint["tail"] = self.keeper.tail_mark
        self._appender.add(json_payload, Kind.CHECKPOINT, checkpoint)

    def _is_idle_checkpoint_due(self) -> bool:
        idle_ns = self.time_ns - self._changed_ns
        interval_ns = max(_SHORTEST_IDLE_INTERVAL_NS, _IDLE_INTERVAL_SHARE * idle_ns)
        is_due = self.time_ns - self._checkpoint_ns >= interval_ns
        return is_due and any(process.threads.live for process in self.processes.values())

    def _is_commit_due(self, processes: list[TracedProcess], is_last: bool) -> bool:
        if not self.keeper:
            return True
        # A stream of allocations remembers only one round's changes.
        is_needed = is_last or any(p.is_closed or p.allocations for p in processes)
        return self.keeper.end_round(processes, self.time_ns, self.last_event_ns, is_needed)

    def _release_crowded_pools(self) -> None:
        """The program must not wait for a commit. If none comes, `recover` reports the gap."""
        for process in self.processes.values():
            if process.pool and (drained := process.take_chunks_if_crowded()):
                process.pool.release(drained)

    def _append_definitions(self) -> None:
        if self.tables.library_folders != self._stored_library_folders:
            self._stored_library_folders = self.tables.library_folders
            self._appender.set_metadata({"library_folders": self._stored_library_folders})
        for table, rows in self.tables.take_definitions().items():
            self._appender.define(table, rows)

    def _commit(self, ends_period: bool = False) -> None:
        """Append the round to the file, and free the pools' chunks once that is done."""
        checkpoint = self._checkpoint()
        chunks = list(self.tables.take_chunks())
        if self.keeper:
            chunks += self.keeper.take_chunks(ends_period)
        if chunks or checkpoint["pools"] or checkpoint["spans"] or "rows" in checkpoint:
            self._changed_ns = self.time_ns
        # An idle program has samples too, so they are no sign of change.
        samples, self.tables.sample_chunks = self.tables.sample_chunks, []
        chunks += [functools.partial(Payload, *payload) for payload in samples]
        is_due = chunks or self._changed_ns == self.time_ns or self._is_idle_checkpoint_due()
        write_tail = self.keeper.prepare_tail() if self.keeper and is_due else None
        self._append_definitions()
        if is_due:
            self._checkpoint_ns = self.time_ns
            # First, so that a cut file never shows a zone both as running and as ended.
            self._append_checkpoint(checkpoint, len(chunks))
            for chunk in chunks:
                self._appender.add(chunk)
        if write_tail:
            self._appender.then(write_tail)
        for name, process in list(self.processes.items()):
            if process.is_closed:
                del self.processes[name]
                process.pool = None  # Its memory must not wait for the garbage collector.
                if self._session and not self._recovering:
                    self._appender.then(functools.partial(self._session.remove_file, name))
            elif process.pool and (drained := process.take_drained_chunks()):
                self._appender.then(functools.partial(process.pool.release, drained))
        self._appender.copy_definitions_if_due()
        self._appender.raise_failure()
