"""Flows, as an arrow from each of their points to the next."""

import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.rows import TimeRange


class Arrows:
    """All of a trace's arrows. Each is the track and time that it leaves, and those it reaches."""

    def __init__(self, batches: Iterable[pa.RecordBatch] = ()) -> None:
        per_batch = [np.zeros((3, 0), np.int64)]
        for batch in batches:
            columns = batch.select(["id", "track", "ts_ns"]).drop_null().columns
            per_batch.append(np.array([to_numpy(column) for column in columns], np.int64))
        points = np.concatenate(per_batch, axis=1)
        ids, tracks, times = points[:, np.lexsort((points[2], points[0]))]
        tails = np.flatnonzero(ids[1:] == ids[:-1])
        tails = tails[np.argsort(times[tails], kind="stable")]
        # A column for each arrow, sorted by the time that it leaves.
        self._arrows = np.array([tracks[tails], times[tails], tracks[tails + 1], times[tails + 1]])
        self._latest_end_so_far = np.maximum.accumulate(self._arrows[3])

    def __len__(self) -> int:
        return len(self._latest_end_so_far)

    def within(self, window: TimeRange, most: int) -> NumpyArray:
        """A row for each arrow in the window. If there are more than `most`, an even sample."""
        arrows = self._near(window)
        arrows = arrows[:, :: arrows.shape[1] // (most * 256) + 1]
        arrows = arrows[:, (arrows[3] >= window[0])]
        step = max(1, math.ceil(arrows.shape[1] / most))
        return arrows[:, ::step].T

    def of_zone(self, track: int, window: TimeRange, most: int) -> NumpyArray:
        """The first `most` arrows that leave or reach the track in this time range."""
        arrows = self._near(window)
        tracks, times = arrows[::2], arrows[1::2]
        touches = (tracks == track) & (times >= window[0]) & (times <= window[1])
        return arrows[:, np.flatnonzero(touches.any(axis=0))[:most]].T

    def _near(self, window: TimeRange) -> NumpyArray:
        first = np.searchsorted(self._latest_end_so_far, window[0])
        return self._arrows[:, first : np.searchsorted(self._arrows[1], window[1], "right")]
