"""A result file's sound intervals, which wait in a temporary file however many they are."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._errors import FormatError
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import BATCH_ROWS, TimeRange, join_ranges
from tracereel._util.files import file_errors
from tracereel.formats.oneprof import _result

#: `run` and `part` say where an interval is in the file.
_PLACED = [*_result.INTERVAL, ("kernel", "<u4"), ("run", "<i8"), ("part", "<i8")]


class Intervals:
    def __init__(self, file: BinaryIO, layout: str) -> None:
        self.result = _result.Result(layout)
        self.count = self.unsound = 0
        self.span: TimeRange | None = None
        self._spool = SpillBuffer()
        self._places: list[ByteRange] = []
        for runs in _result.parse(file, self.result):
            self._add(runs)

    def blocks(self) -> Iterator[npt.NDArray[Any]]:
        return (np.frombuffer(self._spool.read(*place), _PLACED) for place in self._places)

    def close(self) -> None:
        self._spool.close()

    def _add(self, runs: _result.Runs) -> None:
        found, sizes = np.frombuffer(runs.intervals, _result.INTERVAL), np.array(runs.sizes, "i8")
        owners = np.repeat(np.arange(len(sizes)), sizes)
        rows = np.empty(len(found), _PLACED)
        rows[[name for name, _ in _result.INTERVAL]] = found
        rows["kernel"], rows["run"] = np.array(runs.kernels, "u4")[owners], runs.first + owners
        rows["part"] = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[owners]
        is_sound = (rows["start"] <= rows["end"]) & (rows["end"] < TIME_LIMIT)
        is_sound &= rows["sub_device"] < len(self.result.timers)
        is_sound &= rows["kernel"] < len(self.result.kernels)
        rows = rows[is_sound]
        self.count += len(rows)
        self.unsound += len(found) - len(rows)
        for start in range(0, len(rows), BATCH_ROWS):
            block = rows[start : start + BATCH_ROWS]
            self.span = join_ranges(
                [self.span, (int(block["start"].min()), int(block["end"].max()))]
            )
            self._places.append(self._spool.add(block.tobytes()))


def read_intervals(path: str) -> Intervals:
    """In the first layout that fits the whole file, or else the first that fits its start."""
    tried = []
    with file_errors(path, "read"), open(path, "rb") as file:
        for layout in _result.likely_layouts(file.read(_result.HEAD_BYTES)):
            tried.append(Intervals(file, layout))
            if not tried[-1].result.fault:
                return tried[-1]
    if not tried:
        raise FormatError(f"{path}: it is not a result of oneprof, or its start is cut or damaged")
    return tried[0]
