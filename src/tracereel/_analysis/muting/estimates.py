"""A trace in which samples stand in for the zones that a budget left out.

Time is only moved, from the self time of a recorded zone into estimated zones inside it. Such a
zone may be many calls or a part of one, so it counts towards times and never towards counts.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.muting import left_out
from tracereel._analysis.muting._splicing import Splicer
from tracereel._analysis.muting.sampled_moments import SampledMoments
from tracereel._analysis.muting.sightings import Sightings, sightings_of, split_stacks
from tracereel._model.columns import (
    ZONE_TEXTS,
    NumpyArray,
    filter_rows,
    new_zone_columns,
    to_arrow,
    to_numpy,
    zone_batch,
    zone_columns,
)
from tracereel._model.rows import BATCH_ROWS, ZONE_TOTALS_TABLES, Row, TimeRange, ZoneColumns
from tracereel._model.samples import cut_to_range, weights_of
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.source import EARLIEST, LATEST, Source, time_range_of_tables, times_of
from tracereel._model.wrapper import SourceWrapper
from tracereel._util.parallel import cancellable

_Read = Callable[[], Iterator[pa.RecordBatch]]
_ALWAYS = EARLIEST, LATEST


class Estimates(SourceWrapper):
    """The `finished` of an estimated zone is null, which `zone_columns` gives as ESTIMATED."""

    def __init__(self, source: Source) -> None:
        self._keeps_slow = source.checked_metadata.keeps_slow
        super().__init__(source, ["zones", *(ZONE_TOTALS_TABLES if self._keeps_slow else ())])
        self._left_out_weights: left_out.Weights | None = None
        #: The latest time range that was surveyed. Its parts use its sightings too, to agree.
        self._known: tuple[TimeRange, Sightings] | None = None
        #: For each way to read the whole trace, since each may cut it into other batches.
        self._parents: dict[str | None, _LateParents] = {}

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "left_out_paths":
            return iter([self._totals[table]])
        if table != "zones":
            return itertools.chain(self._source.batches(table), [self._totals[table]])
        if window is None:
            return self._spliced(functools.partial(self._source.batches, table), _ALWAYS, "batches")
        return self._spliced(functools.partial(self._touching, window), window, None)

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        return self._spliced(self._source.zone_times, _ALWAYS, "times")

    def time_range(self) -> TimeRange | None:
        return self._source.time_range()

    def row_count(self, table: str) -> int:
        """That of totals only tells whether there are any, which needs no survey."""
        return self._source.row_count(table) if table != "zones" else super().row_count(table)

    @functools.cached_property
    def _totals(self) -> dict[str, pa.RecordBatch]:
        """All the paths, and for the other tables the rows that correct them."""
        if self._left_out_weights is None:
            self._survey(self._source.zone_times, _ALWAYS, None)
        tables = left_out.estimates(self._source, self._left_out_weights or left_out.Weights())
        start_ns, end_ns = time_range_of_tables(self._source, ZONE_TOTALS_TABLES) or (0, 0)
        period = {"start_ns": start_ns, "dur_ns": end_ns - start_ns}
        return {
            table: batch_from_rows(SCHEMAS[table], [row | period for row in rows])
            for table, rows in tables.items()
        }

    def _touching(self, window: TimeRange) -> Iterator[pa.RecordBatch]:
        """The zones in a time range. No other is sure to come with its ancestors."""
        for batch in self._source.batches("zones", window):
            start, end = times_of(batch)
            yield filter_rows(batch, (start < window[1]) & (end >= window[0]))

    def _spliced(self, read: _Read, window: TimeRange, way: str | None) -> Iterator[pa.RecordBatch]:
        known = self._known  # The viewer reads on several threads.
        is_known = known and known[0][0] <= window[0] and window[1] <= known[0][1]
        sightings, parents = known[1] if known and is_known else None, self._parents.get(way)
        if not (sightings and parents):
            sightings, parents = self._survey(read, window, sightings)
        if way:
            self._parents[way] = parents
        splicer, in_order = Splicer(sightings, window), parents.putting_first()
        for number, batch in enumerate(cancellable(read())):
            count = splicer.add(*in_order(zone_columns(batch), number), number)
            yield from _batches(splicer, count, batch)
        yield from _batches(splicer, splicer.finish(), None)

    def _survey(
        self, read: _Read, window: TimeRange, sightings: Sightings | None
    ) -> tuple[Sightings, "_LateParents"]:
        sites = [] if sightings else self._source.table("sites").to_pylist()
        moments = SampledMoments(() if sightings else self._samples(window), sites)
        parents = _LateParents()
        for number, zones in enumerate(map(zone_columns, cancellable(read()))):
            parents.add(zones, number)
            if not sightings:
                moments.add(zones)
        if not sightings:
            sightings = self._sightings(moments, sites, window)
            self._known = window, sightings
        return sightings, parents

    def _sightings(self, moments: SampledMoments, sites: list[Row], window: TimeRange) -> Sightings:
        if self._keeps_slow:
            moments.note_left_out(self._source)
        stacks, of_sample = split_stacks(moments, sites)
        if self._keeps_slow and window == _ALWAYS:
            weights = np.bincount(of_sample, moments.weights_ns * moments.is_left_out).tolist()
            by_stack = left_out.Weights()
            for stack, weight in zip(stacks, weights, strict=True):
                by_stack[stack] += int(weight)
            self._left_out_weights = +by_stack
        whole = self.time_range() or (0, 0)
        return sightings_of(moments, stacks, of_sample, whole, self._cuts(window))

    def _cuts(self, window: TimeRange) -> NumpyArray:
        """Where work for a request begins or ends, as a zone belongs to the work it starts in."""
        found = [np.zeros((0, 2), np.int64)]
        for work in self._source.batches("request_work", None if window == _ALWAYS else window):
            found += [np.column_stack([to_numpy(work["track"], -1), t]) for t in times_of(work)]
        cuts = np.concatenate(found)
        return cuts[np.lexsort(cuts.T[::-1])]

    def _samples(self, window: TimeRange) -> Iterator[pa.RecordBatch]:
        for batch in self._source.batches("samples", None if window == _ALWAYS else window):
            batch = filter_rows(
                batch, (weights_of(batch) > 0) & to_numpy(batch["ts_ns"].is_valid())
            )
            yield batch if window == _ALWAYS else cut_to_range(batch, window)


def _batches(
    splicer: Splicer, count: int, stored: pa.RecordBatch | None
) -> Iterator[pa.RecordBatch]:
    zones, origins = new_zone_columns(count), np.empty(count, np.int32)
    if count:
        splicer.fill(zones, origins)
    names = [n for n in ZONE_TEXTS if stored is not None and stored[n].null_count < len(stored)]
    for first in range(0, count, BATCH_ROWS):
        rows = slice(first, min(count, first + BATCH_ROWS))
        taken = to_arrow(origins[rows], origins[rows] >= 0)
        yield zone_batch(zones.take(rows), {n: stored[n].take(taken) for n in names if stored})


class _LateParents:
    """The zones that are stored in a later batch than the first zone inside them. They are few.

    With those known, zones can be put in the order of their starts a batch at a time.
    """

    def __init__(self) -> None:
        self._latest_starts = _LatestStarts()
        #: Each has a row for each column of the zones, then for their batch and their row in it.
        self._found = [np.zeros((9, 0), np.int64)]

    def add(self, zones: ZoneColumns, batch: int) -> None:
        rows = np.flatnonzero(self._latest_starts.add(zones))
        columns = [*(column[rows] for column in zones[1:]), np.full(len(rows), batch), rows]
        self._found.append(np.array(columns, np.int64))

    def putting_first(
        self,
    ) -> Callable[[ZoneColumns, int], tuple[ZoneColumns, NumpyArray, NumpyArray]]:
        """A function that takes each batch again, and gives the arguments of `Splicer.add`."""
        latest_starts, waiting = _LatestStarts(), np.hstack(self._found)

        def in_order(zones: ZoneColumns, batch: int) -> tuple[ZoneColumns, NumpyArray, NumpyArray]:
            nonlocal waiting
            rows = np.flatnonzero(~latest_starts.add(zones))
            is_due = latest_starts.have_reached(waiting[0], waiting[2])
            due, waiting = waiting[:, is_due], waiting[:, ~is_due]
            own = [*(column[rows] for column in zones[1:]), np.full(len(rows), batch), rows]
            joined = [np.concatenate([a, b.astype(a.dtype)]) for a, b in zip(own, due, strict=True)]
            order = np.lexsort((joined[5], joined[2]))
            *columns, batches, stored_rows = (column[order] for column in joined)
            return ZoneColumns(len(order), *columns), batches, stored_rows

        return in_order


class _LatestStarts:
    def __init__(self) -> None:
        self._by_track = np.zeros(0, np.int64)

    def add(self, zones: ZoneColumns) -> NumpyArray:
        """For each zone, whether an earlier batch had one on its track that starts no earlier."""
        is_late = self.have_reached(zones.track, zones.start_ns)
        np.maximum.at(self._by_track, zones.track, zones.start_ns)
        return is_late

    def have_reached(self, tracks: NumpyArray, starts: NumpyArray) -> NumpyArray:
        if (missing := int(tracks.max(initial=0)) + 1 - len(self._by_track)) > 0:
            self._by_track = np.concatenate([self._by_track, np.full(missing, EARLIEST)])
        return np.asarray(starts <= self._by_track[tracks])
