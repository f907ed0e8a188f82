"""Which part of a run has its detail in the trace."""

from collections import Counter
from contextlib import suppress
from typing import TypedDict

import numpy as np

from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.rows import KEPT_OF_A_LONG_ONE_NS, Row, TimeRange
from tracereel._model.source import EARLIEST, Source, times_of
from tracereel._util.units import parse_duration
from tracereel._util.wording import counted, duration

# A handler's caller begins just before its request does.
_NEARLY_ALL = 0.9


class Kept(TypedDict):
    """`info --format json` prints it as it is."""

    #: How many time ranges have their detail, and their length in all.
    ranges: int
    dur_ns: int
    #: By table, how many rows are only in totals.
    left_out: dict[str, int]


class KeptRanges:
    """The table `kept_ranges`, in order, and with those that touch joined."""

    def __init__(self, source: Source) -> None:
        pieces = [np.stack(times_of(batch)) for batch in source.batches("kept_ranges")]
        times = np.hstack([np.zeros((2, 0), np.int64), *pieces])
        starts, ends = times[:, np.argsort(times[0])]
        reach = np.maximum.accumulate(ends)
        is_first = appended(True, starts[1:] > reach[:-1])[: len(starts)]
        self.starts, self.ends = starts[is_first], reach[np.roll(is_first, -1)]

    def hold(self, starts: NumpyArray, lengths: NumpyArray) -> NumpyArray:
        """For each of these time ranges, whether it was kept, but perhaps for its very edges.

        Of a very long one only the start is kept, which has the calls that it waited in.
        """
        return self.shares_of(starts, lengths.clip(max=KEPT_OF_A_LONG_ONE_NS)) >= _NEARLY_ALL

    def shares_of(self, starts: NumpyArray, lengths: NumpyArray) -> NumpyArray:
        """How much of each of these time ranges was kept, from 0 to 1."""
        lengths = lengths.clip(1)
        return np.asarray(
            (self._time_before(starts + lengths) - self._time_before(starts)) / lengths
        )

    def gaps(self, whole: TimeRange) -> list[TimeRange]:
        """The time ranges that were not kept."""
        starts, ends = appended(whole[0], self.ends), appended(self.starts, whole[1])
        pairs = zip(starts.clip(*whole).tolist(), ends.clip(*whole).tolist(), strict=True)
        return [(start, end) for start, end in pairs if start < end]

    def _time_before(self, times: NumpyArray) -> NumpyArray:
        begun = np.searchsorted(self.starts, times, "right")
        unreached_ns = (appended(EARLIEST, self.ends)[begun].clip(times, None)) - times
        return np.asarray(appended(0, np.cumsum(self.ends - self.starts))[begun] - unreached_ns)


def keep_slow_ns(source: Source) -> int | None:
    """The time that `--keep-slow` was given."""
    given = source.checked_metadata.options.get("keep_slow")
    with suppress(UsageError):  # A file's options may hold anything.
        return parse_duration(given) if isinstance(given, str | int) else None
    return None


def slow_requests(source: Source) -> list[Row]:
    """Those that ended after that time or more, the longest first."""
    least_ns, found = keep_slow_ns(source), []
    for batch in source.batches("requests") if least_ns else ():
        starts, ends = times_of(batch)
        slow = np.flatnonzero(ends - starts >= least_ns).tolist()
        found += [row for number in slow for row in batch.slice(number, 1).to_pylist()]
    return sorted((row for row in found if row["finished"]), key=lambda row: -row["dur_ns"])


def what_is_kept(source: Source) -> Kept | None:
    """None for a trace that was recorded in full."""
    if not source.checked_metadata.keeps_slow:
        return None
    ranges, left_out = KeptRanges(source), Counter[str]()
    for batch in source.batches("left_out_zones"):
        left_out["zones"] += int(to_numpy(batch["count"]).sum())
    for batch in source.batches("left_out_rows"):
        for table, count in zip(batch["kind"].to_pylist(), batch["count"].to_pylist(), strict=True):
            left_out[table] += count
    dur_ns = int((ranges.ends - ranges.starts).sum())
    return {"ranges": len(ranges.starts), "dur_ns": dur_ns, "left_out": dict(left_out)}


def describe_kept(kept: Kept, whole: TimeRange | None) -> str:
    start_ns, end_ns = whole or (0, 0)
    ranges, kept_ns = counted(kept["ranges"], "time range"), min(kept["dur_ns"], end_ns - start_ns)
    return f"the detail of {ranges}, {duration(kept_ns)} of {duration(end_ns - start_ns)}"
