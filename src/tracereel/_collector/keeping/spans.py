"""Holding back and sifting spans.

A reader works out their self times from the spans that it finds. So those that nest in each other,
a family, are all kept or all left out.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tracereel._collector.keeping._sifting import Sifter, TrackZones
from tracereel._collector.keeping.ranges import KeptRanges
from tracereel._model.rows import Row

# The spans inside one that is still running are kept once they have waited for this long.
_LONGEST_WAIT_NS = 10_000_000_000


class HeldSpans:
    def __init__(self) -> None:
        self._by_track: dict[int, list[Row]] = defaultdict(list)
        #: By track, the end of the latest span that was kept before its parent had ended.
        self._kept_until: dict[int, int] = {}

    def add(self, rows: list[Row]) -> None:
        for row in rows:
            self._by_track[row["track"]].append(row)

    def rows(self) -> list[Row]:
        return [row for rows in self._by_track.values() for row in rows]

    def sift(
        self, horizon_ns: int, ranges: KeptRanges, running: Mapping[int, int], sifter: Sifter
    ) -> Iterator[Row]:
        """Those to keep. `running` has the start of each track's outermost running span."""
        by_track, self._by_track = self._by_track, defaultdict(list)
        for track, rows in by_track.items():
            for family, start_ns, end_ns in _families(rows):
                has_running_parent = running.get(track, end_ns) < end_ns
                if end_ns >= horizon_ns - (_LONGEST_WAIT_NS if has_running_parent else 0):
                    self._by_track[track] += family
                elif has_running_parent:
                    self._kept_until[track] = end_ns
                    yield from family
                elif (
                    start_ns < self._kept_until.get(track, 0)
                    or ranges.touch(start_ns, end_ns)
                    or not (zones := _as_zones(family))
                ):
                    yield from family
                else:
                    sifter.sift(zones, (), array("q"), TrackZones())
        for track in self._kept_until.keys() - running.keys() - self._by_track.keys():
            del self._kept_until[track]


def _end_of(row: Row) -> int:
    return int(row["start_ns"] + (row["dur_ns"] or 0))


def _families(rows: list[Row]) -> Iterator[tuple[list[Row], int, int]]:
    """Each has its parents first, and comes with its time range."""
    family: list[Row] = []
    end_ns = 0
    for row in sorted(rows, key=lambda row: (row["start_ns"], -_end_of(row))):
        # One that never ended holds all that follow.
        if family and row["start_ns"] >= end_ns and family[0]["dur_ns"] is not None:
            yield family, family[0]["start_ns"], end_ns
            family = []
        family.append(row)
        end_ns = max(end_ns, _end_of(row))
    yield family, family[0]["start_ns"], end_ns


def _as_zones(family: list[Row]) -> TrackZones | None:
    """None if totals cannot stand for them: one is unfinished, has its own name, or overlaps."""
    zones = TrackZones()
    stack: list[tuple[Row, list[int]]] = []  # Each with the lengths of its children.

    def end_innermost() -> None:
        row, inner = stack.pop()
        self_ns = row["dur_ns"] - sum(inner)
        zones.append(row["site"], row["start_ns"], _end_of(row), self_ns, len(stack))

    for row in family:
        while stack and _end_of(stack[-1][0]) <= row["start_ns"]:
            end_innermost()
        overlaps = stack and _end_of(row) > _end_of(stack[-1][0])
        if row["dur_ns"] is None or "name" in row or overlaps:
            return None
        if stack:
            stack[-1][1].append(row["dur_ns"])
        stack.append((row, []))
    while stack:
        end_innermost()
    return zones
