"""One request as a part of a trace."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.stretches import Stretch, stretch_of
from tracereel._model.columns import NumpyArray, filter_rows, take, to_arrow, to_numpy, zone_columns
from tracereel._model.rows import TimeRange
from tracereel._model.schemas import SCHEMAS, with_columns
from tracereel._model.selection import Selection
from tracereel._model.source import Source, ZonePreview


class OneRequest(Selection):
    """The zones that ran for it, on any thread, without those of other requests in between."""

    def __init__(self, source: Source, id_: int, window: TimeRange) -> None:
        self._id = id_
        batches = map(self._its_rows, source.batches("request_work", window))
        work = sorted((r for b in batches for r in b.to_pylist()), key=lambda r: r["start_ns"])
        self._stretches = [
            Stretch(row["track"], row["start_ns"], row["start_ns"] + row["dur_ns"]) for row in work
        ]
        super().__init__(source, window, sorted({stretch.track for stretch in self._stretches}))

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "zones":
            return filter(len, map(self._as_roots, self._source.batches(table, self._window)))
        if table == "requests" or "request" in SCHEMAS[table].names:
            return filter(len, map(self._its_rows, self._source.batches(table, self._window)))
        return super().read_changed(table, window)

    def zone_preview(self) -> ZonePreview:
        return ZonePreview([], self.batches("zones"))  # A depth depends on other batches.

    def _its_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        ids = batch["request" if "request" in batch.schema.names else "id"]
        return filter_rows(batch, to_numpy(ids, -1) == self._id)

    def _stretches_of(self, batch: pa.RecordBatch) -> NumpyArray:
        zones = zone_columns(batch)
        return stretch_of(self._stretches, zones.track, zones.start_ns)

    @functools.cached_property
    def _least_depths(self) -> NumpyArray:
        """For each stretch, and last for the zones of none."""
        depths = np.full(len(self._stretches) + 1, np.iinfo(np.int32).max, np.int32)
        for batch in self._source.batches("zones", self._window):
            np.minimum.at(depths, self._stretches_of(batch), to_numpy(batch["depth"]))
        return depths

    def _as_roots(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        stretches = self._stretches_of(batch)
        rows = np.flatnonzero(stretches >= 0)
        depths = to_numpy(batch["depth"])[rows] - self._least_depths[stretches[rows]]
        return with_columns(take(batch, rows), depth=to_arrow(depths))
