"""Samples as chunks of their own kind, without NumPy. docs/formats/reel.md has the layout."""

import enum
import operator
from array import array
from collections.abc import Iterable, Sequence

from tracereel._model.rows import WAIT_REASONS
from tracereel.formats._reel.layout import CONTINUES, Kind
from tracereel.formats._reel.payloads import SECTION_HEADER, Payload

#: A site and a line.
Place = tuple[int, int]
#: A track; the first and the last moment; the number of samples and of intervals; the stack,
#: outermost first; the reason; the lock; the holder's track and place; and whether it is timed.
StoredSample = tuple[
    int,
    int,
    int,
    int,
    int,
    tuple[Place, ...],
    str | None,
    int | None,
    int | None,
    Place | None,
    bool,
]

REASONS = (None, *WAIT_REASONS)
#: Reading a stack takes longer than this.
TIME_UNIT_NS = 10_000
MOST_ROWS = 1 << 16
MOST_DEPTH = 1 << 12
#: Of all the stacks of a series, which a reader holds in memory.
MOST_FRAMES = 1 << 21
# A damaged chunk costs the rest of its series.
_MOST_CHUNKS = 60


class Section(enum.IntEnum):
    HEADER = 0
    TRACK_CHANGE = 1
    TIME_CHANGE = 2
    LENGTH = 3
    MORE_SAMPLES = 4
    MORE_INTERVALS = 5
    STACK = 6
    REASON = 7
    LOCK = 8
    HOLDER_TRACK = 9
    HOLDER_SITE = 10
    HOLDER_LINE = 11
    DROPPED = 12
    ADDED = 13
    CHOICE = 14
    NEW_SITE = 15
    NEW_LINE = 16
    TIMED = 17


class SampleEncoder:
    """A series of chunks shares its stacks, since a chunk alone would mostly hold those."""

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self.restart()

    def restart(self) -> None:
        self._series = self._chunks = self._frame_count = 0
        self._stack_numbers: dict[tuple[Place, ...], int] = {}
        self._last_stack: tuple[Place, ...] = ()
        #: For each place: those that it has been seen to call, numbered from 1.
        self._callees: dict[Place | None, dict[Place, int]] = {}

    def encode(self, rows: list[StoredSample]) -> list[Payload]:
        rows = sorted(rows, key=operator.itemgetter(0, 1))
        payloads = []
        while rows:
            if self._chunks == _MOST_CHUNKS or self._frame_count + MOST_DEPTH > MOST_FRAMES:
                self.restart()
            payloads.append(self._encode_some(rows))
            rows = rows[payloads[-1].rows :]
        return payloads

    def _encode_some(self, rows: list[StoredSample]) -> Payload:
        sections: dict[Section, list[int]] = {section: [] for section in Section}
        numbers = sections[Section.STACK]
        for row in rows[:MOST_ROWS]:
            if self._frame_count + MOST_DEPTH > MOST_FRAMES:
                break
            numbers.append(self._stack_numbers.get(row[5]) or self._define(row[5], sections))
        columns = zip(*rows[: len(numbers)], strict=True)
        tracks, firsts, lasts, counts, intervals, _, *waits = columns
        reasons, locks, holders, places, timed = waits
        start_ns = min(firsts)
        starts = [(time_ns - start_ns) // TIME_UNIT_NS for time_ns in firsts]
        ends = [(time_ns - start_ns) // TIME_UNIT_NS for time_ns in lasts]
        sections |= {
            Section.TRACK_CHANGE: _changes(tracks),
            Section.TIME_CHANGE: _changes(starts),
            Section.LENGTH: list(map(operator.sub, ends, starts)),
            Section.MORE_SAMPLES: [count - 1 for count in counts],
            Section.MORE_INTERVALS: list(map(operator.sub, intervals, counts)),
            Section.REASON: list(map(REASONS.index, reasons)),
            Section.LOCK: [lock or 0 for lock in locks],
            Section.HOLDER_TRACK: [0 if track is None else track + 1 for track in holders],
            Section.HOLDER_SITE: [place[0] + 1 if place else 0 for place in places],
            Section.HOLDER_LINE: [place[1] if place else 0 for place in places],
            Section.TIMED: list(map(int, timed)),
        }
        self._series = self._series or start_ns
        sizes = (len(sections[s]) for s in (Section.DROPPED, Section.CHOICE, Section.NEW_SITE))
        header = [self._series, self._chunks, self._interval_ns, *sizes]
        pieces = [
            SECTION_HEADER.pack(Section.HEADER, 8 * len(header)),
            array("Q", header).tobytes(),
        ]
        for section, values in sections.items():
            if data := _planes(values):
                pieces += [SECTION_HEADER.pack(section, len(data)), data]
        time_range = start_ns, start_ns + max(ends) * TIME_UNIT_NS
        flags = CONTINUES if self._chunks else 0
        self._chunks += 1
        return Payload(Kind.SAMPLES, b"".join(pieces), "samples", len(numbers), time_range, flags)

    def _define(self, stack: tuple[Place, ...], sections: dict[Section, list[int]]) -> int:
        """Describe a new stack by the last new one. Returns 0, which stands for "the next"."""
        last, kept = self._last_stack, 0
        for old, new in zip(last, stack, strict=False):
            if old != new:
                break
            kept += 1
        sections[Section.DROPPED].append(len(last) - kept)
        sections[Section.ADDED].append(len(stack) - kept)
        caller, choices = stack[kept - 1] if kept else None, sections[Section.CHOICE]
        for place in stack[kept:]:
            callees = self._callees.setdefault(caller, {})
            choices.append(callees.get(place, 0))
            if place not in callees:
                callees[place] = len(callees) + 1
                sections[Section.NEW_SITE].append(place[0])
                sections[Section.NEW_LINE].append(place[1])
            caller = place
        self._stack_numbers[stack] = len(self._stack_numbers) + 1
        self._last_stack = stack
        self._frame_count += len(stack) + 1
        return 0


def _changes(values: Sequence[int]) -> list[int]:
    """Each minus the one before, with the sign in the lowest bit."""
    return [change << 1 ^ change >> 63 for change in map(operator.sub, values, [0, *values])]


def _planes(values: Iterable[int]) -> bytes:
    numbers = array("Q", values)
    data, width = numbers.tobytes(), (max(numbers, default=0).bit_length() + 7) // 8
    return b"".join(data[plane::8] for plane in range(width))
