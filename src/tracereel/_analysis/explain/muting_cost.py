"""The time that recording took before a budget muted a function, and whenever it tried it again.

Calls of those stretches are slower than all others, for no fault of the program's.
"""

import functools
from collections.abc import Iterable

import numpy as np

from tracereel._analysis.muting import MOST_CALL_COST_NS
from tracereel._analysis.stretches import Stretch
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ESTIMATED, ZoneColumns

_CALLS_FOR_EACH_KEPT = 128


class MutingCost:
    def __init__(self, is_muted: NumpyArray) -> None:
        """It takes a flag for each stored site."""
        self._is_muted, self._has_muted = is_muted, bool(is_muted.any())
        self._count = 0
        self._kept = [np.zeros((2, 0), np.int64)]

    def add(self, zones: ZoneColumns) -> None:
        if self._has_muted:
            rows = np.flatnonzero(self._is_muted[zones.site] & (zones.finished != ESTIMATED))
            kept = rows[-self._count % _CALLS_FOR_EACH_KEPT :: _CALLS_FOR_EACH_KEPT]
            self._kept.append(np.array([zones.track[kept], zones.start_ns[kept]], np.int64))
            self._count += len(rows)

    def during(self, stretches: Iterable[Stretch]) -> int:
        """At most, in nanoseconds."""
        tracks, starts = self._by_start
        count = 0
        for track, start_ns, end_ns, _ in stretches if self._count else ():
            first, stop = np.searchsorted(starts, [start_ns, end_ns])
            count += int(np.count_nonzero(tracks[first:stop] == track))
        return count * _CALLS_FOR_EACH_KEPT * MOST_CALL_COST_NS

    @functools.cached_property
    def _by_start(self) -> NumpyArray:
        kept = np.hstack(self._kept)
        return kept[:, np.argsort(kept[1])]
