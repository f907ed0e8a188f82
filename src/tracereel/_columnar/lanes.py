"""Zones as begins and ends in time order, for the formats in which they must nest strictly.

A zone that overlaps a sibling moves, with all that is inside it, to a further lane of its track.
Read backwards, a Source's order has parents first, so this needs no sorting.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from tracereel._columnar._lanes import LaneFinder
from tracereel._columnar.arrays import concat, split_by
from tracereel._columnar.spill_buffer import SpillBuffer, SpilledBatches
from tracereel._model.columns import take, to_arrow, to_numpy
from tracereel._util import progress
from tracereel._util.parallel import cancellable, prefetch

#: What a batch of zones must have. Its other columns are carried over to both of a zone's edges.
SHAPE = ("track", "start_ns", "dur_ns", "depth")
_EDGE_COLUMNS = ("ts_ns", "lane", "depth", "children", "begins")
_FEW_ROWS = 2048
_Label = TypeVar("_Label")


class Lane(NamedTuple):
    """Zones of one track that nest strictly."""

    track: int
    number: int  # within its track, from 0
    #: How many zones it has, how many of them have no parent, and how many have children.
    zones: int
    roots: int
    parents: int
    batch_numbers: list[int]  # of its edges, from the last to the first


class Lanes:
    """Puts zones into lanes, and gives each lane's edges: the begins and ends of its zones.

    An edge has `ts_ns`, `begins`, `depth` in its lane and, if it begins, `children`.
    """

    def __init__(self, zones: Iterable[pa.RecordBatch], deepest: int = 2**31 - 1) -> None:
        """Zones that would lie below `deepest` levels go on in another lane."""
        self._buffer = SpillBuffer()
        self._edges = SpilledBatches(self._buffer)
        self._finder = LaneFinder(deepest)
        batch_numbers: dict[int, list[int]] = defaultdict(list)
        for edges in prefetch(self._backward_edges(zones)):
            for lane, batch in split_by(edges, "lane"):
                batch_numbers[lane].append(len(self._edges))
                self._edges.append(batch.drop_columns("lane"))
        numbers: dict[int, Iterator[int]] = defaultdict(itertools.count)
        #: Sorted by track, and then by number.
        self.lanes = sorted(
            Lane(track, next(numbers[track]), zones, roots, parents, batch_numbers[lane])
            for lane, (track, zones, roots, parents) in enumerate(self._finder.found())
        )
        #: How many zones left their parent's lane, for each reason.
        self.overlapping, self.too_deep = self._finder.overlapping, self._finder.too_deep

    def edges(self, lane: Lane) -> Iterator[pa.RecordBatch]:
        return (self._edges[number] for number in reversed(lane.batch_numbers))

    def close(self) -> None:
        self._buffer.close()

    def _backward_edges(self, zones: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with closing(SpillBuffer()) as buffer:
            spilled = SpilledBatches(buffer)
            for batch in cancellable(filter(len, zones)):
                spilled.append(batch)
                still_open = batch.slice(0, 0)
            with progress.task("Ordering zones", len(spilled)) as advance:
                for number in cancellable(reversed(range(len(spilled)))):
                    rows = concat([spilled[number], still_open])
                    edges, still_open = self._find_edges(rows, last=number == 0)
                    yield edges
                    advance(1)

    def _find_edges(
        self, rows: pa.RecordBatch, last: bool
    ) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """The edges that these zones settle, and the zones whose begin is still to be given."""
        shape = [to_numpy(rows.column(name)) for name in SHAPE]
        # For each edge: its zone's row, and then the _EDGE_COLUMNS. They are filled from the back.
        found = [np.empty(2 * len(rows), kind) for kind in ("i8", "i8", "i4", "i4", "i4", "?")]
        still_open = np.empty(len(rows), np.int64)
        count = self._finder.add(len(rows), shape, found, still_open, last)
        found = [column[2 * len(rows) - count :] for column in found]
        lanes = found[2]
        if (lanes[1:] > lanes[:-1]).any():
            order = np.argsort(-lanes, kind="stable")
            found = [column.take(order) for column in found]
        edges = take(rows.drop_columns(SHAPE), found[0])
        columns = dict(zip(_EDGE_COLUMNS, map(to_arrow, found[1:]), strict=True))
        columns |= dict(zip(edges.column_names, edges.columns, strict=True))
        return pa.record_batch(columns), take(rows, still_open[: self._finder.open_count][::-1])


def coalesce_batches(
    labelled: Iterable[tuple[_Label, pa.RecordBatch]],
) -> Iterator[tuple[list[_Label], pa.Array, pa.RecordBatch]]:
    """Join short batches, since each batch has a fixed cost.

    Gives the labels of those that were joined, each row's position among the labels, and the rows.
    """
    labels, batches, rows = [], [], 0
    for label, batch in labelled:
        labels.append(label)
        batches.append(batch)
        rows += len(batch)
        if rows > _FEW_ROWS:
            yield labels, *_join(batches)
            labels, batches, rows = [], [], 0
    if rows:
        yield labels, *_join(batches)


def _join(batches: list[pa.RecordBatch]) -> tuple[pa.Array, pa.RecordBatch]:
    positions = np.repeat(np.arange(len(batches), dtype=np.int32), list(map(len, batches)))
    return to_arrow(positions), concat(batches) if len(batches) > 1 else batches[0]
