"""Adding up, or listing, the samples in stretches of time. Each takes one pass over the samples."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from tracereel._model.columns import to_arrow
from tracereel._model.series import Block, Metric, Series
from tracereel._model.source import LATEST
from tracereel._util.parallel import prefetch
from tracereel.formats._shared.metric_rules import FIRST, LEVEL, MEAN, ZERO, rule_of

_Numbers = npt.NDArray[Any]


class Stretches(NamedTuple):
    """Ranges of one track's sample times, none empty. Each belongs to a row of the result."""

    owner: _Numbers
    first: _Numbers
    end: _Numbers

    @staticmethod
    def joined(parts: Sequence["Stretches"]) -> "Stretches":
        return Stretches(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: _Numbers) -> "Stretches":
        return Stretches(*(column[rows] for column in self))

    def merged(self) -> "Stretches":
        """With each owner's overlaps taken out."""
        owner, first, end = self.take(np.lexsort((self.first, self.owner)))
        base = owner * (end.max(initial=0) + 1)
        reach = np.append(0, np.maximum.accumulate(base + end))[:-1] - base
        first = np.maximum(first, reach)
        return Stretches(owner, first, end).take(first < end)


def _wide(code: str) -> str:
    return f"{code[0]}8"


class _Total:
    """One metric, for every owner."""

    def __init__(self, metric: Metric, owners: int) -> None:
        self.rule = rule_of(metric)
        self.sums = np.zeros(owners, "f8" if self.rule == LEVEL else _wide(metric.type))
        self.has_value = np.zeros(owners, np.bool_)
        self.weights = np.zeros(owners * (self.rule in (MEAN, LEVEL)), np.uint64)
        self.first_times = np.full(owners * (self.rule == FIRST), LATEST)

    def add(self, values: _Numbers, block: Block, owner: _Numbers, edges: _Numbers) -> None:
        """`edges` has each stretch's first row and its end, by turns."""
        self.has_value[owner] = True
        if self.rule == FIRST:
            times = block.times[edges[::2]]
            np.minimum.at(self.first_times, owner, times)
            is_first = times == self.first_times[owner]
            self.sums[owner[is_first]] = values[edges[::2][is_first]]
            return
        if self.rule == ZERO:
            return
        if self.rule in (MEAN, LEVEL) and block.weights is not None:
            # As in oneprof, a single-precision value is weighted in single precision.
            kind = values.dtype if values.dtype == np.float32 else self.sums.dtype
            values = values.astype(kind, copy=False) * block.weights.astype(kind, copy=False)
            np.add.at(self.weights, owner, _sums(block.weights, edges, np.uint64))
        elif self.rule in (MEAN, LEVEL):
            np.add.at(self.weights, owner, (edges[1::2] - edges[::2]).astype(np.uint64))
        np.add.at(self.sums, owner, _sums(values, edges, self.sums.dtype))

    def column(self) -> Any:
        if self.rule not in (MEAN, LEVEL):
            return to_arrow(self.sums, self.has_value)
        divide = np.divide if self.sums.dtype.kind == "f" else np.floor_divide
        weights = np.maximum(1, self.weights).astype(self.sums.dtype)
        return to_arrow(divide(self.sums, weights), self.weights > 0)


def _sums(values: _Numbers, edges: _Numbers, kind: Any) -> _Numbers:
    padded = np.zeros(len(values) + 1, kind)
    padded[:-1] = values
    return np.add.reduceat(padded, edges)[::2]


class Totals:
    def __init__(
        self, series: Series, wanted: Sequence[int], stretches: Mapping[int, Stretches], owners: int
    ) -> None:
        self.samples = np.zeros(owners, np.int64)
        self._totals = {number: _Total(series.metrics[number], owners) for number in wanted}
        by_start = {}
        for track, own in stretches.items():
            np.add.at(self.samples, own.owner, own.end - own.first)
            # In this order, what `reduceat` adds up between the stretches is little.
            owner, first, end = own.take(np.argsort(own.first, kind="stable"))
            by_start[track] = owner, series.times[track][first], series.times[track][end - 1]
        with np.errstate(all="ignore"):
            for block in prefetch(series.blocks()):
                if block.track in by_start and not self._totals.keys().isdisjoint(block.columns):
                    self._add(block, *by_start[block.track])

    def columns(self) -> Iterator[Any]:
        for number in list(self._totals):
            yield self._totals.pop(number).column()

    def _add(self, block: Block, owner: _Numbers, starts: _Numbers, ends: _Numbers) -> None:
        near = np.flatnonzero((starts <= block.times[-1]) & (ends >= block.times[0]))
        first = np.searchsorted(block.times, starts[near])
        end = np.searchsorted(block.times, ends[near], "right")
        owner, edges = owner[near][first < end], np.column_stack([first, end])[first < end].ravel()
        for number, values in block.columns.items() if len(owner) else ():
            if number in self._totals:
                self._totals[number].add(values, block, owner, edges)


class SampleRows(NamedTuple):
    owner: _Numbers
    track: _Numbers
    time: _Numbers
    has_time: _Numbers


def sample_rows(
    series: Series,
    wanted: Sequence[int],
    stretches: Mapping[int, Stretches],
    owners: int,
    with_strays: bool,
) -> tuple[SampleRows, Iterator[Any]]:
    """By owner and time, and each metric's column. A stray sample has the owner `owners`."""
    rows = _list_rows(series, stretches, owners, with_strays)
    values = {n: np.zeros(len(rows.owner), _wide(series.metrics[n].type)) for n in wanted}
    has_value = {number: np.zeros(len(rows.owner), np.bool_) for number in wanted}
    by_time = {}
    for track in series.times:
        own = np.flatnonzero(rows.has_time & (rows.track == track))
        own = own[np.argsort(rows.time[own], kind="stable")]
        by_time[track] = own, rows.time[own]
    for block in series.blocks():
        own, times = by_time[block.track]
        near = slice(
            np.searchsorted(times, block.times[0]), np.searchsorted(times, block.times[-1], "right")
        )
        places = np.searchsorted(block.times, times[near], "right") - 1
        is_there = block.times[places] == times[near]
        targets, places = own[near][is_there], places[is_there]
        for number in values.keys() & block.columns.keys():
            values[number][targets], has_value[number][targets] = (
                block.columns[number][places],
                True,
            )
    return rows, (to_arrow(values[number], has_value[number]) for number in wanted)


def _list_rows(
    series: Series, stretches: Mapping[int, Stretches], owners: int, with_strays: bool
) -> SampleRows:
    parts, is_bare = [], np.ones(owners, np.bool_)
    for track, times in series.times.items():
        owner, first, end = stretches.get(track) or Stretches(*[np.zeros(0, np.int64)] * 3)
        is_bare[owner] = False
        sizes = end - first
        places = np.arange(sizes.sum()) + np.repeat(first - (np.cumsum(sizes) - sizes), sizes)
        strays = np.flatnonzero(with_strays & (np.bincount(places, minlength=len(times)) == 0))
        owner = np.append(np.repeat(owner, sizes), np.full(len(strays), owners))
        found = times[np.append(places, strays)]
        parts.append((owner, np.full(len(owner), track), found, np.ones(len(owner), np.bool_)))
    bare = np.flatnonzero(is_bare)
    parts.append((bare, bare * 0, bare * 0, np.zeros(len(bare), np.bool_)))
    rows = SampleRows(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((rows.track, rows.time, rows.owner))
    return SampleRows(*(column[order] for column in rows))
