"""The stretches of time in which tracks ran for one request, and the zones that belong to them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracereel._model.columns import NumpyArray


class Stretch(NamedTuple):
    track: int
    start_ns: int
    end_ns: int
    #: For a step of an asyncio task, a number for that task.
    task: int = -1


def stretch_of(stretches: Sequence[Stretch], tracks: NumpyArray, starts: NumpyArray) -> NumpyArray:
    """For each track and time, the number of the stretch that holds it, or -1.

    The stretches come in the order of their starts.
    """
    found = np.full(len(tracks), -1, np.int32)
    table = np.array(stretches, np.int64).reshape(-1, len(Stretch._fields))
    for track in set(table[:, 0].tolist()):
        numbers, rows = np.flatnonzero(table[:, 0] == track), np.flatnonzero(tracks == track)
        before = np.searchsorted(table[numbers, 1], starts[rows], "right") - 1
        is_inside = (before >= 0) & (starts[rows] < table[numbers[before], 2])
        found[rows[is_inside]] = numbers[before[is_inside]]
    return found


def overlaps(
    stretches: Sequence[Stretch], tracks: NumpyArray, firsts: NumpyArray, lasts: NumpyArray
) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """For each pair of a row and a stretch that meet: the row, and the stretch's start and end.

    Each row is on a track, from its first time up to and including its last.
    """
    table = np.array(stretches, np.int64).reshape(-1, len(Stretch._fields))
    found = [np.zeros((3, 0), np.int64)]
    for track in set(table[:, 0].tolist()):
        (_, starts, ends, _), rows = table[table[:, 0] == track].T, np.flatnonzero(tracks == track)
        first = np.searchsorted(ends, firsts[rows], "right")
        counts = (np.searchsorted(starts, lasts[rows], "right") - first).clip(min=0)
        met = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        found.append(np.stack([np.repeat(rows, counts), starts[met], ends[met]]))
    rows, starts, ends = np.hstack(found)
    return rows, starts, ends
