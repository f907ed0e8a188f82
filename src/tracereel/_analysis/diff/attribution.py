"""How much of a change begins at each site.

The change in what a caller spends in a callee has two parts. One comes from the number of calls,
and is *passed down*: the callee and all that it calls merely ran more often. The rest begins in the
callee or below it. So what begins at a site is the change in its self cost, plus what it passes
down, less what is passed down to it. Over all sites, that adds up to the whole change.
"""

from typing import NamedTuple

import numpy as np

from tracereel._analysis.diff.call_graph import CallGraph
from tracereel._analysis.diff.change import Change
from tracereel._analysis.diff.site_kinds import SiteKind
from tracereel._model.columns import NumpyArray, appended

#: The added calls need not cost what the others do. With N times the calls, a cost of up to
#: N ** 1.5 times is all put down to their number: 2.8 times for 2, and 1,000 times for 100.
_LEEWAY = 1.5
#: Calls only moved to another caller if a site's count changed by less than this share of them.
_MOVED = 0.1
#: A caller calls more often if its calls grew by this much more than it did itself.
_HIGHER_RATE = 1.02
_LARGE_SHARE = 0.25
#: Each round takes a change one call further. Only a cycle of calls can use them all up.
_MOST_ROUNDS = 200


class Attribution(NamedTuple):
    """Costs are signed: an improvement is negative."""

    #: By pair: what the number of its calls explains.
    passed_down: NumpyArray
    #: By pair: whether that begins at its caller, which makes more or fewer such calls in a turn.
    begins_at_caller: NumpyArray
    #: By pair: whether that begins at its callee, which has no caller, or is new or gone.
    begins_at_callee: NumpyArray
    #: By site: what begins in its own code, and what begins with a number of calls.
    in_itself: NumpyArray
    in_calls: NumpyArray


def attribute(graph: CallGraph) -> Attribution:
    # A site's self cost is treated as one more pair, whose callee is the spare site -1.
    sites = np.arange(len(graph.places))
    callers = appended(graph.callers, sites)
    callees = appended(graph.callees, np.full(len(sites), -1))
    counts = Change(*map(np.append, graph.pair_counts, graph.counts))
    costs = Change(*map(np.append, graph.pair_costs, graph.self_costs))
    pairs = _Pairs(callers, callees, len(sites))

    may_pass = (counts.delta != 0) & ~appended(_has_moved(graph), False)[callees]
    deepening = appended(_deepening(graph), 1)[callees]
    rise = pairs.explained_rise(may_pass, counts, costs, deepening)
    fall = pairs.explained_rise(may_pass, counts.swapped(), costs.swapped(), 1 / deepening)
    if graph.is_by_count:  # The added calls count, even if they make fewer calls than the others.
        rise = np.maximum(rise, counts.delta * may_pass)
        fall = np.maximum(fall, -counts.delta * may_pass)
    at_callee = _begins_at_callee(graph)
    is_handed_on = ~appended(at_callee, np.zeros(len(sites), bool))
    passed = pairs.without_surplus(rise - fall, is_handed_on)
    net = pairs.by_caller(passed * is_handed_on) - pairs.by_callee(passed * is_handed_on)
    net, passed, passed_to_self = net[:-1], passed[: len(at_callee)], passed[len(at_callee) :]

    # In a recursion the rate says nothing: the caller runs more often because of these very calls.
    begins_much = np.abs(net) > _LARGE_SHARE * np.abs(graph.total_costs.delta)
    at_caller = _has_other_rate(graph, np.sign(passed)) | begins_much[graph.callers]
    at_caller &= (graph.pair_counts.direction() * passed > 0) & ~at_callee
    begun = np.where(at_callee, graph.callees, graph.callers)
    in_calls = np.zeros(len(sites))
    for sign in (1, -1):
        rows = (at_caller | at_callee) & (sign * passed > 0)
        most = np.bincount(begun[rows], sign * passed[rows], len(sites))
        # All that a site passes down begins there, if it came in by a pair that begins there.
        in_calls += sign * np.minimum((sign * net).clip(0), most)
    # What is left of `net` is noise, unless the site's self cost took more than was passed to it.
    left = (net - in_calls).clip(np.minimum(0, passed_to_self), np.maximum(0, passed_to_self))
    in_itself = graph.self_costs.delta - passed_to_self + left
    return Attribution(passed, at_caller, at_callee, in_itself, in_calls)


class _Pairs(NamedTuple):
    """Sums by site have one more item, for the site -1."""

    callers: NumpyArray
    callees: NumpyArray
    site_count: int

    def by_caller(self, values: NumpyArray) -> NumpyArray:
        return np.roll(np.bincount(self.callers + 1, values, self.site_count + 1), -1)

    def by_callee(self, values: NumpyArray) -> NumpyArray:
        return np.roll(np.bincount(self.callees + 1, values, self.site_count + 1), -1)

    def only(self, rows: NumpyArray) -> "_Pairs":
        return _Pairs(self.callers[rows], self.callees[rows], self.site_count)

    def explained_rise(
        self, may_pass: NumpyArray, counts: Change, costs: Change, deepening: NumpyArray
    ) -> NumpyArray:
        """How much of each pair's rise in cost is due to more calls, its own or its caller's."""
        old_totals = self.by_callee(costs.old)
        count_growth = _ratio(self.by_callee(counts.new), self.by_callee(counts.old))
        rows = np.flatnonzero(may_pass & (costs.delta > 0))
        risen, old, rise = self.only(rows), costs.old[rows], costs.delta[rows]
        growth = _ratio(counts.new[rows], counts.old[rows])
        needed = (_ratio(old + rise, old) / deepening[rows].clip(1)) ** (1 / _LEEWAY)
        at_old_cost = np.minimum(rise, old * (growth.clip(1, 2**40) - 1))
        is_explained = (growth >= needed) & (growth > 1)
        # A count may say little, as that of a generator, which is called for each item. So the
        # growth of its caller counts too.
        for _ in range(_MOST_ROUNDS):
            explained = np.where(is_explained, rise, at_old_cost)
            passed_in = risen.by_callee(explained)
            site_growth = np.maximum(count_growth, _ratio(old_totals + passed_in, old_totals))
            site_growth[passed_in == 0] = site_growth[-1] = 0
            is_added = (site_growth[risen.callers] >= needed) & ~is_explained
            if not is_added.any():
                break
            is_explained |= is_added
        everywhere = np.zeros(len(may_pass))
        everywhere[rows] = explained
        return everywhere

    def without_surplus(self, passed: NumpyArray, is_handed_on: NumpyArray) -> NumpyArray:
        """No more is passed down to a site than it can use or pass on. The rest begins below it."""
        rows = np.flatnonzero((passed != 0) & is_handed_on)
        active, amounts = self.only(rows), passed[rows]
        negligible = max(0.01, np.abs(amounts[active.callees < 0]).sum() * 1e-6)
        for _ in range(_MOST_ROUNDS):
            surplus = active.by_callee(amounts) - active.by_caller(amounts)
            surplus[-1] = 0
            has_its_sign = surplus[active.callees] * amounts > 0
            shares = _ratio(np.abs(surplus), active.by_callee(np.abs(amounts) * has_its_sign))
            taken = amounts * has_its_sign * shares.clip(max=1)[active.callees]
            amounts = amounts - taken
            if np.abs(taken).sum() < negligible:
                break
        passed = passed.copy()
        passed[rows] = amounts
        return passed


def _ratio(new: NumpyArray, old: NumpyArray) -> NumpyArray:
    """It is infinite for what is new, and 1 for what neither side has."""
    return np.asarray(np.divide(new, old, out=np.where(new > 0, np.inf, 1), where=old > 0))


def _deepening(graph: CallGraph) -> NumpyArray:
    """By site: by what factor its recursion grew deeper, which swells the cost of its pairs."""
    count, costs, totals = len(graph.places), graph.pair_costs, graph.total_costs
    if graph.is_by_count:
        return np.ones(count)
    old, new = (
        (np.bincount(graph.callees, pairs, count) / total.clip(1)).clip(1)
        for pairs, total in ((costs.old, totals.old), (costs.new, totals.new))
    )
    return np.asarray(new / old)


def _has_moved(graph: CallGraph) -> NumpyArray:
    """By site: whether it lost about as many calls from some callers as it gained from others."""
    deltas, count = graph.pair_counts.delta, len(graph.places)
    net, gross = (np.bincount(graph.callees, each, count) for each in (deltas, np.abs(deltas)))
    return np.asarray(np.abs(net) < _MOVED * gross)


def _begins_at_callee(graph: CallGraph) -> NumpyArray:
    """A new or gone function of the user's is the place to look, unless a loop calls it."""
    callers, callees, counts = graph.callers, graph.callees, graph.counts
    fewer, more = np.minimum(counts.old, counts.new), np.maximum(counts.old, counts.new)
    is_on_one_side = (fewer == 0) & np.isin(graph.kinds, (SiteKind.OWN, SiteKind.IMPORT))
    has_steady_caller = ((more < 2 * fewer) & (graph.kinds != SiteKind.IMPORTER))[callers]
    is_one_step = np.abs(graph.pair_counts.delta) <= more[callers]
    # Where muted calls lie between, nobody can tell which caller makes more of them.
    has_no_known_caller = (graph.has_uncounted_caller & ~graph.is_uncounted)[callees]
    has_no_known_caller &= _has_other_rate(graph, np.sign(graph.pair_counts.delta))
    is_new_or_gone = is_on_one_side[callees] & ~graph.is_uncounted[callees]
    is_new_or_gone &= has_steady_caller & is_one_step
    return np.asarray((callers < 0) | is_new_or_gone | has_no_known_caller)


def _has_other_rate(graph: CallGraph, signs: NumpyArray) -> NumpyArray:
    """By pair: whether its count moved that way, by more than its caller's explains."""
    counts, pair_counts = graph.counts, graph.pair_counts
    # What a caller that is new or gone calls, it calls more or less than the other side does.
    is_on_both = ((counts.old > 0) & (counts.new > 0))[graph.callers]
    growth = np.where(is_on_both, _ratio(counts.new, counts.old)[graph.callers], 1)
    margin = np.where(growth == 1, 1, _HIGHER_RATE)
    expected = pair_counts.old * growth
    return np.where(
        signs > 0, pair_counts.new > expected * margin, pair_counts.new * margin < expected
    )
