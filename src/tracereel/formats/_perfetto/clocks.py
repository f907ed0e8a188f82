"""Bringing a packet's time from its own clock to the trace's."""

import bisect
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracereel._model.columns import NumpyArray
from tracereel.formats._perfetto import fields
from tracereel.formats._perfetto.fields import Clock
from tracereel.formats._shared.protobuf.decoding import Message, signed


@dataclass
class SequenceClock:
    """A clock that one sequence defines, in terms of a `base` that all sequences share."""

    base: int
    offset_ns: int
    multiplier: int
    #: An incremental clock's reading. Others have None.
    reading: int | None

    def on_base_clock(self, stamps: NumpyArray) -> NumpyArray:
        if self.reading is not None:
            stamps = np.cumsum(stamps) + self.reading
            self.reading = int(stamps[-1])
        return np.asarray(stamps * self.multiplier + self.offset_ns)


class Clocks:
    """The clocks that all sequences share. Times are brought to the `primary` one."""

    def __init__(self) -> None:
        self.primary = fields.BOOTTIME
        # For two clocks: readings of the first, each with what the second was ahead by then.
        self._offsets: dict[int, dict[int, list[tuple[int, int]]]] = defaultdict(dict)
        self._units: dict[int, int] = {}
        self._next_steps: dict[int, int] | None = None

    def add_snapshot(self, snapshot: Message) -> dict[int, SequenceClock]:
        """Note how the clocks stand to each other. Returns those that are its sequence's alone."""
        self.primary = snapshot.integer(2) or self.primary
        clocks = {clock.integer(Clock.ID): clock for clock in snapshot.children(1)}
        units = {number: clock.signed(Clock.MULTIPLIER) or 1 for number, clock in clocks.items()}
        ns = {number: c.integer(Clock.TIMESTAMP) * units[number] for number, c in clocks.items()}
        first = fields.FIRST_SEQUENCE_CLOCK
        shared = [number for number in ns if not first <= number < 2 * first]
        self._next_steps = None
        for source in shared[:32]:
            self._units[source] = units[source]
            for target in shared[:32]:
                entry = _wrapped(ns[source]), _wrapped(ns[target] - ns[source])
                bisect.insort(self._offsets[source].setdefault(target, []), entry)
        base = self.primary if self.primary in ns or not shared else shared[0]
        return {
            number: SequenceClock(
                base,
                _wrapped(ns.get(base, ns[number]) - ns[number]),
                units[number],
                clock.signed(Clock.TIMESTAMP) if clock.integer(Clock.IS_INCREMENTAL) else None,
            )
            for number, clock in clocks.items()
            if number not in shared
        }

    def unit_ns(self, clock: int) -> int:
        return self._units.get(clock, 1)

    def on_primary(self, clock: int, times: NumpyArray) -> NumpyArray:
        """Convert each time by the snapshot before it. A clock without snapshots stays as it is."""
        while (nearer := self._toward_primary().get(clock, clock)) != clock:
            readings, offsets = np.array(self._offsets[clock][nearer], np.int64).T
            times = times + offsets[np.maximum(0, np.searchsorted(readings, times, "right") - 1)]
            clock = nearer
        return times

    def unix_offset_ns(self) -> int | None:
        entries = self._offsets[self.primary].get(fields.REALTIME)
        return entries[0][1] if entries else None

    def _toward_primary(self) -> dict[int, int]:
        """For each clock, the next one on its shortest way to the primary clock."""
        if self._next_steps is None:
            self._next_steps, reached = {self.primary: self.primary}, [self.primary]
            for clock in reached:
                further = [n for n in self._offsets[clock] if n not in self._next_steps]
                self._next_steps |= dict.fromkeys(further, clock)
                reached += further
        return self._next_steps


def _wrapped(value: int) -> int:
    return signed(value % 2**64)
