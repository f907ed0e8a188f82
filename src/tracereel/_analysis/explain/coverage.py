"""How much time a stream of zones covers, where they may overlap."""

import numpy as np

from tracereel._model.columns import NumpyArray, appended

# Beyond this many ranges, the earlier half is added up, and no longer checked for overlaps.
_MOST_RANGES = 1_000_000


class Coverage:
    def __init__(self) -> None:
        self._ranges: NumpyArray = np.zeros((0, 2), np.int64)
        self._earlier_ns = 0

    @property
    def time_ns(self) -> int:
        return self._earlier_ns + int(np.diff(self._ranges).sum())

    def add(self, time_ranges: NumpyArray) -> None:
        """It takes at least one row of a start and an end."""
        ranges = np.concatenate([self._ranges, time_ranges])
        starts, ends = ranges[np.argsort(ranges[:, 0], kind="stable")].T
        reach = np.maximum.accumulate(ends)
        firsts = np.flatnonzero(appended(True, starts[1:] > reach[:-1]))
        lasts = appended(firsts[1:], len(starts)) - 1
        self._ranges = np.column_stack([starts[firsts], reach[lasts]])
        if len(self._ranges) > _MOST_RANGES:
            earlier, self._ranges = np.split(self._ranges, [len(self._ranges) // 2])
            self._earlier_ns += int(np.diff(earlier).sum())
