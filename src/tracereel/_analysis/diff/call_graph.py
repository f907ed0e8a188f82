"""Who calls whom on both sides, in the measure that is judged: time, or the number of calls."""

import re
from typing import NamedTuple

import numpy as np

from tracereel._analysis.diff.change import Change, compare
from tracereel._analysis.diff.muting import caller_shares, with_steady_rates
from tracereel._analysis.diff.run_summary import COUNT, OUTER, SELF
from tracereel._analysis.diff.runs import MatchedRuns, Run
from tracereel._analysis.diff.unfinished import IdleWaits
from tracereel._columnar._call_pairs import COLUMNS as PAIR_COLUMNS
from tracereel._model.columns import NumpyArray, appended
from tracereel._model.rows import Row

_COMPREHENSION = re.compile(r"(.+?)(?:\.<locals>)?(?:\.<(?:listcomp|setcomp|dictcomp|genexpr)>)+")
_CALLER, _CALLEE, _COUNT, _TOTAL, _ALL_CALLS = (
    PAIR_COLUMNS.index(name) for name in ("caller", "callee", "count", "total_ns", "all_calls")
)


class CallGraph(NamedTuple):
    """A cost is a time or a number of calls. Sites that `match` leaves out are here too."""

    is_by_count: bool
    # By site:
    places: list[Row]
    kinds: NumpyArray
    #: The function that a comprehension is written in, which has its costs and makes its calls.
    #: Any other site is its own host.
    hosts: NumpyArray
    counts: Change
    self_costs: Change
    #: With recursion counted once.
    total_costs: Change
    #: 1 if the cost in the site's row rose beyond noise, -1 if it fell, and else 0.
    directions: NumpyArray
    # By pair of a caller, which is -1 for none, and a callee:
    callers: NumpyArray
    callees: NumpyArray
    pair_counts: Change
    #: With all that ran inside those calls.
    pair_costs: Change
    #: By site. Muting has spoiled the count of the first, and how it splits by caller for both.
    is_uncounted: NumpyArray
    has_uncounted_caller: NumpyArray


def call_graph(
    runs: MatchedRuns, idle_waits: tuple[IdleWaits, IdleWaits], is_by_count: bool, floor_ns: int
) -> CallGraph:
    sides = runs.old, runs.new
    site_count = len(runs.all_places)
    ids = np.unique(np.concatenate([_pair_ids(run) for side in sides for run in side.runs]))
    numbers = [side.all_numbers.astype(float) for side in sides]
    pairs = [np.array([_by_pair(run, ids, is_by_count) for run in side.runs]) for side in sides]
    if runs.of == "samples":  # They tell no number of calls, so none may seem to have changed.
        pairs[0][:, 0] = pairs[1][:, 0] = 1
    is_uncounted, has_uncounted_caller = runs.muting.is_uncounted, np.zeros(site_count, np.bool_)
    all_callers, all_callees = _split(ids)
    has_uncounted_caller[all_callees[appended(is_uncounted, False)[all_callers]]] = True
    if is_uncounted.any():
        _replace_muted_counts(is_uncounted, has_uncounted_caller, ids, numbers, pairs, is_by_count)
    if not is_by_count:
        for side in range(2):
            _take_out(idle_waits[side], numbers[side], pairs[side][:, 1], ids)

    floors, _ = runs.noise_floors(floor_ns)
    self_column, total_column = (COUNT, COUNT) if is_by_count else (SELF, OUTER)

    def of_sites(column: int) -> Change:
        return compare(numbers[0][:, column], numbers[1][:, column], floors[column])

    total_costs = of_sites(total_column)
    directions = total_costs.direction()
    directions = np.where(directions, directions, of_sites(self_column).direction())

    callers, callees = _split(ids)
    hosts = _hosts(runs.all_places, callers, callees)
    self_costs = (_summed(side[:, self_column], hosts, site_count) for side in numbers)
    host_floors = floors[self_column].copy()
    np.maximum.at(host_floors, hosts, floors[self_column])
    is_kept = hosts[callees] == callees
    hosted_ids = _joined(appended(hosts, -1)[callers], callees)[is_kept]
    ids, positions = np.unique(hosted_ids, return_inverse=True)
    old, new = (_summed(side[..., is_kept], positions, len(ids)) for side in pairs)
    by_pair = compare(old, new, floors[[COUNT, total_column]][:, _split(ids)[1]])
    return CallGraph(
        is_by_count,
        runs.all_places,
        np.array(runs.kinds),
        hosts,
        of_sites(COUNT),
        compare(next(self_costs), next(self_costs), host_floors),
        total_costs,
        directions,
        *_split(ids),
        by_pair.at(0),
        by_pair.at(1),
        is_uncounted,
        has_uncounted_caller,
    )


def _replace_muted_counts(
    is_uncounted: NumpyArray,
    has_uncounted_caller: NumpyArray,
    ids: NumpyArray,
    numbers: list[NumpyArray],
    pairs: list[NumpyArray],
    is_by_count: bool,
) -> None:
    """With counts that do not depend on what was muted when. Both lists are by side."""
    callees, old_runs = _split(ids)[1], len(numbers[0])
    costs = np.concatenate(pairs)[:, 0 if is_by_count else 1].sum(0)
    counts = np.concatenate(numbers)[:, COUNT]
    if is_by_count:  # What is not counted must not seem to change.
        counts, shares = np.where(is_uncounted, 1, counts), caller_shares(callees, costs)
        pair_counts = counts[:, callees] * shares
    else:
        counts, pair_counts = with_steady_rates(is_uncounted, _split(ids), costs, counts)
    is_replaced = (is_uncounted | has_uncounted_caller)[callees]
    for side, runs in enumerate((slice(old_runs), slice(old_runs, None))):
        numbers[side][:, COUNT] = counts[runs]
        pairs[side][:, 0, is_replaced] = pair_counts[runs][:, is_replaced]
        if is_by_count:  # The calls inside a call have the muted ones among them.
            pairs[side][:, 1] = pairs[side][:, 0]


def _joined(callers: NumpyArray, callees: NumpyArray) -> NumpyArray:
    return np.asarray((callers.astype(np.int64) + 1) << 32 | callees)


def _split(ids: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    return (ids >> 32) - 1, ids & 0xFFFFFFFF


def _pair_ids(run: Run) -> NumpyArray:
    return _joined(run.pairs[:, _CALLER], run.pairs[:, _CALLEE])


def _summed(values: NumpyArray, groups: NumpyArray, count: int) -> NumpyArray:
    """Adds up along the last axis."""
    rows = values.reshape(np.prod(values.shape[:-1], dtype=int), len(groups))
    sums = [np.bincount(groups, row, count) for row in rows]
    return np.reshape(sums, (*values.shape[:-1], count))


def _by_pair(run: Run, ids: NumpyArray, is_by_count: bool) -> NumpyArray:
    """The run's count and cost for each of `ids`."""
    costs = run.pairs[:, _ALL_CALLS] if is_by_count else run.pairs[:, _TOTAL] / run.pace
    positions = np.searchsorted(ids, _pair_ids(run))
    return _summed(np.array([run.pairs[:, _COUNT], costs]), positions, len(ids))


def _take_out(
    idle_waits: IdleWaits, numbers: NumpyArray, pair_costs: NumpyArray, ids: NumpyArray
) -> None:
    """Subtract each idle track's last wait from the calls that it was in."""
    for run, waits in enumerate(idle_waits):
        for stack, wait_ns in waits:
            sites = stack.all_sites
            numbers[run, SELF, sites[-1]] -= wait_ns
            numbers[run, OUTER, np.unique(sites)] -= wait_ns
            wanted = _joined(appended(-1, sites[:-1]), sites)
            positions = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
            np.subtract.at(pair_costs[run], positions[ids[positions] == wanted], wait_ns)
    np.maximum(numbers, 0, out=numbers)
    np.maximum(pair_costs, 0, out=pair_costs)


def _hosts(places: list[Row], callers: NumpyArray, callees: NumpyArray) -> NumpyArray:
    """A comprehension that others call too, as they may a generator, stays its own host."""
    host_names = {
        site: found[1]
        for site, place in enumerate(places)
        if place["name"].endswith(">") and (found := _COMPREHENSION.fullmatch(place["name"]))
    }
    callers_of: dict[int, set[int]] = {site: set() for site in host_names}
    rows = np.isin(callees, list(host_names))
    for caller, callee in zip(callers[rows].tolist(), callees[rows].tolist(), strict=True):
        callers_of[callee].add(caller)
    hosts = np.arange(len(places))
    # The shorter name is that of the outer one of two nested comprehensions.
    for site in sorted(host_names, key=lambda site: len(places[site]["name"])):
        host, *others = {int(hosts[c]) if c >= 0 else -1 for c in callers_of[site]} or {-1}
        if not others and host >= 0 and places[host]["name"] == host_names[site]:
            hosts[site] = host
    return hosts
