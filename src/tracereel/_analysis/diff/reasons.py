"""In which way a cause changed: in its own code, or in how often it calls something."""

import numpy as np

from tracereel._analysis.diff.attribution import Attribution
from tracereel._analysis.diff.call_graph import CallGraph
from tracereel._analysis.diff.cause import Kind, Reason
from tracereel._analysis.diff.site_kinds import SiteKind

#: A wrapper passes on all its calls and all their time, give or take this share.
_WRAPPER_TOLERANCE = 0.25
_FEWER_CALLS = (Kind.CALLS_LESS, Kind.IMPORTS)


class Reasons:
    def __init__(self, graph: CallGraph, found: Attribution) -> None:
        self._graph, self._found = graph, found
        sites = np.where(found.begins_at_callee, graph.callees, graph.callers)
        weights = found.passed_down * np.sign(found.in_calls[sites])
        rows = np.flatnonzero((found.begins_at_caller | found.begins_at_callee) & (weights > 0))
        rows = rows[np.argsort(weights[rows], kind="stable")]  # So that the heaviest stays.
        #: By the site where a change in a count begins: the pair that has most of its cost.
        self.blamed_pairs = dict(zip(sites[rows].tolist(), rows.tolist(), strict=True))
        is_rise = found.passed_down > graph.total_costs.noise[graph.callees]
        rows = np.flatnonzero(found.begins_at_caller & is_rise & (weights < 0))
        rows = rows[np.argsort(found.passed_down[rows], kind="stable")]
        #: By a site whose calls cost less in all: the pair whose added calls cost the most.
        self._rising_pairs = dict(zip(sites[rows].tolist(), rows.tolist(), strict=True))

    def of(self, site: int) -> list[Reason]:
        reasons = self._net_reasons(site)
        if site not in self._rising_pairs or reasons[-1].kind not in _FEWER_CALLS:
            return reasons
        # The calls that it added can fail the gate, though those that it dropped cost more.
        pair, fall = self._rising_pairs[site], reasons.pop()
        rise = self._calls_of(pair, self._found.passed_down[pair])
        return [*reasons, fall._replace(change=fall.change - rise.change), rise]

    def _net_reasons(self, site: int) -> list[Reason]:
        graph = self._graph
        in_itself, in_calls = self._found.in_itself[site], self._found.in_calls[site]
        change = in_itself + in_calls
        if self._is_on_one_side(site):
            return [self._new_or_gone(site, change)]
        if graph.is_by_count:
            return [self._calls(site, change) if in_calls else self._own_count(site, change)]
        itself = Reason(Kind.RAN_LONGER if in_itself > 0 else Kind.RAN_SHORTER, in_itself)
        if not in_calls:
            return [itself]
        if abs(in_itself) <= min(abs(in_calls), graph.self_costs.noise[site]):
            return [self._calls(site, change)]
        if abs(in_calls) <= min(abs(in_itself), graph.self_costs.noise[site]):
            return [itself._replace(change=change)]
        return [itself, self._calls(site, in_calls)]

    def spread(self, site: int, change: float) -> list[Reason]:
        """For a site whose change begins nowhere beyond noise."""
        graph = self._graph
        if self._is_on_one_side(site):
            return [self._new_or_gone(site, change)]
        if graph.is_by_count:
            return [own_count(graph, site, change)]
        # It may have taken calls over from another caller, which leaves the callee as it was.
        rows = np.flatnonzero((graph.callers == site) & (graph.pair_counts.delta * change > 0))
        counts = graph.pair_counts.at(rows)
        added_share = np.abs(counts.delta) / np.maximum(counts.old, counts.new)
        shares = added_share * graph.pair_costs.delta[rows] / change
        if len(rows) and shares.max() >= 0.5:
            return [self._calls_of(int(rows[shares.argmax()]), change)]
        return [Reason(Kind.SPREAD, change)]

    def _is_on_one_side(self, site: int) -> bool:
        graph = self._graph
        return not (graph.is_uncounted[site] or (graph.counts.old[site] and graph.counts.new[site]))

    def _new_or_gone(self, site: int, change: float) -> Reason:
        return Reason(Kind.NEW if self._graph.counts.new[site] else Kind.GONE, change)

    def _own_count(self, site: int, change: float) -> Reason:
        if np.sum(self._graph.hosts == site) > 1:
            return Reason(Kind.CALLS_MORE if change > 0 else Kind.CALLS_LESS, change)
        return own_count(self._graph, site, change)

    def _calls(self, site: int, change: float) -> Reason:
        pair = self.blamed_pairs[site]
        if self._found.begins_at_callee[pair]:
            return own_count(self._graph, site, change)
        return self._calls_of(pair, change)

    def _calls_of(self, pair: int, change: float) -> Reason:
        graph, counts, wrapped = self._graph, self._graph.pair_counts, self._behind_wrapper(pair)
        if graph.kinds[graph.callees[pair]] == SiteKind.IMPORTER:
            return Reason(Kind.IMPORTS, change)
        # Others may use the wrapper too, or the cause may call other functions through it.
        counted = min(pair, wrapped, key=lambda row: abs(counts.delta[row]))
        calls = round(counts.old[counted]), round(counts.new[counted])
        kind = Kind.CALLS_MORE if counts.delta[pair] > 0 else Kind.CALLS_LESS
        callee = graph.callees[wrapped]
        is_known = not (graph.is_uncounted | graph.has_uncounted_caller)[graph.callees[counted]]
        return Reason(kind, change, graph.places[callee], calls if is_known else None)

    def _behind_wrapper(self, pair: int) -> int:
        """A decorator's inner function tells nobody what was called. Gives the pair that does."""
        graph, costs, added = (
            self._graph,
            self._graph.pair_costs.delta,
            self._graph.pair_counts.delta,
        )
        if ".<locals>." not in graph.places[graph.callees[pair]]["name"]:
            return pair
        rows = np.flatnonzero(graph.callers == graph.callees[pair])
        is_as_often = np.abs(added[rows] / added[pair] - 1) < _WRAPPER_TOLERANCE
        inner_cost = costs[pair] - added[pair] if graph.is_by_count else costs[pair]
        is_as_long = np.abs(costs[rows] - inner_cost) < _WRAPPER_TOLERANCE * abs(inner_cost)
        rows = rows[is_as_often & is_as_long]
        return int(rows[np.abs(added[rows] - added[pair]).argmin()]) if len(rows) else pair


def own_count(graph: CallGraph, site: int, change: float) -> Reason:
    """That the site ran more or less often, with no caller to blame."""
    if graph.is_uncounted[site]:
        return Reason(Kind.RAN_LONGER if change > 0 else Kind.RAN_SHORTER, change)
    old, new = round(graph.counts.old[site]), round(graph.counts.new[site])
    if not old or not new:
        return Reason(Kind.NEW if new else Kind.GONE, change)
    return Reason(Kind.RAN_MORE if new > old else Kind.RAN_LESS, change, None, (old, new))
