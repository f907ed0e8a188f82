"""Counters, as the least, the greatest and the last value in each cell of time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.spill_buffer import ByteRange
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.rows import TimeRange
from tracereel._viewer.index_store import IndexStore
from tracereel._viewer.marks import distinct_values

_POINT = np.dtype([("time", "<i8"), ("value", "<f8")])
#: Consecutive points, merged into one. page/picture.js reads it too.
STEP = np.dtype([("time", "<i8"), ("least", "<f8"), ("most", "<f8"), ("last", "<f8")])
_BLOCK_POINTS = 256
_MOST_POINTS_READ = 1 << 18

#: A counter's track, name and unit.
_Key = tuple[Any, ...]


class Plot(NamedTuple):
    """One counter of one track."""

    track: int | None
    name: str | None
    unit: str | None
    #: Where the store has its points, sorted by time; and a step for each block of them.
    points: ByteRange
    blocks: NumpyArray

    def steps(self, store: IndexStore, window: TimeRange, shift: int) -> NumpyArray:
        """A STEP for each cell of 2**shift ns in the window, and one more on either side."""
        blocks = _around(self.blocks["time"], window)
        if (blocks.stop - blocks.start) * _BLOCK_POINTS > _MOST_POINTS_READ:
            steps = self.blocks[blocks]
        else:
            block_size = _BLOCK_POINTS * _POINT.itemsize
            start, stop = blocks.start * block_size, blocks.stop * block_size
            byte_range = ByteRange(self.points.offset + start, min(stop, self.points.size) - start)
            points = np.frombuffer(store.get(byte_range), _POINT)
            steps = _as_steps(points[_around(points["time"], window)])
        cells = steps["time"] >> shift
        return _merge(steps, np.flatnonzero(np.diff(cells, prepend=~cells[:1])))


def read_plots(batches: Iterable[pa.RecordBatch], store: IndexStore) -> list[Plot]:
    """A plot for each counter in these batches. Only one at a time is whole in memory."""
    stored: dict[_Key, list[ByteRange]] = {}
    for batch in batches:
        points = np.empty(len(batch), _POINT)
        points["time"] = to_numpy(batch.column("ts_ns"), 0)
        points["value"] = to_numpy(batch.column("value"), 0)
        columns = [distinct_values(batch.column(name)) for name in ("track", "name", "unit")]
        keys = np.zeros(len(batch), np.int64)
        for values, positions in columns:
            keys = keys * len(values) + positions
        order = np.argsort(keys, kind="stable")
        order = order[np.isfinite(points["value"][order])]
        for rows in filter(len, np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)):
            key = tuple(values[positions[rows[0]]] for values, positions in columns)
            stored.setdefault(key, []).append(store.put(points[rows].tobytes()))
    return [_plot(key, byte_ranges, store) for key, byte_ranges in stored.items()]


def _plot(key: _Key, byte_ranges: list[ByteRange], store: IndexStore) -> Plot:
    points = np.frombuffer(b"".join(map(store.get, byte_ranges)), _POINT)
    points = points[np.argsort(points["time"], kind="stable")]
    blocks = _merge(_as_steps(points), np.arange(0, len(points), _BLOCK_POINTS))
    track, name, unit = key
    return Plot(track, name, unit, store.put(points.tobytes()), blocks)


def _around(times: NumpyArray, window: TimeRange) -> slice:
    first, last = np.searchsorted(times, window, "right").tolist()
    return slice(max(0, first - 1), min(len(times), last + 1))


def _as_steps(points: NumpyArray) -> NumpyArray:
    steps = np.empty(len(points), STEP)
    steps["time"] = points["time"]
    steps["least"] = steps["most"] = steps["last"] = points["value"]
    return steps


def _merge(steps: NumpyArray, firsts: NumpyArray) -> NumpyArray:
    """One step for each group of steps. `firsts` has the position where each group begins."""
    merged: NumpyArray = steps[firsts]
    merged["least"] = np.minimum.reduceat(steps["least"], firsts)
    merged["most"] = np.maximum.reduceat(steps["most"], firsts)
    merged["last"] = steps["last"][appended(firsts[1:], len(steps)) - 1]
    return merged
