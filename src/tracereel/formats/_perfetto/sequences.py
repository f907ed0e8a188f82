"""What a sequence of packets has said before each: interned texts, defaults and clocks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tracereel.formats._perfetto import numbers
from tracereel.formats._perfetto.clocks import Clocks, SequenceClock
from tracereel.formats._perfetto.messages import Message, Messages
from tracereel.formats._perfetto.numbers import Event, Interned, Owner, Packet
from tracereel.formats._perfetto.tracks import Tracks

#: The clock of the oldest events, which count microseconds from their thread's descriptor.
THREAD_CLOCK = -1
_INTERNED = frozenset(Interned)
_CHANGE_STATE = (Packet.DEFAULTS, Packet.CLOCK_SNAPSHOT, Packet.THREAD, Packet.STATE_CLEARED)
_DESCRIBE = (Packet.INTERNED, Packet.TRACK, Packet.PROCESS, Packet.PROCESS_TREE, Packet.OWN)


@dataclass
class State:
    """A later state of the sequence shares the dictionaries, until they are cleared."""

    interned: dict[tuple[int, int], Message] = field(default_factory=dict)
    totals: dict[int, Any] = field(default_factory=lambda: defaultdict(int))
    clocks: dict[int, SequenceClock] = field(default_factory=dict)
    event_defaults: Message = field(default_factory=lambda: Message(b""))
    clock: int = 0
    thread: int = 0  # a uuid
    is_valid: bool = True

    def text(self, table: Interned, iid: int) -> str | None:
        entry = self.interned.get((table, iid))
        return entry.text(2) if entry else None

    def track(self) -> int:
        return self.event_defaults.signed(Event.TRACK) or self.thread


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
        order = np.argsort(sequence, kind="stable")
        is_special[order[np.diff(sequence[order], prepend=~sequence[order[:1]]) != 0]] = True
        states: list[State] = []
        known: dict[int, int] = {}
        own = np.zeros(len(packets), np.int64)
        for row in np.flatnonzero(is_special).tolist():
            state = self._state_after(int(sequence[row]), packets, row)
            if id(state) not in known:
                known[id(state)] = len(states)
                states.append(state)
            own[row] = known[id(state)]
        latest = np.maximum.accumulate(np.where(is_special[order], np.arange(len(order)), 0))
        own[order] = own[order[latest]]
        return own, states

    def times(self, packets: Messages, events: Messages, own: Any, states: list[State]) -> Any:
        """Every packet's time on the trace's clock. Each moves an incremental clock on."""
        stamps, clock = packets.integers(Packet.TIMESTAMP), packets.integers(Packet.CLOCK)
        clock = np.where(clock, clock, np.array([state.clock for state in states])[own])
        if (is_old := events.has(Event.DELTA_US) & ~packets.has(Packet.TIMESTAMP)).any():
            stamps[is_old], clock[is_old] = events.integers(Event.DELTA_US)[is_old], THREAD_CLOCK
        for rows in rows_by(own, clock):
            number = int(clock[rows[0]])
            if defined := states[own[rows[0]]].clocks.get(number):
                stamps[rows], number = defined.on_known_clock(stamps[rows]), defined.known
            stamps[rows] = self.clocks.on_primary(number or numbers.BOOTTIME, stamps[rows])
        is_absolute = events.has(Event.ABSOLUTE_US) & ~packets.has(Packet.TIMESTAMP)
        return np.where(is_absolute, 1000 * events.integers(Event.ABSOLUTE_US), stamps)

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
            state = replace(state, is_valid=False)
        if packet.integer(Packet.FLAGS) & numbers.CLEARS_STATE or packet.integer(
            Packet.STATE_CLEARED
        ):
            state = State(clocks=state.clocks, thread=state.thread)
        if Packet.DEFAULTS in packet:
            defaults = packet.child(Packet.DEFAULTS)
            clock = defaults.signed(Packet.CLOCK)
            state = replace(state, clock=clock, event_defaults=defaults.child(Packet.TRACK_EVENT))
            for number in (Event.EXTRA_INTEGER_TRACK, Event.EXTRA_DOUBLE_TRACK):
                state.event_defaults.integers(number)  # It may be malformed.
        if Packet.CLOCK_SNAPSHOT in packet:
            defined = self.clocks.add_snapshot(packet.child(Packet.CLOCK_SNAPSHOT))
            state = replace(state, clocks=state.clocks | defined)
        if Packet.THREAD in packet:
            thread = packet.child(Packet.THREAD)
            clock_of_thread = SequenceClock(0, 0, 1000, thread.signed(Owner.REFERENCE_US))
            uuid = self._tracks.add_old_thread(thread)
            state = replace(
                state, thread=uuid, clocks=state.clocks | {THREAD_CLOCK: clock_of_thread}
            )
        for table, data in packet.child(Packet.INTERNED).fields:
            if table in _INTERNED and isinstance(data, bytes):
                entry = Message(data)
                state.interned[table, entry.integer(1)] = entry
        self._tracks.describe(packet)
        if Packet.OWN in packet:
            with suppress(ValueError, RecursionError):
                self.own_notes[1:] = [json.loads(packet.text(Packet.OWN) or "")]
        return state


def rows_by(*keys: Any) -> Iterator[Any]:
    """The rows of each combination of keys, in order."""
    if all((key == key[:1]).all() for key in keys):
        return iter([np.arange(len(keys[0]))] if len(keys[0]) else [])
    order = np.lexsort(keys[::-1])
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return iter(np.split(order, np.flatnonzero(changes) + 1))
