"""Collecting samples until they are worth a chunk of the file."""

from collections.abc import Callable

from tracereel._collector.samplers.stacks.code import Frame
from tracereel._collector.samplers.stacks.timeline import SampleRow, Stack
from tracereel._collector.tables import Tables
from tracereel._util.ids import Interner
from tracereel.formats._reel.sample_encoding import SampleEncoder, StoredSample

_MOST_REMEMBERED = 1 << 16
_MOST_REMEMBERED_STACKS = 1 << 12


class SampleStore:
    def __init__(self, tables: Tables, interval_ns: int, forgets: bool) -> None:
        self.taken = 0
        self.is_wanted_whole = False
        self._tables, self._forgets = tables, forgets
        self._encoder = SampleEncoder(interval_ns)
        self._rows: list[StoredSample] = []
        self._places: dict[Frame, tuple[int, int]] = {}
        self._stacks: dict[Stack, tuple[tuple[int, int], ...]] = {}
        #: An address would take more room, and says no more.
        self._lock_numbers = Interner[int](1)

    def add(self, rows: list[SampleRow], track_at: Callable[[int, int], int | None]) -> None:
        for tid, first_ns, last_ns, count, intervals, sighting in rows:
            stack, reason, lock, holder, timed, _ = sighting
            if (track := track_at(tid, first_ns)) is None:
                continue
            places = self._stacks.get(stack) or self._places_of(stack)
            holder_track = track_at(holder.tid, first_ns) if holder else None
            holder_place = self._place_of(holder.frame) if holder and holder.frame else None
            number = self._lock_numbers[lock] if lock else None
            times = first_ns, last_ns, count, intervals
            wait = reason, number, holder_track, holder_place, timed
            self._rows.append((track, *times, places, *wait))
            self.taken += count

    def end_round(self, is_due: bool) -> None:
        """A chunk in every round would make a sample twice as large."""
        self.is_wanted_whole = False
        if self._rows and (is_due or self._forgets):
            if self._forgets:
                self._encoder.restart()
            self._tables.sample_chunks += self._encoder.encode(self._rows)
            self._rows = []
        if len(self._lock_numbers) > _MOST_REMEMBERED:
            self._lock_numbers = Interner(max(self._lock_numbers.values()) + 1)

    def begin_new_file(self) -> None:
        self._encoder.restart()
        if not self._forgets:
            self._rows = []  # They are of a time that the new file leaves out.

    def _places_of(self, stack: Stack) -> tuple[tuple[int, int], ...]:
        if len(self._stacks) > _MOST_REMEMBERED_STACKS:
            self._stacks.clear()
        known = self._places
        places = self._stacks[stack] = tuple([known.get(f) or self._place_of(f) for f in stack])
        return places

    def _place_of(self, frame: Frame) -> tuple[int, int]:
        if frame not in self._places:
            if len(self._places) > _MOST_REMEMBERED:
                self._places.clear()
            self._places[frame] = self._tables.site_ids[frame.site], frame.line
        return self._places[frame]
