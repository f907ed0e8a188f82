"""Choosing the sites where a change begins, and folding every other change under one of them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tracereel._analysis.diff.attribution import attribute
from tracereel._analysis.diff.call_graph import CallGraph
from tracereel._analysis.diff.cause import Cause, Kind, Role
from tracereel._analysis.diff.merging import merge_causes
from tracereel._analysis.diff.reach import A_TRACE, MOST_SOURCES, RISE_AND_FALL, Flows, Reached
from tracereel._analysis.diff.reasons import Reasons
from tracereel._analysis.diff.site_kinds import SiteKind
from tracereel._model.columns import NumpyArray

#: A change of many small amounts is put down to the deepest site that has this share of it.
_NEARLY_ALL = 0.75
#: A site that a cause makes run more often is no cause itself, under this share of that one.
_OWN_ECHO, _LIBRARY_ECHO = 0.01, 0.1
#: A cause fits a site's change if this share of it gets there.
_FITTING_SHARE = 0.25


class _Fold(NamedTuple):
    cause: int
    role: Role
    #: The order within the role.
    rank: float


def find_causes(graph: CallGraph) -> list[Cause]:
    """The largest change first."""
    return sorted(_Search(graph).causes(), key=lambda cause: (-abs(cause.change), cause.site))


class _Search:
    def __init__(self, graph: CallGraph) -> None:
        self._graph, self._found = graph, attribute(graph)
        self._flows = Flows(graph, self._found.passed_down)
        self._reasons = Reasons(graph, self._found)
        self._passed_in, self._deltas_in = (
            np.bincount(graph.callees, each, len(graph.places))
            for each in (self._found.passed_down, graph.pair_costs.delta)
        )
        self._is_hosted = graph.hosts != np.arange(len(graph.hosts))
        #: The change that begins at each cause.
        self._changes = self._beyond_noise()
        self._spread: set[int] = set()
        self._folds: dict[int, _Fold] = {}

    def causes(self) -> list[Cause]:
        graph = self._graph
        self._drop_echoes()
        for sign in RISE_AND_FALL:
            self._add_spread_causes(sign)
        self._fold()
        causes = {}
        for site, change in self._changes.items():
            is_spread = site in self._spread
            reasons = self._reasons.spread(site, change) if is_spread else self._reasons.of(site)
            causes[site] = Cause(site, graph.places[site], graph.is_by_count, reasons)

        def order(site: int) -> tuple[bool, float]:
            """The callee that the cause names comes first."""
            fold = self._folds[site]
            return causes[fold.cause].main_reason.callee is not graph.places[site], fold.rank

        for site in sorted(self._folds.keys() - causes.keys(), key=order):
            causes[self._folds[site].cause].folded[site] = self._folds[site].role
        merged = merge_causes(graph, self._flows, causes)
        self._fold_outweighed(merged)
        return merged

    def _fold_outweighed(self, causes: list[Cause]) -> None:
        """A site that rose in spite of its own improvement belongs to what made it rise."""
        leaders = {site: cause for cause in causes for site in (cause.site, *cause.folded)}
        for cause in causes:
            site, fold = cause.site, self._folds.get(cause.site)
            if not fold or cause.change > 0 or self._graph.directions[site] <= 0:
                continue
            leader = leaders[fold.cause]
            if leader is not cause and all(rise.kind != Kind.RAN_LONGER for rise in cause.rises):
                waits = leader.folded.get(fold.cause) == Role.WAITER
                leader.folded[site] = Role.WAITER if waits else fold.role

    def _beyond_noise(self) -> dict[int, float]:
        graph, in_itself, in_calls = self._graph, self._found.in_itself, self._found.in_calls
        # Calls count if their cost stands out from the callee's noise. The caller's may be greater.
        call_noise = graph.total_costs.noise.copy()
        for site, pair in self._reasons.blamed_pairs.items():
            call_noise[site] = graph.total_costs.noise[graph.callees[pair]]
        # Less than half a call, or half a nanosecond, is an error of rounding.
        self_noise, call_noise = graph.self_costs.noise.clip(0.5), call_noise.clip(0.5)
        changes = in_itself + in_calls
        is_cause = (np.abs(in_itself) > self_noise) | (np.abs(in_calls) > call_noise)
        is_cause |= np.abs(changes) > np.maximum(self_noise, call_noise)
        return {site: changes[site] for site in np.flatnonzero(is_cause).tolist()}

    def _drop_echoes(self) -> None:
        """Added calls take other branches than the old ones, which looks like more small causes."""
        graph, sizes = self._graph, {site: abs(change) for site, change in self._changes.items()}
        count_signs = graph.counts.direction()
        for sign in RISE_AND_FALL:
            in_calls = sign * self._found.in_calls
            sources = [(site, in_calls[site]) for site in self._changes if in_calls[site] > 0]
            for found in self._flows.down_by_count[sign].follow(sources):
                site = found.site
                if found.steps and site in self._changes and count_signs[site] == sign:
                    share = _OWN_ECHO if graph.kinds[site] == SiteKind.OWN else _LIBRARY_ECHO
                    if sizes[site] < share * sizes[found.source]:
                        del self._changes[site]

    def _add_spread_causes(self, sign: int) -> None:
        """Where no cause explains a change, it consists of many that are each within the noise."""
        graph, up, down = self._graph, self._flows.up[sign], self._flows.down[sign]
        deltas = sign * graph.total_costs.delta
        is_left = (graph.directions == sign) & ~self._is_hosted
        is_left[list(self._changes)] = False
        callers, callees = self._reach(sign)
        beneath = np.zeros(len(deltas))
        for site, found in callers.items():
            beneath[site] = sum(each.amount for each in found)
            is_left[site] &= 2 * beneath[site] < deltas[site] and len(found) < MOST_SOURCES
        is_left[[site for site in callees if self._only_ran_more(site, sign)]] = False
        for site in sorted(np.flatnonzero(is_left).tolist(), key=lambda site: -deltas[site]):
            if not is_left[site]:
                continue
            chain = [site]
            while below := [
                callee
                for callee, amount in down.leaving(chain[-1])
                if is_left[callee]
                and min(amount, deltas[callee]) >= _NEARLY_ALL * deltas[site]
                and callee not in chain
            ]:
                chain.append(below[0])
            cause = chain[-1]
            change = max(deltas[cause] - beneath[cause], sign * graph.self_costs.delta[cause])
            self._changes[cause] = sign * change
            self._spread.add(cause)
            is_left[cause] = False
            above = up.take_joined([cause], is_left)
            self._folds |= {s: _Fold(cause, Role.CALLER, rank) for rank, s in enumerate(above)}
            under = down.take_joined([cause, *above], is_left)
            self._folds |= {s: _Fold(cause, Role.CALLEE, -deltas[s]) for s in under}

    def _reach(self, sign: int) -> tuple[dict[int, list[Reached]], dict[int, list[Reached]]]:
        """For each site, the causes under it; and those that make it run more or less often."""
        callers: dict[int, list[Reached]] = defaultdict(list)
        sizes = [(site, sign * change) for site, change in self._changes.items()]
        if not self._graph.is_by_count:  # A callee's count does not change its caller's.
            for found in self._flows.up[sign].follow(each for each in sizes if each[1] > 0):
                callers[found.site].append(found)
        callees: dict[int, list[Reached]] = defaultdict(list)
        sources = ((s, max(A_TRACE, sign * self._found.in_calls[s])) for s in self._changes)
        for found in self._flows.down_by_count[sign].follow(sources):
            callees[found.site].append(found)
        return callers, callees

    def _only_ran_more(self, site: int, sign: int) -> bool:
        """Whether most of its change, if it has any in time, was passed down to it."""
        if self._graph.is_by_count or not self._graph.directions[site]:
            return True
        return bool(2 * sign * self._passed_in[site] >= sign * self._deltas_in[site])

    def _fold(self) -> None:
        graph = self._graph
        signs = np.where(graph.directions, graph.directions, graph.counts.direction())
        ranks: NumpyArray = -np.abs(graph.total_costs.delta)
        for sign in RISE_AND_FALL:
            callers, callees = self._reach(sign)
            for site in np.flatnonzero(signs == sign).tolist():
                is_caller = site in callers and graph.directions[site]
                if site in callees and (self._only_ran_more(site, sign) or not is_caller):
                    fold = _Fold(self._likeliest(callees[site]).source, Role.CALLEE, ranks[site])
                elif is_caller:
                    best = self._likeliest(callers[site])
                    fold = _Fold(best.source, Role.CALLER, best.steps)
                else:
                    continue
                self._folds.setdefault(site, fold)
        for site in np.flatnonzero(self._is_hosted & (signs != 0)).tolist():
            host = int(graph.hosts[site])
            if host in self._changes:
                self._folds[site] = _Fold(host, Role.CALLEE, ranks[site])
            elif host in self._folds:
                self._folds[site] = self._folds[host]
            elif graph.directions[site]:  # Another change in its host makes up for it.
                self._changes[site] = graph.total_costs.delta[site]
                self._spread.add(site)

    def _likeliest(self, reached: list[Reached]) -> Reached:
        """Beyond a function that all use, a cause that fits is likelier than a larger one."""
        most = max(found.amount for found in reached)

        def rank(found: Reached) -> tuple[float, float]:
            size = max(A_TRACE, abs(self._changes[found.source]))
            share = min(1, found.amount / size)
            return found.amount * share if share >= _FITTING_SHARE else 0, size

        return max((found for found in reached if 2 * found.amount >= most), key=rank)
