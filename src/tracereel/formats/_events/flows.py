"""A viewer draws a flow between slices, so each point needs the slice that it lies in."""

from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._model.arrays import distinct, to_arrow, to_numpy
from tracereel._model.source import Source
from tracereel._model.tables import nulls


class FlowPoints:
    def __init__(self, source: Source) -> None:
        points = source.table("flows")
        ids, tracks, times = (
            to_numpy(points[name].combine_chunks(), -1) for name in ("id", "track", "ts_ns")
        )
        order = np.lexsort((times, ids))
        is_first = np.diff(ids[order], prepend=~ids[order[:1]]) != 0
        #: A number from 1 for each point's flow, and its step: 0 starts, 1 goes on and 2 ends.
        self.flow, self.step = np.empty((2, len(ids)), np.int64)
        self.flow[order] = np.cumsum(is_first)
        self.step[order] = np.where(is_first, 0, 1 + np.append(is_first[1:], True))
        self.ts_ns = times
        #: By the flow's number less 1: the name of its first point.
        self.names = points["name"].combine_chunks().take(to_arrow(order[is_first]))
        order = np.lexsort((times, tracks))
        used, starts = np.unique(tracks[order], return_index=True)
        # For each track, the points that have no slice yet, by time.
        self._free = dict(zip(used.tolist(), np.split(order, starts[1:]), strict=False))

    def unbound(self) -> int:
        return sum(map(len, self._free.values()))

    def bind(self, tracks: Any, starts: Any, lengths: Any) -> Any:
        """For each slice, a list of points or null. Inner slices must come first."""
        kind, found = pa.list_(pa.int64()), []
        for track in distinct(tracks).tolist() if self._free else ():
            if (free := self._free.get(track)) is not None and len(free):
                rows, times = np.flatnonzero(tracks == track), self.ts_ns[free]
                low = np.searchsorted(times, starts[rows])
                counts = np.searchsorted(times, starts[rows] + np.maximum(1, lengths[rows])) - low
                held = np.arange(counts.sum()) + np.repeat(low - counts.cumsum() + counts, counts)
                taken, first = np.unique(held, return_index=True)
                found.append((np.repeat(rows, counts)[first], free[taken]))
                self._free[track] = np.delete(free, taken)
        if not found:
            return nulls(len(tracks), kind)
        owners, points = map(np.concatenate, zip(*found, strict=True))
        counts = np.bincount(owners, minlength=len(tracks))
        offsets = to_arrow(np.append(0, counts.cumsum()).astype(np.int32))
        points = to_arrow(points[np.argsort(owners, kind="stable")])
        return pa.ListArray.from_arrays(offsets, points, kind, mask=to_arrow(counts == 0))
