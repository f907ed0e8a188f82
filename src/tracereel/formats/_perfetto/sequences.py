"""What a sequence of packets has said before each: interned texts, defaults and clocks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tracereel._model.limits import check_nesting
from tracereel.formats._perfetto import fields as numbers
from tracereel.formats._perfetto.clocks import Clocks, SequenceClock
from tracereel.formats._perfetto.fields import Event, Interned, Owner, Packet, Track
from tracereel.formats._perfetto.tracks import Tracks
from tracereel.formats._shared.protobuf.decoding import Message, Messages
from tracereel.formats._shared.trace_events.importer import Label

_MOST_US = 2**63 // 1000
_INTERNED = frozenset(Interned)
_CHANGE_STATE = (Packet.DEFAULTS, Packet.CLOCK_SNAPSHOT, Packet.THREAD, Packet.STATE_CLEARED)
_DESCRIBE = (Packet.INTERNED, Packet.TRACK, Packet.PROCESS, Packet.PROCESS_TREE, Packet.OWN)


@dataclass
class State:
    """A later state of the sequence shares the dictionaries, until they are cleared."""

    interned: dict[tuple[int, int], Message] = field(default_factory=dict)
    #: Those already worked out from `interned` as it is now.
    labels: dict[tuple[bytes, int], Label] = field(default_factory=dict)
    totals: dict[int, Any] = field(default_factory=lambda: defaultdict(int))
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


class Sequences:
    def __init__(self, tracks: Tracks) -> None:
        self.clocks = Clocks()
        #: The header and the trailer of one of our own files.
        self.own_notes: list[Any] = []
        self.gaps = self.malformed = 0
        self._tracks = tracks
        self._current: dict[int, State] = {}

    def follow(self, packets: Messages) -> tuple[Any, list[State]]:
        """Each packet's number in a list of states."""
        sequence, flags = packets.integers(Packet.SEQUENCE), packets.integers(Packet.FLAGS)
        is_special = packets.has(*_CHANGE_STATE, *_DESCRIBE, Packet.PREVIOUS_DROPPED)
        is_special |= flags & numbers.CLEARS_STATE > 0
        order: Any = slice(None)
        is_special[0] = True
        if (sequence != sequence[0]).any():
            order = np.argsort(sequence, kind="stable")
            is_special[order[1:][np.diff(sequence[order]) != 0]] = is_special[order[0]] = True
        states: list[State] = []
        known: dict[int, int] = {}
        own = np.zeros(len(packets), np.int64)
        for row in np.flatnonzero(is_special).tolist():
            state = self._state_after(int(sequence[row]), packets, row)
            if id(state) not in known:
                known[id(state)] = len(states)
                states.append(state)
            own[row] = known[id(state)]
        changes = np.flatnonzero(is_special[order])
        own[order] = np.repeat(own[order][changes], np.diff(changes, append=len(own)))
        return own, states

    def times(self, packets: Messages, own: Any, states: list[State]) -> Any:
        """Every packet's time on the trace's clock. All but snapshots move an incremental one."""
        stamps, clock = packets.integers(Packet.TIMESTAMP), packets.integers(Packet.CLOCK)
        stamps[packets.has(Packet.CLOCK_SNAPSHOT)] = 0
        clock = np.where(clock, clock, np.array([state.clock for state in states])[own])
        for rows in rows_by(own, clock):
            number, state = int(clock[rows[0]]), states[own[rows[0]]]
            if len(rows) == len(stamps):
                rows = slice(None)  # It copies nothing.
            if defined := state.clocks.get(number):
                stamps[rows], number = defined.on_known_clock(stamps[rows]), defined.known
            elif (unit_ns := self.clocks.unit_ns(number)) != 1:
                stamps[rows] *= unit_ns
            stamps[rows] = self.clocks.on_primary(number, stamps[rows])
        return stamps

    def put_old_times(self, times: Any, events: Messages, own: Any, states: list[State]) -> Any:
        """An old event's own time replaces its packet's. Returns the rows that lack its base."""
        old = np.flatnonzero(events.has(Event.DELTA_US, Event.ABSOLUTE_US))
        if not len(old):
            return old
        monotonic, deltas = map(events.integers, (Event.ABSOLUTE_US, Event.DELTA_US))
        monotonic = 1000 * monotonic.clip(-_MOST_US, _MOST_US)
        relative, baseless = np.flatnonzero(events.has(Event.DELTA_US)), [old[:0]]
        for group in rows_by(own[relative]):
            rows = relative[group]
            if clock := states[own[rows[0]]].thread_clock:
                monotonic[rows] = clock.on_known_clock(deltas[rows])
            else:
                baseless.append(rows)
        times[old] = self.clocks.on_primary(numbers.MONOTONIC, monotonic[old])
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
            self.gaps += not is_new and not packet.integer(Packet.FIRST_ON_SEQUENCE)
            state = replace(state, is_valid=False, thread_clock=None)
        flags = packet.integer(Packet.FLAGS)
        if flags & numbers.CLEARS_STATE or packet.integer(Packet.STATE_CLEARED):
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
        if Packet.THREAD in packet and state.is_valid:
            state = self._on_thread(state, packet.child(Packet.THREAD))
        # Our own events all name their tracks, and fewer states are less work.
        elif (
            Track.THREAD in track and Track.OWN not in track and state.is_valid & state.was_cleared
        ):
            state = self._on_thread(state, track.child(Track.THREAD))
        if Packet.OWN in packet:
            with suppress(ValueError, RecursionError):
                self.own_notes[1:] = [check_nesting(json.loads(packet.text(Packet.OWN) or ""))]
        return state

    def _on_thread(self, state: State, thread: Message) -> State:
        uuid = self._tracks.uuid_of(thread.signed(Owner.PID), thread.signed(Owner.TID))
        clock = SequenceClock(numbers.MONOTONIC, 0, 1000, thread.signed(Owner.REFERENCE_US))
        return replace(state, thread=uuid, thread_clock=clock)


def rows_by(*keys: Any) -> Iterator[Any]:
    """The rows of each combination of keys, in order."""
    if all((key == key[:1]).all() for key in keys):
        return iter([np.arange(len(keys[0]))] if len(keys[0]) else [])
    order = np.lexsort(keys[::-1])
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return iter(np.split(order, np.flatnonzero(changes) + 1))
