"""What each stream's notes mean. The probe's `note_pack` calls are the other end of these."""

from typing import TYPE_CHECKING, Any

from tracereel._collector._drain import Stack
from tracereel._model.rows import Row, args_json, counter_values

if TYPE_CHECKING:
    from tracereel._collector.process import TracedProcess

POOL_WAS_FULL = "the pool was full"


class Stream:
    """Listens to one stream's Stack. A note named `x` calls the method `on_x`."""

    def __init__(self, process: "TracedProcess", track: int) -> None:
        self.process = process
        self.tables = process.tables
        self.stack = Stack(track, self.tables.zones, self)
        #: Slots read so far.
        self.position = 0
        self.has_ended = False

    def note(self, kind: str, *fields: Any) -> None:
        getattr(self, f"on_{kind}")(*fields)

    def thread_ended(self) -> None:
        self.stack.faults += 1

    def zone_ended_out_of_turn(self, token: int) -> None:
        self.stack.faults += 1

    def zone_escaped(self, token: int, site: int, start_ns: int, details: dict[str, str]) -> None:
        self.stack.faults += 1

    def on_stall(self, start_ticks: int) -> None:
        start_ns = min(self.process.line.to_ns(start_ticks), self.stack.time)
        dur_ns = self.stack.time - start_ns
        track = self.stack.track if self.stack.track >= 0 else None
        self.tables.add("stalls", track=track, start_ns=start_ns, dur_ns=dur_ns)
        self.tables.stalled_ns += dur_ns


class DefinitionStream(Stream):
    def __init__(self, process: "TracedProcess") -> None:
        super().__init__(process, -1)

    def on_site(
        self, name: str, function: str, file: str, line: int, color: int, category: str
    ) -> None:
        numbers = (number if number >= 0 else None for number in (line, color))
        self.process.sites.append(self.tables.site(name, function, file, *numbers, category))

    def on_thread_name(self, stream: int, name: str) -> None:
        self.process.name_thread(stream, name)

    def on_process(self, name: str, python: str, hook: str) -> None:
        self.process.name = name
        self.process.description = {"python": python, "hook": hook}


class ThreadStream(Stream):
    def __init__(self, process: "TracedProcess", track: Row) -> None:
        super().__init__(process, track["id"])
        self.track = track
        self.span_track: Row | None = None

    def rename(self, name: str) -> None:
        self.tables.update_track(self.track, name=name)
        if self.span_track:
            self.tables.update_track(self.span_track, name=f"{name} spans")

    def thread_ended(self) -> None:
        self.has_ended = True
        self.stack.evict_zones()
        self.stack.abandon(self.stack.time)

    def zone_escaped(self, token: int, site: int, start_ns: int, details: dict[str, str]) -> None:
        if not self.span_track:
            fields = {name: value for name, value in self.track.items() if name != "id"}
            fields |= {"kind": "span", "name": f"{self.track['name']} spans"}
            self.span_track = self.tables.new_track(**fields)
        self.process.spans.begin(self.span_track["id"], token, site, start_ns, details)

    def zone_ended_out_of_turn(self, token: int) -> None:
        time_ns = self.stack.time
        self.process.on_zone(self, lambda owner: owner.end_zone(token, time_ns))

    def end_zone(self, token: int, time_ns: int) -> bool:
        depth = self.stack.depth_of(token)
        if depth is not None:
            self.zone_escaped(*self.stack.evict(depth))
        return self.process.spans.end(token, time_ns)

    def add_detail(self, token: int, name: str, text: str) -> bool:
        depth = self.stack.depth_of(token)
        spans = self.process.spans
        details = spans.details_of(token) if depth is None else self.stack.details_at(depth)
        if details is not None:
            details[name] = (
                f"{details[name]}\n{text}" if name == "text" and name in details else text
            )
        return details is not None

    def on_text(self, token: int, text: str) -> None:
        self.process.on_zone(self, lambda owner: owner.add_detail(token, "text", str(text)))

    def on_value(self, token: int, value: float) -> None:
        args = str(args_json({"value": value}))
        self.process.on_zone(self, lambda owner: owner.add_detail(token, "args", args))

    def on_counter(self, name: str, value: float, unit: str | None) -> None:
        self._add_point("counters", name=name, unit=unit, **counter_values(value))

    def on_message(self, text: str, level: str) -> None:
        self._add_point("instants", name=text, level=level)

    def on_frame(self, name: str) -> None:
        start_ns = self.process.frame_starts.get(name, self.process.start_ns)
        end_ns = self.process.frame_starts[name] = max(start_ns, self.stack.time)
        self.tables.add("frames", name=name, start_ns=start_ns, dur_ns=end_ns - start_ns)

    def on_gap(self, start_ticks: int, count: int, lowest_return: int, last_token: int) -> None:
        start_ns = self.process.line.to_ns(start_ticks)
        ended_zone = self.stack.depth_of(last_token) if last_token >= 0 else None
        self.stack.abandon(start_ns, lowest_return, ended_zone)
        self.process.reported_drops += count
        self.tables.add_loss(self.stack.track, start_ns, self.stack.time, count, POOL_WAS_FULL)

    def on_unrecorded(self, start_ticks: int, reason: str) -> None:
        start_ns = self.process.line.to_ns(start_ticks)
        self.tables.add_loss(self.stack.track, start_ns, self.stack.time, None, reason)

    def _add_point(self, table: str, **row: Any) -> None:
        self.tables.add(table, track=self.stack.track, ts_ns=self.stack.time, **row)
