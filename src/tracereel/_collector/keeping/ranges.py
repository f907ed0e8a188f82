"""The time ranges whose detail is kept."""

import bisect
import itertools
from array import array

from tracereel._model.rows import TimeRange

# The calls of a hot function would otherwise each have a range of their own.
_SHORTEST_GAP_NS = 20_000
# A thread's events can come a round after those of the others.
_REMEMBERED_NS = 2_000_000_000


class KeptRanges:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []

    def add(self, start_ns: int, end_ns: int) -> None:
        first = bisect.bisect_left(self._ends, start_ns - _SHORTEST_GAP_NS)
        stop = bisect.bisect_right(self._starts, end_ns + _SHORTEST_GAP_NS)
        self._starts[first:stop] = [min([start_ns, *self._starts[first:stop]])]
        self._ends[first:stop] = [max([end_ns, *self._ends[first:stop]])]

    def touch(self, start_ns: int, end_ns: int) -> bool:
        index = bisect.bisect_left(self._ends, start_ns)
        return index < len(self._ends) and self._starts[index] <= end_ns

    def between(self, start_ns: int, end_ns: int) -> list[TimeRange]:
        """Their parts that lie in this time range."""
        cut = ((max(start, start_ns), min(end, end_ns)) for start, end in self._pairs())
        return [(start, end) for start, end in cut if start < end]

    def as_array(self) -> "array[int]":
        return array("q", itertools.chain.from_iterable(self._pairs()))

    def forget_before(self, time_ns: int) -> None:
        """The latest of the old ones stays: what is still to end touches it if it touches any."""
        old = bisect.bisect_left(self._ends, time_ns - _REMEMBERED_NS)
        del self._starts[: max(0, old - 1)], self._ends[: max(0, old - 1)]

    def _pairs(self) -> "zip[TimeRange]":
        return zip(self._starts, self._ends, strict=True)
