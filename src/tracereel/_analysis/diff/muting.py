"""What a budget's muting changes between runs, which must not pass for a change of the program.

A site that any run muted has no whole count. Its times, and its callers' self times, are
estimates. And a run in which it was recorded has the cost of that in its times.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracereel._analysis.diff.run_summary import COLUMNS, COUNT, OUTER, SELF, TOTAL
from tracereel._analysis.muting import MOST_CALL_COST_NS
from tracereel._columnar._call_pairs import COLUMNS as PAIR_COLUMNS
from tracereel._model.columns import NumpyArray, appended

_CALLER, _CALLEE, _COUNT, _ALL_CALLS = (
    PAIR_COLUMNS.index(name) for name in ("caller", "callee", "count", "all_calls")
)
#: A noise floor that no change exceeds.
_UNKNOWN = 2.0**61
_DEEPEST_MUTED_CALLS = 50


class MutedSide(NamedTuple):
    """The old runs, or the new ones."""

    #: By run, column and site, with the counts as they were recorded.
    numbers: NumpyArray
    #: For each run:
    pairs: Sequence[NumpyArray]
    #: The time that one sample stands for: 0 if nothing was muted, and None without samples.
    sample_ns: Sequence[int | None]


class Muting:
    """All arrays are by site, with those that `match` leaves out."""

    def __init__(self, is_muted: NumpyArray, is_uncounted: NumpyArray, *sides: MutedSide) -> None:
        self.is_muted = is_muted
        #: Also those whose calls are all recorded, but may be shown or not for the muting.
        self.is_uncounted = is_uncounted
        self._sides = sides
        #: Each side's median of the recorded calls.
        self.recorded_counts = [np.median(side.numbers[:, COUNT], 0) for side in sides]

    def noise_floors(self, sampling_errors: float) -> NumpyArray:
        """What the muting may explain: by column and site, and in a last column for them all."""
        floors = np.zeros((len(COLUMNS), len(self.is_muted) + 1))
        if not self.is_muted.any():
            return floors
        old, new = (np.median(side.numbers, 0) for side in self._sides)
        added_ns = (self._calls(self._sides[1]) - self._calls(self._sides[0])) * MOST_CALL_COST_NS
        middle = np.maximum(0, (old + new) / 2)  # Totals that disagree can give a negative time.
        variances = sum(self._variances(side, middle) for side in self._sides)
        is_estimated = np.array([self._is_caller() | self.is_uncounted, self.is_uncounted])
        errors = np.minimum(_UNKNOWN, sampling_errors * np.sqrt(variances)) * is_estimated
        # Recording only ever adds time, so it explains no change in the other direction.
        costs = np.abs(added_ns) * (added_ns * (new - old)[[SELF, OUTER]] > 0)
        floors[[SELF, OUTER], :-1] = errors + costs
        floors[TOTAL] = floors[OUTER]
        floors[SELF, -1] = max(0, np.sum(new[COUNT] - old[COUNT], where=self.is_muted))
        floors[SELF, -1] *= MOST_CALL_COST_NS
        return floors

    def _is_caller(self) -> NumpyArray:
        found = np.zeros(len(self.is_muted) + 1, np.bool_)
        for pairs in (pairs for side in self._sides for pairs in side.pairs):
            found[pairs[self.is_uncounted[pairs[:, _CALLEE]], _CALLER]] = True
        return found[:-1]

    def _calls(self, side: MutedSide) -> NumpyArray:
        """The recorded calls that slowed each site's self time and its total, and may be muted."""
        size, found = len(self.is_muted), []
        for numbers, pairs in zip(side.numbers, side.pairs, strict=True):
            callers, callees = pairs[:, _CALLER] + 1, pairs[:, _CALLEE]
            counts = pairs[:, _COUNT] * self.is_muted[callees]
            own = np.bincount(callers, counts, size + 1)[1:] + np.bincount(callees, counts, size)
            # A recursion has its inner calls once for each level, as its total time does.
            once = numbers[OUTER] / numbers[TOTAL].clip(1)
            inside = np.bincount(callees, pairs[:, _ALL_CALLS], size) * once
            found.append([own, inside * self._holds_muted(pairs)])
        return np.asarray(np.median(found, 0))

    def _holds_muted(self, pairs: NumpyArray) -> NumpyArray:
        found = appended(self.is_muted, False)
        while len(new := pairs[found[pairs[:, _CALLEE]] & ~found[pairs[:, _CALLER]], _CALLER]):
            found[new] = True
        return found[:-1]

    @staticmethod
    def _variances(side: MutedSide, usual: NumpyArray) -> NumpyArray:
        """Of the side's self times and totals, if samples had to tell them."""
        times = usual[[SELF, OUTER]]
        if None in side.sample_ns:
            return np.full(times.shape, np.inf)
        sample_ns = float(np.mean(side.sample_ns))  # type: ignore[arg-type]
        # Samples only divide a time that is known, so a site that has all of it is exact.
        rest = (1 - times / max(1, usual[SELF].sum())).clip(0)
        return np.asarray(sample_ns * (times * rest + sample_ns) / len(side.sample_ns))


def with_steady_rates(
    is_uncounted: NumpyArray,
    pair_ids: tuple[NumpyArray, NumpyArray],
    costs: NumpyArray,
    counts: NumpyArray,
) -> tuple[NumpyArray, NumpyArray]:
    """Counts by run and site, and by run and pair, as if muted calls grew only with their callers.

    `costs` are by pair, and tell how a site's calls are shared among its callers.
    """
    callers, callees = pair_ids
    size = len(is_uncounted)
    shares, most = caller_shares(callees, costs), np.where(is_uncounted, 1, counts.max(0).clip(1))
    counts = np.where(is_uncounted, 1.0, counts)
    for run in counts:
        for _ in range(_DEEPEST_MUTED_CALLS):
            growth = appended(run / most, 1)
            run[is_uncounted] = np.bincount(callees, shares * growth[callers], size)[is_uncounted]
    counts = counts.round(6)  # Else what is left of the first guess would be a change.
    return counts, counts[:, callees] * shares


def caller_shares(callees: NumpyArray, costs: NumpyArray) -> NumpyArray:
    """By pair: its share of its callee's cost."""
    return np.asarray((costs + 1) / np.bincount(callees, costs + 1)[callees])
