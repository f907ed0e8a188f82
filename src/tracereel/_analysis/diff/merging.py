"""Leading from causes in libraries to the user's code, where something can be done about them."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tracereel._analysis.diff.call_graph import CallGraph
from tracereel._analysis.diff.cause import Cause, Kind, Reason, Role
from tracereel._analysis.diff.reach import MOST_SOURCES, RISE_AND_FALL, Flows, Reached, Routes
from tracereel._analysis.diff.reasons import own_count
from tracereel._analysis.diff.site_kinds import SiteKind
from tracereel._model.rows import Row

#: So many causes inside one call of a library are one, unless the largest has nearly all.
_FEWEST_IN_LIBRARY, _NEARLY_ALL = 3, 0.75
#: Under this share of its caller's own change, a cause in a library is part of that.
_SIDE_EFFECT = 0.1
#: A place in the library is named from this share of the change on.
_WORTH_NAMING, _MOST_NAMED = 0.25, 2
#: In place of the library's function that own code called.
_IMPORTS = -1


class _Entry(NamedTuple):
    """The call by which a site in a library is reached."""

    #: Own code, or else a site with no caller.
    caller: int
    callee: int


def merge_causes(graph: CallGraph, flows: Flows, causes: dict[int, Cause]) -> list[Cause]:
    """`causes` are by site."""
    merger = _Merger(graph, flows, causes)
    merger.pass_over_dispatchers()
    for sign in RISE_AND_FALL:
        merger.fold_waits(sign)
    merger.join_within_libraries()
    merger.name_added_modules()
    return list(causes.values())


def _sign(cause: Cause) -> int:
    return 1 if cause.change >= 0 else -1


class _Merger:
    def __init__(self, graph: CallGraph, flows: Flows, causes: dict[int, Cause]) -> None:
        self._graph, self._flows, self._causes = graph, flows, causes
        #: How often each site ran with no caller. For a thread's first function, that is threads.
        self._root_counts = np.zeros(len(graph.places))
        is_root = graph.callers < 0
        self._root_counts[graph.callees[is_root]] = np.maximum(*graph.pair_counts[:2])[is_root]
        self._entries = functools.cache(self._find_entries)

    def pass_over_dispatchers(self) -> None:
        """An event loop takes more steps only because the user's coroutines are resumed more."""
        for cause in list(self._causes.values()):
            is_dispatcher = self._graph.kinds[cause.site] in (SiteKind.DISPATCHER, SiteKind.WAIT)
            if is_dispatcher and cause.main_reason.calls:
                down = self._flows.down_by_count[_sign(cause)]
                if own := self._first_own(down.follow([(cause.site, abs(cause.change))])):
                    leader = self._cause_at(own.site)
                    leader.reasons.append(own_count(self._graph, own.site, cause.change))
                    self._absorb(leader, cause, {cause.site: Role.CALLER} | cause.folded)

    def fold_waits(self, sign: int) -> None:
        """A thread that waits for another is slower by what the other is."""
        causes = [cause for cause in self._causes.values() if _sign(cause) == sign]
        waiting = [c for c in causes if self._graph.kinds[c.site] == SiteKind.WAIT]
        if not waiting:
            return
        working = [c for c in causes if self._graph.kinds[c.site] != SiteKind.WAIT]
        working = sorted(working, key=lambda cause: -abs(cause.change))[:MOST_SOURCES]
        roots = [self._root_of(cause) for cause in working]
        for cause in waiting:
            root = self._root_of(cause)
            threads = max(1, self._root_counts[root])
            others = [
                c for c, its in zip(working, roots, strict=True) if its != root or threads > 1
            ]
            # Each of its threads may have waited for all that the others gained.
            if others and 2 * threads * sum(abs(c.change) for c in others) >= abs(cause.change):
                roles = dict.fromkeys([cause.site, *cause.folded], Role.WAITER)
                self._absorb(others[0], cause, roles)

    def join_within_libraries(self) -> None:
        """More input, or a busy disk, shows in many of a library's functions at once."""
        graph = self._graph
        #: By the caller, the function that it called, and the direction.
        inside: dict[tuple[int, int, int], list[Cause]] = defaultdict(list)
        for cause in self._causes.values():
            if graph.kinds[cause.site] == SiteKind.OWN:
                continue
            sign = _sign(cause)
            # On the way down, noise or another change may have cancelled this one.
            entry = self._entries(self._flows.down[sign]).get(cause.site)
            entry = entry or self._entries(self._flows.down_by_cost).get(cause.site)
            if not entry:
                continue
            if graph.kinds[entry.caller] == SiteKind.OWN:
                cause.own_caller = graph.places[entry.caller]
            if cause.own_caller or entry.callee == _IMPORTS:
                inside[entry.caller, entry.callee, sign].append(cause)
        by_size = sorted(inside, key=lambda key: -sum(abs(cause.change) for cause in inside[key]))
        for caller, callee, sign in by_size:
            found = inside[caller, callee, sign]
            found = [c for c in found if c.site != caller and c.site in self._causes]
            found.sort(key=lambda cause: -abs(cause.change))
            sizes = [abs(cause.change) for cause in found]
            is_scattered = len(found) >= _FEWEST_IN_LIBRARY and sizes[0] < _NEARLY_ALL * sum(sizes)
            callers_change = sign * self._causes[caller].change if caller in self._causes else 0
            is_side_effect = sum(sizes) < _SIDE_EFFECT * callers_change
            if found and (callee == _IMPORTS or is_scattered or is_side_effect):
                self._join(caller, callee, found)

    def name_added_modules(self) -> None:
        for cause in self._causes.values():
            for index, reason in enumerate(cause.reasons):
                if reason.kind == Kind.IMPORTS and (
                    added := self._added_module(cause, reason.change)
                ):
                    cause.reasons[index] = reason._replace(mostly_in=(added,))

    def _join(self, caller: int, callee: int, found: list[Cause]) -> None:
        graph, change = self._graph, sum(cause.change for cause in found)
        named = [
            cause.place
            for cause in found[:_MOST_NAMED]
            if abs(cause.change) > _WORTH_NAMING * abs(change)
            and cause.site != callee
            and graph.kinds[cause.site] != SiteKind.IMPORTER
        ]
        leader = self._cause_at(caller)
        if callee == _IMPORTS:
            reason = Reason(Kind.IMPORTS, change, mostly_in=tuple(named))
            # The number of its imports may have changed in the same direction.
            for same in [
                r for r in leader.reasons if r.kind == Kind.IMPORTS and r.change * change > 0
            ]:
                leader.reasons.remove(same)
                reason = Reason(Kind.IMPORTS, reason.change + same.change)
        else:
            reason = Reason(Kind.LIBRARY, change, graph.places[callee], mostly_in=tuple(named))
        above = {r.site for r in self._flows.up_by_cost.follow([(caller, abs(change))])}
        above -= {callee, *np.flatnonzero(graph.kinds == SiteKind.IMPORTER).tolist()}
        leader.reasons.append(reason)
        leader.folded |= {cause.site: Role.CALLEE for cause in found}
        for cause in found:
            roles = {
                site: Role.CALLEE if role == Role.CALLER and site not in above else role
                for site, role in cause.folded.items()
            }
            self._absorb(leader, cause, roles)

    def _added_module(self, cause: Cause, change: float) -> Row | None:
        """The outermost module that only one side loads, if it has much of the change."""
        graph, sites = self._graph, np.array(list(cause.folded), int)
        is_on_one_side = np.minimum(graph.counts.old, graph.counts.new)[sites] == 0
        modules = sites[(graph.kinds[sites] == SiteKind.IMPORT) & is_on_one_side]
        amounts = graph.total_costs.delta[modules] * change
        if graph.is_by_count or not np.any(amounts > _WORTH_NAMING * change**2):
            return None
        return graph.places[int(modules[amounts.argmax()])]

    def _find_entries(self, down: Routes) -> dict[int, _Entry]:
        """By site of a library: the entry by which the most comes down to it."""
        kinds, entries = self._graph.kinds, dict[int, _Entry]()
        starts = np.flatnonzero((kinds == SiteKind.OWN) | (self._root_counts > 0)).tolist()
        for found in down.follow(((site, math.inf) for site in starts), most_sources=1):
            if not found.steps:
                continue
            is_import = kinds[found.site] == SiteKind.IMPORTER
            # Where no own code is above, as under pytest, any import counts as the root's.
            if found.steps == 1 or (is_import and kinds[found.source] != SiteKind.OWN):
                entries[found.site] = _Entry(found.source, _IMPORTS if is_import else found.site)
            else:
                entries[found.site] = entries[found.previous]
        return entries

    def _root_of(self, cause: Cause) -> int:
        source = [(cause.site, abs(cause.change))]
        for routes in (self._flows.up[_sign(cause)], self._flows.up_by_cost):
            for found in routes.follow(source):
                if self._root_counts[found.site]:
                    return found.site
        return cause.site

    def _first_own(self, reached: Iterable[Reached]) -> Reached | None:
        return next((r for r in reached if self._graph.kinds[r.site] == SiteKind.OWN), None)

    def _cause_at(self, site: int) -> Cause:
        if site not in self._causes:
            for cause in self._causes.values():
                cause.folded.pop(site, None)
            self._causes[site] = Cause(site, self._graph.places[site], self._graph.is_by_count)
        return self._causes[site]

    def _absorb(self, leader: Cause, cause: Cause, roles: dict[int, Role]) -> None:
        del self._causes[cause.site]
        leader.folded |= roles
