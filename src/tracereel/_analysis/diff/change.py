"""The one rule by which runs are compared: each side's median, and the noise around it."""

from typing import NamedTuple

import numpy as np

from tracereel._model.columns import NumpyArray

# A median's standard error is near its runs' interquartile range over the root of their number.
_STANDARD_ERRORS = 3


class Change(NamedTuple):
    """Arrays of any one shape: the two sides' medians, and the most that noise explains."""

    old: NumpyArray
    new: NumpyArray
    noise: NumpyArray

    def rose(self, percent: float = 0) -> NumpyArray:
        return self.new - self.old > np.maximum(self.noise, self.old * percent / 100)

    def fell(self) -> NumpyArray:
        return self.old - self.new > self.noise

    @property
    def delta(self) -> NumpyArray:
        return np.asarray(self.new - self.old)

    def direction(self) -> NumpyArray:
        """1 for a rise beyond noise, -1 for such a fall, and else 0."""
        return np.asarray(self.rose().astype(int) - self.fell())

    def swapped(self) -> "Change":
        return Change(self.new, self.old, self.noise)

    def at(self, index: int | NumpyArray) -> "Change":
        return Change(self.old[index], self.new[index], self.noise[index])


def compare(old: NumpyArray, new: NumpyArray, floors: NumpyArray | int) -> Change:
    """Reduce the first axis, of runs. A side with one run is taken to vary as the other does."""
    old_spread = _spread(old if len(old) > 1 else new)
    new_spread = _spread(new if len(new) > 1 else old)
    error = np.sqrt(old_spread**2 / len(old) + new_spread**2 / len(new))
    noise = np.maximum(floors, _STANDARD_ERRORS * error)
    return Change(np.median(old, 0), np.median(new, 0), noise)


def _spread(runs: NumpyArray) -> NumpyArray:
    if len(runs) == 1:
        return np.zeros(runs.shape[1:])
    return np.asarray(np.ptp(np.percentile(runs, [25, 75], axis=0), axis=0))
