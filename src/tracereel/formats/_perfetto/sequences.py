"""What a sequence of packets has said before each: interned texts, defaults and clocks."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tracereel._columnar.lookup import rows_by
from tracereel._model.columns import NumpyArray
from tracereel._model.limits import check_nesting
from tracereel._util.ids import Interner
from tracereel.formats._perfetto import fields
from tracereel.formats._perfetto.clocks import Clocks, SequenceClock
from tracereel.formats._perfetto.fields import Event, Interned, Owner, Packet, Track
from tracereel.formats._perfetto.tracks import Tracks
from tracereel.formats._shared.protobuf.decoding import Message, Messages
from tracereel.formats._shared.trace_events.events import Label

_MOST_US = 2**63 // 1000
_INTERNED = frozenset(Interned)
_CHANGE_STATE = (Packet.DEFAULTS, Packet.CLOCK_SNAPSHOT, Packet.THREAD, Packet.STATE_CLEARED)
_DESCRIBE = (Packet.INTERNED, Packet.TRACK, Packet.PROCESS, Packet.PROCESS_TREE, Packet.ROUNDTRIP)


@dataclass
class State:
    """A sequence's state at some packet. Later states share its dictionaries until a clearing."""

    interned: dict[tuple[int, int], Message] = field(default_factory=dict)
    #: Those already worked out from `interned` as it is now.
    labels: dict[tuple[bytes, int], Label] = field(default_factory=dict)
    #: The incremental counters' values so far, by uuid.
    totals: dict[int, float] = field(default_factory=lambda: defaultdict(int))
    clocks: dict[int, SequenceClock] = field(default_factory=dict)
    event_defaults: Message = field(default_factory=lambda: Message(b""))
    clock: int = 0
    thread: int = 0  # a uuid
    #: The oldest events count microseconds from their thread's descriptor.
    thread_clock: SequenceClock | None = None
    is_valid: bool = True
    was_cleared: bool = False

    def text(self, table: Interned, iid: int) -> str | None:
        entry = self.interned.get((table, iid))
        return entry.text(2) if entry else None


class EventBlock(NamedTuple):
    """A block's track events, each with its time and the state of its sequence."""

    events: Messages
    legacy: Messages  # Each event's legacy event, which is empty if it has none.
    times: NumpyArray
    state_ids: NumpyArray  # indices into `states`
    states: list[State]

    def state(self, row: int) -> State:
        return self.states[int(self.state_ids[row])]


class Sequences:
    """Follows all the sequences of a file, block after block."""

    def __init__(self, tracks: Tracks) -> None:
        self.clocks = Clocks()
        #: The JSON with which tracereel starts and ends its files.
        self.header: Any = None
        self.trailer: Any = None
        self.gaps = self.malformed = 0
        self._tracks = tracks
        self._current: dict[int, State] = {}

    def follow(self, packets: Messages) -> tuple[NumpyArray, list[State]]:
        """Apply the packets. Returns each one's index into a list of states, and that list."""
        # Only special packets are read one by one. The others keep the state before them.
        sequence, flags = packets.integers(Packet.SEQUENCE), packets.integers(Packet.FLAGS)
        is_special = packets.has(*_CHANGE_STATE, *_DESCRIBE, Packet.PREVIOUS_DROPPED)
        is_special |= flags & fields.CLEARS_STATE > 0
        order: NumpyArray | slice = slice(None)
        is_special[0] = True
        if (sequence != sequence[0]).any():
            order = np.argsort(sequence, kind="stable")
            is_special[order[1:][np.diff(sequence[order]) != 0]] = is_special[order[0]] = True
        states: list[State] = []
        indices = Interner[int]()
        state_ids = np.zeros(len(packets), np.int64)
        for row in np.flatnonzero(is_special).tolist():
            state = self._state_after(int(sequence[row]), packets, row)
            if id(state) not in indices:
                states.append(state)
            state_ids[row] = indices[id(state)]
        changes = np.flatnonzero(is_special[order])
        counts = np.diff(changes, append=len(packets))
        state_ids[order] = np.repeat(state_ids[order][changes], counts)
        return state_ids, states

    def times(self, packets: Messages, state_ids: NumpyArray, states: list[State]) -> NumpyArray:
        """Every packet's time on the trace's clock. All but snapshots move an incremental one."""
        stamps, clock = packets.integers(Packet.TIMESTAMP), packets.integers(Packet.CLOCK)
        stamps[packets.has(Packet.CLOCK_SNAPSHOT)] = 0
        clock = np.where(clock, clock, np.array([state.clock for state in states])[state_ids])
        for group in rows_by(state_ids, clock):
            number, state = int(clock[group[0]]), states[state_ids[group[0]]]
            rows = slice(None) if len(group) == len(stamps) else group  # A slice copies nothing.
            if defined := state.clocks.get(number):
                stamps[rows], number = defined.on_base_clock(stamps[rows]), defined.base
            elif (unit_ns := self.clocks.unit_ns(number)) != 1:
                stamps[rows] *= unit_ns
            stamps[rows] = self.clocks.on_primary(number, stamps[rows])
        return stamps

    def put_old_times(
        self, times: NumpyArray, events: Messages, state_ids: NumpyArray, states: list[State]
    ) -> NumpyArray:
        """Replace `times` where an old event has one. Returns the rows whose delta has no base."""
        old = np.flatnonzero(events.has(Event.DELTA_US, Event.ABSOLUTE_US))
        if not len(old):
            return old
        monotonic, deltas = map(events.integers, (Event.ABSOLUTE_US, Event.DELTA_US))
        monotonic = 1000 * monotonic.clip(-_MOST_US, _MOST_US)
        relative, baseless = np.flatnonzero(events.has(Event.DELTA_US)), [old[:0]]
        for group in rows_by(state_ids[relative]):
            rows = relative[group]
            if clock := states[state_ids[rows[0]]].thread_clock:
                monotonic[rows] = clock.on_base_clock(deltas[rows])
            else:
                baseless.append(rows)
        times[old] = self.clocks.on_primary(fields.MONOTONIC, monotonic[old])
        return np.concatenate(baseless)

    def _state_after(self, sequence: int, packets: Messages, row: int) -> State:
        is_new = sequence not in self._current
        state = self._current.setdefault(sequence, State())
        try:
            self._current[sequence] = self._changed(state, packets.one(row), is_new)
        except ValueError:
            self.malformed += 1
        return self._current[sequence]

    def _changed(self, state: State, packet: Message, is_new: bool) -> State:
        # A sequence's first packet also says that what came before it is missing.
        if packet.integer(Packet.PREVIOUS_DROPPED):
            if not is_new and not packet.integer(Packet.FIRST_ON_SEQUENCE):
                self.gaps += 1
            state = replace(state, is_valid=False, thread_clock=None)
        flags = packet.integer(Packet.FLAGS)
        if flags & fields.CLEARS_STATE or packet.integer(Packet.STATE_CLEARED):
            state = State(clocks=state.clocks, thread=state.thread, was_cleared=True)
        if Packet.DEFAULTS in packet:
            defaults = packet.child(Packet.DEFAULTS)
            clock = defaults.signed(Packet.CLOCK)
            state = replace(state, clock=clock, event_defaults=defaults.child(Packet.TRACK_EVENT))
            for number in (Event.EXTRA_INTEGER_TRACK, Event.EXTRA_DOUBLE_TRACK):
                state.event_defaults.integers(number)  # It may be malformed.
        if Packet.CLOCK_SNAPSHOT in packet:
            defined = self.clocks.add_snapshot(packet.child(Packet.CLOCK_SNAPSHOT))
            state = replace(state, clocks=state.clocks | defined)
        for table, data in packet.child(Packet.INTERNED).fields:
            if table in _INTERNED and isinstance(data, bytes):
                entry = Message(data)
                state.interned.setdefault((table, entry.integer(1)), entry)
                state.labels.clear()
        self._tracks.describe(packet)
        track = packet.child(Packet.TRACK)
        # tracereel's events all name their tracks, and fewer states are less work.
        names_a_thread = Track.THREAD in track and Track.ROUNDTRIP not in track
        if Packet.THREAD in packet and state.is_valid:
            state = self._on_thread(state, packet.child(Packet.THREAD))
        elif names_a_thread and state.is_valid and state.was_cleared:
            state = self._on_thread(state, track.child(Track.THREAD))
        if Packet.ROUNDTRIP in packet:
            with suppress(ValueError, RecursionError):
                value = check_nesting(json.loads(packet.text(Packet.ROUNDTRIP) or ""))
                if self.header is None:
                    self.header = value
                else:
                    self.trailer = value
        return state

    def _on_thread(self, state: State, thread: Message) -> State:
        uuid = self._tracks.uuid_of(thread.signed(Owner.PID), thread.signed(Owner.TID))
        clock = SequenceClock(fields.MONOTONIC, 0, 1000, thread.signed(Owner.REFERENCE_US))
        return replace(state, thread=uuid, thread_clock=clock)
