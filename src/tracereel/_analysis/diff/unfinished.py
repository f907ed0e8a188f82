"""What the ends of the runs mean for a comparison: which were cut short, which hung, which idled.

A service that is ended by a signal, a daemon thread and a pool's worker all wait in their last call
for as long as they are left to. That time says nothing of the code. It is told from a hang by the
other side: a track is idle if the old runs ended in the same stack.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tracereel._analysis.diff import cut_calls
from tracereel._analysis.diff.run_summary import COUNT, OUTER, SELF, TOTAL, OpenStack
from tracereel._analysis.diff.runs import Run, RunSet
from tracereel._model.columns import NumpyArray, appended

#: A call hangs once it has run this many times as long as all calls of its site took in an old run.
_HANG_FACTOR = 2
#: A thread may stand still in any call for a while, as when its interpreter shuts down.
_SHORTEST_HANG_NS = 250_000_000

Names = tuple[str, ...]
#: For each run of a side: its idle stacks, each with the time of its wait that is not judged.
IdleWaits = list[list[tuple[OpenStack, float]]]


class StackInRun(NamedTuple):
    run: Run
    stack: OpenStack


def cut_short(old: RunSet, new: RunSet) -> list[Run]:
    """The new runs that were killed or failed, in a way that is rarer among the old runs."""
    old_codes, new_codes = (
        [run.ending.returncode for run in side.runs if run.ending and run.ending.is_abnormal]
        for side in (old, new)
    )

    def share(codes: list[int | None], side: RunSet, code: int | None) -> float:
        # A death of unknown cause may have been any.
        return sum(None in (code, other) or other == code for other in codes) / len(side.runs)

    worse = {c for c in new_codes if share(new_codes, new, c) > share(old_codes, old, c)}
    return [
        run
        for run in new.runs
        if run.ending and run.ending.is_abnormal and run.ending.returncode in worse
    ]


class OpenStacks:
    """The stacks that the runs of both sides ended in."""

    def __init__(self, old: RunSet, new: RunSet) -> None:
        self._old, self._new = old, new
        self._in_old = {names for run in old.runs for names in _names(run.stacks)}
        in_old = Counter(names for run in old.runs for names in _names(_may_be_idle(run)))
        in_new = {names for run in new.runs for names in _names(_may_be_idle(run))}
        # One old run that hung must not excuse the new ones.
        self._idle = {names for names in in_new if 2 * in_old[names] >= len(old.runs)}
        self._idle -= cut_calls.long_calls(old, new)

    def old_busy_ns(self) -> NumpyArray:
        """Each old run's time in zones, less every wait that may be idle."""
        waits_ns = [
            sum(stack.last_ns for stack in _may_be_idle(run) if stack.sites[-1] >= 0) / run.pace
            for run in self._old.runs
        ]
        return np.asarray(self._old.numbers[:, SELF].sum(1) - waits_ns).clip(0)

    def without_idle_time(self) -> tuple[NumpyArray, NumpyArray]:
        """Each side's `numbers`, less the `unjudged_waits`."""
        if not self._idle and not any(run.cut_calls for run in self._new.runs):
            return self._old.numbers, self._new.numbers
        # The old side keeps its cut calls. Else their callers could seem to have become slower.
        old, new = self._without(
            (self._last_waits()[0], self._with_cut_calls(self._last_waits())[1])
        )
        for run, columns, whole in zip(self._new.runs, new, self._new.finished, strict=True):
            columns -= cut_calls.further_calls(self._old, run, columns, whole[COUNT])
        return old, new

    def unjudged_waits(self) -> tuple[IdleWaits, IdleWaits]:
        """On the old side and on the new: idle tracks' last waits, and parts of cut calls."""
        old, new = self._last_waits()
        if any(run.cut_calls for run in self._new.runs):
            # A capture's last call may be work, which must not pass for time saved.
            old_ns, new_ns = (side[:, SELF] for side in self._without((old, new)))
            savings = (np.median(old_ns, 0) - new_ns).clip(0)
            new = list(map(_less_savings, new, savings))
        return self._with_cut_calls((old, new))

    def _with_cut_calls(self, waits: tuple[IdleWaits, IdleWaits]) -> tuple[IdleWaits, IdleWaits]:
        sides = self._old, self._new
        if any(run.cut_calls for side in sides for run in side.runs):
            self_ns = [side[:, SELF] for side in self._without(waits)]
            for side, other in ((0, 1), (1, 0)):
                gains = self_ns[side] - np.median(self_ns[other], 0)
                for run, found, gains_ns in zip(sides[side].runs, waits[side], gains, strict=True):
                    found += cut_calls.unjudged_times(
                        sides[side], sides[other], run, gains_ns, self._idle
                    )
        return waits

    def _without(self, unjudged: tuple[IdleWaits, IdleWaits]) -> tuple[NumpyArray, NumpyArray]:
        old, new = self._old.numbers.astype(float), self._new.numbers.astype(float)
        for side, waits_by_run in zip((old, new), unjudged, strict=True):
            for columns, waits in zip(side, waits_by_run, strict=True):
                for stack, wait_ns in waits:
                    _subtract_wait(columns, stack, wait_ns)
        return old.clip(0), new.clip(0)

    def _last_waits(self) -> tuple[IdleWaits, IdleWaits]:
        """The last wait of each idle track, on the old side and on the new."""
        new = [[(s, s.last_ns / run.pace) for s in self._idle_in(run)] for run in self._new.runs]
        # Whether a wait finishes just before the end is chance, in a loop that polls or a pool that
        # shuts down. So an old run keeps as much of it as a new run has more in finished calls.
        most_finished = {
            name: max(run.finished_by_name[name] / run.pace for run in self._new.runs)
            for name in {names[-1] for names in self._idle}
        }
        old: IdleWaits = []
        for run in self._old.runs:
            waits = self._idle_waits(run)
            old.append([])
            for stack in self._idle_in(run):
                name = stack.names[-1]
                gain = most_finished[name] - run.finished_by_name[name] / run.pace
                kept = min(1, max(0, gain) / max(1, waits[stack.names]))
                old[-1].append((stack, (1 - kept) * stack.last_ns / run.pace))
        return old, new

    def longer_idle(self, percent: float, floor_ns: int) -> list[StackInRun]:
        """The idle stacks whose wait would be a regression if it were judged."""
        old, new = (list(map(self._idle_waits, side.runs)) for side in (self._old, self._new))
        longer = set()
        runs = [*self._old.runs, *self._new.runs]
        ending = {call.stack.names for run in runs for call in run.cut_calls if call.has_returned}
        for names in self._idle - ending:
            old_ns, new_ns = (np.median([waits[names] for waits in side]) for side in (old, new))
            if new_ns - old_ns > max(floor_ns, old_ns * percent / 100):
                longer.add(names)
        return _ranked(
            StackInRun(run, stack)
            for run in self._new.runs
            for stack in self._idle_in(run)
            if stack.names in longer
        )

    def at_end_of(self, run: Run) -> list[StackInRun]:
        """Where a run was. Idle tracks are left out, unless it has no others."""
        busy = [stack for stack in run.stacks if not self._is_idle(run, stack)]
        return _ranked(StackInRun(run, stack) for stack in busy or run.stacks)

    def busy(self, floor_ns: int) -> list[StackInRun]:
        """The new stacks that are not idle, and whose last call is longer than noise."""
        return _ranked(
            StackInRun(run, stack)
            for run in self._new.runs
            for stack in run.stacks
            if stack.last_ns / run.pace > floor_ns and not self._is_idle(run, stack)
        )

    def hangs(self, percent: float, floor_ns: int) -> list[StackInRun]:
        """New calls that no old run ended in, and that ran far longer than in any old run.

        Neither a median nor a count would show them. Each stack ends with the call that hung.
        """
        # A site that `match` leaves out is -1. Like a new one, it has no time to compare with.
        longest_ns = appended(self._old.numbers[:, OUTER].max(0), 0).astype(float)
        longest_ns[longest_ns == 0] = np.inf
        longest_ns[:-1][cut_calls.seen_only_in_part(self._old)] = np.inf
        factor = max(_HANG_FACTOR, 1 + percent / 100)
        found = []
        for run in self._new.runs:
            for stack in run.stacks:
                # Any of a call's callers may tell: it may be new itself, or one that all use.
                limits_ns = factor * np.minimum.accumulate(longest_ns[stack.sites])
                limits_ns = run.pace * limits_ns.clip(max(floor_ns, _SHORTEST_HANG_NS))
                if stack.names not in self._in_old and stack.last_ns > limits_ns[-1]:
                    found.append(StackInRun(run, stack))
                    continue
                # A loop that retries for ever is never long in its innermost call.
                depths = np.flatnonzero(stack.lengths_ns > limits_ns)
                if len(depths) and depths[-1] >= self._depth_shared_with_old(stack):
                    found.append(StackInRun(run, stack.down_to(depths[-1])))
        return _ranked(found)

    def children_cut_short(self, is_faster: NumpyArray) -> list[StackInRun]:
        """Children that ended in a call which looks faster, and which no old run ended in."""
        return _ranked(
            StackInRun(run, stack)
            for run in self._new.runs
            for stack in run.stacks
            if stack.is_childs_main_thread
            and appended(is_faster, False)[stack.sites[self._depth_shared_with_old(stack) :]].any()
        )

    def _depth_shared_with_old(self, stack: OpenStack) -> int:
        """How many of its outer calls some old run ended in too."""

        def shared(names: Names) -> int:
            return sum(takewhile(bool, map(operator.eq, names, stack.names)))

        return max(map(shared, self._in_old), default=0)

    def _is_idle(self, run: Run, stack: OpenStack) -> bool:
        return stack.names in self._idle and not _ended_by_itself(run, stack)

    def _idle_in(self, run: Run) -> list[OpenStack]:
        return [stack for stack in run.stacks if self._is_idle(run, stack)]

    def _idle_waits(self, run: Run) -> dict[Names, float]:
        """The last wait of each idle stack, added up over the tracks that ended in it."""
        waits: dict[Names, float] = defaultdict(float)
        for stack in self._idle_in(run):
            waits[stack.names] += stack.last_ns / run.pace
        return waits


def _less_savings(
    waits: list[tuple[OpenStack, float]], savings_ns: NumpyArray
) -> list[tuple[OpenStack, float]]:
    savings_ns, shorter = appended(savings_ns, 0), []
    for stack, wait_ns in waits:
        kept_ns = min(wait_ns, savings_ns[stack.sites[-1]])
        savings_ns[stack.sites[-1]] -= kept_ns
        shorter.append((stack, wait_ns - kept_ns))
    return shorter


def _subtract_wait(columns: NumpyArray, stack: OpenStack, wait_ns: float) -> None:
    sites = stack.sites[stack.sites >= 0]
    if stack.sites[-1] >= 0:
        columns[SELF, stack.sites[-1]] -= wait_ns
    np.subtract.at(columns[TOTAL], sites, wait_ns)
    columns[OUTER, np.unique(sites)] -= wait_ns


def _ended_by_itself(run: Run, stack: OpenStack) -> bool:
    """Whether it is a main thread that left by `os._exit`, or that nothing is known to have ended.

    Such a thread did not wait to be ended, so it is never idle.
    """
    if not stack.is_main_thread or run.ending is None:
        return stack.is_main_thread
    return not run.ending.is_clean and run.ending.returncode == 0


def _may_be_idle(run: Run) -> list[OpenStack]:
    return [stack for stack in run.stacks if not _ended_by_itself(run, stack)]


def _names(stacks: Iterable[OpenStack]) -> set[Names]:
    return {stack.names for stack in stacks}


def _ranked(stacks: Iterable[StackInRun]) -> list[StackInRun]:
    """The distinct stacks: the main thread's, those of children's main threads, then by length."""

    def rank(found: StackInRun) -> tuple[bool, bool, int]:
        stack = found.stack
        return not stack.is_main_thread, not stack.is_childs_main_thread, -stack.last_ns

    distinct: dict[Names, StackInRun] = {}
    for found in sorted(stacks, key=rank):
        distinct.setdefault(found.stack.names, found)
    return list(distinct.values())
