"""Flame graphs of a bounded size, from paths of calls.

A graph has a row for each box, parents first: its parent's row or -1, its key, and its numbers.
The first number is its width.
"""

from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

_DEEPEST_CALLERS = 200


def top_down(parents: Array, keys: Array, numbers: Array, most: int) -> Array:
    """The widest paths. `numbers` has a row for each path."""
    kept = np.zeros(len(parents), np.bool_)
    kept[np.argsort(-numbers[:, 0], kind="stable")[:most]] = True
    # Only where zones overlap or are missing is a parent narrower than its child.
    while len(lost := np.flatnonzero(kept & (parents >= 0) & ~kept[parents])):
        kept[parents[lost]] = True
    rows = np.flatnonzero(kept)
    new_parents = np.where(parents[rows] < 0, -1, np.searchsorted(rows, parents[rows]))
    return np.column_stack([new_parents, keys[rows], numbers[rows]])


def bottom_up(parents: Array, keys: Array, numbers: Array, most: int) -> Array:
    """Each key with the `numbers` of its paths, and below it the share of each of its callers."""
    least = numbers[:, 0].sum() // most
    paths = np.flatnonzero(numbers.any(axis=1))
    callers, boxes = paths, np.full(len(paths), -1)
    levels, count = [np.zeros((0, 2 + numbers.shape[1]), numbers.dtype)], 0
    while len(paths) and len(levels) <= _DEEPEST_CALLERS:
        pairs = boxes << 32 | keys[callers]
        order = np.argsort(pairs)
        pairs, paths, callers = pairs[order], paths[order], callers[order]
        is_first = np.diff(pairs, prepend=~pairs[:1]) != 0
        sums = np.add.reduceat(numbers[paths], np.flatnonzero(is_first))
        is_wide = sums[:, 0] > least
        named = pairs[is_first][is_wide]
        levels.append(np.column_stack([named >> 32, named & 0xFFFFFFFF, sums[is_wide]]))
        groups = np.cumsum(is_first) - 1
        goes_on = is_wide[groups] & (parents[callers] >= 0)
        boxes = (count + np.cumsum(is_wide) - 1)[groups[goes_on]]
        paths, callers = paths[goes_on], parents[callers[goes_on]]
        count += len(named)
    graph = np.concatenate(levels)
    return top_down(graph[:, 0], graph[:, 1], graph[:, 2:], most)
