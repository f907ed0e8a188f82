"""What samples saw of the calls that have no zones because their functions were muted.

A *sighting* is the muted frames, perhaps none, that one sample had between a recorded caller and
its recorded callee, or below its innermost recorded call. That pair of sites is its *kind*.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracereel._analysis.muting.sampled_moments import SampledMoments, Surroundings
from tracereel._analysis.rooting import is_frame_of
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import Row, TimeRange
from tracereel._model.source import LATEST
from tracereel._util.ids import Interner

#: As a caller: no zone was open. As a callee: the caller's self time.
NONE = -1
_ANY_TRACK = 2**31 - 1
# By chance a sample is the nearest to more time than it weighs. Far more means that none was taken.
_MOST_TIMES_ITS_WEIGHT = 4
_CALLER, _CALLEE, _TRACK, _FIRST, _LAST, _UNTIL = range(6)

#: Muted frames, outermost first.
Path = tuple[int, ...]
#: One sample's sightings, outermost first, each as its caller, its callee and its frames.
SplitStack = tuple[tuple[int, int, Path], ...]


class Sightings(NamedTuple):
    #: With the fields of `Sighting` in _splicing.pyx, sorted by kind, track and time.
    rows: NumpyArray
    #: The lists of muted frames, end to end, each outermost first.
    path_offsets: NumpyArray
    path_sites: NumpyArray
    #: By track: the time that its samples stand for.
    lives: dict[int, TimeRange]
    #: Sorted rows of a track and a time, across which no estimated zone goes on.
    cuts: NumpyArray


def split_stacks(moments: SampledMoments, sites: list[Row]) -> tuple[list[SplitStack], NumpyArray]:
    """The distinct ones, and for each sample which it has. `moments` must have seen all zones."""
    distinct = Interner[tuple[int, Surroundings]]()
    is_recorded = (moments.has_zones & ~moments.is_muted).tolist()
    splitter = _StackSplitter(sites, moments.is_muted.tolist(), is_recorded)
    pairs = zip(moments.stack_ids.tolist(), moments.surroundings(), strict=True)
    of_sample = np.fromiter(map(distinct.__getitem__, pairs), np.int64)
    return [tuple(splitter.split(moments.stacks[n], around)) for n, around in distinct], of_sample


def sightings_of(
    moments: SampledMoments,
    stacks: list[SplitStack],
    stack_of_sample: NumpyArray,
    whole: TimeRange,
    cuts: NumpyArray,
) -> Sightings:
    paths = Interner[Path]()
    parts = [
        (number, caller, callee, paths[path])
        for number, stack in enumerate(stacks)
        for caller, callee, path in stack
    ]
    offsets = np.cumsum([0, *map(len, paths)], dtype=np.int64)
    found = np.array(parts, np.int64).reshape(-1, 4)
    # Most kinds never have a muted frame, and are left as they were recorded.
    kinds = found[:, 1] << 32 | found[:, 2] + 1
    found = found[np.isin(kinds, kinds[np.diff(offsets)[found[:, 3]] > 0])]
    edges = np.searchsorted(found[:, 0], np.arange(len(stacks) + 1))
    samples, numbers = moments.expanded(edges[stack_of_sample], edges[stack_of_sample + 1])
    _, callers, callees, path_ids = found[numbers].T
    times = moments.tracks[samples], moments.first_ns[samples], moments.last_ns[samples]
    # Where calls were left out, the time between two zones is not all their caller's own.
    leeway = np.where(moments.is_left_out[samples], 1, _MOST_TIMES_ITS_WEIGHT)
    most_ns = moments.weights_ns[samples].clip(max=LATEST // 8) * leeway
    rest = most_ns, path_ids, moments.is_last_wait[samples]
    rows = np.column_stack([callers, callees, *times, np.full(len(samples), LATEST), *rest])
    path_sites = np.fromiter(itertools.chain.from_iterable(paths), np.int64)
    return Sightings(_in_order(rows), offsets, path_sites, moments.lives(whole), cuts)


def _in_order(rows: NumpyArray) -> NumpyArray:
    """With a copy of each for the tracks that have none of its kind, and with their `until`."""
    # Outside all zones a thread may not even exist, so only its own samples count there.
    for_others = rows[(rows[:, _CALLER] != NONE) | (rows[:, _CALLEE] != NONE)]
    for_others[:, _TRACK], for_others[:, -1] = _ANY_TRACK, False
    rows = np.concatenate([rows, for_others])
    rows = rows[np.lexsort(rows.T[_FIRST::-1])]
    has_next = np.flatnonzero((rows[1:, :_FIRST] == rows[:-1, :_FIRST]).all(1))
    following = rows[has_next + 1, _FIRST]
    last = np.minimum(rows[has_next, _LAST], following)
    rows[has_next, _UNTIL] = last + (following - last) // 2
    return rows


class _StackSplitter:
    def __init__(self, sites: list[Row], is_muted: list[bool], is_recorded: list[bool]) -> None:
        self._is_muted, self._is_recorded = is_muted, is_recorded
        self._has_place = [bool(site["file"]) for site in sites]
        self._holds = functools.cache(lambda frame, mark: is_frame_of(sites[frame], sites[mark]))

    def split(
        self, stack: tuple[int, ...], around: Surroundings
    ) -> Iterator[tuple[int, int, Path]]:
        """`stack` is outermost first."""
        running, marks = Counter(around.running), list(around.marks)
        caller, depth, muted = NONE, 0, list[int]()
        for site in (*stack, NONE):
            if site != NONE and not self._is_recorded[site]:
                if not self._is_muted[site]:
                    continue  # It is native, or began before the recording.
                running[site] -= 1
                if running[site] < 0 and site not in around.nearby:
                    muted.append(site)
                    continue
            while marks and (marks[0][0] <= depth or site == NONE):
                _, mark = marks.pop(0)
                outer = self._frames_around(mark, muted)
                yield caller, mark, tuple(muted[:outer])
                caller, depth, muted = mark, depth + 1, muted[outer:]
            yield caller, site, tuple(muted)
            caller, depth, muted = site, depth + 1, []

    def _frames_around(self, mark: int, muted: list[int]) -> int:
        """How many of these frames are outside a zone that has no frame."""
        if not self._has_place[mark]:  # A built-in or a collection is called by the innermost.
            return len(muted)
        return next((n + 1 for n, frame in enumerate(muted) if self._holds(frame, mark)), 0)
