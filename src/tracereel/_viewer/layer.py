"""One table of a trace as pieces, and the picture of any part of it."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._columnar.arrays import sorted_unique
from tracereel._model.columns import zone_columns
from tracereel._model.rows import TimeRange, ZoneColumns
from tracereel._util.parallel import parallel_map
from tracereel._viewer._cells import Cells
from tracereel._viewer.detail_levels import ITEM, Label, Level, Piece, Summary, labels_of, summarise
from tracereel._viewer.index_store import IndexStore, Reader

# A piece of zones is about 2.5 MB once it is read.
_CACHED_PIECES = 48
# While the index is being built, a picture that lacks no more pieces than this waits for them.
_MOST_AWAITED = 24


class Layer:
    def __init__(
        self, shelf: IndexStore, as_zones: Callable[[pa.RecordBatch], ZoneColumns] = zone_columns
    ) -> None:
        self.pieces: list[Piece] = []
        self.as_zones = as_zones
        #: By track, as far as its pieces are summarised.
        self.row_counts = np.zeros(0, np.int32)
        self._overlapping: set[int] = set()
        self._shelf = shelf
        self._lock = threading.Lock()
        self.batch = functools.lru_cache(_CACHED_PIECES)(self._read)

    def add(self, span: TimeRange, rows: int, read: Reader) -> Piece:
        self.pieces.append(Piece(len(self.pieces), span, rows, read))
        return self.pieces[-1]

    def summarise(self, piece: Piece, batch: pa.RecordBatch | None = None) -> Summary:
        if piece.summary is None:
            batch = piece.read() if batch is None else batch
            summary, shapes = summarise(piece.number, batch, self.as_zones(batch), self._shelf)
            tracks, rows, overlaps = shapes.T
            with self._lock:
                missing = tracks.max(initial=-1) + 1 - len(self.row_counts)
                counts = np.concatenate([self.row_counts, np.zeros(max(0, missing), np.int32)])
                counts[tracks] = np.maximum(counts[tracks], rows)
                self.row_counts = counts
                self._overlapping.update(tracks[overlaps > 0].tolist())
            piece.rows, piece.summary = len(batch), summary  # fewer, if it is damaged
        return piece.summary

    def summaries(self, window: TimeRange | None = None) -> Iterator[tuple[Piece, Summary]]:
        return ((p, p.summary) for p in self.pieces[:] if p.summary and p.touches(window))

    def overlapping_tracks(self) -> set[int]:
        """Those on which two zones of one row overlap, in one piece or across two."""
        cells = Cells(62)
        for _, summary in self.summaries():
            cells.add_items(self._items(summary.levels[-1]))
        tracks, _, overlaps = np.frombuffer(cells.shapes(), np.int32).reshape(-1, 3).T
        return self._overlapping | set(tracks[overlaps > 0].tolist())

    def picture(
        self, window: TimeRange, shift: int, wanted: npt.NDArray[np.int32]
    ) -> npt.NDArray[Any]:
        """The items in the window, with cells of 2**shift ns. `wanted` is as `Cells` takes it."""
        missing = [p for p in self.pieces[:] if p.summary is None and p.touches(window)]
        if len(missing) <= _MOST_AWAITED:
            list(_each(self.summarise, missing))
        tracks = np.flatnonzero(wanted[:, 0] < wanted[:, 1]).tolist()
        cells = Cells(shift, *window, wanted)
        too_coarse = []
        for piece, summary in self.summaries(window):
            if summary.may_have(tracks):
                level = summary.level_for(shift)
                items = self._items(level)
                if level.shift > shift and cells.shows_merged(items):
                    too_coarse.append(piece)
                else:
                    cells.add_items(items)
        for piece, batch in zip(too_coarse, self.batches(too_coarse), strict=True):
            weights = self.summarise(piece).site_weights()
            cells.add_zones(self.as_zones(batch), piece.number, weights)
        return np.frombuffer(cells.items(), ITEM)

    def batches(self, pieces: list[Piece]) -> Iterable[pa.RecordBatch]:
        return _each(self.batch, [piece.number for piece in pieces])

    def labels(self, items: npt.NDArray[Any]) -> dict[int, Label]:
        """By position, for the items that have a name or a text of their own."""
        found: dict[int, Label] = {}
        for number in sorted_unique(items["piece"]).tolist():
            summary = self.summarise(self.pieces[number])
            if summary.has_texts:
                positions = np.flatnonzero(items["piece"] == number)
                rows = items["row"][positions]
                if all(row in summary.labels for row in rows.tolist()):
                    labels = [summary.labels[row] for row in rows.tolist()]
                else:
                    labels = labels_of(self.batch(number), rows)
                found |= dict(zip(positions.tolist(), labels, strict=True))
        return {position: label for position, label in found.items() if any(label)}

    def _items(self, level: Level) -> bytes:
        return level.items if isinstance(level.items, bytes) else self._shelf.get(level.items)

    def _read(self, number: int) -> pa.RecordBatch:
        return self.pieces[number].read()


def _each(function: Callable[[Any], Any], values: list[Any]) -> Iterable[Any]:
    return parallel_map(function, values) if len(values) > 2 else map(function, values)
