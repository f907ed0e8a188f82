"""Perfetto's track events as a Source. The file is read once, as it is opened."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import (
    factorize,
    hash_combine,
    is_in,
    map_numbers,
    map_pairs,
    text_hash,
)
from tracereel._errors import TraceWarning
from tracereel._model.columns import to_arrow
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row
from tracereel._util.files import mapped_file
from tracereel._util.parallel import prefetch
from tracereel.formats._perfetto import fields as numbers
from tracereel.formats._perfetto import labels_and_args as details
from tracereel.formats._perfetto.blocks import packet_blocks
from tracereel.formats._perfetto.counters import counter_batches
from tracereel.formats._perfetto.event_tracks import track_uuids
from tracereel.formats._perfetto.fields import Event, Legacy, Packet
from tracereel.formats._perfetto.losses import stated_losses
from tracereel.formats._perfetto.sequences import Sequences, State
from tracereel.formats._perfetto.tracks import Tracks
from tracereel.formats._shared.protobuf.decoding import Message, Messages
from tracereel.formats._shared.trace_events import importer as assembly
from tracereel.formats._shared.trace_events import roundtrip as own
from tracereel.formats._shared.trace_events.importer import EventImporter, Events, Label

# Chrome's letter for each type of event.
_PHASES = np.frombuffer(b"\0BEiC?", np.uint8)
_FLOWS = (
    (Event.FLOW, True, "t"),
    (Event.LAST_FLOW, True, "f"),
    (Event.OLD_FLOW, False, "t"),
    (Event.OLD_LAST_FLOW, False, "f"),
)


class PerfettoSource(EventImporter):
    format = "perfetto"
    version = "protobuf"

    def __init__(self, path: str, name: str, strict: bool) -> None:
        super().__init__(name, strict)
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
            kinds = f"malformed, nested over {details.DEEPEST} deep or timed out of range"
            faults.append(
                {"count": malformed, "reason": f"packets that are {kinds}: {malformed:,}"}
            )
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
        for trailer in self._sequences.own_notes[1:]:
            self.take_trailer(trailer)
        self._tracks.name_tracks()
        self.finish()

    def _add_packets(self, packets: Messages, events: Messages) -> None:
        if not len(packets):
            return
        state, states = self._sequences.follow(packets)
        if not self.is_own and self._sequences.own_notes:
            self.take_header(self._sequences.own_notes[0])
        times = self._sequences.times(packets, state, states)
        baseless = self._sequences.put_old_times(times, events, state, states)
        times += self.origin_ns
        for number in packets.counts.keys() - set(Packet):
            if what := numbers.OTHER_PACKETS.get(number, f"packets with field {number}"):
                self.skipped[what] += packets.counts[number]
        for row in np.flatnonzero(packets.has(Packet.STATS)).tolist():
            self._unless_malformed(self._take_stats, packets.one(row))
        is_event = events.has(Event.TYPE, Event.LEGACY)
        is_unusable = packets.integers(Packet.FLAGS) & numbers.NEEDS_STATE > 0
        is_unusable &= is_event & ~np.array([each.is_valid for each in states])[state]
        is_unusable[baseless] = is_event[baseless]
        is_timeless = ~packets.has(Packet.TIMESTAMP) & ~events.has(
            Event.DELTA_US, Event.ABSOLUTE_US
        )
        is_timeless |= (times <= -TIME_LIMIT) | (times >= TIME_LIMIT)
        is_timeless &= is_event
        if Packet.MACHINE in packets.counts:
            self._machines.update(np.unique(packets.integers(Packet.MACHINE)[is_event]).tolist())
        elif is_event.any():
            self._machines.add(0)
        self._unusable += int(is_unusable.sum())
        self._malformed += packets.malformed + events.malformed + int(is_timeless.sum())
        if (is_kept := is_event & ~is_unusable & ~is_timeless).all():
            self._add_events(events, times, state, states)
        elif is_kept.any():
            self._add_events(events.where(is_kept), times[is_kept], state[is_kept], states)

    def _take_stats(self, packet: Message) -> None:
        losses = list(stated_losses(packet.child(Packet.STATS)))
        self._stated_losses[packet.integer(Packet.MACHINE)] = losses

    def _add_events(self, events: Messages, times: Any, state: Any, states: list[State]) -> None:
        legacy = events.child(Event.LEGACY, Legacy)
        uuids = track_uuids(events, legacy, state, states, self._tracks)
        phase = _PHASES.take(events.integers(Event.TYPE), mode="clip")
        is_counter = (phase == ord("C")) & events.has(Event.INTEGER, Event.DOUBLE)
        length = legacy.integers(Legacy.DURATION_US)
        if legacy.counts:
            is_old = legacy.has(Legacy.PHASE) & (phase != ord("C"))
            phase = np.where(is_old, legacy.integers(Legacy.PHASE).astype(np.uint8), phase)
            length = length.clip(-1, TIME_LIMIT // 1000) * 1000
        is_read = is_in(phase, assembly.ON_TRACKS)
        self.skipped["track events of other kinds"] += int((~is_read & ~is_counter).sum())
        for number in sorted(events.counts.keys() - set(Event)):
            what = numbers.OTHER_EVENT_FIELDS.get(number, "typed arguments of events")
            self.skipped[what] += events.counts[number]
        for number, what in numbers.OTHER_LEGACY_FIELDS.items():
            self.skipped[what] += legacy.counts.get(number, 0)
        try:
            for batch in counter_batches(events, times, uuids, state, states, self._tracks):
                self.store("counters", batch)
        except (ValueError, OverflowError):
            self._malformed += 1
        self.extend_span(times[is_read | is_counter])
        label, labels = self._labels(events, legacy, state, states)
        used, places = factorize(uuids[is_read])
        track = np.zeros(len(events), np.int32)
        track[is_read] = np.array(list(map(self._tracks.track, used.tolist())), np.int32)[places]
        key = self._keys(legacy, phase, uuids, track, label, labels)
        found = Events(phase, track, label, times, length, key, *self._args(events, state, states))
        if legacy.counts:
            in_next = (phase == ord("f")) & (legacy.integers(Legacy.BINDS_ENCLOSING) == 0)
            found = found._replace(ends_in_next=in_next)
        self.add(found.where(is_read), labels)
        self._add_flows_of(events, legacy, found, labels, is_read)

    def _labels(
        self, events: Messages, legacy: Messages, state: Any, states: list[State]
    ) -> tuple[Any, list[Label]]:
        kinds, messages = events.distinct(*details.LABEL_FIELDS)

        def label(key: int, old_name: int) -> Label:
            message, its_state = messages[key & 0xFFFFFFFF], states[key >> 32]
            return self._unless_malformed(details.label_of, message, its_state, old_name) or Label(
                None
            )

        return map_pairs(state << 32 | kinds, legacy.integers(Legacy.NAME_IID), label)

    def _args(self, events: Messages, state: Any, states: list[State]) -> tuple[Any, Any]:
        nothing = pa.nulls(len(events), pa.string())
        if not events.counts.keys() & set(details.ARGS_FIELDS):
            return nothing, nothing
        kinds, messages = events.distinct(*details.ARGS_FIELDS)

        def args(its_state: int, kind: int) -> Any:
            return self._unless_malformed(
                details.args_of, messages[kind], states[its_state], self.is_own
            )

        places, texts = map_pairs(state, kinds, args)
        found = pa.array(texts, pa.string()).take(to_arrow(places))
        return own.text_and_args(found) if self.is_own else (nothing, found)

    def _unless_malformed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (ValueError, RecursionError):
            self._malformed += 1
            return None

    def _keys(
        self, legacy: Messages, phase: Any, uuids: Any, track: Any, label: Any, labels: Any
    ) -> Any:
        """Slices pair up on their track, and the old asynchronous events and flows by their id."""
        if not (by_id := is_in(phase, assembly.ASYNC + assembly.FLOWS)).any():
            return hash_combine(uuids)
        ids = sum(map(legacy.integers, (Legacy.ID, Legacy.LOCAL_ID, Legacy.GLOBAL_ID)))
        scopes, texts = legacy.distinct(Legacy.SCOPE)
        scope = map_numbers(scopes, lambda n: text_hash(texts[n].text(Legacy.SCOPE)), np.int64)
        category = map_numbers(label, lambda n: text_hash(labels[n].category), np.int64)
        name = map_numbers(label, lambda n: text_hash(labels[n].name), np.int64)
        name *= is_in(phase, b"SF" + assembly.FLOWS)  # These do not nest.
        pids = map_numbers(track.clip(-1) + 1, self._process_key, np.int64)
        key = hash_combine(ids, scope, category, name, pids * legacy.has(Legacy.LOCAL_ID))
        return np.where(by_id, key, hash_combine(uuids))

    def _process_key(self, track_plus_one: int) -> int:
        pid = (
            self.tracks[track_plus_one - 1].get("pid")
            if 0 < track_plus_one <= len(self.tracks)
            else 0
        )
        return text_hash(repr(pid or 0))

    def _add_flows_of(
        self, events: Messages, legacy: Messages, found: Events, labels: list[Label], is_read: Any
    ) -> None:
        points = [(*events.repeated(number, is_fixed), step) for number, is_fixed, step in _FLOWS]
        direction = legacy.integers(Legacy.FLOW_DIRECTION)
        for number, step in enumerate("fst" * (Legacy.FLOW_DIRECTION in legacy.counts), 1):
            rows = np.flatnonzero(direction == number)
            points.append((rows, legacy.integers(Legacy.BIND_ID)[rows], step))
        for rows, ids, step in points:
            rows, ids = rows[is_read[rows]], ids[is_read[rows]]
            if len(rows):
                columns = found.phase, found.track, found.label, found.ts_ns, found.dur_ns
                phase, track, label, times, lengths = (column[rows] for column in columns)
                slices = Events(phase, track, label, times, lengths, hash_combine(ids), None, None)
                self.add_carried_flows(slices, np.full(len(rows), ord(step), np.uint8), labels)


def _with_events(packets: Messages) -> tuple[Messages, Messages]:
    """The work that needs no state, which another thread can do ahead."""
    events = packets.child(Packet.TRACK_EVENT, Event)
    for fields in (details.LABEL_FIELDS, details.ARGS_FIELDS):
        if events.counts.keys() & fields:
            events.distinct(*fields)
    return packets, events


open_source = PerfettoSource
