"""What each stream's notes mean. The probe's `note_pack` calls are the other end of these."""

from typing import TYPE_CHECKING, Any

from tracereel._collector._drain import Stack
from tracereel._collector.notes import Count, Id, Int32, Ticks, handler_of
from tracereel._model.rows import Row, args_json, counter_values

if TYPE_CHECKING:
    from tracereel._collector.process import TracedProcess

POOL_WAS_FULL = "the pool was full"


class Stream:
    """Listens to one stream's Stack. A note named `x` calls the method `on_x`."""

    def __init__(self, process: "TracedProcess", number: int, track: int) -> None:
        self.process = process
        self.number = number
        self.tables = process.tables
        self.stack = Stack(track, self.tables.zones, self)
        #: Slots read so far.
        self.position = 0
        self.has_ended = False
        #: What takes this stream's events now: itself, or one of its greenlets.
        self.running: Stream = self

    def note(self, *fields: Any) -> None:
        handler_of(type(self), fields)(self, *fields[1:])

    def thread_ended(self) -> None:
        self.stack.faults += 1

    def zone_ended_out_of_turn(self, token: int) -> None:
        self.stack.faults += 1

    def zone_escaped(
        self, token: int, site: int, start_ns: int, details: dict[str, str], task: int
    ) -> None:
        self.stack.faults += 1

    def stored_zones_lost_parent(self, start_ns: int, depth: int) -> None:
        times = {"start_ns": start_ns, "end_ns": self.stack.time}
        self.tables.add("lifts", track=self.stack.track, **times, depth=depth)

    def on_stall(self, start_ticks: Ticks) -> None:
        start_ns = min(self.process.line.to_ns(start_ticks), self.stack.time)
        dur_ns = self.stack.time - start_ns
        track = self.stack.track if self.stack.track >= 0 else None
        self.tables.add("stalls", track=track, start_ns=start_ns, dur_ns=dur_ns)
        self.tables.stalled_ns += dur_ns


class DefinitionStream(Stream):
    def __init__(self, process: "TracedProcess") -> None:
        super().__init__(process, 0, -1)

    def on_site(
        self,
        name: str,
        function: str | None,
        file: str | None,
        line: int,
        color: int,
        category: str | None,
    ) -> None:
        numbers = (number if 0 <= number < 2**31 else None for number in (line, color))
        self.process.sites.append(self.tables.site(name, function, file, *numbers, category))

    def on_thread_name(self, stream: int, name: str) -> None:
        self.process.name_thread(stream, name)

    def on_process(self, name: str, python: str, hook: str) -> None:
        self.process.name = name
        self.process.description = {"python": python, "hook": hook}

    def on_task(self, number: Id, name: str | None, tid: Id, life_site: int) -> None:
        site = self.process.sites[life_site] if 0 < life_site < len(self.process.sites) else None
        tid = self.process.known_tid(tid) or tid
        self.process.tasks.begin(number, name, tid, site, self.stack.time)

    def on_task_end(self, number: Id, end_ticks: Ticks, name: str | None) -> None:
        self.process.tasks.end(number, self.process.line.to_ns(end_ticks), name)


class ThreadStream(Stream):
    """A thread's events. Each of its greenlets has one of these too, fed from the thread's."""

    def __init__(self, process: "TracedProcess", number: int, track: Row) -> None:
        super().__init__(process, number, track["id"])
        self.track = track
        self.span_track: Row | None = None
        #: Its id as the collector's system calls give it, if that could be found.
        self.known_tid: int | None = None
        self.thread: Stream = self

    def rename(self, name: str) -> None:
        self.tables.update_track(self.track, name=name)
        if self.span_track:
            self.tables.update_track(self.span_track, name=f"{name} spans")

    def thread_ended(self) -> None:
        self.thread.has_ended = True
        for stream in self.process.with_greenlets(self.thread):
            stream.wind_up(self.stack.time)

    def wind_up(self, time_ns: int) -> None:
        self.stack.evict_zones()
        self.stack.abandon(time_ns)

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
        time_ns, near = self.stack.time, self._side_track()
        self.process.on_zone(self, lambda owner: owner.end_zone(token, time_ns, near))

    def end_zone(self, token: int, time_ns: int, near: int | None) -> bool:
        depth = self.stack.depth_of(token)
        if depth is not None:
            self.zone_escaped(*self.stack.evict(depth))
            near = self._side_track()
        return self.process.spans.end(token, time_ns, near)

    def add_detail(self, token: int, name: str, text: str, near: int | None) -> bool:
        depth = self.stack.depth_of(token)
        spans = self.process.spans
        details = spans.details_of(token, near) if depth is None else self.stack.details_at(depth)
        if details is not None:
            is_added = name == "text" and name in details
            details[name] = f"{details[name]}\n{text}" if is_added else text
        return details is not None

    def on_text(self, token: Int32, text: object) -> None:
        self._send_detail(token, "text", text)

    def on_value(self, token: Int32, value: object) -> None:
        self._send_detail(token, "args", args_json({"value": value}))

    def on_collected(self, token: Int32, collected: object, uncollectable: object) -> None:
        counts = {"collected": collected, "uncollectable": uncollectable}
        self._send_detail(token, "args", args_json(counts))

    def on_counter(self, name: str, value: int | float, unit: str | None) -> None:
        self._add_point("counters", name=name, unit=unit, **counter_values(value))

    def on_message(self, text: str, level: str) -> None:
        self._add_point("instants", name=text, level=level)

    def on_log(
        self, text: str, level: str, logger: object, file: object, line: object, error: str | None
    ) -> None:
        args = {"logger": logger, "file": file, "line": line} | ({"error": error} if error else {})
        self._add_point("instants", name=text, level=level, args=args_json(args))

    def on_frame(self, name: str) -> None:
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
        start_ns, end_ns = self.process.line.to_ns(start_ticks), self.stack.time
        if end_ticks:
            end_ns = min(end_ns, max(start_ns, self.process.line.to_ns(end_ticks)))
        streams = self.process.with_greenlets(self.thread)
        if len(streams) > 1:  # Nothing says which of them the returns belonged to.
            for stream in streams:
                stream.stack.abandon(start_ns)
        if last_token >= 0:
            self.process.tasks.dropped_end_ns = self.stack.time
        ended_zone = self.stack.depth_of(last_token) if last_token >= 0 else None
        self.stack.abandon(start_ns, lowest_return, ended_zone)
        self.stack.hide(start_ns, end_ns, level, zones)
        self.process.reported_drops += count
        self.tables.add_loss(self.stack.track, start_ns, end_ns, count, POOL_WAS_FULL)

    def on_dropped_zone_end(self) -> None:
        self.stack.end_hidden_zone()

    def on_unrecorded(self, start_ticks: Ticks, reason: str) -> None:
        start_ns = self.process.line.to_ns(start_ticks)
        self.stack.hide(start_ns, self.stack.time)
        self.tables.add_loss(self.stack.track, start_ns, self.stack.time, None, reason)

    def _side_track(self) -> int | None:
        """Where the running code's spans lie. A zone object may have some elsewhere too."""
        track = self.process.tasks.tracks.get(self.stack.task) or self.span_track
        return track.get("id") if track else None

    def _send_detail(self, token: int, name: str, text: object) -> None:
        near = self._side_track()
        self.process.on_zone(self, lambda owner: owner.add_detail(token, name, str(text), near))

    def _add_point(self, table: str, **row: Any) -> None:
        self.tables.add(table, track=self.stack.track, ts_ns=self.stack.time, **row)
