"""The streams of a process's threads and greenlets, and what their notes mean."""

import bisect
from array import array
from collections import Counter
from collections.abc import Callable

from tracereel._collector._drain import BadNote
from tracereel._collector.arguments import add_members
from tracereel._collector.context.stream import ContextStream
from tracereel._collector.notes import Count, Int32, Ticks
from tracereel._collector.process_state import ProcessState
from tracereel._collector.streams import Stream
from tracereel._model.rows import Row, args_json, counter_values

POOL_WAS_FULL = "the pool was full"
# Samples are put on tracks within a round, in which a thread has no time for so many.
_MOST_SWITCHES = 1 << 18
_MOST_TRACKS_WITHOUT_STREAM = 4096

#: Acts on a zone, and returns True, if the zone is open on this thread or is among the spans.
_ZoneAction = Callable[["ThreadStream"], bool]


class ThreadStream(ContextStream):
    """A thread's events. Each of its greenlets has one of these too, fed from the thread's."""

    def __init__(self, process: ProcessState, threads: "Threads", number: int, track: Row) -> None:
        super().__init__(process, number, track["id"])
        self._threads = threads
        self.track = track
        #: For its spans that belong to no task.
        self.span_track: Row | None = None
        #: Its id as the collector's system calls give it, if that could be found.
        self.outer_tid: int | None = None
        self.inner_tid: int | None = None
        #: For a thread, its latest switches: when, and the track of the greenlet or of itself.
        self._switch_times, self._switch_tracks = array("q"), array("i")
        #: For a greenlet, the thread that runs it.
        self.thread: Stream = self
        self.has_earlier_calls = False

    def rename(self, name: str) -> None:
        self.tables.update_track(self.track, name=name)
        if self.span_track:
            self.tables.update_track(self.span_track, name=f"{name} spans")

    def switch_to(self, stream: Stream) -> None:
        if len(self._switch_times) > _MOST_SWITCHES:
            del self._switch_times[: _MOST_SWITCHES // 2]
            del self._switch_tracks[: _MOST_SWITCHES // 2]
        self._switch_times.append(self.running.stack.time)
        self._switch_tracks.append(stream.stack.track)
        self.running = stream

    def track_at(self, time_ns: int) -> int:
        """That of the greenlet which this thread was running at a recent time, or else its own."""
        index = bisect.bisect(self._switch_times, time_ns)
        return self._switch_tracks[index - 1] if index else self.stack.track

    def thread_ended(self) -> None:
        self.thread.has_ended = True
        for stream in self._threads.with_greenlets(self.thread):
            stream.finish(self.stack.time)

    def finish(self, time_ns: int) -> None:
        """Its open zones become spans, which others may still end, and its calls unfinished."""
        self.stack.evict_zones()
        self.stack.abandon(time_ns, have_returned=True)

    def zone_escaped(
        self, token: int, site: int, start_ns: int, details: dict[str, str], task: int
    ) -> None:
        track = self.process.tasks.track_of(task) or self.span_track
        if not track:
            fields = {name: value for name, value in self.track.items() if name != "id"}
            fields |= {"kind": "span", "name": f"{self.track['name']} spans"}
            track = self.span_track = self.tables.new_track(**fields)
        self.process.spans.begin(track, token, site, start_ns, details)

    def zone_ended_out_of_turn(self, token: int) -> None:
        time_ns, track = self.stack.time, self._current_span_track()
        self._threads.act_on_zone(self, lambda owner: owner.end_zone(token, time_ns, track))

    def end_zone(self, token: int, time_ns: int, likely_track: int | None) -> bool:
        depth = self.stack.depth_of(token)
        if depth is not None:
            self.zone_escaped(*self.stack.evict(depth))
            likely_track = self._current_span_track()
        return self.process.spans.end(token, time_ns, likely_track)

    def add_detail(self, token: int, name: str, text: str, likely_track: int | None) -> bool:
        depth = self.stack.depth_of(token)
        if depth is None:
            details = self.process.spans.details_of(token, likely_track)
        else:
            details = self.stack.details_at(depth)
        if details is None:
            return False
        is_next_line = name == "text" and name in details
        details[name] = f"{details[name]}\n{text}" if is_next_line else text
        return True

    def on_text(self, token: Int32, text: object) -> None:
        self._send_detail(token, "text", text)

    def on_value(self, token: Int32, value: object) -> None:
        self._send_detail(token, "args", args_json({"value": value}))

    def on_collected(self, token: Int32, collected: object, uncollectable: object) -> None:
        counts = {"collected": collected, "uncollectable": uncollectable}
        self._send_detail(token, "args", args_json(counts))

    def on_args(self, level: Int32, members: str) -> None:
        self.tables.argument_count += 1
        depth = self.stack.depth_of_call(level)
        if depth is not None:  # Else its start was dropped, or came during a pause.
            add_members(self.stack.details_at(depth), members)

    def on_earlier_calls(self, ticks: Ticks, site_numbers: str) -> None:
        """The calls that were running when a capture began, outermost first."""
        known = self.process.sites
        try:
            numbers = [int(word) for word in site_numbers.split()]
        except ValueError:
            raise BadNote("its sites are no numbers") from None
        if not all(0 < number < len(known) for number in numbers):
            raise BadNote("it has a site that is not defined")
        self.stack.open_earlier_calls(self.process.line.to_ns(ticks), [known[n] for n in numbers])
        self.has_earlier_calls = True

    def on_unheard_ends(self, first_level: Int32) -> None:
        """The earlier calls from this level up have ended, at some time before now.

        Each ends when it was last seen, so that its length stays a lower bound.
        """
        now_ns, zones = self.stack.time, self.stack.zones()
        sampled = self.process.sampled_sites(self.inner_tid or 0, now_ns)
        calls_of = Counter(site for site, *_ in zones)
        ended_ns = now_ns
        for depth, (site, _, _, _, level, _) in reversed(list(enumerate(zones))):
            if level >= max(1, first_level):
                # In a recursion, a sample has this call only if it has the outer ones too.
                seen = (time_ns for sites, time_ns in sampled if sites[site] >= calls_of[site])
                ended_ns = self.stack.end_unheard_call(depth, max(seen, default=0))
            calls_of[site] -= 1
        if not sampled:  # Nothing says that the time since was the caller's.
            self.stack.hide(ended_ns, now_ns)

    def on_counter(self, name: str, value: int | float, unit: str | None) -> None:
        self._add_point("counters", name=name, unit=unit, **counter_values(value))

    def on_message(self, text: str, level: str) -> None:
        self._add_point("instants", name=text, level=level)

    def on_log(
        self, text: str, level: str, logger: object, file: object, line: object, error: str | None
    ) -> None:
        args = {"logger": logger, "file": file, "line": line}
        if error:
            args["error"] = error
        self._add_point("instants", name=text, level=level, args=args_json(args))

    def on_frame(self, name: str) -> None:
        self.tables.mark_count += 1
        self.process.frame_ends.append((self.stack.time, name))

    def on_gap(
        self,
        start_ticks: Ticks,
        count: Count,
        lowest_return: Int32,
        last_token: Int32,
        end_ticks: Ticks = 0,  # An older release's pool lacks these three.
        level: Int32 = 0,
        zones: Int32 = 0,
    ) -> None:
        """The pool was full, and `count` events were dropped. `Gap` in probe.h has the fields."""
        start_ns, end_ns = self.process.line.to_ns(start_ticks), self.stack.time
        if end_ticks:
            end_ns = min(end_ns, max(start_ns, self.process.line.to_ns(end_ticks)))
        streams = self._threads.with_greenlets(self.thread)
        if len(streams) > 1:  # Nothing says which of them the returns belonged to.
            for stream in streams:
                stream.stack.abandon(start_ns)
        ended_depth = None
        if last_token >= 0:
            self.process.tasks.dropped_end_ns = self.stack.time
            ended_depth = self.stack.depth_of(last_token)
        self.stack.abandon(start_ns, lowest_return, ended_depth, have_returned=True)
        self.stack.hide(start_ns, end_ns, level, zones)
        self.process.reported_drops += count
        self.tables.add_loss(POOL_WAS_FULL, start_ns, end_ns, track=self.stack.track, count=count)

    def on_dropped_zone_end(self) -> None:
        self.stack.end_hidden_zone()

    def on_unrecorded(self, start_ticks: Ticks, reason: str) -> None:
        start_ns = self.process.line.to_ns(start_ticks)
        self.stack.hide(start_ns, self.stack.time)
        self.tables.add_loss(reason, start_ns, self.stack.time, track=self.stack.track)

    def _current_span_track(self) -> int | None:
        """Where the running code's spans lie. A zone object may have some elsewhere too."""
        track = self.process.tasks.tracks.get(self.stack.task) or self.span_track
        return track.get("id") if track else None

    def _send_detail(self, token: int, name: str, text: object) -> None:
        self.tables.mark_count += 1
        track = self._current_span_track()
        self._threads.act_on_zone(
            self, lambda owner: owner.add_detail(token, name, str(text), track)
        )

    def _add_point(self, table: str, **row: object) -> None:
        self.tables.mark_count += 1
        self.tables.add(table, track=self.stack.track, ts_ns=self.stack.time, **row)


class Threads:
    """One process's ThreadStreams, and all that concerns more than one of them."""

    def __init__(self, process: ProcessState) -> None:
        self._process = process
        #: By the stream's number. A greenlet's is its number as a task, negated.
        self.live: dict[int, ThreadStream] = {}
        #: The streams that the next checkpoint must describe, that of the definitions included.
        self.changed: dict[int, Stream] = {}
        #: The names of threads whose first event has not been read yet.
        self._early_names: dict[int, str] = {}
        #: The actions of this round, and of the one before, whose zone has not been found.
        self._pending: list[_ZoneAction] = []
        self._last_pending: list[_ZoneAction] = []
        self._has_greenlets = False
        #: By inner tid: the tracks of the latest threads that have samples, and sent no event.
        self.tracks_without_stream: dict[int, Row] = {}

    def add(self, number: int, track: Row) -> ThreadStream:
        stream = self.live[number] = ThreadStream(self._process, self, number, track)
        return stream

    def thread(self, number: int, tid: int) -> ThreadStream:
        """The stream with this number, which gets a track if it is new."""
        if number not in self.live:
            track = self.tracks_without_stream.pop(tid, None) or self._new_track(tid)
            stream = self.add(number, track)
            stream.inner_tid, stream.outer_tid = tid, self._process.outer_tid(tid)
            if number in self._early_names:
                stream.rename(self._early_names.pop(number))
        return self.live[number]

    def tracks_by_owner(self) -> dict[int, Row]:
        """The recent tracks, by a thread's inner id or by a greenlet's number, negated."""
        return {
            number if number < 0 else stream.inner_tid or stream.track.get("tid") or 0: stream.track
            for number, stream in sorted(self.recent().items())
        }

    def track_before_events(self, owner: int) -> Row:
        """A track for such an owner, which its stream takes over if it ever gets one."""
        if owner < 0:
            return self._greenlet_track(-owner)
        tracks = self.tracks_without_stream
        track = tracks.pop(owner, None) or self._new_track(owner)
        tracks[owner] = track  # It is now the latest.
        if len(tracks) > _MOST_TRACKS_WITHOUT_STREAM:
            del tracks[next(iter(tracks))]
        return track

    def greenlet(self, number: int, thread: Stream) -> ThreadStream:
        """The stream of the greenlet that a thread has switched to."""
        self._has_greenlets = True
        if -number not in self.live:
            self.add(-number, self._greenlet_track(number))
        self.live[-number].thread = thread
        return self.live[-number]

    def rename(self, number: int, name: str) -> None:
        if number in self.live:
            self.live[number].rename(name)
        else:
            self._early_names[number] = name

    def name_process(self) -> None:
        """The threads with earlier calls have their tracks before the process gives its name."""
        for stream in self.live.values():
            self._process.tables.update_track(stream.track, process=self._process.name)

    def open_earlier_calls(self, number: int, tid: int, ticks: int, site_numbers: str) -> None:
        """For a thread that has sent no event, and may never do so."""
        stream = self.changed[number] = self.thread(number, tid)
        stream.on_earlier_calls(ticks, site_numbers)

    def recent(self) -> dict[int, ThreadStream]:
        """The live ones, and those that ended in this round."""
        return self.live | {n: s for n, s in self.changed.items() if isinstance(s, ThreadStream)}

    def with_greenlets(self, thread: Stream) -> list[ThreadStream]:
        """A thread and its greenlets, which the caller is about to change."""
        if isinstance(thread, ThreadStream) and not self._has_greenlets:
            return [thread]
        found = {n: stream for n, stream in self.live.items() if stream.thread is thread}
        self.changed |= found
        return list(found.values())

    def act_on_zone(self, thread: ThreadStream, action: _ZoneAction) -> None:
        """Act at once if the zone is this thread's or a span, and else in `retry_pending`."""
        if not action(thread):
            self._pending.append(action)

    def retry_pending(self) -> None:
        # A zone's end can be seen a round before its begin on another thread is.
        still_pending = [action for action in self._pending if not self._try_each(action)]
        for action in self._last_pending:
            self._try_each(action)
        self._pending, self._last_pending = [], still_pending

    def finish_expired_greenlets(self) -> None:
        for number in self._process.tasks.expire():
            if greenlet := self.live.pop(-number, None):
                greenlet.finish(greenlet.stack.time)
                self.changed[-number] = greenlet

    def _new_track(self, tid: int) -> Row:
        process = self._process
        name = "MainThread" if tid == process.inner_pid else f"Thread {tid}"
        fields = process.track_fields("thread", name, process.outer_tid(tid) or tid)
        return process.tables.new_track(**fields)

    def _greenlet_track(self, number: int) -> Row:
        tasks = self._process.tasks
        if number not in tasks.tracks:
            fields = self._process.track_fields("task", f"greenlet {number}", None)
            tasks.begin(number, fields, None, 0)
        track = tasks.track_of(number)
        assert track
        return track

    def _try_each(self, action: _ZoneAction) -> bool:
        for number, thread in self.recent().items():
            if action(thread):
                self.changed[number] = thread
                return True
        return False
