"""One table of a trace as summarised batches, and what any time range of it looks like."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import sorted_unique
from tracereel._model.columns import ArrayOf, NumpyArray, zone_columns
from tracereel._model.rows import TimeRange, ZoneColumns, join_ranges
from tracereel._util.parallel import parallel_map
from tracereel._viewer._cells import Cells
from tracereel._viewer.detail_levels import ITEM, IndexedBatch, Label, Summary, labels_of, summarise
from tracereel._viewer.index_store import IndexStore, Reader

# A batch of zones is about 2.5 MB once it is read.
_CACHED_BATCHES = 48
# While the index is being built, a view that lacks no more summaries than this waits for them.
_MOST_AWAITED = 24

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Layer:
    """Batches are numbered from 0.

    A preview may be drawn in their stead until they are all there. Its batches are numbered -1,
    -2 and so on, and stay readable, since the page may still hold their addresses.
    """

    def __init__(
        self, store: IndexStore, as_zones: Callable[[pa.RecordBatch], ZoneColumns] = zone_columns
    ) -> None:
        self.as_zones = as_zones
        #: How many rows each track takes on the screen, as far as its batches are summarised.
        self.row_counts = np.zeros(0, np.int32)
        #: Reads the batch with a number, or finds it among those read lately.
        self.read = functools.lru_cache(_CACHED_BATCHES)(lambda number: self._batch(number).read())
        self._exact: list[IndexedBatch] = []
        self._preview: list[IndexedBatch] = []
        self._drawn = self._growing = self._exact
        self._overlapping: set[int] = set()
        self._store = store
        self._lock = threading.Lock()

    @property
    def batches(self) -> list[IndexedBatch]:
        """Those that are drawn now. It is a copy, since another thread may be adding more."""
        return self._drawn[:]

    @property
    def batch_count(self) -> int:
        """How many there are so far, without those of the preview."""
        return len(self._exact)

    def time_range(self) -> TimeRange | None:
        return join_ranges(indexed.time_range for indexed in self.batches)

    def add(self, time_range: TimeRange, rows: int, read: Reader) -> IndexedBatch:
        number = -1 - len(self._preview) if self._growing is self._preview else len(self._exact)
        self._growing.append(IndexedBatch(number, time_range, rows, read))
        return self._growing[-1]

    @contextmanager
    def adding_preview(self) -> Iterator[None]:
        """What is added within the block is all that is drawn, until `end_preview`."""
        self._drawn = self._growing = self._preview
        yield
        self._growing = self._exact

    def end_preview(self) -> None:
        self._drawn = self._exact

    def is_preview(self, number: int) -> bool:
        return -len(self._preview) <= number < 0

    def may_be_clipped(self, number: int, zone: TimeRange) -> bool:
        """Whether a zone reaches the edge of a preview's batch. If so, its self time is a guess."""
        start, end = self._batch(number).time_range
        return self.is_preview(number) and (zone[0] <= start or zone[1] >= end)

    def summarise(self, indexed: IndexedBatch, batch: pa.RecordBatch | None = None) -> Summary:
        """The batch's summary, made now if it has none. `batch` saves reading it."""
        if indexed.summary is None:
            batch = indexed.read() if batch is None else batch
            summary, shapes = summarise(indexed.number, batch, self.as_zones(batch), self._store)
            tracks, rows, overlaps = shapes.T
            with self._lock:
                missing = tracks.max(initial=-1) + 1 - len(self.row_counts)
                counts = np.concatenate([self.row_counts, np.zeros(max(0, missing), np.int32)])
                counts[tracks] = np.maximum(counts[tracks], rows)
                self.row_counts = counts
                self._overlapping.update(tracks[overlaps > 0].tolist())
            # There are fewer rows than expected if some were damaged, or not selected.
            indexed.rows, indexed.summary = len(batch), summary
        return indexed.summary

    def summaries(self, window: TimeRange | None = None) -> Iterator[tuple[IndexedBatch, Summary]]:
        return ((b, b.summary) for b in self.batches if b.summary and b.touches(window))

    def overlapping_tracks(self) -> set[int]:
        """The tracks on which two zones of one depth overlap, in one batch or across two."""
        cells = Cells(62)
        for _, summary in self.summaries():
            cells.add_items(summary.levels[-1].read(self._store))
        tracks, _, overlaps = np.frombuffer(cells.shapes(), np.int32).reshape(-1, 3).T
        return self._overlapping | set(tracks[overlaps > 0].tolist())

    def items_in(self, window: TimeRange, shift: int, wanted: ArrayOf[np.int32]) -> NumpyArray:
        """The ITEMs in the window, with cells of 2**shift ns.

        `wanted` has, for each track, its first row to draw and one past its last.
        """
        missing = [b for b in self.batches if b.summary is None and b.touches(window)]
        if len(missing) <= _MOST_AWAITED:
            list(_map(self.summarise, missing))
        tracks = np.flatnonzero(wanted[:, 0] < wanted[:, 1]).tolist()
        cells = Cells(shift, *window, wanted)
        too_coarse = []
        for indexed, summary in self.summaries(window):
            if summary.may_have(tracks):
                level = summary.level_for(shift)
                items = level.read(self._store)
                if level.shift > shift and cells.shows_merged(items):
                    too_coarse.append(indexed)
                else:
                    cells.add_items(items)
        for indexed, batch in zip(too_coarse, self.read_all(too_coarse), strict=True):
            weights = self.summarise(indexed).site_weights()
            cells.add_zones(self.as_zones(batch), indexed.number, weights)
        return np.frombuffer(cells.items(), ITEM)

    def read_all(self, batches: list[IndexedBatch]) -> Iterable[pa.RecordBatch]:
        return _map(self.read, [indexed.number for indexed in batches])

    def labels(self, items: NumpyArray) -> dict[int, Label]:
        """The labels of the items that have a name or a text of their own, by their position."""
        found: dict[int, Label] = {}
        for number in sorted_unique(items["piece"]).tolist():
            summary = self.summarise(self._batch(number))
            if summary.has_texts:
                positions = np.flatnonzero(items["piece"] == number)
                rows = items["row"][positions]
                if all(row in summary.labels for row in rows.tolist()):
                    labels = [summary.labels[row] for row in rows.tolist()]
                else:
                    labels = labels_of(self.read(number), rows)
                found |= dict(zip(positions.tolist(), labels, strict=True))
        return {position: label for position, label in found.items() if any(label)}

    def _batch(self, number: int) -> IndexedBatch:
        return self._preview[-1 - number] if number < 0 else self._exact[number]


def _map(function: Callable[[_Item], _Result], values: list[_Item]) -> Iterable[_Result]:
    """On several threads, if there are enough values to pay for starting them."""
    return parallel_map(function, values) if len(values) > 2 else map(function, values)
