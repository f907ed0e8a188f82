"""Streams of events, and the one in which a process defines its sites, threads and tasks.

A note is any event but a begin or an end. The probe writes one with `note_pack`, and one of the
kind `x` calls the stream's method `on_x`.
"""

from typing import Annotated, Protocol

from tracereel._collector._drain import Stack
from tracereel._collector.notes import Id, Ticks, handlers_of
from tracereel._collector.process_state import ProcessState
from tracereel._collector.site import Site

#: The number of a process's DefinitionStream.
DEFINITIONS = 0
# The last number is that of the allocations.
_ThreadNumber = Annotated[int, range(DEFINITIONS + 1, 2**32 - 1)]


class Stream:
    """Gets from a native Stack all that is not a plain begin or end. By default that is a fault."""

    def __init__(self, process: ProcessState, number: int, track: int) -> None:
        self.process = process
        self.number = number
        self.tables = process.tables
        self.note_handlers = handlers_of(type(self))
        self.stack = Stack(track, self.tables.zones, self)
        #: Slots read so far.
        self.position = 0
        self.has_ended = False
        #: What takes this stream's events now: itself, or one of its greenlets.
        self.running: Stream = self

    @property
    def track_id(self) -> int | None:
        return self.stack.track if self.stack.track >= 0 else None

    def switch_to(self, stream: "Stream") -> None:
        self.running = stream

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

    def report_faults(self) -> None:
        if self.stack.faults:
            reason = "events did not pair up, or could not be read"
            count, self.stack.faults = self.stack.faults, 0
            self.tables.add_loss(reason, end_ns=self.stack.time, track=self.track_id, count=count)

    def on_stall(self, start_ticks: Ticks) -> None:
        start_ns = min(self.process.line.to_ns(start_ticks), self.stack.time)
        dur_ns = self.stack.time - start_ns
        self.tables.add("stalls", track=self.track_id, start_ns=start_ns, dur_ns=dur_ns)
        self.tables.stalled_ns += dur_ns


class _Threads(Protocol):
    """What the definitions say of a process's threads, which they know by their streams."""

    def rename(self, number: int, name: str) -> None: ...

    def name_process(self) -> None: ...

    def open_earlier_calls(self, number: int, tid: int, ticks: int, site_numbers: str) -> None: ...


class DefinitionStream(Stream):
    #: A position past all events. Once a definition is missing, later ones would get wrong numbers.
    BROKEN = 2**63

    def __init__(self, process: ProcessState, threads: _Threads) -> None:
        super().__init__(process, DEFINITIONS, -1)
        self._threads = threads

    def on_site(
        self,
        name: str,
        function: str | None,
        file: str | None,
        line: int,
        color: int,
        category: str | None,
    ) -> None:
        site = Site(name, function, file, _if_valid(line), _if_valid(color), category)
        self.process.sites.append(self.tables.site_ids[site])

    def on_muted(self, site: Id) -> None:
        if 0 < site < len(self.process.sites):
            self.tables.mark_muted(self.process.sites[site])

    def on_args_matched(self, pattern: Id) -> None:
        self.tables.matched_args.add(pattern)

    def on_thread_name(self, stream: int, name: str) -> None:
        self._threads.rename(stream, name)

    def on_earlier_calls(self, stream: _ThreadNumber, tid: Id, ticks: Ticks, sites: str) -> None:
        self._threads.open_earlier_calls(stream, tid, ticks, sites)

    def on_process(self, name: str, python: str, hook: str, library_folders: str = "") -> None:
        self.tables.add_library_folders(library_folders.split("\0"))
        self.process.name = name
        self._threads.name_process()
        self.process.description = {"python": python, "hook": hook}

    def on_task(self, number: Id, name: str | None, tid: Id, life_site: int) -> None:
        process = self.process
        site = process.sites[life_site] if 0 < life_site < len(process.sites) else None
        tid = process.outer_tid(tid) or tid
        track = process.track_fields("task", name or f"task {number}", tid)
        process.tasks.begin(number, track, site, self.stack.time)

    def on_task_end(self, number: Id, end_ticks: Ticks, name: str | None) -> None:
        self.process.tasks.end(number, self.process.line.to_ns(end_ticks), name)


def _if_valid(number: int) -> int | None:
    return number if 0 <= number < 2**31 else None
