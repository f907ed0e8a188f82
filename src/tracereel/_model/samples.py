"""Reading batches of `samples`: what nulls stand for, cutting rows in time, and stacks as arrays.

A row may stand for several samples, whose moments are evenly spread from `ts_ns` to `last_ns`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, appended, filter_rows, take, to_arrow, to_numpy
from tracereel._model.rows import Row, TimeRange
from tracereel._model.schemas import with_columns
from tracereel._model.source import Source, times_of
from tracereel._model.wrapper import unwrapped

#: The category of the sites of C, C++ and Rust functions in a recording's stacks.
NATIVE = "native"


def is_native_frame(site: Row) -> bool:
    """A mark that C code makes has the same category, and is told apart by having a line."""
    return site["category"] == NATIVE and site["line"] is None


def counts_of(samples: pa.RecordBatch) -> NumpyArray:
    """How many samples each row stands for."""
    return to_numpy(samples["count"], 1).clip(min=1)


def weights_of(samples: pa.RecordBatch, interval_ns: int = 0) -> NumpyArray:
    """The time that each row stands for. Where that is not stated, `interval_ns` a sample."""
    stated = to_numpy(samples["weight_ns"], -1)
    return np.where(stated < 0, counts_of(samples) * interval_ns, stated)


def is_at_a_switch(samples: pa.RecordBatch) -> NumpyArray:
    """Tracy takes a sample at each context switch. It stands for no time, so no report has it."""
    return np.where(to_numpy(samples["waiting"], False), ~has_weight(samples), False)


def has_weight(samples: pa.RecordBatch) -> NumpyArray:
    return to_numpy(samples["weight_ns"].is_valid())


def weighed_samples(source: Source) -> Iterator[pa.RecordBatch]:
    """The samples that stand for some time, each with a weight. Older files state none."""
    interval_ns = 0
    for batch in source.batches("samples"):
        if batch["weight_ns"].null_count:
            interval_ns = interval_ns or usual_interval_ns(source)
            batch = filter_rows(batch, ~is_at_a_switch(batch))
            batch = with_columns(batch, weight_ns=to_arrow(weights_of(batch, interval_ns)))
        if len(batch):
            yield batch


def usual_interval_ns(part: Source) -> int:
    """What a sample without a weight stands for. It is the same in every part of a trace."""
    source = unwrapped(part)
    if period_ns := source.checked_metadata.sampling_period_ns:
        return period_ns
    for batch in source.batches("samples"):
        gaps = gaps_of(filter_rows(batch, ~has_weight(batch) & ~is_at_a_switch(batch)))
        if gaps.any():
            return int(np.median(gaps[gaps > 0]))
    return 1  # Nothing tells the times, but the shares are right.


def gaps_of(samples: pa.RecordBatch) -> NumpyArray:
    """The times from each row to the next of its track."""
    tracks, moments = to_numpy(samples["track"], -1), to_numpy(samples["ts_ns"], 0)
    order = np.lexsort((moments, tracks))
    gaps: NumpyArray = np.diff(moments[order])[np.diff(tracks[order]) == 0]
    return gaps


def reasons_of(samples: pa.RecordBatch) -> tuple[NumpyArray, list[str | None]]:
    """For each row, the position of its `reason` in the list."""
    if samples["reason"].null_count == len(samples):
        return np.zeros(len(samples), np.int32), [None]
    encoded = samples["reason"].dictionary_encode(null_encoding="encode")
    return to_numpy(encoded.indices), encoded.dictionary.to_pylist()


def has_reason(samples: pa.RecordBatch, *reasons: str) -> NumpyArray:
    """For each row, whether it waited for one of these."""
    numbers, known = reasons_of(samples)
    return np.array([reason in reasons for reason in known], np.bool_).take(numbers)


def waits_for_mutex(samples: pa.RecordBatch) -> NumpyArray:
    """The other waits for a `lock` are waits to be notified, as for a queue or a thread's end."""
    return np.where(to_numpy(samples["lock"].is_valid()), has_reason(samples, "lock"), False)


def waits_for_outside(samples: pa.RecordBatch) -> NumpyArray:
    """Whether a thread waited for something to happen, and not for its turn to go on."""
    return has_reason(samples, "lock", "io", "sleep", "other") & ~waits_for_mutex(samples)


def cut_to_range(samples: pa.RecordBatch, window: TimeRange) -> pa.RecordBatch:
    """The samples whose moments are in a time range, which excludes its end."""
    rows = np.arange(len(samples))
    return cut_rows(samples, rows, np.full(len(rows), window[0]), np.full(len(rows), window[1]))


def cut_rows(
    samples: pa.RecordBatch, rows: NumpyArray, starts: NumpyArray, ends: NumpyArray
) -> pa.RecordBatch:
    """Each of these rows, cut to a time range of its own. A row may be asked for several times.

    Those with no moment in their range are left out. The pieces of a row add up to it exactly.
    """
    first_ns, last_ns = (times[rows] for times in times_of(samples))
    moments = _Moments(first_ns, last_ns, counts_of(samples)[rows])
    first, stop = moments.count_before(starts), moments.count_before(ends)
    kept = np.flatnonzero(stop > first)
    samples = take(samples, rows[kept])
    first, stop, moments = first[kept], stop[kept], _Moments(*(c[kept] for c in moments))
    if np.array_equal(stop - first, moments.counts):
        return samples
    weights = to_numpy(samples["weight_ns"], -1)
    part = _share(weights, stop, moments.counts) - _share(weights, first, moments.counts)
    return with_columns(
        samples,
        ts_ns=to_arrow(moments.at(first)),
        last_ns=to_arrow(moments.at(stop - 1)),
        count=to_arrow(stop - first),
        weight_ns=to_arrow(part, weights >= 0),
    )


class _Moments(NamedTuple):
    first_ns: NumpyArray
    last_ns: NumpyArray
    counts: NumpyArray

    def at(self, index: NumpyArray) -> NumpyArray:
        gaps = np.maximum(1, self.counts - 1)
        moments: NumpyArray = self.first_ns + _share(self.last_ns - self.first_ns, index, gaps)
        return moments

    def count_before(self, times: NumpyArray) -> NumpyArray:
        inside = times.clip(self.first_ns, self.last_ns)
        fraction = (inside - self.first_ns) / np.maximum(1, self.last_ns - self.first_ns)
        # The nearest moment is the first that is not too early, or else the one after it is.
        nearest = np.rint(fraction * (self.counts - 1)).astype(np.int64)
        return np.where(times > self.last_ns, self.counts, nearest + (self.at(nearest) < inside))


def _share(whole: NumpyArray, part: NumpyArray, parts: NumpyArray) -> NumpyArray:
    """`whole * part // parts`, whose product alone might not fit."""
    share: NumpyArray = whole // parts * part + whole % parts * part // parts
    return share


class Stacks(NamedTuple):
    """The stacks of a batch of `samples` or `stacks`, end to end, each innermost first."""

    #: Row i has the frames from offsets[i] up to offsets[i + 1]. The first is 0.
    offsets: NumpyArray
    sites: NumpyArray
    #: Each frame's running line. 0 if it has none, or if the trace leaves that to its site.
    lines: NumpyArray

    @property
    def depths(self) -> NumpyArray:
        return np.diff(self.offsets)

    @property
    def rows(self) -> NumpyArray:
        """For each frame, the row that it belongs to."""
        return np.repeat(np.arange(len(self.offsets) - 1), self.depths)

    def innermost(self, is_wanted: NumpyArray) -> NumpyArray:
        """For each row, the index of the first of its frames that is wanted, or -1."""
        wanted = appended(np.flatnonzero(is_wanted), len(self.sites))
        found = wanted[np.searchsorted(wanted, self.offsets[:-1])]
        return np.where(found < self.offsets[1:], found, -1)

    def outermost(self, is_wanted: NumpyArray) -> NumpyArray:
        """For each row, the index of the last of its frames that is wanted, or -1."""
        wanted = appended(-1, np.flatnonzero(is_wanted))
        found = wanted[np.searchsorted(wanted, self.offsets[1:]) - 1]
        return np.where(found >= self.offsets[:-1], found, -1)

    def only(self, is_kept: NumpyArray) -> "Stacks":
        """The same rows, with only some of their frames."""
        offsets = appended(0, np.cumsum(is_kept))[self.offsets]
        return Stacks(offsets, self.sites[is_kept], self.lines[is_kept])

    def among(self, site_count: int) -> "Stacks":
        """Without the frames whose sites are not defined, as in a damaged file."""
        is_known = (self.sites >= 0) & (self.sites < site_count)
        return self if is_known.all() else self.only(is_known)


def stacks_of(batch: pa.RecordBatch) -> Stacks:
    """A null stack is empty. Lines count only where there is one for each frame."""
    depths, sites = _flatten(batch["stack"])
    line_counts, stated = _flatten(batch["lines"])
    if np.array_equal(depths, line_counts):
        lines = stated
    else:
        fits, lines = depths == line_counts, np.zeros(len(sites), np.int32)
        lines[np.repeat(fits, depths)] = stated[np.repeat(fits, line_counts)]
    return Stacks(appended(0, np.cumsum(depths)), sites, lines)


def with_stacks(batch: pa.RecordBatch, stacks: Stacks) -> pa.RecordBatch:
    """The batch with other stacks. If it had no lines, it still has none."""
    offsets = to_arrow(stacks.offsets.astype(np.int32))

    def as_lists(values: NumpyArray) -> pa.Array:
        return pa.ListArray.from_arrays(offsets, to_arrow(values.astype(np.int32, copy=False)))

    if batch["lines"].null_count == len(batch):
        return with_columns(batch, stack=as_lists(stacks.sites))
    return with_columns(batch, stack=as_lists(stacks.sites), lines=as_lists(stacks.lines))


def _flatten(lists: pa.Array) -> tuple[NumpyArray, NumpyArray]:
    """The length of each list, and all their numbers."""
    if lists.null_count == len(lists):
        return np.zeros(len(lists), np.int32), np.zeros(0, np.int32)
    if lists.null_count:
        return to_numpy(lists.value_lengths(), 0), to_numpy(lists.flatten(), -1)
    offsets = to_numpy(lists.offsets)
    return np.diff(offsets), to_numpy(lists.values, -1)[offsets[0] : offsets[-1]]


class SiteLines:
    """Tells where stacks were in their source code. It takes the table `sites`."""

    def __init__(self, sites: pa.Table) -> None:
        rows = sites.select(["category", "line"]).to_pylist()
        self.is_native = np.array(list(map(is_native_frame, rows)), np.bool_)
        self._lines = np.array([row["line"] or 0 for row in rows], np.int64)

    def running(self, batch: pa.RecordBatch) -> Stacks:
        """The batch's stacks. In a row without `lines`, as Tracy's are, each site is one line."""
        stacks = stacks_of(batch).among(len(self._lines))
        if not batch["lines"].null_count:
            return stacks
        is_unstated = np.repeat(to_numpy(batch["lines"].is_null()), stacks.depths)
        return stacks._replace(lines=np.where(is_unstated, self._lines[stacks.sites], stacks.lines))

    def innermost(self, stacks: Stacks) -> tuple[NumpyArray, NumpyArray]:
        """For each row, the site and line of its innermost frame that is not native.

        A stack of native frames alone gives the innermost of those, and an empty one -1 and 0.
        """
        frames = stacks.innermost(~self.is_native[stacks.sites])
        frames = np.where((frames < 0) & (stacks.depths > 0), stacks.offsets[:-1], frames)
        return appended(stacks.sites, -1)[frames], appended(stacks.lines, 0)[frames]
