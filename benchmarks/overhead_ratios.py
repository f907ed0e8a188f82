"""Ratios of times with their intervals, from the turns of neighbouring processes."""

import random
import statistics
from typing import NamedTuple

_RESAMPLINGS = 400


class Ratio(NamedTuple):
    value: float
    #: What it might as well have been, by a bootstrap.
    resampled: list[float]

    def interval(self):
        cuts = statistics.quantiles(self.resampled, n=40)
        return cuts[0], cuts[-1]

    def __str__(self):
        low, high = self.interval()
        digits = 2 if self.value >= 1.2 else 3
        return f"{self.value:.{digits}f} ±{(high - low) / 2:.{digits}f}"


def ratio_of(pairs):
    """`pairs` has a list for each pair of processes, with (untraced, traced) for each round.

    It is a ratio of sums. A median would hide a cost that comes in bursts, as a budget's does.
    """

    def of_sums(chosen):
        sums = ([sum(side) for side in zip(*rounds, strict=True)] for rounds in chosen)
        return statistics.geometric_mean(traced / untraced for untraced, traced in sums)

    def resample():
        chosen = random.choices(pairs, k=len(pairs))
        return [random.choices(rounds, k=len(rounds)) for rounds in chosen]

    return Ratio(of_sums(pairs), [of_sums(resample()) for _ in range(_RESAMPLINGS)])


def combine(ratios, how=statistics.geometric_mean):
    resampled = zip(*(ratio.resampled for ratio in ratios), strict=True)
    return Ratio(how([ratio.value for ratio in ratios]), [how(values) for values in resampled])
