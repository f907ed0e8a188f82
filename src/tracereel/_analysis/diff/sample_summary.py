"""What a comparison needs of one run's samples, with how far chance may have moved each time.

A thread is sampled once in each interval. So a time is uncertain only where the thread enters or
leaves the function: each run of samples in it adds the square of one sample's weight to its
variance. A long call is thus exact to a sample or two, and scattered ones vary as a count does.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.diff.matching import bare_name
from tracereel._analysis.diff.run_summary import (
    COUNT,
    OUTER,
    SELF,
    TOTAL,
    RunSummary,
    SamplingVariance,
    ending_of,
    keep_only_last_waits,
    open_stacks,
    sites_to_keep,
)
from tracereel._analysis.diff.site_kinds import site_kinds
from tracereel._analysis.diff.without_idle import SamplesWithoutIdle
from tracereel._analysis.ranking import Ranking
from tracereel._analysis.sampling import sampling_notes
from tracereel._analysis.stats._site_totals import SiteTotals
from tracereel._analysis.stats.site_stats import columns_of
from tracereel._columnar._call_pairs import CallPairs
from tracereel._columnar.call_pairs import finished_pairs
from tracereel._columnar.keys import FunctionKeys
from tracereel._columnar.sampled_calls import Stretches, stretches
from tracereel._model.columns import NumpyArray, appended, zone_columns
from tracereel._model.earlier_calls import still_running
from tracereel._model.source import EARLIEST, Source
from tracereel._model.wrapper import unwrapped


def summarise_samples(ranking: Ranking, is_mine: bool, whole: Source) -> RunSummary:
    """Samples tell no number of calls, so the count of every sampled function is 1."""
    source, keys = SamplesWithoutIdle(whole), FunctionKeys(ranking.by)
    totals, call_pairs, chance, last_waits = SiteTotals(), CallPairs(), _Chance(), _LastWaits()
    for found in stretches([source], keys):
        zones = found.zones(found.weights_ns)
        totals.add(zones)
        call_pairs.add(zones)
        chance.add(found, keys.matching(ranking.pattern))
        last_waits.add(found)
    sampled = len(keys)
    kinds = site_kinds(source, keys, is_mine or source.has_idle_site)
    times, numbers = columns_of(totals, keys), np.zeros((4, len(keys)), np.int64)
    numbers[SELF], numbers[[TOTAL, OUTER]] = times["self_ns"], times["outer_ns"]
    numbers[COUNT, :sampled] = 1
    kept, matched, positions = sites_to_keep(numbers, keys.matching(ranking.pattern))
    pairs = finished_pairs(call_pairs)
    pairs[:, :2] = positions[pairs[:, :2]]

    places = pa.table(keys.columns(np.arange(len(keys)))).to_pylist()
    names = [bare_name(**place) for place in places]
    unfinished = last_waits.as_unfinished_zones(source, numbers[SELF])
    finished = numbers.copy()
    np.subtract.at(finished[SELF], unfinished[2], unfinished[3])
    finished_by_name = Counter[str]()
    for name, self_ns in zip(names, finished[SELF].clip(0).tolist(), strict=True):
        finished_by_name[name] += self_ns
    start, end = source.time_range() or (0, 0)
    tracks = source.table("tracks").to_pylist()
    return RunSummary(
        pa.table(keys.columns(kept)),
        matched,
        kinds[kept],
        numbers[:, kept],
        finished[:, kept].clip(0),
        pairs,
        finished_by_name,
        list(open_stacks(tracks, unfinished, places, names, positions, matched)),
        end - start,
        source.idle_ns,
        source.row_count("losses") > 0,
        ending_of(source),
        why_no_samples=None if sampled else sampling_notes(whole).why_none,
        variance=chance.variance(numbers[OUTER], kept),
    )


class _Chance:
    def __init__(self) -> None:
        #: By key, the variances of self and of total time.
        self._sums = np.zeros((2, 0))
        self._of_matched = 0.0
        self._samples = self._weight_ns = 0

    def add(self, found: Stretches, is_matched: NumpyArray) -> None:
        squares, key_count = (found.weights_ns / found.counts) ** 2, len(is_matched)
        self._sums = np.pad(self._sums, [(0, 0), (0, key_count - self._sums.shape[1])])
        has_stack = found.innermost >= 0
        entries = has_stack & (np.diff(found.innermost, prepend=-1) != 0)
        entered = found.keys[found.innermost[entries]]
        self._sums[0] += np.bincount(entered, squares[entries], key_count)
        self._sums[1] += np.bincount(found.keys, squares[found.first_rows], key_count)
        counts = appended(is_matched[found.keys], False)[found.innermost]
        follows_one = appended(False, counts[:-1] & (np.diff(found.tracks) == 0))
        self._of_matched += squares[counts & ~follows_one].sum()
        self._samples += int(found.counts.sum())
        self._weight_ns += int(found.weights_ns.sum())

    def variance(self, outer_ns: NumpyArray, kept: NumpyArray) -> SamplingVariance:
        weight_ns = self._weight_ns / max(1, self._samples)
        own, total = self._sums[:, kept]
        # A recursion has several stretches in one sample.
        total = np.minimum(total, outer_ns[kept] * weight_ns)
        return SamplingVariance(np.array([own, total]), self._of_matched, weight_ns**2)


class _LastWaits:
    """The stack in which each track waited at its last sample."""

    def __init__(self) -> None:
        #: By track: that sample's moment, and its keys, outermost first, or none if it ran.
        self._last: dict[int, tuple[int, list[int]]] = {}

    def add(self, found: Stretches) -> None:
        for row in np.flatnonzero(np.diff(found.tracks, append=-2)).tolist():
            track, moment = int(found.tracks[row]), int(found.ts_ns[row])
            if moment >= self._last.get(track, (EARLIEST,))[0]:
                first, stop = np.searchsorted(found.last_rows, [row, row + 1])
                stack = found.keys[first:stop][::-1].tolist() if found.is_waiting[row] else []
                self._last[track] = moment, stack

    def as_unfinished_zones(self, source: Source, self_ns: NumpyArray) -> NumpyArray:
        """Those of the tracks that never ended, in the columns that `open_stacks` takes.

        How long a track had been in its last call is known from its zones.
        """
        calls = np.hstack([np.zeros((5, 0), np.int64), *_unfinished_zones(source)])
        if calls.size:
            keep_only_last_waits(calls, unwrapped(source))
        tracks, _, _, last_ns, _ = calls[:, np.argsort(calls[1], kind="stable")]
        rows = []
        for track, wait_ns in dict(zip(tracks.tolist(), last_ns.tolist(), strict=True)).items():
            _, stack = self._last.get(track, (0, []))
            for depth, key in enumerate(stack):
                length = min(wait_ns, self_ns[stack[-1]])
                rows.append((track, depth, key, length if depth == len(stack) - 1 else 0, length))
        return np.array(rows, np.int64).reshape(-1, 5).T


def _unfinished_zones(source: Source) -> Iterator[NumpyArray]:
    for zones in map(zone_columns, still_running(source)):
        yield np.array([zones.track, zones.depth, zones.site, zones.self_ns, zones.dur_ns])
