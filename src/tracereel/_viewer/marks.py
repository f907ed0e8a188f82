"""The tables that are drawn as one row of marks or spans. They take the zones' level of detail."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import ZoneColumns
from tracereel._model.source import EARLIEST, time_range_of_batch, times_of
from tracereel._viewer.index_store import IndexStore
from tracereel._viewer.layer import Layer

#: For each table, the column whose values each have a row.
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
    """A mark's `track` is its row's number in `owners`, and its `site` a shade from 0 to 2."""

    def __init__(self, table: str, shelf: IndexStore) -> None:
        super().__init__(shelf, self._as_zones)
        self._table = table
        #: By the track's id or the name that a row is for.
        self.owners: dict[Any, int] = {}

    def add_batch(self, batch: pa.RecordBatch) -> None:
        is_timed = times_of(batch)[0] != EARLIEST
        batch = batch if is_timed.all() else batch.filter(to_arrow(is_timed))
        if span := time_range_of_batch(batch):
            values, _ = encoded(batch.column(ROW_COLUMNS[self._table]))
            new = [value for value in values if value not in self.owners]
            self.owners = self.owners | {v: len(self.owners) + i for i, v in enumerate(new)}
            self.summarise(self.add(span, len(batch), self._shelf.keep_rows(batch)), batch)

    def _as_zones(self, batch: pa.RecordBatch) -> ZoneColumns:
        start, end = times_of(batch)
        values, positions = encoded(batch.column(ROW_COLUMNS[self._table]))
        tracks = np.array([self.owners[value] for value in values], np.int32)[positions]
        lengths, depths = np.maximum(end - start, 0), np.zeros(len(batch), np.int32)
        finished = np.ones(len(batch), np.uint8)
        shades = self._shades(batch).astype(np.int32)
        return ZoneColumns(len(batch), tracks, shades, start, lengths, lengths, depths, finished)

    def _shades(self, batch: pa.RecordBatch) -> npt.NDArray[Any]:
        if self._table == "instants":
            levels, positions = encoded(batch.column("level"))
            shades = np.array([_SEVERITIES.get(str(level).lower(), 0) for level in levels])
            return shades.take(positions)
        if self._table == "switches":
            return to_numpy(batch.column("preempted"), False)
        if self._table == "locks":
            return to_numpy(batch.column("wait_ns"), 0) > to_numpy(batch.column("dur_ns"), 0)
        return np.zeros(len(batch))


def encoded(column: Any) -> tuple[list[Any], npt.NDArray[Any]]:
    """Its distinct values, null among them, and each row's position among those."""
    pairs = column.dictionary_encode(null_encoding="encode")
    return pairs.dictionary.to_pylist(), to_numpy(pairs.indices)
