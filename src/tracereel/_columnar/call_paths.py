"""Every distinct path of calls, for the call tree and for the formats that hold only totals."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tracereel._columnar._calls import SUMS, CallTree
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import ArrayOf, NumpyArray
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.source import Source


class CallPath(NamedTuple):
    """The calls of one site below one chain of callers, added up."""

    parent: int  # its row, or -1
    key: int  # of SiteKeys
    depth: int
    finished: int
    total_ns: int
    self_ns: int
    unfinished: int


def call_paths(sources: Iterable[Source], keys: SiteKeys) -> ArrayOf[np.int64]:
    """A row for each path, depth first, with the fields of CallPath as its columns."""
    tree = CallTree()
    for zones in keys.zones(sources):
        tree.add(zones)
    return finished_paths(tree)


def finished_paths(tree: CallTree) -> ArrayOf[np.int64]:
    paths = np.empty((tree.finish(), 3 + len(SUMS)), np.int64)
    tree.fill(len(paths), paths)
    return paths


def each_path(paths: ArrayOf[np.int64]) -> Iterator[CallPath]:
    for start in range(0, len(paths), BATCH_ROWS):
        yield from map(CallPath._make, paths[start : start + BATCH_ROWS].tolist())


def depth_first(ranked: NumpyArray, parents: NumpyArray) -> NumpyArray:
    """The `ranked` rows with each below its parent, and siblings in their given order."""
    children: dict[int, list[int]] = {}
    for row, parent in zip(ranked[::-1].tolist(), parents[ranked[::-1]].tolist(), strict=True):
        children.setdefault(parent, []).append(row)
    order = []
    waiting = children.get(-1, [])
    while waiting:
        order.append(waiting.pop())
        waiting += children.get(order[-1], ())
    return np.array(order, np.int64)
