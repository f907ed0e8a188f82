"""Tracks from descriptors, which may come late, or again with a name."""

import json
from collections import defaultdict
from typing import NamedTuple

from tracereel._columnar.lookup import text_hash
from tracereel._model.rows import Row
from tracereel._util.ids import Interner
from tracereel.formats._perfetto import chrome_names, fields
from tracereel.formats._perfetto.fields import Counter, Owner, Packet, Track
from tracereel.formats._shared.protobuf.decoding import Message, text_of
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.importer import EventImporter

_DEEPEST = 64
_CHROME_TYPE = 1  # in Chrome's descriptors of both threads and processes
# The fields of the system's process tree, and of its processes and threads.
_TREE_PROCESSES, _TREE_THREADS = 1, 2
_ID, _THREAD_NAME, _COMMAND_LINE = 1, 2, 3
_BUILT_IN_COUNTERS = {1: ("thread_time", "ns"), 2: ("thread_instruction_count", "count")}


class Series(NamedTuple):
    track: int
    name: str
    unit: str | None
    kind: str | None
    multiplier: int
    is_incremental: bool


class Tracks:
    """Collects the descriptors, and makes a track for each uuid that an event uses."""

    def __init__(self, trace: EventImporter) -> None:
        self._trace = trace
        # By uuid: kind, name, parent, pid, tid, counter and stored (tracereel's row), if known.
        self._descriptors: dict[int, Row] = {}
        self._ids: dict[int, int] = {}
        self._uuids: dict[tuple[int, int | None], int] = {}
        # From the system, by pid and by tid.
        self._process_names: dict[int | None, str | None] = {}
        self._thread_names: dict[int | None, str | None] = {}
        # From descriptors, by pid and tid: stated, or known from a type. A process has no tid.
        self._described_names: dict[tuple[int | None, int | None], str] = {}
        self._typed_names: dict[tuple[int | None, int | None], str] = {}
        # For a track and a name, the counters that have them, each with its number from 1.
        self._namesakes: dict[tuple[int, str], Interner[int]] = defaultdict(lambda: Interner(1))

    def describe(self, packet: Message) -> None:
        """Take in whatever a packet says about tracks, threads and processes."""
        if Packet.TRACK in packet:
            self._add_track(packet.child(Packet.TRACK))
        if Packet.PROCESS in packet:
            self._add_process(packet.child(Packet.PROCESS), 0)
        if Packet.THREAD in packet:
            self._add_thread(packet.child(Packet.THREAD), 0)
        tree = packet.child(Packet.PROCESS_TREE)
        for process in tree.children(_TREE_PROCESSES):
            words = (text_of(value) for number, value in process.fields if number == _COMMAND_LINE)
            self._process_names.setdefault(process.signed(_ID), next(words, None))
        for thread in tree.children(_TREE_THREADS):
            if name := thread.text(_THREAD_NAME):
                self._thread_names[thread.signed(_ID)] = name

    def uuid_of(self, pid: int | None, tid: int | None) -> int:
        """The uuid of a thread or a process, made up if it has no descriptor. Without a pid, 0."""
        if pid is None:
            return 0
        if (pid, tid) not in self._uuids:
            descriptor = {"kind": "process" if tid is None else "thread", "pid": pid, "tid": tid}
            self._update(text_hash(f"{pid} {tid}"), descriptor)
        return self._uuids[pid, tid]

    def pid(self, uuid: int) -> int | None:
        return self._owner(uuid).get("pid")

    def track(self, uuid: int) -> int:
        if uuid not in self._ids:
            descriptor = self._descriptors.get(uuid, {})
            key = (descriptor["pid"], descriptor["tid"]) if "tid" in descriptor else uuid
            self._ids[uuid] = self._trace.track(key, lambda: self._row(uuid))
        return self._ids[uuid]

    def series(self, uuid: int) -> Series:
        descriptor = self._descriptors.get(uuid, {})
        counter: Message = descriptor.get("counter") or Message(b"")
        built_in = counter.integer(Counter.TYPE)
        name, unit = _BUILT_IN_COUNTERS.get(built_in, (f"Counter {uuid}", None))
        unit = fields.UNITS.get(counter.integer(Counter.UNIT), unit)
        unit = counter.text(Counter.UNIT_NAME) or unit
        is_stored = "stored" in descriptor
        track = self._ids[uuid] if is_stored else self.track(descriptor.get("parent", 0))
        name = descriptor.get("name", name)
        # A thread has one of each built-in counter, however often that is described.
        if not is_stored and not built_in:
            # The model tells series apart by track and name, so those of one name are numbered.
            number = self._namesakes[track, name][uuid]
            name = name if number == 1 else f"{name} ({number})"
        kind = roundtrip.member(descriptor.get("stored"), "counter_kind", str) or None
        multiplier = max(1, counter.signed(Counter.MULTIPLIER))
        is_incremental = bool(counter.integer(Counter.IS_INCREMENTAL))
        return Series(track, name, unit, kind, multiplier, is_incremental)

    def name_tracks(self) -> None:
        for uuid, number in self._ids.items():
            if "stored" not in self._descriptors.get(uuid, {}):
                self._trace.tracks[number] |= self._row(uuid)

    def _add_track(self, track: Message) -> None:
        uuid = track.signed(Track.UUID)
        names = map(track.text, (Track.NAME, Track.STATIC_NAME, Track.ATRACE_NAME))
        descriptor: Row = {"name": next((name for name in names if name is not None), None)}
        descriptor["parent"] = track.signed(Track.PARENT) or None
        if Track.THREAD in track:
            chrome_type = track.child(Track.CHROME_THREAD).integer(_CHROME_TYPE)
            descriptor |= self._add_thread(track.child(Track.THREAD), chrome_type)
        elif Track.PROCESS in track:
            chrome_type = track.child(Track.CHROME_PROCESS).integer(_CHROME_TYPE)
            pid = self._add_process(track.child(Track.PROCESS), chrome_type)
            descriptor |= {"kind": "process", "pid": pid}
        elif Track.COUNTER in track:
            descriptor["counter"] = track.child(Track.COUNTER)
        if (row := _stored_row(track)) is not None:
            descriptor["stored"] = row
            self._ids[uuid] = self._trace.roundtrip_track(row)
        self._update(uuid, descriptor)

    def _update(self, uuid: int, descriptor: Row) -> None:
        known = {key: value for key, value in descriptor.items() if value is not None}
        self._descriptors.setdefault(uuid, {}).update(known)
        if "pid" in known:
            self._uuids.setdefault((known["pid"], known.get("tid")), uuid)

    def _add_thread(self, thread: Message, chrome_type: int) -> Row:
        pid, tid = thread.signed(Owner.PID), thread.signed(Owner.TID)
        if name := thread.text(Owner.THREAD_NAME):
            self._described_names[pid, tid] = name
        if name := chrome_names.THREADS.get(thread.integer(Owner.CHROME_TYPE) or chrome_type):
            self._typed_names[pid, tid] = name
        return {"kind": "thread", "pid": pid, "tid": tid}

    def _add_process(self, process: Message, chrome_type: int) -> int:
        pid = process.signed(Owner.PID)
        if name := process.text(Owner.PROCESS_NAME):
            self._described_names[pid, None] = name
        if name := chrome_names.PROCESSES.get(chrome_type or process.integer(Owner.CHROME_TYPE)):
            self._typed_names[pid, None] = name
        return pid

    def _owner(self, uuid: int) -> Row:
        """The descriptor of the nearest thread or process at or above a track."""
        owner = self._descriptors.get(uuid, {})
        for _ in range(_DEEPEST):
            if "pid" not in owner:
                owner = self._descriptors.get(owner.get("parent", 0), {})
        return owner

    def _described_name(self, pid: int | None, tid: int | None) -> str | None:
        return self._described_names.get((pid, tid)) or self._typed_names.get((pid, tid))

    def _row(self, uuid: int) -> Row:
        descriptor, owner = self._descriptors.get(uuid, {}), self._owner(uuid)
        pid, tid, kind = owner.get("pid"), owner.get("tid"), descriptor.get("kind", "async")
        # As in Perfetto, the system's name comes first for a process, and last for a thread.
        process = self._process_names.get(pid) or self._described_name(pid, None)
        thread = self._described_name(pid, tid) or self._thread_names.get(tid)
        unnamed = {
            "thread": f"Thread {tid}",
            "process": process or f"Process {pid}",
            "async": f"Track {uuid % 2**64:x}" if uuid else "Global",
        }
        name = (thread if kind == "thread" else None) or descriptor.get("name") or unnamed[kind]
        return {"kind": kind, "name": name, "pid": pid, "tid": tid, "process": process}


def _stored_row(track: Message) -> Row | None:
    """The row that tracereel stored, if any. Another writer may use that field otherwise."""
    try:
        row = json.loads(track.text(Track.ROUNDTRIP) or "null")
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None
