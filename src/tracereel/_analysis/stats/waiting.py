"""Splitting each site's time into working and waiting, by the threads' context switches."""

from collections.abc import Iterable

import numpy as np

from tracereel._analysis.stats._waiting import Timelines
from tracereel._analysis.stats.outer_times import OuterTimes
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import ArrayOf, to_numpy
from tracereel._model.source import EARLIEST, Source

COLUMNS = ("on_cpu_ns", "off_cpu_ns")
UNKNOWN = -1


def cpu_times(
    sources: Iterable[Source], keys: SiteKeys, counts_recursion_once: bool
) -> dict[str, ArrayOf[np.int64]]:
    """The COLUMNS for each key. `keys` must have seen these sources' zones already.

    A key that has no zone on a track whose switches are known gets UNKNOWN.
    """
    totals = np.zeros((len(keys), 3), np.int64)
    without_recursion = [OuterTimes() for _ in COLUMNS if counts_recursion_once]
    for source in sources:
        timelines, first_track = _timelines(source), keys.track_count
        for zones in keys.zones([source]):
            times_of_zones = np.zeros((len(COLUMNS), zones.rows), np.int64)
            timelines.add(zones, first_track, totals, times_of_zones)
            for outer, lengths in zip(without_recursion, times_of_zones, strict=False):
                outer.add(zones._replace(dur_ns=lengths))
    counts, *times = totals.T
    if counts_recursion_once:
        times = [outer.by_key(len(keys)) for outer in without_recursion]
    return {n: np.where(counts, t, UNKNOWN) for n, t in zip(COLUMNS, times, strict=True)}


def _timelines(source: Source) -> Timelines:
    names = ["track", "start_ns", "dur_ns"]
    batches = [np.zeros((3, 0), np.int64)]
    for batch in source.batches("switches"):
        batches.append(np.array([to_numpy(c) for c in batch.select(names).drop_null().columns]))
    switches = np.concatenate(batches, axis=1)
    del batches  # They may be large.
    kinds = source.table("tracks")["kind"].to_pylist()
    order = np.lexsort((switches[1], switches[0]))
    order = order[(switches[0, order] >= 0) & (switches[0, order] < len(kinds))]
    tracks, starts, lengths = (column[order] for column in switches)
    # A task waits while its thread runs others, so the thread's switches say little about it.
    is_followed = np.array([kind == "thread" for kind in kinds], np.bool_)
    is_followed[tracks] = True
    if (since := source.checked_metadata.kept_since_ns) is None:
        since = EARLIEST
    return Timelines(since, is_followed, tracks.astype(np.int32), starts, starts + lengths)
