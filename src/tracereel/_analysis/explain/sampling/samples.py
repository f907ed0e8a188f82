"""One survey of a recording's samples, and a way to look closer."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tracereel._analysis.explain.finding import MS
from tracereel._analysis.explain.sampling.reducing import Reducer
from tracereel._analysis.explain.sampling.spots import (
    Spot,
    SpotColumns,
    Spots,
    State,
    alike,
    joined,
    only,
    spots_of,
    summed,
    totals_by,
)
from tracereel._analysis.stretches import Stretch, overlaps
from tracereel._columnar.arrays import rebatch
from tracereel._model.columns import filter_rows, to_numpy
from tracereel._model.rows import TimeRange
from tracereel._model.samples import cut_rows
from tracereel._model.source import EARLIEST, Source, times_of
from tracereel._util.parallel import prefetch

# Batches up to this size stay in memory, so that a closer look costs nothing.
_MOST_KEPT_BYTES = 48 << 20
# A recording has few rows in each batch, and a look at a batch has a high fixed cost.
_BATCH_BYTES = 1 << 20
_MOST_UNSUMMED, _MOST_LONG_WAITS = 200_000, 100_000
_LONG_WAIT_NS = 50 * MS


class Samples:
    def __init__(self, source: Source, reducer: Reducer | None) -> None:
        """Without a reducer it reads nothing, and is as for a trace that has no samples."""
        self._source, self._reducer = source, reducer
        #: Each with the times of its first and its last sample.
        self._kept: list[tuple[pa.RecordBatch, int, int]] | None = []
        #: Rows, not yet added up, in which a thread waited long for a lock or a notification.
        self.long_waits = joined([])
        #: Those of the whole trace.
        self.spots = _sum_of(self._survey(reducer)) if reducer else joined([])

    def __bool__(self) -> bool:
        return bool(len(self.spots))

    def during(self, stretches: Sequence[Stretch]) -> Spots:
        """The spots of some stretches. Those of one track come in order, and do not overlap."""
        return _sum_of(self._columns_during(stretches))

    def rows_during(self, stretches: Sequence[Stretch]) -> Spots:
        """The same, not added up."""
        pieces = self._columns_during(stretches)
        return joined(spots_of(columns, np.arange(len(columns["track"]))) for columns in pieces)

    def rows_like(self, spot: Spot, window: TimeRange) -> Spots:
        """The rows of one spot that begin in a time range, in order and not added up."""
        pieces = []
        for batch in self._batches(window):
            starts = to_numpy(batch["ts_ns"], EARLIEST)
            is_near = (starts >= window[0]) & (starts < window[1])
            batch = filter_rows(batch, is_near & (to_numpy(batch["track"], -1) == spot["track"]))
            if len(batch) and self._reducer:
                rows = spots_of(self._reducer.columns_of(batch), np.arange(len(batch)))
                pieces.append(alike(rows, spot, "state", "key", "line", "lock", "holder_track"))
        rows = joined(pieces)
        return rows[np.argsort(rows["first_ns"])]

    def _columns_during(self, stretches: Sequence[Stretch]) -> Iterable[SpotColumns]:
        if not self or not stretches or not self._reducer:
            return []
        window = min(s.start_ns for s in stretches), max(s.end_ns for s in stretches)
        pieces = (
            cut_rows(batch, *overlaps(stretches, to_numpy(batch["track"], -1), *times_of(batch)))
            for batch in self._batches(window)
        )
        return map(self._reducer.columns_of, filter(len, pieces))

    def _batches(self, window: TimeRange) -> Iterable[pa.RecordBatch]:
        if self._kept is None:
            return self._read(window)
        return (b for b, first, last in self._kept if first <= window[1] and last >= window[0])

    def _survey(self, reducer: Reducer) -> Iterator[SpotColumns]:
        size = 0
        for batch, columns in prefetch((b, reducer.columns_of(b)) for b in self._read(None)):
            size += batch.get_total_buffer_size()
            if size > _MOST_KEPT_BYTES:
                self._kept = None
            elif self._kept is not None:
                firsts, lasts = times_of(batch)
                self._kept.append((batch, int(firsts.min()), int(lasts.max())))
            self._note_long_waits(columns)
            yield columns

    def _read(self, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        """Only our own sampler gives lines, and says why a thread waits."""
        for batch in rebatch(self._source.batches("samples", window), _BATCH_BYTES):
            if batch["lines"].null_count:
                batch = filter_rows(batch, to_numpy(batch["lines"].is_valid()))
            if len(batch):
                yield batch

    def _note_long_waits(self, columns: SpotColumns) -> None:
        is_for_a_thread = (columns["state"] == State.NOTIFICATION) & (columns["key"] >= 0)
        is_wanted = (columns["state"] == State.MUTEX) | is_for_a_thread
        rows = np.flatnonzero(is_wanted & (columns["weight_ns"] >= _LONG_WAIT_NS))
        waits = joined([self.long_waits, spots_of(columns, rows)]) if len(rows) else self.long_waits
        if len(waits) > _MOST_LONG_WAITS:
            waits = waits[np.argsort(-waits["weight_ns"])[: _MOST_LONG_WAITS // 2]]
        self.long_waits = waits


def _sum_of(batches: Iterable[SpotColumns]) -> Spots:
    pieces: list[Spots] = []
    limit = _MOST_UNSUMMED
    for columns in batches:
        pieces.append(summed(columns))
        if sum(map(len, pieces)) > limit:
            pieces = [totals_by(joined(pieces))]
            limit = max(limit, 2 * len(pieces[0]))
    spots = totals_by(joined(pieces))
    return only(spots, spots["track"] >= 0)
