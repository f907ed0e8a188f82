"""Following a change from where it begins, up to the callers or down to the callees."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tracereel._analysis.diff.call_graph import CallGraph
from tracereel._model.columns import NumpyArray

#: A site is reached from only so many sources, so that the work does not grow with their number.
MOST_SOURCES = 6
RISE_AND_FALL = (1, -1)
#: What a route can carry whose count changed, though its cost did not.
A_TRACE = 1e-3


class Reached(NamedTuple):
    site: int
    source: int
    #: How much of the source's change can have come this far.
    amount: float
    steps: int
    #: The site that it came from, or at the source that itself.
    previous: int


class Routes:
    """Ways from one site to another, each of which can carry so much of a change."""

    def __init__(self, starts: NumpyArray, ends: NumpyArray, capacities: NumpyArray) -> None:
        rows = np.flatnonzero((capacities > 0) & (starts >= 0) & (ends >= 0))
        rows = rows[np.argsort(starts[rows], kind="stable")]
        self._starts = starts[rows]
        self._ends, self._capacities = ends[rows], capacities[rows]
        self._leaving: dict[int, list[tuple[int, float]]] = {}

    def leaving(self, site: int) -> list[tuple[int, float]]:
        """Each way's end and capacity."""
        if site not in self._leaving:
            rows = slice(*self._starts.searchsorted([site, site + 1]))
            ways = zip(self._ends[rows].tolist(), self._capacities[rows].tolist(), strict=True)
            self._leaving[site] = list(ways)
        return self._leaving[site]

    def follow(
        self, sources: Iterable[tuple[int, float]], most_sources: int = MOST_SOURCES
    ) -> Iterator[Reached]:
        """Where those sites' amounts get to: the largest first, and of equals the nearest."""
        waiting = [(-amount, 0, site, site, site) for site, amount in sources]
        heapq.heapify(waiting)
        seen: dict[int, set[int]] = defaultdict(set)
        while waiting:
            negated, steps, site, source, previous = heapq.heappop(waiting)
            if source in seen[site] or (steps and len(seen[site]) >= most_sources):
                continue
            seen[site].add(source)
            yield Reached(site, source, -negated, steps, previous)
            for end, capacity in self.leaving(site):
                if source not in seen[end] and len(seen[end]) < most_sources:
                    heapq.heappush(waiting, (max(negated, -capacity), steps + 1, end, source, site))

    def take_joined(self, starts: list[int], is_left: NumpyArray) -> list[int]:
        """The sites that are left, and that only such sites join to `starts`. Marks them taken."""
        found = starts.copy()
        for site in found:  # It also visits what is appended.
            for end, _ in self.leaving(site):
                if is_left[end]:
                    is_left[end] = False
                    found.append(end)
        return found[len(starts) :]


class Flows:
    """The routes through a call graph. Most come twice: at 1 for a rise, and at -1 for a fall."""

    def __init__(self, graph: CallGraph, passed_down: NumpyArray) -> None:
        callers, callees, deltas = graph.callers, graph.callees, graph.pair_costs.delta
        self.up = {sign: Routes(callees, callers, sign * deltas) for sign in RISE_AND_FALL}
        self.down = {sign: Routes(callers, callees, sign * deltas) for sign in RISE_AND_FALL}
        costs = np.maximum(graph.pair_costs.old, graph.pair_costs.new)
        self.up_by_cost = Routes(callees, callers, costs)
        self.down_by_cost = Routes(callers, callees, costs)
        traces = A_TRACE * np.sign(graph.pair_counts.delta)
        self.down_by_count = {
            sign: Routes(callers, callees, np.maximum(sign * passed_down, sign * traces))
            for sign in RISE_AND_FALL
        }
