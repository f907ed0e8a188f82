"""One traced process, as the collector sees it: a pool, whose chunks feed its streams."""

import itertools
import operator
from collections.abc import Iterable
from typing import Any

from tracereel._collector._pool import Pool, TickConverter
from tracereel._collector.allocations.stream import ALLOCATIONS, AllocationStream
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.process_state import ProcessState
from tracereel._collector.spans import checkpoint_zone
from tracereel._collector.streams import DEFINITIONS, DefinitionStream, Stream
from tracereel._collector.tables import Tables
from tracereel._collector.threads import POOL_WAS_FULL, Threads
from tracereel._model.rows import Row

_ANY_LEVEL = 2**31 - 1
_CROWDED_SHARE = 1 / 4
_ALLOCATIONS_DROPPED = f"{POOL_WAS_FULL}, so samples of allocations are missing"

#: A chunk's stream, its position there, its index in the pool, its slots, whether it is sealed,
#: and its thread's id.
FoundChunk = tuple[int, int, int, int, bool, int]
#: The JSON object that says what is running, and how far each pool has been read.
Checkpoint = dict[str, Any]


class TracedProcess:
    def __init__(
        self, pool_name: str, pool: Pool | None, tables: Tables, ids: ProcessIds | None = None
    ) -> None:
        """`pool` is None when a recording is recovered after its pool has gone."""
        self.pool_name = pool_name
        self.pool = pool
        self.ids = ids
        inner_pid = pool.pid if pool else 0
        #: What a process keeps when it calls `exec`.
        self.identity = (pool.pid_namespace, inner_pid) if pool else None
        #: Multiprocessing's or loky's. Asked at the start, since an ending process has no command.
        self.is_resource_tracker = False
        #: Whether this round is its last.
        self.is_ending = False
        self.is_closed = False
        self.state = ProcessState(tables, inner_pid, ids)
        self.threads = Threads(self.state)
        self.definitions = DefinitionStream(self.state, self.threads)
        #: None until it has sent an allocation.
        self.allocations: AllocationStream | None = None
        self._tables = tables
        self._drained_chunks: list[int] = []
        self._drained_definitions: list[int] = []
        self._sites_in_checkpoints = 1

    def scan(self, drained_too: bool = False) -> list[FoundChunk]:
        """The chunks to drain. Definitions are looked at last and read first, so none is late."""
        if not self.pool:
            return []
        events = self.pool.scan(drained_too, of_definitions=False)
        return sorted(self.pool.scan(drained_too, of_definitions=True) + events)

    def drain(self, chunks: list[FoundChunk], line: TickConverter, is_last: bool) -> None:
        self.state.line = line
        if self.pool and not self.state.start_ns:
            self.state.start_ns = line.to_ns(self.pool.start_ticks)
        for number, of_stream in itertools.groupby(chunks, operator.itemgetter(0)):
            self._drain_stream(number, of_stream, is_last)
        self.threads.retry_pending()
        self.state.rows.retry_pending()
        for stream in self.threads.changed.values():
            stream.report_faults()
        self.state.store_frames()
        if self.allocations:
            self.allocations.end_round()
        if self.pool and 0 < (count := self.pool.take_dropped_allocations()) < 2**63:
            end_ns = max(line.ns, self.latest_ns())
            self._tables.add_loss(_ALLOCATIONS_DROPPED, line.ns, end_ns, count=count)
        self.threads.finish_expired_greenlets()

    def close(self, time_ns: int, runs_on: bool) -> None:
        """End its recording. What is still running becomes unfinished zones."""
        self.is_closed, state = True, self.state
        unreported = self.pool.dropped - state.reported_drops if self.pool else 0
        for thread in self.threads.live.values():
            if unreported > 0:  # Any of them may have been in a gap since its last event.
                thread.stack.hide(thread.stack.time, thread.stack.time, _ANY_LEVEL)
            thread.stack.abandon(max(time_ns, thread.stack.time))
        self.threads.changed |= self.threads.live
        state.spans.abandon(time_ns)
        state.rows.abandon(time_ns)
        if self.allocations:
            self.allocations.abandon(time_ns)
        if not self.pool:
            return
        self.pool.close()
        if 0 < unreported < 2**63:
            self._tables.add_loss(POOL_WAS_FULL, end_ns=time_ns, count=unreported)
        if self.pool.orphaned_ticks:
            start_ns = state.line.to_ns(self.pool.orphaned_ticks)
            reason = "the collector had gone, and the program ran on unrecorded"
            self._tables.add_loss(reason, start_ns)
        elif runs_on and not self.pool.has_stopped:
            reason = f"{state.name} (pid {state.pid}) was still running when the recording ended"
            self._tables.add_loss(reason, time_ns)

    def live_tracks(self) -> list[Row]:
        threads, tasks = self.threads.live.values(), self.state.tasks.tracks.values()
        tracks = [track for t in threads for track in (t.track, t.span_track) if track]
        tracks += self.threads.tracks_without_stream.values()
        tracks += self.allocations.live_tracks() if self.allocations else []
        return tracks + self.state.spans.tracks() + [track for track in tasks if "id" in track]

    def latest_ns(self) -> int:
        """The time of this round's latest event, or 0."""
        times = [stream.stack.time for stream in self.threads.changed.values()]
        return max([self.allocations.blocks.time_ns if self.allocations else 0, *times])

    def allocation_stream(self) -> AllocationStream:
        self.allocations = self.allocations or AllocationStream(self.state, self.threads)
        return self.allocations

    def take_drained_chunks(self) -> list[int]:
        drained = self._drained_chunks + self._drained_definitions
        self._drained_chunks, self._drained_definitions = [], []
        return drained

    def take_chunks_if_crowded(self) -> list[int]:
        """Those that cannot wait for the next commit. `recover` could not skip definitions."""
        if not self.pool or len(self._drained_chunks) < _CROWDED_SHARE * self.pool.chunk_count:
            return []
        drained, self._drained_chunks = self._drained_chunks, []
        return drained

    def has_died(self) -> bool:
        """Asked as it ends. A forked worker also leaves without a word, but from no known call."""
        threads = self.threads.live.values()
        is_in_a_call = any(t.stack.zones() for t in threads if t.inner_tid == self.state.inner_pid)
        return bool(self.pool and not self.pool.is_leaving_in_order and is_in_a_call)

    def add_to_checkpoint(self, checkpoint: Checkpoint, in_full: bool) -> None:
        """Add what has changed since the last one, or everything. `resume.py` reads it back."""
        state = self.state
        checkpoint["spans"] += state.spans.changes(in_full)
        if rows := state.rows.changes(in_full):
            checkpoint.setdefault("rows", {})[self.pool_name] = rows
        if self.allocations and (blocks := self.allocations.changes(in_full)):
            checkpoint.setdefault("allocations", {})[self.pool_name] = blocks
        changed, self.threads.changed = self.threads.changed, {}
        if in_full:
            changed = {DEFINITIONS: self.definitions, **self.threads.live}
            changed |= {ALLOCATIONS: self.allocations} if self.allocations else {}
            self._sites_in_checkpoints = 1
        for stream in changed.values():
            if changes := stream.stack.changes(in_full):
                unchanged, zones = changes
                stored = [checkpoint_zone(*zone) for zone in zones]
                checkpoint["stacks"].append([stream.stack.track, unchanged, stored])
        if self.is_closed:
            checkpoint["pools"][self.pool_name] = None
        elif changed:
            first_site = self._sites_in_checkpoints
            checkpoint["pools"][self.pool_name] = {
                "name": state.name,
                "pid": state.pid,
                "streams": [
                    [number, stream.stack.track, stream.position, stream.running.stack.track]
                    for number, stream in changed.items()
                ],
                "description": state.description,
                "sites": [first_site, state.sites[first_site:].tolist()],
                "frames": dict(state.frame_starts),
                "dropped": state.reported_drops,
            }
            if state.rows.server_number is not None:
                checkpoint["pools"][self.pool_name]["server"] = state.rows.server_number
            self._sites_in_checkpoints = len(state.sites)

    def restore_sites(self, sites: list[int]) -> None:
        self.state.sites.extend(sites)
        self._sites_in_checkpoints = len(self.state.sites)

    def _drain_stream(self, number: int, chunks: Iterable[FoundChunk], is_last: bool) -> None:
        pool, stream = self.pool, None
        assert pool
        for _, position, index, length, is_sealed, tid in chunks:
            stream = stream or self._stream(number, tid)
            if position > stream.position:
                if not is_last:
                    return  # The chunk before this one grew after it was looked at.
                self._skip_to(stream, position)
            if position <= stream.position < position + length:
                self._feed(pool, stream, index, stream.position - position, length)
                stream.position = position + length
                self.threads.changed[number] = stream
            if is_sealed:
                pool.mark_drained(index)
                is_definitions = number == DEFINITIONS
                drained = self._drained_definitions if is_definitions else self._drained_chunks
                drained.append(index)
                if stream.has_ended:
                    for ended in self.threads.with_greenlets(stream):
                        del self.threads.live[ended.number]
                    stream = None

    def _stream(self, number: int, tid: int) -> Stream:
        if number == DEFINITIONS:
            return self.definitions
        if number == ALLOCATIONS:
            return self.allocation_stream()
        return self.threads.thread(number, tid)

    def _feed(self, pool: Pool, stream: Stream, index: int, first: int, end: int) -> None:
        if isinstance(stream, AllocationStream):
            stream.feed(pool, index, first, end)
            return
        sites, line = self.state.sites, self.state.line
        while first < end:
            running = stream.running
            self.threads.changed[running.number] = running
            first, greenlet = running.stack.feed(pool, index, first, end, sites, line)
            if greenlet is not None:
                stream.switch_to(self.threads.greenlet(greenlet, stream) if greenlet else stream)

    def _skip_to(self, stream: Stream, position: int) -> None:
        time_ns = stream.stack.time or self.state.start_ns
        reason = "events are in neither the file nor the pool"
        self._tables.add_loss(reason, time_ns, time_ns, track=stream.track_id)
        stream.stack.abandon(time_ns)
        stream.position = DefinitionStream.BROKEN if stream is self.definitions else position
