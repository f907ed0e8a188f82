"""The few zones of a trace that last long, as a tree."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tracereel._analysis.explain.finding import MS
from tracereel._analysis.explain.muting_cost import MutingCost
from tracereel._model.columns import NumpyArray, zone_columns
from tracereel._model.earlier_calls import EarlierCalls
from tracereel._model.rows import ESTIMATED, TimeRange, ZoneColumns
from tracereel._model.source import Source
from tracereel._model.wrapper import SourceWrapper

_MOST_ZONES = 200_000


@dataclass(slots=True, eq=False)
class LongZone:
    track: int
    site: int
    start_ns: int
    dur_ns: int
    self_ns: int
    depth: int
    #: 0, 1 or ESTIMATED.
    finished: int
    #: Whether it was already running when its capture began. It is then never `finished`.
    began_earlier: bool = False
    parent: "LongZone | None" = None
    children: "list[LongZone]" = field(default_factory=list)

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.dur_ns

    @property
    def is_estimated(self) -> bool:
        """Whether it is a muted function's sampled time, which may be that of many calls."""
        return self.finished == ESTIMATED

    def heaviest_chain(self) -> "list[LongZone]":
        """This zone, and then each next one that holds half of its time."""
        chain = [self]
        while inner := [z for z in chain[-1].children if 2 * z.dur_ns >= self.dur_ns]:
            chain.append(inner[0])
        return chain


class LongZones:
    """It also keeps the unfinished ones. Where there are too many, it asks for longer zones."""

    def __init__(self, earlier: EarlierCalls) -> None:
        self._earlier = earlier
        self._shortest_ns = 10 * MS
        self._batches: list[NumpyArray] = []
        self._count, self._limit = 0, _MOST_ZONES

    def add(self, zones: ZoneColumns, is_dull: NumpyArray | None = None) -> None:
        """`is_dull` says for each site whether its finished zones are left out."""
        is_long = zones.dur_ns >= self._shortest_ns
        rows = np.flatnonzero(is_long if zones.finished.all() else is_long | (zones.finished == 0))
        if is_dull is not None:
            rows = rows[~is_dull[zones.site[rows]] | (zones.finished[rows] == 0)]
        if len(rows):
            self._batches.append(
                np.stack([column[rows] for column in zones[1:]], 1, dtype=np.int64)
            )
            self._count += len(rows)
        if self._count > self._limit:
            self._keep_the_longer_half()

    @functools.cached_property
    def zones(self) -> list[LongZone]:
        """Each comes after its children."""
        zones = [self._zone(row) for batch in self._batches for row in batch.tolist()]
        waiting: dict[int, list[LongZone]] = defaultdict(list)
        for zone in zones:
            stack = waiting[zone.track]
            while stack and stack[-1].depth > zone.depth and stack[-1].start_ns >= zone.start_ns:
                stack[-1].parent = zone
                zone.children.append(stack.pop())
            zone.children.reverse()
            stack.append(zone)
        return zones

    @functools.cached_property
    def unfinished(self) -> list[LongZone]:
        """In the same order, without parents and children. Making all zones takes far longer."""
        chosen = (rows[rows[:, 6] == 0] for rows in self._batches)
        return [self._zone(row) for rows in chosen for row in rows.tolist()]

    @functools.cached_property
    def still_running(self) -> list[LongZone]:
        """Those, without the earlier calls that returned."""
        return [z for z in self.unfinished if not self._earlier.returned_by(z.track, z.end_ns)]

    @functools.cached_property
    def by_track(self) -> dict[int, list[LongZone]]:
        found = defaultdict(list)
        for zone in self.zones:
            found[zone.track].append(zone)
        return dict(found)

    def of_sites(self, is_wanted: NumpyArray) -> list[LongZone]:
        """Likewise without parents and children."""
        chosen = (rows[is_wanted[rows[:, 1]]] for rows in self._batches)
        return [self._zone(row) for rows in chosen for row in rows.tolist()]

    def _zone(self, row: list[int]) -> LongZone:
        zone = LongZone(*row)  # type: ignore[arg-type]
        zone.began_earlier = not zone.finished and self._earlier.began_by(zone.track, zone.start_ns)
        return zone

    def _keep_the_longer_half(self) -> None:
        table = np.concatenate(self._batches)
        dur_ns, finished = table[:, 3], table[:, 6]
        self._shortest_ns = max(self._shortest_ns, int(np.median(dur_ns))) + 1
        self._batches = [table[(dur_ns >= self._shortest_ns) | (finished == 0)]]
        self._count = len(self._batches[0])
        self._limit = max(_MOST_ZONES, 2 * self._count)


class NotingLongZones(SourceWrapper):
    """Notes the long zones during the first pass that another reader makes, which saves one."""

    def __init__(self, source: Source, earlier: EarlierCalls) -> None:
        super().__init__(source, ())
        self.long_zones = LongZones(earlier)
        flags = source.zone_sites()["muted"].to_pylist()
        self.muting_cost = MutingCost(np.array(list(map(bool, flags)), np.bool_))
        self.is_dull: NumpyArray | None = None
        self._has_been_read = False

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        raise AssertionError("it changes no table")

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        is_first, self._has_been_read = not self._has_been_read, True
        for batch in self._source.zone_times():
            if is_first:
                zones = zone_columns(batch)
                self.long_zones.add(zones, self.is_dull)
                self.muting_cost.add(zones)
            yield batch
