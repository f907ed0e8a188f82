"""The tables that are drawn as rows of marks. They pose as zones, to share the levels of detail."""

from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, filter_rows, to_numpy
from tracereel._model.rows import ZoneColumns
from tracereel._model.samples import has_reason, waits_for_mutex
from tracereel._model.source import EARLIEST, time_range_of_batch, times_of
from tracereel._util.ids import Interner
from tracereel._viewer.index_store import IndexStore
from tracereel._viewer.layer import Layer

#: For each table, the column whose values each get a row on the screen.
ROW_COLUMNS = {
    "frames": "name",
    "switches": "track",
    "stalls": "track",
    "locks": "track",
    "samples": "track",
    "instants": "track",
    "events": "stream",
}
_SEVERITIES = {"warn": 1, "warning": 1, "error": 2, "critical": 2, "fatal": 2}


class Marks(Layer):
    """One such table. As a zone, a mark's `track` is its row and its `site` a shade from 0 to 3."""

    def __init__(self, table: str, store: IndexStore) -> None:
        super().__init__(store, self._as_zones)
        self._table = table
        #: The number of each row, by the track's id or the name that it is for.
        self.owners: Interner[Any] = Interner()

    def add_batch(self, batch: pa.RecordBatch) -> None:
        batch = filter_rows(batch, times_of(batch)[0] != EARLIEST)
        if time_range := time_range_of_batch(batch):
            self._row_numbers(batch)  # Number new rows before another thread can see the batch.
            self.summarise(self.add(time_range, len(batch), self._store.keep_rows(batch)), batch)

    def _as_zones(self, batch: pa.RecordBatch) -> ZoneColumns:
        start, end = times_of(batch)
        tracks = self._row_numbers(batch)
        lengths, depths = np.maximum(end - start, 0), np.zeros(len(batch), np.int32)
        finished = np.ones(len(batch), np.uint8)
        shades = self._shades(batch).astype(np.int32)
        return ZoneColumns(len(batch), tracks, shades, start, lengths, lengths, depths, finished)

    def _row_numbers(self, batch: pa.RecordBatch) -> NumpyArray:
        values, positions = distinct_values(batch.column(ROW_COLUMNS[self._table]))
        return np.array([self.owners[value] for value in values], np.int32)[positions]

    def _shades(self, batch: pa.RecordBatch) -> NumpyArray:
        if self._table == "instants":
            levels, positions = distinct_values(batch.column("level"))
            shades = np.array([_SEVERITIES.get(str(level).lower(), 0) for level in levels])
            return shades.take(positions)
        if self._table == "switches":
            return to_numpy(batch.column("preempted"), False)
        if self._table == "locks":
            return to_numpy(batch.column("wait_ns"), 0) > to_numpy(batch.column("dur_ns"), 0)
        if self._table == "samples":
            waits = to_numpy(batch["reason"].is_valid())
            return np.select([waits_for_mutex(batch), has_reason(batch, "gil"), waits], [3, 2, 1])
        return np.zeros(len(batch))


def worth_a_mark(samples: pa.RecordBatch, tracks_with_zones: NumpyArray) -> pa.RecordBatch:
    """A recording samples every thread. Where zones show what one ran, only its waits are news."""
    is_shown_by_zones = np.isin(to_numpy(samples["track"], -1), tracks_with_zones)
    is_shown_by_zones &= to_numpy(samples["lines"].is_valid())
    return filter_rows(samples, ~is_shown_by_zones | to_numpy(samples["waiting"], False))


def distinct_values(column: pa.Array) -> tuple[list[Any], NumpyArray]:
    """A column's distinct values, null among them, and each row's position among those."""
    pairs = column.dictionary_encode(null_encoding="encode")
    return pairs.dictionary.to_pylist(), to_numpy(pairs.indices)
