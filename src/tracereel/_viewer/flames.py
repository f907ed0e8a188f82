"""Flame graphs of a bounded size, from paths of calls.

A graph has a row for each box, parents first: its parent's row or -1, its key, and its numbers.
The first number is its width.
"""

import numpy as np

from tracereel._model.columns import NumpyArray

_DEEPEST_CALLERS = 200


def top_down(parents: NumpyArray, keys: NumpyArray, numbers: NumpyArray, most: int) -> NumpyArray:
    """The graph of the `most` widest paths. `numbers` has a row for each path."""
    kept = np.zeros(len(parents), np.bool_)
    kept[np.argsort(-numbers[:, 0], kind="stable")[:most]] = True
    # Only where zones overlap or are missing is a parent narrower than its child.
    while len(lost := np.flatnonzero(kept & (parents >= 0) & ~kept[parents])):
        kept[parents[lost]] = True
    rows = np.flatnonzero(kept)
    new_parents = np.where(parents[rows] < 0, -1, np.searchsorted(rows, parents[rows]))
    return np.column_stack([new_parents, keys[rows], numbers[rows]])


def bottom_up(parents: NumpyArray, keys: NumpyArray, numbers: NumpyArray, most: int) -> NumpyArray:
    """The inverted graph: each key with the sum of its paths, and below it each caller's share."""
    least = numbers[:, 0].sum() // most
    paths = np.flatnonzero(numbers.any(axis=1))
    callers, boxes = paths, np.full(len(paths), -1)
    levels, count = [np.zeros((0, 2 + numbers.shape[1]), numbers.dtype)], 0
    # Each turn goes one caller up from all paths, and adds up those that share a box and a caller.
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
