"""Finding the slice that each point of a flow lies in, since viewers draw flows between slices."""

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import sorted_unique
from tracereel._model.columns import NumpyArray, appended, to_arrow, to_numpy
from tracereel._model.schemas import nulls
from tracereel._model.source import EARLIEST, Source
from tracereel._model.values import whole_column

#: The steps of a flow.
START, MIDDLE, END = range(3)


class FlowPoints:
    """All the points of a trace's flows, as columns. A point is known by its row."""

    def __init__(self, source: Source) -> None:
        points = source.table("flows")
        ids, tracks, times, sites = (
            to_numpy(whole_column(points[name]), -1) for name in ("id", "track", "ts_ns", "site")
        )
        order = np.lexsort((times, ids))
        is_first = np.diff(ids[order], prepend=~ids[order[:1]]) != 0
        #: Each point's flow, as a number from 1, and its step.
        self.flow, self.step = np.empty((2, len(ids)), np.int64)
        self.flow[order] = np.cumsum(is_first)
        self.step[order] = np.select([is_first, np.roll(is_first, -1)], [START, END], MIDDLE)
        self.ts_ns, self.site = times, sites
        self.has_sites = bool((sites >= 0).any())
        #: Whether a point is later than the one before it in its flow.
        self.is_later = np.zeros(len(ids), np.bool_)
        self.is_later[order[1:]] = np.diff(times[order]) > 0
        #: By the flow's number less 1: the name of its first point.
        self.names = whole_column(points["name"]).take(to_arrow(order[is_first]))
        order = np.lexsort((times, tracks))
        used, starts = np.unique(tracks[order], return_index=True)
        # For each track, the points that have no slice yet, by time.
        self._unbound = dict(zip(used.tolist(), np.split(order, starts[1:]), strict=False))

    def unbound_count(self) -> int:
        return sum(map(len, self._unbound.values()))

    def bind(
        self,
        tracks: NumpyArray,
        starts: NumpyArray,
        durations: NumpyArray,
        sites: NumpyArray,
        depths: NumpyArray | None = None,
    ) -> pa.Array:
        """Give each slice its list of points, or null. Inner slices must come first.

        A point with a site goes only to a slice of that site. One that no slice holds may go to an
        outermost one: at its very end or, if it ends its flow, before it.
        """
        list_type, claims = pa.list_(pa.int64()), []
        if not self._unbound:
            return nulls(len(tracks), list_type)
        for track in sorted_unique(tracks).tolist():
            if len(self._unbound.get(track, ())):
                rows = np.flatnonzero(tracks == track)
                first, last = starts[rows], starts[rows] + durations[rows]
                claims.append(self._claim(track, rows, sites, first, np.maximum(last, first + 1)))
                if depths is not None and (is_root := depths[rows] == 0).any():
                    rows, first, last = rows[is_root], first[is_root], last[is_root]
                    before = appended(EARLIEST, first[:-1])
                    claims.append(self._claim(track, rows, sites, before, first, only_ends=True))
                    claims.append(self._claim(track, rows, sites, last, last + 1))
        if not claims:
            return nulls(len(tracks), list_type)
        owners, points = map(np.concatenate, zip(*claims, strict=True))
        counts = np.bincount(owners, minlength=len(tracks))
        offsets = to_arrow(appended(0, counts.cumsum()).astype(np.int32))
        points = to_arrow(points[np.argsort(owners, kind="stable")])
        return pa.ListArray.from_arrays(offsets, points, list_type, mask=to_arrow(counts == 0))

    def _claim(
        self,
        track: int,
        rows: NumpyArray,
        sites: NumpyArray,
        lows: NumpyArray,
        highs: NumpyArray,
        only_ends: bool = False,
    ) -> tuple[NumpyArray, NumpyArray]:
        """Give each unbound point to the first row whose time range has it. Returns both."""
        unbound = self._unbound[track]
        first = np.searchsorted(self.ts_ns[unbound], lows)
        counts = np.maximum(0, np.searchsorted(self.ts_ns[unbound], highs) - first)
        held = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
        holders = np.repeat(rows, counts)
        if self.has_sites:
            wanted = self.site[unbound[held]]
            fits = (wanted < 0) | (wanted == sites[holders])
            held, holders = held[fits], holders[fits]
        taken, firsts = np.unique(held, return_index=True)
        if only_ends:
            is_end = self.step[unbound[taken]] == END
            taken, firsts = taken[is_end], firsts[is_end]
        self._unbound[track] = np.delete(unbound, taken)
        return holders[firsts], unbound[taken]
