"""The lengths of a route's requests, with those that were left out."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tracereel._analysis.left_out.context_stats import rows_left_out
from tracereel._analysis.left_out.histograms import durations_of
from tracereel._analysis.left_out.sums import Keyed
from tracereel._model.columns import NumpyArray, filter_rows, to_numpy
from tracereel._model.source import Source


class Lengths(NamedTuple):
    """Durations, each of which may stand for several that are within 0.8% of it."""

    values: NumpyArray
    counts: NumpyArray

    @classmethod
    def of(cls, values: NumpyArray) -> "Lengths":
        return cls(values, np.ones(len(values), np.int64))

    @property
    def number(self) -> int:
        return int(self.counts.sum())

    @property
    def total_ns(self) -> int:
        return int((self.values * self.counts).sum())

    @property
    def median_ns(self) -> int:
        """By nearest rank."""
        order = np.argsort(self.values)
        middle = np.searchsorted(np.cumsum(self.counts[order]), (self.number + 1) // 2)
        return int(self.values[order[middle]])

    def joined(self, other: "Lengths") -> "Lengths":
        return Lengths(*map(np.concatenate, zip(self, other, strict=True)))

    def at_least(self, least_ns: int) -> "Lengths":
        return Lengths(self.values[self.values >= least_ns], self.counts[self.values >= least_ns])


def lengths_left_out(source: Source) -> dict[str | None, Lengths]:
    """By the route's name."""
    pieces = defaultdict(list)
    for batch in rows_left_out(source, "requests"):
        rows, values, counts = durations_of(batch)
        edges = np.searchsorted(rows, np.arange(len(batch) + 1)).tolist()
        for name, first, stop in zip(batch["name"].to_pylist(), edges, edges[1:], strict=False):
            pieces[name].append(np.stack([values[first:stop], counts[first:stop]]))
    return {name: Lengths(*np.hstack(some)) for name, some in pieces.items()}


def lengths_of_calls(traces: Iterable[Keyed], key: int) -> Lengths:
    """Those of one function's calls that were left out."""
    found = [np.zeros((2, 0), np.int64)]
    for source, key_of_site in traces:
        for batch in source.batches("left_out_zones"):
            its_rows = filter_rows(batch, key_of_site[to_numpy(batch["site"])] == key)
            found.append(np.stack(durations_of(its_rows)[1:]))
    return Lengths(*np.hstack(found))
