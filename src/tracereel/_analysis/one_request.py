"""One request as a part of a trace."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.own_code.roles import OUTSIDE
from tracereel._analysis.rooting import cut_sites, rooted
from tracereel._analysis.stretches import Stretch, overlaps, stretch_of
from tracereel._model.columns import NumpyArray, filter_rows, take, to_arrow, to_numpy
from tracereel._model.rows import TimeRange
from tracereel._model.samples import cut_rows, stacks_of
from tracereel._model.schemas import SCHEMAS, with_columns
from tracereel._model.selection import Selection
from tracereel._model.source import Source, ZonePreview, times_of


class OneRequest(Selection):
    """The zones and samples of its work, on any thread, without other requests' in between."""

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
        if table == "samples":
            return filter(len, map(self._its_samples, super().read_changed(table, window)))
        if table == "allocations":
            batches = super().read_changed(table, window)
            return filter(len, (filter_rows(b, self._stretches_of(b) >= 0) for b in batches))
        if table == "requests" or "request" in SCHEMAS[table].names:
            return filter(len, map(self._its_rows, self._source.batches(table, self._window)))
        return super().read_changed(table, window)

    def zone_preview(self) -> ZonePreview:
        return ZonePreview([], self.batches("zones"))  # A depth depends on other batches.

    def _its_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        ids = batch["request" if "request" in batch.schema.names else "id"]
        return filter_rows(batch, to_numpy(ids, -1) == self._id)

    def _stretches_of(self, batch: pa.RecordBatch) -> NumpyArray:
        tracks, starts = to_numpy(batch["track"], -1), to_numpy(batch["start_ns"], 0)
        return stretch_of(self._stretches, tracks, starts)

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

    @functools.cached_property
    def _roots(self) -> NumpyArray:
        """The outermost zones of each stretch, each as `stretch << 32 | site`."""
        found = [np.zeros(0, np.int64)]
        for zones in self.batches("zones"):
            roots = filter_rows(zones, to_numpy(zones["depth"]) == 0)
            stretches = self._stretches_of(roots).astype(np.int64)
            found.append(np.unique(stretches << 32 | to_numpy(roots["site"])))
        return np.concatenate(found)

    @functools.cached_property
    def _outside_and_cut_sites(self) -> tuple[list[int], list[int]]:
        sites = self._source.table("sites").to_pylist()
        return [site["id"] for site in sites if site["category"] == OUTSIDE], cut_sites(sites)

    def _its_samples(self, samples: pa.RecordBatch) -> pa.RecordBatch:
        tracks = to_numpy(samples["track"], -1)
        samples = cut_rows(samples, *overlaps(self._stretches, tracks, *times_of(samples)))
        tracks, moments = to_numpy(samples["track"], -1), to_numpy(samples["ts_ns"], 0)
        stretches = stretch_of(self._stretches, tracks, moments).astype(np.int64)
        stacks, (outside, cut) = stacks_of(samples), self._outside_and_cut_sites
        is_root = np.isin(stretches[stacks.rows] << 32 | stacks.sites, self._roots)
        is_root |= np.isin(stacks.sites, cut)
        # The framework's work has no zone here if it is hidden, or folded into an older zone.
        is_framework = stacks.innermost(~np.isin(stacks.sites, outside)) < 0
        has_no_zones = ~np.isin(stretches, self._roots >> 32)
        return rooted(samples, stacks, is_root, is_framework | has_no_zones)
