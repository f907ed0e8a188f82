"""Tracks from descriptors, which may come late, or again with a name."""

import json
from typing import Any, NamedTuple

from tracereel._columnar.lookup import text_hash
from tracereel._model.rows import Row
from tracereel.formats._perfetto import chrome_names
from tracereel.formats._perfetto import fields as numbers
from tracereel.formats._perfetto.fields import Counter, Owner, Packet, Track
from tracereel.formats._shared.protobuf.decoding import Message, text_of
from tracereel.formats._shared.trace_events import roundtrip as own
from tracereel.formats._shared.trace_events.importer import EventImporter

_DEEPEST = 64
_CHROME_TYPE = 1  # in Chrome's descriptors of both threads and processes
_BUILT_IN_COUNTERS = {1: ("thread_time", "ns"), 2: ("thread_instruction_count", "count")}


class Series(NamedTuple):
    track: int
    name: str
    unit: str | None
    kind: str | None
    multiplier: int
    is_incremental: bool


class Tracks:
    def __init__(self, trace: EventImporter) -> None:
        self._trace = trace
        # By uuid: kind, name, parent, pid, tid, counter and own, as far as they are known.
        self._descriptors: dict[int, Row] = {}
        self._ids: dict[int, int] = {}
        self._uuids: dict[tuple[int, int | None], int] = {}
        # From the system, by pid and by tid.
        self._process_names: dict[int | None, str | None] = {}
        self._thread_names: dict[int | None, str | None] = {}
        # From descriptors, by pid and tid: stated, or known from a type. A process has no tid.
        self._described_names: dict[tuple[Any, Any], str] = {}
        self._typed_names: dict[tuple[Any, Any], str] = {}
        # For a track and a name, the counters that have them, each with its number from 1.
        self._namesakes: dict[tuple[int, str], dict[int, int]] = {}

    def describe(self, packet: Message) -> None:
        if Packet.TRACK in packet:
            self._add(packet.child(Packet.TRACK))
        if Packet.PROCESS in packet:
            self._add_process(packet.child(Packet.PROCESS), 0)
        if Packet.THREAD in packet:
            self._thread(packet.child(Packet.THREAD), 0)
        tree = packet.child(Packet.PROCESS_TREE)
        for process in tree.children(1):
            words = (text_of(value) for number, value in process.fields if number == 3)
            self._process_names.setdefault(process.signed(1), next(words, None))
        self._thread_names |= {t.signed(1): t.text(2) for t in tree.children(2) if t.text(2)}

    def uuid_of(self, pid: int | None, tid: int | None) -> int:
        """That of a thread or a process, which need have no descriptor. Without a pid, 0."""
        if pid is None:
            return 0
        if (pid, tid) not in self._uuids:
            about = {"kind": "process" if tid is None else "thread", "pid": pid, "tid": tid}
            self._update(text_hash(f"{pid} {tid}"), about)
        return self._uuids[pid, tid]

    def pid(self, uuid: int) -> int | None:
        return self._owner(uuid).get("pid")

    def track(self, uuid: int) -> int:
        if uuid not in self._ids:
            about = self._descriptors.get(uuid, {})
            key = (about["pid"], about["tid"]) if "tid" in about else uuid
            self._ids[uuid] = self._trace.track(key, lambda: self._row(uuid))
        return self._ids[uuid]

    def series(self, uuid: int) -> Series:
        about = self._descriptors.get(uuid, {})
        counter: Message = about.get("counter") or Message(b"")
        name, unit = _BUILT_IN_COUNTERS.get(
            counter.integer(Counter.TYPE), (f"Counter {uuid}", None)
        )
        unit = counter.text(Counter.UNIT_NAME) or numbers.UNITS.get(
            counter.integer(Counter.UNIT), unit
        )
        track = self._ids[uuid] if "own" in about else self.track(about.get("parent", 0))
        name = about.get("name", name)
        # A thread has one of each built-in counter, however often that is described.
        if "own" not in about and not counter.integer(Counter.TYPE):
            name = self._distinct_name(track, name, uuid)
        return Series(
            track,
            name,
            unit,
            own.part(about.get("own"), "counter_kind", str) or None,
            max(1, counter.signed(Counter.MULTIPLIER)),
            bool(counter.integer(Counter.IS_INCREMENTAL)),
        )

    def name_tracks(self) -> None:
        for uuid, number in self._ids.items():
            if "own" not in self._descriptors.get(uuid, {}):
                self._trace.tracks[number] |= self._row(uuid)

    def _distinct_name(self, track: int, name: str, uuid: int) -> str:
        """The model tells series apart by track and name, and Perfetto by uuid."""
        namesakes = self._namesakes.setdefault((track, name), {})
        number = namesakes.setdefault(uuid, len(namesakes) + 1)
        return name if number == 1 else f"{name} ({number})"

    def _add(self, track: Message) -> None:
        uuid = track.signed(Track.UUID)
        names = map(track.text, (Track.NAME, Track.STATIC_NAME, Track.ATRACE_NAME))
        about: Row = {"name": next((name for name in names if name is not None), None)}
        about["parent"] = track.signed(Track.PARENT) or None
        if Track.THREAD in track:
            chrome_type = track.child(Track.CHROME_THREAD).integer(_CHROME_TYPE)
            about |= self._thread(track.child(Track.THREAD), chrome_type)
        elif Track.PROCESS in track:
            chrome_type = track.child(Track.CHROME_PROCESS).integer(_CHROME_TYPE)
            pid = self._add_process(track.child(Track.PROCESS), chrome_type)
            about |= {"kind": "process", "pid": pid}
        elif Track.COUNTER in track:
            about["counter"] = track.child(Track.COUNTER)
        if (note := _own_note(track)) is not None:
            about["own"] = note
            self._ids[uuid] = self._trace.own_track(note)
        self._update(uuid, about)

    def _update(self, uuid: int, about: Row) -> None:
        known = {key: value for key, value in about.items() if value is not None}
        self._descriptors.setdefault(uuid, {}).update(known)
        if "pid" in known:
            self._uuids.setdefault((known["pid"], known.get("tid")), uuid)

    def _thread(self, thread: Message, chrome_type: int) -> Row:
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
        owner = self._descriptors.get(uuid, {})
        for _ in range(_DEEPEST):
            if "pid" not in owner:
                owner = self._descriptors.get(owner.get("parent", 0), {})
        return owner

    def _descriptors_name(self, pid: int | None, tid: int | None) -> str | None:
        return self._described_names.get((pid, tid)) or self._typed_names.get((pid, tid))

    def _row(self, uuid: int) -> Row:
        about, owner = self._descriptors.get(uuid, {}), self._owner(uuid)
        pid, tid, kind = owner.get("pid"), owner.get("tid"), about.get("kind", "async")
        # As in Perfetto, the system's name comes first for a process, and last for a thread.
        process = self._process_names.get(pid) or self._descriptors_name(pid, None)
        thread = self._descriptors_name(pid, tid) or self._thread_names.get(tid)
        unnamed: dict[str, Any] = {
            "thread": f"Thread {tid}",
            "process": process or f"Process {pid}",
            "async": f"Track {uuid % 2**64:x}" if uuid else "Global",
        }
        name = (thread if kind == "thread" else None) or about.get("name") or unnamed[kind]
        return {"kind": kind, "name": name, "pid": pid, "tid": tid, "process": process}


def _own_note(track: Message) -> Row | None:
    """Another writer may use our field's number for something else."""
    try:
        note = json.loads(track.text(Track.OWN) or "null")
    except (ValueError, RecursionError):
        return None
    return note if isinstance(note, dict) else None
