"""A result file's sound intervals, which wait in a temporary file however many they are."""

from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tracereel._columnar.spill_buffer import SpillBuffer, SpilledBatches
from tracereel._errors import FormatError
from tracereel._model.columns import to_arrow
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import BATCH_ROWS, TimeRange, join_ranges
from tracereel._util.files import file_errors
from tracereel.formats.oneprof import _result


class Intervals:
    """Batches of intervals, each with its kernel, its launch's number, and its index in that."""

    def __init__(self, file: BinaryIO, layout: str) -> None:
        self.result = _result.Result(layout)
        self.count = self.unsound = 0
        self.time_range: TimeRange | None = None
        self.spill_buffer = SpillBuffer()
        self.batches = SpilledBatches(self.spill_buffer)
        for launches in _result.parse(file, self.result):
            self._add(launches)

    def _add(self, launches: _result.Launches) -> None:
        found = np.frombuffer(launches.intervals, _result.INTERVAL)
        sizes = np.array(launches.sizes, "i8")
        owners = np.repeat(np.arange(len(sizes)), sizes)
        columns = {name: found[name] for name, _ in _result.INTERVAL} | {
            "kernel": np.array(launches.kernels, "u4")[owners],
            "launch": launches.first + owners,
            "index": np.arange(len(found)) - (np.cumsum(sizes) - sizes)[owners],
        }
        is_sound = (found["start"] <= found["end"]) & (found["end"] < TIME_LIMIT)
        is_sound &= found["sub_device"] < len(self.result.timers)
        is_sound &= columns["kernel"] < len(self.result.kernels)
        sound = np.flatnonzero(is_sound)
        self.count += len(sound)
        self.unsound += len(found) - len(sound)
        for first in range(0, len(sound), BATCH_ROWS):
            block = {name: c[sound[first : first + BATCH_ROWS]] for name, c in columns.items()}
            time_range = int(block["start"].min()), int(block["end"].max())
            self.time_range = join_ranges([self.time_range, time_range])
            self.batches.append(pa.record_batch({n: to_arrow(c) for n, c in block.items()}))


def read_intervals(path: str) -> Intervals:
    """Read in the first layout that fits the whole file, or else the first that fits its start."""
    tried = []
    with file_errors(path, "read"), open(path, "rb") as file:
        for layout in _result.likely_layouts(file.read(_result.HEAD_BYTES)):
            tried.append(Intervals(file, layout))
            if not tried[-1].result.fault:
                return tried[-1]
    if not tried:
        raise FormatError(f"{path}: it is not a result of oneprof, or its start is cut or damaged")
    return tried[0]
