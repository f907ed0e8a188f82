"""Adding up, or listing, the samples that belong to groups. Each takes one pass over the samples.

A group is a name, a site or a single zone, and is known by its number.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, appended, to_arrow
from tracereel._model.series import Block, Metric, Series
from tracereel._model.source import LATEST
from tracereel._util.parallel import prefetch
from tracereel.formats._shared.metric_rules import FIRST, LEVEL, MEAN, ZERO, rule_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class SampleRanges(NamedTuple):
    """Ranges of positions among one track's sample times, each of one group. None is empty."""

    group: NumpyArray
    first: NumpyArray
    end: NumpyArray

    @staticmethod
    def joined(pieces: Sequence["SampleRanges"]) -> "SampleRanges":
        return SampleRanges(*map(np.concatenate, zip(*pieces, strict=True)))

    def take(self, rows: NumpyArray) -> "SampleRanges":
        return SampleRanges(*(column[rows] for column in self))

    def merged(self) -> "SampleRanges":
        """The same samples, with each group's overlaps taken out."""
        group, first, end = self.take(np.lexsort((self.first, self.group)))
        # With each group moved past the one before it, one running maximum serves them all.
        base = group * (end.max(initial=0) + 1)
        reach = appended(0, np.maximum.accumulate(base + end))[:-1] - base
        first = np.maximum(first, reach)
        return SampleRanges(group, first, end).take(first < end)


def _widened(numpy_type: str) -> str:
    return f"{numpy_type[0]}8"


class _Total:
    """One metric's sum, mean or first value, as its rule says, for every group."""

    def __init__(self, metric: Metric, group_count: int) -> None:
        self.rule = rule_of(metric)
        self.sums = np.zeros(group_count, "f8" if self.rule == LEVEL else _widened(metric.type))
        self.has_value = np.zeros(group_count, np.bool_)
        self.weights = np.zeros(group_count if self.rule in (MEAN, LEVEL) else 0, np.uint64)
        self.first_times = np.full(group_count if self.rule == FIRST else 0, LATEST)

    def add(self, values: NumpyArray, block: Block, group: NumpyArray, edges: NumpyArray) -> None:
        """`edges` has each range's first row in the block and its end, by turns."""
        self.has_value[group] = True
        if self.rule == FIRST:
            times = block.times[edges[::2]]
            np.minimum.at(self.first_times, group, times)
            is_first = times == self.first_times[group]
            self.sums[group[is_first]] = values[edges[::2][is_first]]
            return
        if self.rule == ZERO:
            return
        if self.rule in (MEAN, LEVEL) and block.weights is not None:
            # As in oneprof, a single-precision value is weighted in single precision.
            kind = values.dtype if values.dtype == np.float32 else self.sums.dtype
            values = values.astype(kind, copy=False) * block.weights.astype(kind, copy=False)
            np.add.at(self.weights, group, _sums(block.weights, edges, np.uint64))
        elif self.rule in (MEAN, LEVEL):
            np.add.at(self.weights, group, (edges[1::2] - edges[::2]).astype(np.uint64))
        np.add.at(self.sums, group, _sums(values, edges, self.sums.dtype))

    def column(self) -> pa.Array:
        if self.rule not in (MEAN, LEVEL):
            return to_arrow(self.sums, self.has_value)
        divide = np.divide if self.sums.dtype.kind == "f" else np.floor_divide
        weights = np.maximum(1, self.weights).astype(self.sums.dtype)
        return to_arrow(divide(self.sums, weights), self.weights > 0)


def _sums(values: NumpyArray, edges: NumpyArray, kind: "DTypeLike") -> NumpyArray:
    padded = np.zeros(len(values) + 1, kind)
    padded[:-1] = values
    return np.add.reduceat(padded, edges)[::2]


class Totals:
    """The wanted metrics' totals, and the number of samples, for every group."""

    def __init__(
        self,
        series: Series,
        wanted: Sequence[int],
        ranges_by_track: Mapping[int, SampleRanges],
        group_count: int,
    ) -> None:
        self.samples = np.zeros(group_count, np.int64)
        self._totals = {number: _Total(series.metrics[number], group_count) for number in wanted}
        by_start = {}
        for track, ranges in ranges_by_track.items():
            np.add.at(self.samples, ranges.group, ranges.end - ranges.first)
            # In this order, what `reduceat` adds up between the ranges is little.
            group, first, end = ranges.take(np.argsort(ranges.first, kind="stable"))
            by_start[track] = group, series.times[track][first], series.times[track][end - 1]
        with np.errstate(all="ignore"):
            for block in prefetch(series.blocks()):
                if block.track in by_start and not self._totals.keys().isdisjoint(block.columns):
                    self._add(block, *by_start[block.track])

    def columns(self) -> Iterator[pa.Array]:
        for number in list(self._totals):
            yield self._totals.pop(number).column()

    def _add(self, block: Block, group: NumpyArray, starts: NumpyArray, ends: NumpyArray) -> None:
        near = np.flatnonzero((starts <= block.times[-1]) & (ends >= block.times[0]))
        first = np.searchsorted(block.times, starts[near])
        end = np.searchsorted(block.times, ends[near], "right")
        group, edges = group[near][first < end], np.column_stack([first, end])[first < end].ravel()
        if len(group):
            for number in self._totals.keys() & block.columns.keys():
                self._totals[number].add(block.columns[number], block, group, edges)


class SampleRows(NamedTuple):
    group: NumpyArray
    track: NumpyArray
    time: NumpyArray
    #: False in the one row of a group that has no samples.
    has_time: NumpyArray


def sample_rows(
    series: Series,
    wanted: Sequence[int],
    ranges_by_track: Mapping[int, SampleRanges],
    group_count: int,
    with_strays: bool,
) -> tuple[SampleRows, Iterator[pa.Array]]:
    """The samples by group and time, and each metric's column.

    A stray sample, which is in no group, gets the number `group_count`.
    """
    rows = _list_rows(series, ranges_by_track, group_count, with_strays)
    values = {n: np.zeros(len(rows.group), _widened(series.metrics[n].type)) for n in wanted}
    has_value = {number: np.zeros(len(rows.group), np.bool_) for number in wanted}
    by_time = {}
    for track in series.times:
        of_track = np.flatnonzero(rows.has_time & (rows.track == track))
        of_track = of_track[np.argsort(rows.time[of_track], kind="stable")]
        by_time[track] = of_track, rows.time[of_track]
    for block in series.blocks():
        of_track, times = by_time[block.track]
        near = slice(
            np.searchsorted(times, block.times[0]), np.searchsorted(times, block.times[-1], "right")
        )
        positions = np.searchsorted(block.times, times[near], "right") - 1
        is_there = block.times[positions] == times[near]
        targets, positions = of_track[near][is_there], positions[is_there]
        for number in values.keys() & block.columns.keys():
            values[number][targets] = block.columns[number][positions]
            has_value[number][targets] = True
    return rows, (to_arrow(values[number], has_value[number]) for number in wanted)


def _list_rows(
    series: Series, ranges_by_track: Mapping[int, SampleRanges], group_count: int, with_strays: bool
) -> SampleRows:
    pieces, is_empty = [], np.ones(group_count, np.bool_)
    for track, times in series.times.items():
        group, first, end = ranges_by_track.get(track) or SampleRanges(*[np.zeros(0, np.int64)] * 3)
        is_empty[group] = False
        sizes = end - first
        positions = np.arange(sizes.sum()) + np.repeat(first - (np.cumsum(sizes) - sizes), sizes)
        strays = np.flatnonzero(with_strays & (np.bincount(positions, minlength=len(times)) == 0))
        group = appended(np.repeat(group, sizes), np.full(len(strays), group_count))
        found = times[appended(positions, strays)]
        pieces.append((group, np.full(len(group), track), found, np.ones(len(group), np.bool_)))
    empty = np.flatnonzero(is_empty)
    zeros = np.zeros_like(empty)
    pieces.append((empty, zeros, zeros, zeros.astype(np.bool_)))
    rows = SampleRows(*map(np.concatenate, zip(*pieces, strict=True)))
    order = np.lexsort((rows.track, rows.time, rows.group))
    return SampleRows(*(column[order] for column in rows))
