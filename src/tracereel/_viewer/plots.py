"""Counters, as the least, the greatest and the last value in each cell of time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._columnar.spill_buffer import ByteRange
from tracereel._model.columns import to_numpy
from tracereel._model.rows import TimeRange
from tracereel._viewer.index_store import IndexStore
from tracereel._viewer.marks import encoded

_POINT = np.dtype([("time", "<i8"), ("value", "<f8")])
#: A run of points. page/picture.js reads it too.
STEP = np.dtype([("time", "<i8"), ("least", "<f8"), ("most", "<f8"), ("last", "<f8")])
_BLOCK = 256
_MOST_POINTS_READ = 1 << 18


class Plot(NamedTuple):
    track: int | None
    name: str | None
    unit: str | None
    #: Its points by time, and a step for each block of them.
    points: ByteRange
    blocks: npt.NDArray[Any]

    def steps(self, shelf: IndexStore, window: TimeRange, shift: int) -> npt.NDArray[Any]:
        """With one before the window and one after, where there are any."""
        blocks = _around(self.blocks["time"], window)
        if (blocks.stop - blocks.start) * _BLOCK > _MOST_POINTS_READ:
            steps = self.blocks[blocks]
        else:
            start, stop = (edge * _BLOCK * _POINT.itemsize for edge in (blocks.start, blocks.stop))
            place = ByteRange(self.points.offset + start, min(stop, self.points.size) - start)
            points = np.frombuffer(shelf.get(place), _POINT)
            steps = _as_steps(points[_around(points["time"], window)])
        cells = steps["time"] >> shift
        return _merge(steps, np.flatnonzero(np.diff(cells, prepend=~cells[:1])))


def read_plots(batches: Iterable[pa.RecordBatch], shelf: IndexStore) -> list[Plot]:
    """Only one counter at a time is in memory."""
    parts: dict[tuple[Any, ...], list[ByteRange]] = {}
    for batch in batches:
        points = np.empty(len(batch), _POINT)
        points["time"] = to_numpy(batch.column("ts_ns"), 0)
        points["value"] = to_numpy(batch.column("value"), 0)
        columns = [encoded(batch.column(name)) for name in ("track", "name", "unit")]
        keys = np.zeros(len(batch), np.int64)
        for values, positions in columns:
            keys = keys * len(values) + positions
        order = np.argsort(keys, kind="stable")
        order = order[np.isfinite(points["value"][order])]
        for rows in filter(len, np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)):
            key = tuple(values[positions[rows[0]]] for values, positions in columns)
            parts.setdefault(key, []).append(shelf.put(points[rows].tobytes()))
    return [_plot(key, places, shelf) for key, places in parts.items()]


def _plot(key: tuple[Any, ...], places: list[ByteRange], shelf: IndexStore) -> Plot:
    points = np.frombuffer(b"".join(map(shelf.get, places)), _POINT)
    points = points[np.argsort(points["time"], kind="stable")]
    blocks = _merge(_as_steps(points), np.arange(0, len(points), _BLOCK))
    track, name, unit = key
    return Plot(track, name, unit, shelf.put(points.tobytes()), blocks)


def _around(times: npt.NDArray[Any], window: TimeRange) -> slice:
    first, last = np.searchsorted(times, window, "right").tolist()
    return slice(max(0, first - 1), min(len(times), last + 1))


def _as_steps(points: npt.NDArray[Any]) -> npt.NDArray[Any]:
    steps = np.empty(len(points), STEP)
    steps["time"] = points["time"]
    steps["least"] = steps["most"] = steps["last"] = points["value"]
    return steps


def _merge(steps: npt.NDArray[Any], firsts: npt.NDArray[Any]) -> npt.NDArray[Any]:
    merged: npt.NDArray[Any] = steps[firsts]
    merged["least"] = np.minimum.reduceat(steps["least"], firsts)
    merged["most"] = np.maximum.reduceat(steps["most"], firsts)
    merged["last"] = steps["last"][np.append(firsts[1:], len(steps)) - 1]
    return merged
