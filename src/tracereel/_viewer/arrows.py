"""Flows, as an arrow from each of their points to the next."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._model.columns import to_numpy
from tracereel._model.rows import TimeRange


class Arrows:
    def __init__(self, batches: Iterable[pa.RecordBatch] = ()) -> None:
        parts = [np.zeros((3, 0), np.int64)]
        for batch in batches:
            columns = batch.select(["id", "track", "ts_ns"]).drop_null().columns
            parts.append(np.array([to_numpy(column) for column in columns], np.int64))
        points = np.concatenate(parts, axis=1)
        ids, tracks, times = points[:, np.lexsort((points[2], points[0]))]
        tails = np.flatnonzero(ids[1:] == ids[:-1])
        tails = tails[np.argsort(times[tails], kind="stable")]
        # By their start: the track and time that each leaves, and those that it reaches.
        self._arrows = np.array([tracks[tails], times[tails], tracks[tails + 1], times[tails + 1]])
        self._reach = np.maximum.accumulate(self._arrows[3])

    def __len__(self) -> int:
        return len(self._reach)

    def within(self, window: TimeRange, most: int) -> npt.NDArray[Any]:
        """A row for each arrow. Of more than `most`, an even choice."""
        arrows = self._near(window)
        arrows = arrows[:, :: arrows.shape[1] // (most * 256) + 1]
        arrows = arrows[:, (arrows[3] >= window[0])]
        return arrows[:, :: (arrows.shape[1] - 1) // most + 1 or 1].T

    def of_zone(self, track: int, span: TimeRange, most: int) -> npt.NDArray[Any]:
        """The first that leave or reach the track in this time."""
        arrows = self._near(span)
        tracks, times = arrows[::2], arrows[1::2]
        touches = (tracks == track) & (times >= span[0]) & (times <= span[1])
        return arrows[:, np.flatnonzero(touches.any(axis=0))[:most]].T

    def _near(self, window: TimeRange) -> npt.NDArray[Any]:
        first = np.searchsorted(self._reach, window[0])
        return self._arrows[:, first : np.searchsorted(self._arrows[1], window[1], "right")]
