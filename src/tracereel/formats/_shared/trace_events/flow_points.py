"""A viewer draws a flow between slices, so each point needs the slice that it lies in."""

from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import sorted_unique
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.schemas import nulls
from tracereel._model.source import EARLIEST, Source


class FlowPoints:
    def __init__(self, source: Source) -> None:
        points = source.table("flows")
        ids, tracks, times, sites = (
            to_numpy(points[name].combine_chunks(), -1) for name in ("id", "track", "ts_ns", "site")
        )
        order = np.lexsort((times, ids))
        is_first = np.diff(ids[order], prepend=~ids[order[:1]]) != 0
        #: A number from 1 for each point's flow, and its step: 0 starts, 1 goes on and 2 ends.
        self.flow, self.step = np.empty((2, len(ids)), np.int64)
        self.flow[order] = np.cumsum(is_first)
        self.step[order] = np.where(is_first, 0, 1 + np.append(is_first[1:], True))
        self.ts_ns, self.site = times, sites
        self.has_sites = bool((sites >= 0).any())
        #: Whether a point is later than the one before it in its flow.
        self.is_later = np.zeros(len(ids), np.bool_)
        self.is_later[order[1:]] = np.diff(times[order]) > 0
        #: By the flow's number less 1: the name of its first point.
        self.names = points["name"].combine_chunks().take(to_arrow(order[is_first]))
        order = np.lexsort((times, tracks))
        used, starts = np.unique(tracks[order], return_index=True)
        # For each track, the points that have no slice yet, by time.
        self._free = dict(zip(used.tolist(), np.split(order, starts[1:]), strict=False))

    def unbound(self) -> int:
        return sum(map(len, self._free.values()))

    def bind(self, tracks: Any, starts: Any, lengths: Any, sites: Any, depths: Any = None) -> Any:
        """For each slice, a list of points or null. Inner slices must come first.

        A point with a site goes only to a slice of that site. One that no slice holds may go to an
        outermost one: at its very end or, if it ends its flow, before it.
        """
        kind, found = pa.list_(pa.int64()), []
        for track in sorted_unique(tracks).tolist() if self._free else ():
            if len(self._free.get(track, ())):
                rows = np.flatnonzero(tracks == track)
                first, last = starts[rows], starts[rows] + lengths[rows]
                found.append(self._claim(track, rows, sites, first, np.maximum(last, first + 1)))
                if depths is not None and (is_root := depths[rows] == 0).any():
                    rows, first, last = rows[is_root], first[is_root], last[is_root]
                    before = np.append(EARLIEST, first[:-1])
                    found.append(self._claim(track, rows, sites, before, first, only_ends=True))
                    found.append(self._claim(track, rows, sites, last, last + 1))
        if not found:
            return nulls(len(tracks), kind)
        owners, points = map(np.concatenate, zip(*found, strict=True))
        counts = np.bincount(owners, minlength=len(tracks))
        offsets = to_arrow(np.append(0, counts.cumsum()).astype(np.int32))
        points = to_arrow(points[np.argsort(owners, kind="stable")])
        return pa.ListArray.from_arrays(offsets, points, kind, mask=to_arrow(counts == 0))

    def _claim(
        self, track: int, rows: Any, sites: Any, lows: Any, highs: Any, only_ends: bool = False
    ) -> tuple[Any, Any]:
        """Each free point goes to the first row whose range has it. Returns rows and points."""
        free = self._free[track]
        first = np.searchsorted(self.ts_ns[free], lows)
        counts = np.maximum(0, np.searchsorted(self.ts_ns[free], highs) - first)
        held = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
        holders = np.repeat(rows, counts)
        if self.has_sites:
            wanted = self.site[free[held]]
            fits = (wanted < 0) | (wanted == sites[holders])
            held, holders = held[fits], holders[fits]
        taken, places = np.unique(held, return_index=True)
        is_wanted = self.step[free[taken]] >= 2 * only_ends
        self._free[track] = np.delete(free, taken[is_wanted])
        return holders[places[is_wanted]], free[taken[is_wanted]]
