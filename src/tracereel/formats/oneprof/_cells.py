"""`data.<pid>.<i>.bin`: one sub-device's samples, as rows of typed cells."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from tracereel._errors import FormatError
from tracereel._model.columns import NumpyArray
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row
from tracereel._model.series import Metric
from tracereel._util.files import file_errors
from tracereel.formats.oneprof._metric_list import TYPES, time_column

CELL = np.dtype([("tag", "<u4"), ("padding", "<u4"), ("value", "<u8")])
_BLOCK_BYTES = 8 << 20


def tags_of(metrics: Sequence[Metric]) -> NumpyArray:
    return np.array([list(TYPES.values()).index(metric.type) for metric in metrics], np.uint32)


def rows_per_block(metrics: Sequence[Metric]) -> int:
    return max(1, _BLOCK_BYTES // (CELL.itemsize * len(metrics)))


def view_as(values: NumpyArray, code: str) -> NumpyArray:
    """Cells' values as this NumPy type. Any further bytes are whatever the driver left there."""
    return values.view(f"<{code}")[:: 8 // np.dtype(code).itemsize]


class CellFile:
    def __init__(self, path: str, metrics: Sequence[Metric], list_path: str) -> None:
        self._metrics, self._name = metrics, os.path.basename(path)
        self._path = os.path.abspath(path)
        with file_errors(path, "read"), open(path, "rb") as file:
            size, self._head = os.fstat(file.fileno()).st_size, file.read(2)
        count, rest = divmod(size, CELL.itemsize * len(metrics))
        self._times, self._is_sound = np.empty(count, np.int64), np.empty(count, np.bool_)
        if misfit := self._survey():
            raise FormatError(f"{list_path}: it does not fit {path}: {misfit}")
        self.times = self._times[self._is_sound]
        self.damage: list[Row] = []
        if unsound := count - len(self.times):
            self.damage.append({"count": unsound, "reason": f"{self._name} has damaged rows"})
        if rest:
            self.damage.append({"reason": f"{self._name} is cut short, after {count:,} whole rows"})

    def blocks(self) -> Iterator[tuple[NumpyArray, list[NumpyArray]]]:
        """The sound rows, a block at a time: their times, and each metric's values."""
        for block, cells in self._mapped_blocks():
            times, values = self._times[block], cells["value"]
            if not self._is_sound[block].all() or (np.diff(times) < 0).any():
                rows = np.flatnonzero(self._is_sound[block])
                rows = rows[np.argsort(times[rows], kind="stable")]
                times, values = times[rows], values[rows]
            columns = np.empty(values.shape[::-1], np.uint64)
            for start in range(0, len(values), 256):  # A whole block would not stay in the cache.
                columns[:, start : start + 256] = values[start : start + 256].T
            if len(times):
                pairs = zip(columns, self._metrics, strict=True)
                yield times, [view_as(column, metric.type) for column, metric in pairs]

    def _mapped_blocks(self) -> Iterator[tuple[slice, NumpyArray]]:
        step, count = rows_per_block(self._metrics), len(self._times)
        for start in range(0, count, step):
            yield slice(start, start + step), self._rows(start, min(step, count - start))

    def _rows(self, start: int, count: int) -> NumpyArray:
        """Map some rows. No file stays open, since a run may have more than a process may open."""
        width = len(self._metrics)
        row_size = width * CELL.itemsize
        with file_errors(self._path, "read"), open(self._path, "rb") as file:
            if os.fstat(file.fileno()).st_size < (start + count) * row_size:
                raise FormatError(f"{self._path}: it became shorter while it was being read")
            return np.asarray(np.memmap(file, CELL, "r", start * row_size, (count, width)))

    def _survey(self) -> str | None:
        """Find each row's time, and whether it is sound. Returns why the metrics do not fit."""
        tags, time = tags_of(self._metrics), time_column([m.name for m in self._metrics])
        for block, cells in self._mapped_blocks():
            self._times[block] = cells["value"][:, time]
            self._is_sound[block] = (cells["tag"] == tags).all(axis=1)
        self._is_sound &= (self._times >= 0) & (self._times < TIME_LIMIT)
        count = len(self._times)
        if self._head == b"\x1f\x8b":
            return "that file is compressed with gzip; unpack it first"
        # A list that is wrong shows within the first rows. Later faults are damage.
        if self._is_sound.sum() * 2 <= count and not self._is_sound[:8].all():
            row = int(np.argmin(self._is_sound))
            column = int(np.argmax(self._rows(row, 1)["tag"][0] != tags))
            return (
                f"with its {len(tags)} metrics, most rows have other types, as in row {row:,} at"
                f" {self._metrics[column].name}; get the list on the GPU that made the run"
            )
        if (np.diff(self._times[self._is_sound]) < 0).sum() > 1 + count // 10:
            return "the column that it gives for the time does not rise"
        return None
