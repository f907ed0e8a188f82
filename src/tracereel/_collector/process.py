"""One traced process, as the collector sees it: a pool, and the streams in it."""

from array import array
from collections.abc import Callable
from typing import Any

from tracereel._collector._pool import Line, Pool
from tracereel._collector.process_ids import Presence
from tracereel._collector.spans import Spans, checkpoint_zone
from tracereel._collector.streams import POOL_WAS_FULL, DefinitionStream, Stream, ThreadStream
from tracereel._collector.tables import Tables
from tracereel._collector.tasks import Tasks
from tracereel._model.rows import Row

_DEFINITIONS = 0
_ANY_LEVEL = 2**31 - 1

#: Applies something to a zone, if the zone is open on this thread or among the spans.
ZoneAction = Callable[[ThreadStream], bool]
FoundChunk = tuple[int, int, int, int, bool, int]


class TracedProcess:
    def __init__(
        self, pool_name: str, pool: Pool | None, tables: Tables, presence: Presence | None = None
    ) -> None:
        """`pool` is None when a recording is recovered after its pool has gone."""
        self.pool_name = pool_name
        self.pool = pool
        self.presence = presence
        #: As the collector knows it, or else as the process does.
        self.pid = (presence and presence.pid) or (pool.pid if pool else 0)
        #: What a process keeps when it calls `exec`.
        self.identity = (pool.pid_namespace, pool.pid) if pool else None
        #: Multiprocessing's or loky's. Asked at the start, since an ending process has no command.
        self.is_resource_tracker = False
        self.tables = tables
        self.name: str | None = None
        self.description: dict[str, str] = {}
        self.line = Line(0, 0, 1.0)
        self.start_ns = 0
        #: From the probe's site numbers, which start at 1, to the file's.
        self.sites = array("i", [0])
        self.spans = Spans(tables)
        self.tasks = Tasks(self)
        self.frame_starts: dict[str, int] = {}
        self.frame_ends: list[tuple[int, str]] = []
        self.is_closed = False
        self.reported_drops = 0
        self.definitions = DefinitionStream(self)
        #: By the stream's number; greenlets by their own, negated.
        self.threads: dict[int, ThreadStream] = {}
        self._early_names: dict[int, str] = {}
        self._strays: list[ZoneAction] = []
        self._older_strays: list[ZoneAction] = []
        self._advanced: dict[int, Stream] = {}
        self._drained: list[int] = []
        self._saved_sites = 1
        self._has_greenlets = False

    def scan(self, drained_too: bool = False) -> list[FoundChunk]:
        """Definitions are looked at last and read first, so every site in use is known."""
        if not self.pool:
            return []
        events = [chunk for chunk in self.pool.scan(drained_too) if chunk[0] != _DEFINITIONS]
        return sorted(events + [c for c in self.pool.scan(drained_too) if c[0] == _DEFINITIONS])

    def drain(self, chunks: list[FoundChunk], line: Line, is_last: bool) -> None:
        self.line = line
        if self.pool and not self.start_ns:
            self.start_ns = line.to_ns(self.pool.start_ticks)
        for chunk in chunks:
            self._drain_chunk(*chunk, is_last)
        # A zone's end can be seen a round before its begin on another thread is.
        strays = [action for action in self._strays if not self._try_all_threads(action)]
        for action in self._older_strays:
            self._try_all_threads(action)
        self._strays, self._older_strays = [], strays
        for stream in self._advanced.values():
            self._report_faults(stream)
        self._add_frames()
        for number in self.tasks.expire():
            if greenlet := self.threads.get(-number):
                greenlet.wind_up(greenlet.stack.time)
                self._advanced[-number] = self.threads.pop(-number)

    def close(self, time_ns: int, runs_on: bool) -> None:
        """What is still running becomes unfinished zones."""
        self.is_closed = True
        unreported = self.pool.dropped - self.reported_drops if self.pool else 0
        for number, thread in self.threads.items():
            if unreported > 0:  # Any of them may have been in a gap since its last event.
                thread.stack.hide(thread.stack.time, thread.stack.time, _ANY_LEVEL)
            thread.stack.abandon(max(time_ns, thread.stack.time))
            self._advanced[number] = thread
        self.spans.abandon(time_ns)
        if not self.pool:
            return
        self.pool.close()
        if 0 < unreported < 2**63:
            self.tables.add_loss(None, None, time_ns, unreported, POOL_WAS_FULL)
        if self.pool.orphaned_ticks:
            start_ns = self.line.to_ns(self.pool.orphaned_ticks)
            reason = "the collector had gone, and the program ran on unrecorded"
            self.tables.add_loss(None, start_ns, None, None, reason)
        elif runs_on and not self.pool.has_stopped:
            reason = f"{self.name} (pid {self.pid}) was still running when the recording ended"
            self.tables.add_loss(None, time_ns, None, None, reason)

    def recent_threads(self) -> dict[int, ThreadStream]:
        """Those that are running, and those that ended in this round."""
        recent = {n: s for n, s in self._advanced.items() if isinstance(s, ThreadStream)}
        return self.threads | recent

    def with_greenlets(self, thread: Stream) -> list[ThreadStream]:
        """A thread and its greenlets, for a change that the next checkpoint must tell."""
        if isinstance(thread, ThreadStream) and not self._has_greenlets:
            return [thread]
        found = {n: stream for n, stream in self.threads.items() if stream.thread is thread}
        self._advanced |= found
        return list(found.values())

    def live_tracks(self) -> list[Row]:
        tracks = [t for s in self.threads.values() for t in (s.track, s.span_track) if t]
        return tracks + self.spans.tracks() + [t for t in self.tasks.tracks.values() if "id" in t]

    def latest_ns(self) -> int:
        return max((stream.stack.time for stream in self._advanced.values()), default=0)

    def take_drained(self) -> list[int]:
        drained, self._drained = self._drained, []
        return drained

    def add_to_checkpoint(self, checkpoint: dict[str, Any], all_again: bool = False) -> None:
        """What has changed since the last one. `resume.py` reads it back."""
        checkpoint["spans"] += self.spans.changes(all_again)
        advanced, self._advanced = self._advanced, {}
        if all_again:
            advanced, self._saved_sites = {_DEFINITIONS: self.definitions, **self.threads}, 1
        for stream in advanced.values():
            if changes := stream.stack.changes(all_again):
                zones = [checkpoint_zone(*zone) for zone in changes[1]]
                checkpoint["stacks"].append([stream.stack.track, changes[0], zones])
        if self.is_closed:
            checkpoint["pools"][self.pool_name] = None
        elif advanced:
            checkpoint["pools"][self.pool_name] = {
                "name": self.name,
                "pid": self.pid,
                "streams": [
                    [n, s.stack.track, s.position, s.running.stack.track]
                    for n, s in advanced.items()
                ],
                "description": self.description,
                "sites": [self._saved_sites, self.sites[self._saved_sites :].tolist()],
                "frames": dict(self.frame_starts),
                "dropped": self.reported_drops,
            }
            self._saved_sites = len(self.sites)

    def restore_sites(self, sites: list[int]) -> None:
        self.sites.extend(sites)
        self._saved_sites = len(self.sites)

    def known_tid(self, own_tid: int) -> int | None:
        """The id by which the collector knows one of its threads, if it does."""
        return self.presence.tid_of(own_tid) if self.presence else None

    def name_thread(self, number: int, name: str) -> None:
        if number in self.threads:
            self.threads[number].rename(name)
        else:
            self._early_names[number] = name

    def on_zone(self, thread: ThreadStream, action: ZoneAction) -> None:
        if not action(thread):
            self._strays.append(action)

    def _try_all_threads(self, action: ZoneAction) -> bool:
        for number, thread in self.recent_threads().items():
            if action(thread):
                self._advanced[number] = thread
                return True
        return False

    def _drain_chunk(
        self,
        number: int,
        position: int,
        index: int,
        length: int,
        sealed: bool,
        tid: int,
        is_last: bool,
    ) -> None:
        assert self.pool
        stream = self.definitions if number == _DEFINITIONS else self._thread(number, tid)
        if position > stream.position:
            if not is_last:
                return  # The chunk before this one grew after it was looked at.
            self._skip_to(stream, position)
        if position <= stream.position < position + length:
            self._feed(stream, index, stream.position - position, length)
            stream.position = position + length
            self._advanced[number] = stream
        if sealed:
            self.pool.mark_drained(index)
            self._drained.append(index)
            if stream.has_ended:
                for ended in self.with_greenlets(stream):
                    del self.threads[ended.number]

    def _feed(self, stream: Stream, index: int, first: int, end: int) -> None:
        assert self.pool
        while first < end:
            running = stream.running
            self._advanced[running.number] = running
            first, greenlet = running.stack.feed(
                self.pool, index, first, end, self.sites, self.line
            )
            if greenlet is not None:
                stream.running = self._greenlet(greenlet, stream) if greenlet else stream

    def _greenlet(self, number: int, thread: Stream) -> ThreadStream:
        self._has_greenlets = True
        if -number not in self.threads:
            if number not in self.tasks.tracks:
                self.tasks.begin(number, f"greenlet {number}", None, None, 0)
            track = self.tasks.track_of(number)
            assert track
            self.threads[-number] = ThreadStream(self, -number, track)
        self.threads[-number].thread = thread
        return self.threads[-number]

    def _add_frames(self) -> None:
        # Any thread may end a frame, and threads are drained one after the other.
        for time_ns, name in sorted(self.frame_ends):
            start_ns = self.frame_starts.get(name, self.start_ns)
            end_ns = self.frame_starts[name] = max(start_ns, time_ns)
            self.tables.add("frames", name=name, start_ns=start_ns, dur_ns=end_ns - start_ns)
        self.frame_ends.clear()

    def _thread(self, number: int, tid: int) -> ThreadStream:
        if number not in self.threads:
            assert self.pool
            unnamed = "MainThread" if tid == self.pool.pid else f"Thread {tid}"
            name, known_tid = self._early_names.pop(number, unnamed), self.known_tid(tid)
            track = self.tables.new_track(
                kind="thread", name=name, pid=self.pid, tid=known_tid or tid, process=self.name
            )
            self.threads[number] = ThreadStream(self, number, track)
            self.threads[number].known_tid = known_tid
        return self.threads[number]

    def _skip_to(self, stream: Stream, position: int) -> None:
        time_ns = stream.stack.time or self.start_ns
        track = None if stream is self.definitions else stream.stack.track
        self.tables.add_loss(
            track, time_ns, time_ns, None, "events are in neither the file nor the pool"
        )
        stream.stack.abandon(time_ns)
        # With definitions missing, the later ones would get the wrong numbers.
        stream.position = 2**63 if stream is self.definitions else position

    def _report_faults(self, stream: Stream) -> None:
        if stream.stack.faults:
            track = None if stream is self.definitions else stream.stack.track
            reason = "events did not pair up, or could not be read"
            self.tables.add_loss(track, None, stream.stack.time, stream.stack.faults, reason)
            stream.stack.faults = 0
