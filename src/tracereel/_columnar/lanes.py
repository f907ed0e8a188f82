"""Zones as begins and ends in time order, for the formats in which they must nest strictly.

A zone that overlaps a sibling moves, with all that is inside it, to a further lane of its track.
Read backwards, a Source's order has parents first, so this needs no sorting.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from tracereel._columnar._lanes import LaneFinder
from tracereel._columnar.arrays import concat, split_by
from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._model.columns import take, to_arrow, to_numpy
from tracereel._util import progress
from tracereel._util.parallel import cancellable, prefetch

#: What a batch of zones must have. Its other columns are carried over to both of a zone's edges.
SHAPE = ("track", "start_ns", "dur_ns", "depth")
_FEW_ROWS = 2048
_Label = TypeVar("_Label")


class Lane(NamedTuple):
    track: int
    number: int  # within its track, from 0
    zones: int
    roots: int
    parents: int
    places: list[ByteRange]


class Lanes:
    """An edge has `ts_ns`, `begins`, `depth` in its lane and, if it begins, `children`."""

    def __init__(self, zones: Iterable[pa.RecordBatch], deepest: int = 2**31 - 1) -> None:
        """Zones that would lie below `deepest` levels go on in another lane."""
        self._edges = SpillBuffer()
        self._schema: pa.Schema = None
        self._finder = LaneFinder(deepest)
        places: dict[int, list[ByteRange]] = defaultdict(list)
        for edges in prefetch(self._backward_edges(zones)):
            for lane, piece in split_by(edges, "lane"):
                piece = piece.drop_columns("lane")
                self._schema = piece.schema
                places[lane].append(self._edges.add_batch(piece))
        numbers: dict[int, Iterator[int]] = defaultdict(itertools.count)
        #: By track and number.
        self.lanes = sorted(
            Lane(track, next(numbers[track]), zones, roots, parents, places[lane])
            for lane, (track, zones, roots, parents) in enumerate(self._finder.found())
        )
        #: How many zones left their parent's lane, for each reason.
        self.overlapping, self.too_deep = self._finder.overlapping, self._finder.too_deep

    def edges(self, lane: Lane) -> Iterator[pa.RecordBatch]:
        for place in reversed(lane.places):
            yield self._edges.batch(place, self._schema)

    def close(self) -> None:
        self._edges.close()

    def _backward_edges(self, zones: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with closing(SpillBuffer()) as spool:
            places = []
            for batch in cancellable(filter(len, zones)):
                places.append(spool.add_batch(batch))
                still_open = batch.slice(0, 0)
            with progress.task("Ordering zones", len(places)) as advance:
                for place in cancellable(reversed(places)):
                    batch = spool.batch(place, still_open.schema)
                    rows = concat([batch, still_open])
                    edges, still_open = self._find(rows, last=place is places[0])
                    yield edges
                    advance(1)

    def _find(self, rows: pa.RecordBatch, last: bool) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        shape = [to_numpy(rows.column(name)) for name in SHAPE]
        found = [np.empty(2 * len(rows), kind) for kind in ("i8", "i8", "i4", "i4", "i4", "?")]
        still_open = np.empty(len(rows), np.int64)
        count = self._finder.add(len(rows), shape, found, still_open, last)
        found = [column[2 * len(rows) - count :] for column in found]
        if (found[2][1:] > found[2][:-1]).any():
            order = np.argsort(-found[2], kind="stable")
            found = [column.take(order) for column in found]
        edges = take(rows.drop_columns(SHAPE), found[0])
        names = ("ts_ns", "lane", "depth", "children", "begins")
        columns = dict(zip(names, map(to_arrow, found[1:]), strict=True))
        columns |= dict(zip(edges.column_names, edges.columns, strict=True))
        return pa.record_batch(columns), take(rows, still_open[: self._finder.open_count][::-1])


def coalesce_batches(
    pieces: Iterable[tuple[_Label, pa.RecordBatch]],
) -> Iterator[tuple[list[_Label], Any, pa.RecordBatch]]:
    """Short pieces joined, since each batch has its price: labels, each row's label, and rows."""
    labels, batches, rows = [], [], 0
    for piece in itertools.chain(pieces, [None]):
        if piece:
            labels.append(piece[0])
            batches.append(piece[1])
            rows += len(piece[1])
        if rows > (_FEW_ROWS if piece else 0):
            owners = np.repeat(np.arange(len(batches), dtype=np.int32), list(map(len, batches)))
            yield labels, to_arrow(owners), concat(batches) if batches[1:] else batches[0]
            labels, batches, rows = [], [], 0
