"""Perfetto's track events as a Source. The file is read once, as it is opened."""

import json
import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tracereel._columnar import lookup
from tracereel._columnar.lookup import hash_combine, is_in, map_pairs
from tracereel._errors import TraceWarning
from tracereel._model.columns import NumpyArray
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row
from tracereel._util.files import mapped_file
from tracereel._util.parallel import prefetch
from tracereel.formats._perfetto import fields, labels_and_args
from tracereel.formats._perfetto.blocks import packet_blocks
from tracereel.formats._perfetto.counters import counter_batches
from tracereel.formats._perfetto.event_tracks import track_uuids
from tracereel.formats._perfetto.fields import Event, Legacy, Packet
from tracereel.formats._perfetto.labels_and_args import ARGS_FIELDS, LABEL_FIELDS, args_of, label_of
from tracereel.formats._perfetto.losses import stated_losses
from tracereel.formats._perfetto.sequences import EventBlock, Sequences
from tracereel.formats._perfetto.tracks import Tracks
from tracereel.formats._shared.protobuf.decoding import Message, Messages
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.events import Events, Label, Phases
from tracereel.formats._shared.trace_events.importer import EventImporter
from tracereel.formats._shared.trace_events.profiles import NoteReader

# Chrome's letter for each type of event.
_PHASES = np.frombuffer(b"\0BEiC?", np.uint8)
# The fields that list an event's flows: whether the ids are of fixed width, and the step.
_FLOWS = (
    (Event.FLOW, True, "t"),
    (Event.LAST_FLOW, True, "f"),
    (Event.OLD_FLOW, False, "t"),
    (Event.OLD_LAST_FLOW, False, "f"),
)
_LEGACY_FLOW_STEPS = {1: "f", 2: "s", 3: "t"}  # by Legacy.FLOW_DIRECTION

_Result = TypeVar("_Result")


def open_source(path: str, name: str, strict: bool) -> "PerfettoSource":
    return PerfettoSource(path, name, strict)


class PerfettoSource(EventImporter):
    format = "perfetto"
    version = "protobuf"

    def __init__(self, path: str, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self._notes = NoteReader(self, self.stored_site)
        self._tracks = Tracks(self)
        self._sequences = Sequences(self._tracks)
        self._malformed = self._unusable = 0
        self._machines: set[int] = set()
        self._stated_losses: dict[int, list[Row]] = {}  # by machine
        faults: list[Row] = []
        with mapped_file(path) as data:
            for packets, events in prefetch(map(_with_events, packet_blocks(data, faults))):
                self._add_packets(packets, events)
        if malformed := self._malformed + self._sequences.malformed:
            kinds = f"malformed, nested over {labels_and_args.DEEPEST} deep or timed out of range"
            reason = f"packets that are {kinds}: {malformed:,}"
            faults.append({"count": malformed, "reason": reason})
        self.report_damage(faults[:1000])
        self.losses += [row for rows in self._stated_losses.values() for row in rows]
        if gaps := self._sequences.gaps:
            self.losses.append({"reason": f"its tracer dropped packets, in {gaps:,} places"})
        if self._unusable:
            reason = f"{self._unusable:,} events depend on packets that its tracer dropped"
            self.losses.append({"count": self._unusable, "reason": reason})
        if len(self._machines) > 1:
            text = f"it has events of {len(self._machines):,} machines, whose clocks and ids mix"
            warnings.warn(f"{name}: {text}", TraceWarning, stacklevel=2)
        if (offset_ns := self._sequences.clocks.unix_offset_ns()) is not None:
            self.metadata["unix_offset_ns"] = offset_ns
        self.read_trailer(self._sequences.trailer)
        self._tracks.name_tracks()
        self.finish()

    def _add_packets(self, packets: Messages, events: Messages) -> None:
        if not len(packets):
            return
        state_ids, states = self._sequences.follow(packets)
        if not self.is_roundtrip:
            self.read_header(self._sequences.header)
        times = self._sequences.times(packets, state_ids, states)
        baseless = self._sequences.put_old_times(times, events, state_ids, states)
        times += self.origin_ns
        for number in packets.counts.keys() - set(Packet):
            if what := fields.OTHER_PACKETS.get(number, f"packets with field {number}"):
                self.skipped[what] += packets.counts[number]
        if not self.is_roundtrip:
            self.skipped["stack samples"] += packets.counts.get(Packet.PROFILE, 0)
        for row in np.flatnonzero(packets.has(Packet.SAMPLES_NOTE)).tolist():
            text = packets.one(row).text(Packet.SAMPLES_NOTE) or ""
            if note := self._unless_malformed(json.loads, text):
                self._notes.add(note)
        for row in np.flatnonzero(packets.has(Packet.STATS)).tolist():
            self._unless_malformed(self._take_stats, packets.one(row))
        is_event = events.has(Event.TYPE, Event.LEGACY)
        is_unusable = packets.integers(Packet.FLAGS) & fields.NEEDS_STATE > 0
        is_unusable &= is_event & ~np.array([each.is_valid for each in states])[state_ids]
        is_unusable[baseless] = is_event[baseless]
        has_old_time = events.has(Event.DELTA_US, Event.ABSOLUTE_US)
        is_timeless = ~packets.has(Packet.TIMESTAMP) & ~has_old_time
        is_timeless |= (times <= -TIME_LIMIT) | (times >= TIME_LIMIT)
        is_timeless &= is_event
        if Packet.MACHINE in packets.counts:
            self._machines.update(np.unique(packets.integers(Packet.MACHINE)[is_event]).tolist())
        elif is_event.any():
            self._machines.add(0)
        self._unusable += int(is_unusable.sum())
        self._malformed += packets.malformed + events.malformed + int(is_timeless.sum())
        if (is_kept := is_event & ~is_unusable & ~is_timeless).any():
            if not is_kept.all():
                events, times, state_ids = events.where(is_kept), times[is_kept], state_ids[is_kept]
            legacy = events.child(Event.LEGACY, Legacy)
            self._add_events(EventBlock(events, legacy, times, state_ids, states))

    def _take_stats(self, packet: Message) -> None:
        losses = list(stated_losses(packet.child(Packet.STATS)))
        self._stated_losses[packet.integer(Packet.MACHINE)] = losses

    def _add_events(self, block: EventBlock) -> None:
        events, legacy, times = block.events, block.legacy, block.times
        uuids = track_uuids(block, self._tracks)
        phase = _PHASES.take(events.integers(Event.TYPE), mode="clip")
        is_counter = (phase == ord("C")) & events.has(Event.INTEGER, Event.DOUBLE)
        length = legacy.integers(Legacy.DURATION_US)
        if legacy.counts:
            is_old = legacy.has(Legacy.PHASE) & (phase != ord("C"))
            phase = np.where(is_old, legacy.integers(Legacy.PHASE).astype(np.uint8), phase)
            length = length.clip(-1, TIME_LIMIT // 1000) * 1000
        is_read = is_in(phase, Phases.ON_TRACKS)
        self.skipped["track events of other kinds"] += int((~is_read & ~is_counter).sum())
        for number in sorted(events.counts.keys() - set(Event)):
            what = fields.OTHER_EVENT_FIELDS.get(number, "typed arguments of events")
            self.skipped[what] += events.counts[number]
        for number, what in fields.OTHER_LEGACY_FIELDS.items():
            self.skipped[what] += legacy.counts.get(number, 0)
        try:
            for batch in counter_batches(block, uuids, self._tracks):
                self.store("counters", batch)
        except (ValueError, OverflowError):
            self._malformed += 1
        self.extend_time_range(times[is_read | is_counter])
        label, labels = self._labels(block)
        used, indices = lookup.factorize(uuids[is_read])
        track = np.zeros(len(events), np.int32)
        track[is_read] = np.array(list(map(self._tracks.track, used.tolist())), np.int32)[indices]
        keys = hash_combine(uuids)
        found = Events(phase, track, label, times, length, keys, *self._text_and_args(block))
        if (has_id := is_in(phase, Phases.ASYNC + Phases.FLOWS)).any():
            keys = np.where(has_id, self._keys_by_id(found, legacy, labels), found.key)
            found = found._replace(key=keys)
        if legacy.counts:
            ends_in_next = (phase == ord("f")) & (legacy.integers(Legacy.BINDS_ENCLOSING) == 0)
            found = found._replace(ends_in_next=ends_in_next)
        self.add(found.where(is_read), labels)
        self._add_flows_of(block, found, labels, is_read)

    def _labels(self, block: EventBlock) -> tuple[NumpyArray, list[Label]]:
        """Each event's index into a list of labels, and that list."""
        indices, messages = block.events.distinct(*LABEL_FIELDS)

        def label(key: int, legacy_name: int) -> Label:
            message, state = messages[key & 0xFFFFFFFF], block.states[key >> 32]
            return self._unless_malformed(label_of, message, state, legacy_name) or Label(None)

        legacy_names = block.legacy.integers(Legacy.NAME_IID)
        return map_pairs(block.state_ids << 32 | indices, legacy_names, label)

    def _text_and_args(self, block: EventBlock) -> tuple[pa.Array, pa.Array]:
        nothing = pa.nulls(len(block.events), pa.string())
        if not block.events.counts.keys() & set(ARGS_FIELDS):
            return nothing, nothing
        indices, messages = block.events.distinct(*ARGS_FIELDS)

        def args(state_id: int, index: int) -> str | None:
            message, state = messages[index], block.states[state_id]
            return self._unless_malformed(args_of, message, state, self.is_roundtrip)

        indices, texts = map_pairs(block.state_ids, indices, args)
        found = lookup.take_texts(texts, indices)
        return roundtrip.text_and_args(found) if self.is_roundtrip else (nothing, found)

    def _unless_malformed(
        self, function: Callable[..., _Result], *arguments: object
    ) -> _Result | None:
        try:
            return function(*arguments)
        except (ValueError, RecursionError):
            self._malformed += 1
            return None

    def _keys_by_id(self, events: Events, legacy: Messages, labels: list[Label]) -> NumpyArray:
        """The keys of legacy asynchronous events and flows. Other events pair up by track."""
        ids = legacy.integers(Legacy.ID) + legacy.integers(Legacy.LOCAL_ID)
        ids += legacy.integers(Legacy.GLOBAL_ID)
        indices, scopes = legacy.distinct(Legacy.SCOPE)
        scope = lookup.map_to_hashes(indices, lambda n: scopes[n].text(Legacy.SCOPE))
        category = lookup.map_to_hashes(events.label, lambda n: labels[n].category)
        name = lookup.map_to_hashes(events.label, lambda n: labels[n].name)
        name[~is_in(events.phase, b"SF" + Phases.FLOWS)] = 0  # The others nest, under any names.
        process = lookup.map_to_hashes(events.track.clip(-1) + 1, lambda n: repr(self._pid(n - 1)))
        process[~legacy.has(Legacy.LOCAL_ID)] = 0
        return hash_combine(ids, scope, category, name, process)

    def _pid(self, track: int) -> int:
        return (self.tracks[track].get("pid") or 0) if 0 <= track < len(self.tracks) else 0

    def _add_flows_of(
        self, block: EventBlock, found: Events, labels: list[Label], is_read: NumpyArray
    ) -> None:
        events, legacy = block.events, block.legacy
        points = [(*events.repeated(number, is_fixed), step) for number, is_fixed, step in _FLOWS]
        if Legacy.FLOW_DIRECTION in legacy.counts:
            for direction, step in _LEGACY_FLOW_STEPS.items():
                rows = np.flatnonzero(legacy.integers(Legacy.FLOW_DIRECTION) == direction)
                points.append((rows, legacy.integers(Legacy.BIND_ID)[rows], step))
        for rows, ids, step in points:
            rows, ids = rows[is_read[rows]], ids[is_read[rows]]
            if len(rows):
                columns = found.phase, found.track, found.label, found.ts_ns, found.dur_ns
                phase, track, label, times, lengths = (column[rows] for column in columns)
                slices = Events(phase, track, label, times, lengths, hash_combine(ids))
                self.add_carried_flows(slices, np.full(len(rows), ord(step), np.uint8), labels)


def _with_events(packets: Messages) -> tuple[Messages, Messages]:
    """Do the work that needs no sequence's state, so that another thread can do it ahead."""
    events = packets.child(Packet.TRACK_EVENT, Event)
    for numbers in (LABEL_FIELDS, ARGS_FIELDS):
        if events.counts.keys() & numbers:
            events.distinct(*numbers)  # It keeps the result.
    return packets, events
