"""A trace's samples in little memory, and which zones there were at each one's moment."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out.coverage import KeptRanges
from tracereel._analysis.rooting import is_function
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.rows import Row, TimeRange, ZoneColumns
from tracereel._model.samples import counts_of, stacks_of, weights_of
from tracereel._model.source import Source, times_of
from tracereel._util.ids import Interner

# A stack is read a moment after its time, when other calls have followed a short one.
_NEARBY_NS = 250_000


class Surroundings(NamedTuple):
    """The zones at a sample's moment that its stack does not tell of."""

    #: The site of each running zone of a muted function.
    running: tuple[int, ...] = ()
    #: The muted functions that were being recorded just then.
    nearby: frozenset[int] = frozenset()
    #: The depth and the site of each running zone that has no frame, such as a mark.
    marks: tuple[tuple[int, int], ...] = ()


class SampledMoments:
    """The arrays of samples are sorted by track and time."""

    def __init__(self, samples: Iterable[pa.RecordBatch], sites: list[Row]) -> None:
        # By site:
        self.is_muted = np.array([bool(site["muted"]) for site in sites], np.bool_)
        self._has_no_frame = np.array([not is_function(site) for site in sites], np.bool_)
        self.has_zones = np.zeros(len(sites), np.bool_)
        stacks = Interner[tuple[int, ...]]()
        rows = np.hstack([np.zeros((7, 0), np.int64), *(self._rows(b, stacks) for b in samples)])
        rows = rows[:, np.lexsort(rows[1::-1])]
        self.tracks, self.first_ns, self.last_ns, self.weights_ns, self.stack_ids = rows[:5]
        self._counts, is_waiting = rows[5:]
        #: Each distinct stack, outermost first.
        self.stacks = list(stacks)
        self._has_no_frame[list(set().union(*self.stacks))] = False
        self.is_last_wait = self._last_waits(is_waiting > 0)
        # One number sorts by track and by time, which may take 63 bits but has only so many ranks.
        moments = self.first_ns + (self.last_ns - self.first_ns) // 2
        self._times = np.unique(moments)
        self._keys = np.maximum.accumulate(self._key(self.tracks, moments))
        self.is_left_out = np.zeros(len(moments), np.bool_)
        self._running: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._nearby: dict[int, set[int]] = defaultdict(set)

    def add(self, zones: ZoneColumns) -> None:
        self.has_zones[zones.site] = True
        rows = np.flatnonzero((self.is_muted | self._has_no_frame)[zones.site])
        tracks, sites, starts = zones.track[rows], zones.site[rows], zones.start_ns[rows]
        found, samples = self._during(tracks, starts, starts + zones.dur_ns[rows])
        columns = samples, zones.depth[rows[found]], sites[found]
        for sample, depth, site in zip(*(column.tolist() for column in columns), strict=True):
            self._running[sample].append((depth, site))
        tracks, sites, starts = (column[self.is_muted[sites]] for column in (tracks, sites, starts))
        found, samples = self._during(tracks, starts - _NEARBY_NS, starts + _NEARBY_NS)
        for pair in np.unique(samples << 32 | sites[found]).tolist():
            self._nearby[pair >> 32].add(pair & 0xFFFFFFFF)

    def note_left_out(self, source: Source) -> None:
        """For a trace of `--keep-slow`, in which most calls are only in totals."""
        self.is_left_out = ~KeptRanges(source).hold(self.first_ns, self.last_ns - self.first_ns + 1)
        for batch in source.batches("left_out_zones"):
            self.has_zones[to_numpy(batch["site"])] = True

    def surroundings(self) -> Iterator[Surroundings]:
        """For each sample."""
        nothing = Surroundings()
        for sample in range(len(self.tracks)):
            if sample not in self._running and sample not in self._nearby:
                yield nothing
                continue
            zones = sorted(self._running.get(sample, ()))
            yield Surroundings(
                tuple(site for _, site in zones if self.is_muted[site]),
                frozenset(self._nearby.get(sample, ())),
                tuple((depth, site) for depth, site in zones if not self.is_muted[site]),
            )

    def lives(self, whole: TimeRange) -> dict[int, TimeRange]:
        """By track: the time that its samples stand for, within that of the whole trace."""
        tracks, firsts, counts = np.unique(self.tracks, return_index=True, return_counts=True)
        margins_ns, lasts = self.weights_ns // self._counts // 2, firsts + counts - 1
        starts = (self.first_ns - margins_ns)[firsts].clip(*whole).tolist()
        ends = (self.last_ns + margins_ns)[lasts].clip(*whole).tolist()
        return dict(zip(tracks.tolist(), zip(starts, ends, strict=True), strict=True))

    @staticmethod
    def expanded(firsts: NumpyArray, stops: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
        """For each number in each of these ranges: the range's position, and the number."""
        lengths = (stops - firsts).clip(0)
        ranges = np.repeat(np.arange(len(firsts)), lengths)
        return ranges, np.arange(len(ranges)) + (stops - np.cumsum(lengths))[ranges]

    def _rows(self, samples: pa.RecordBatch, known: Interner[tuple[int, ...]]) -> NumpyArray:
        stacks = stacks_of(samples).among(len(self.is_muted))
        sites, edges = stacks.sites.tolist(), stacks.offsets.tolist()
        ids = [known[tuple(sites[a:b][::-1])] for a, b in itertools.pairwise(edges)]
        tracks, is_waiting = to_numpy(samples["track"], -1), to_numpy(samples["waiting"], False)
        columns = tracks, *times_of(samples), weights_of(samples), ids, counts_of(samples)
        return np.array([*columns, is_waiting], np.int64)[:, tracks >= 0]

    def _last_waits(self, is_waiting: NumpyArray) -> NumpyArray:
        """Whether a sample's thread waited with that stack from then on."""
        is_last = appended(np.diff(self.tracks) != 0, True)[: len(is_waiting)]
        goes_on = appended((np.diff(self.stack_ids) == 0) & is_waiting[1:], False)
        run_ends = np.flatnonzero(is_last | ~goes_on[: len(is_waiting)])
        its_end = run_ends[np.searchsorted(run_ends, np.arange(len(is_waiting)))]
        return np.asarray(is_waiting & is_last[its_end])

    def _key(self, tracks: NumpyArray, times: NumpyArray) -> NumpyArray:
        return np.asarray(tracks.astype(np.int64) << 32 | np.searchsorted(self._times, times))

    def _during(
        self, tracks: NumpyArray, starts: NumpyArray, ends: NumpyArray
    ) -> tuple[NumpyArray, NumpyArray]:
        """For each sample in each of these stretches: the stretch's position, and the sample's."""
        firsts, stops = (np.searchsorted(self._keys, self._key(tracks, t)) for t in (starts, ends))
        return self.expanded(firsts, stops)
