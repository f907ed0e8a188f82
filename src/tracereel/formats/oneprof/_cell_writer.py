"""Writing counters as the rows of `.bin` files."""

from collections.abc import Mapping, Sequence

import numpy as np

from tracereel._columnar.arrays import sorted_unique
from tracereel._model.columns import NumpyArray, appended
from tracereel._model.series import Metric, Series
from tracereel.formats._shared.metric_rules import SUM, rule_of
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats.oneprof._cells import CELL, rows_per_block, tags_of, view_as
from tracereel.formats.oneprof._metric_list import time_column

_ZEROS_AT_ONCE = 1 << 20


def write_cells(
    series: Series,
    metrics: Sequence[Metric],
    tracks_by_path: Mapping[str, Sequence[int]],
    origin: int,
    omissions: Omissions,
) -> None:
    """Write each file with a row for each moment at which any of its tracks has a value."""
    times, paths_by_track = {}, {track: list[str]() for track in series.times}
    for path, tracks in tracks_by_path.items():
        moments = [np.zeros(0, np.int64), *(series.times[track] for track in tracks)]
        times[path] = sorted_unique(np.concatenate(moments))
        with open(path, "wb") as file:
            # Writing to a mapped page that the disk has no room for is SIGBUS.
            for left in range(len(times[path]) * len(metrics) * CELL.itemsize, 0, -_ZEROS_AT_ONCE):
                file.write(bytes(min(left, _ZEROS_AT_ONCE)))
        for track in tracks:
            paths_by_track[track].append(path)
    for block in series.blocks():
        for path in paths_by_track[block.track]:
            cells, rows = _map_cells(path, len(metrics)), np.searchsorted(times[path], block.times)
            omissions.left_out("values at the same moment as another", np.sum(np.diff(rows) == 0))
            for number, values in block.columns.items():
                wide = np.zeros(len(rows), np.uint64)
                view_as(wide, metrics[number].type)[:] = values
                cells["value"][rows, number], cells["padding"][rows, number] = wide, 1
    filled = sum(_finish(path, times[path] - origin, metrics) for path in times if len(times[path]))
    if filled:
        omissions.changed(
            f"a row has every metric, so {filled:,} values are filled in: an amount with 0, and"
            " any other with the value before it, or else with its first"
        )


def _map_cells(path: str, width: int) -> NumpyArray:
    return np.memmap(path, CELL, "r+").reshape(-1, width)


def _finish(path: str, times: NumpyArray, metrics: Sequence[Metric]) -> int:
    """Fill in the times, the tags and the missing values. Returns how many were missing.

    Until now, a cell's padding has said whether it has a value.
    """
    time = time_column([metric.name for metric in metrics])
    carried_forward = [number for number, metric in enumerate(metrics) if rule_of(metric) != SUM]
    latest: dict[int, int] = {}
    filled, step = 0, rows_per_block(metrics)
    for start in range(0, len(times), step):
        everything = _map_cells(path, len(metrics))
        cells = everything[start : start + step]
        cells["value"][:, time], cells["padding"][:, time] = times[start : start + step], 1
        is_set = cells["padding"] > 0
        filled += int(np.sum(~is_set))
        for number in carried_forward:
            if number not in latest:
                first = 0 if is_set[0, number] else np.argmax(everything["padding"][:, number])
                latest[number] = everything["value"][first, number]
            if not is_set[:, number].all():
                rows_set = np.where(is_set[:, number], np.arange(1, len(cells) + 1), 0)
                values = appended(latest[number], cells["value"][:, number])
                cells["value"][:, number] = values[np.maximum.accumulate(rows_set)]
            latest[number] = cells["value"][-1, number]
        cells["tag"], cells["padding"] = tags_of(metrics), 0
    return filled
