"""All that the viewer knows of a trace. One thread builds it while others already draw from it."""

import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._analysis.many.merge import label_processes
from tracereel._columnar.arrays import rebatch
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import Row, TimeRange, join_ranges
from tracereel._model.source import EARLIEST, LATEST, Source, time_range_of_batch
from tracereel._util import progress
from tracereel._util.parallel import parallel_map
from tracereel._viewer.arrows import Arrows
from tracereel._viewer.index_store import IndexStore
from tracereel._viewer.layer import Layer
from tracereel._viewer.marks import ROW_COLUMNS, Marks
from tracereel._viewer.overlaps import spread_out
from tracereel._viewer.plots import Plot, read_plots
from tracereel.formats._reel._reader import ReelSource

_PIECE_BYTES = 8 << 20


class Index:
    def __init__(self, source: Source) -> None:
        self.source = source = label_processes(source)
        self.shelf = IndexStore()
        self.zones = Layer(self.shelf)
        #: A second copy of the tracks whose zones overlap, with rows for depths.
        self.spread = Layer(self.shelf)
        self.spread_tracks: set[int] = set()
        self.marks = {table: Marks(table, self.shelf) for table in ROW_COLUMNS}
        self.layers: dict[str, Layer] = {"zones": self.zones, "spread": self.spread, **self.marks}
        self.plots: list[Plot] = []
        self.arrows = Arrows()
        self.tracks: list[Row] = []
        #: Names by pid, since not every track of a process need know it.
        self.processes: dict[int, str] = {}
        self.sites: list[Row] = []
        self.losses: list[Row] = []
        self.is_built = threading.Event()
        #: Whether the number of zones is known before they are read.
        self.knows_size = isinstance(source, ReelSource)
        self._span: TimeRange | None = None

    @property
    def span(self) -> TimeRange:
        """Until a format without an index has been read, that of the zones so far."""
        return self._span or join_ranges(piece.span for piece in self.zones.pieces[:]) or (0, 0)

    @property
    def origin(self) -> int:
        """The page counts time from here, since its numbers cannot hold 64 bits."""
        return self.span[0]

    def window(self, start: float, end: float) -> TimeRange:
        """From the page's times."""
        origin = self.origin
        low, high = (min(max(origin + round(time), EARLIEST), LATEST) for time in (start, end))
        return low, high

    def build(self) -> None:
        source = self.source
        self.sites = source.zone_sites().to_pylist()
        if isinstance(source, ReelSource):
            self._describe()
            self._add_reel(source)
        else:
            self._add_zones(self.zones, source.batches("zones"))
            self._describe()
        for table, marks in self.marks.items():
            for batch in rebatch(source.batches(table), _PIECE_BYTES):
                marks.add_batch(batch)
        self.plots = read_plots(source.batches("counters"), self.shelf)
        self.arrows = Arrows(source.batches("flows"))
        if overlapping := self.zones.overlapping_tracks():
            self._add_zones(self.spread, spread_out(self._zones_on(overlapping)))
            self.spread_tracks = overlapping
        source.verify()
        self.losses = source.table("losses").to_pylist()
        self.is_built.set()

    @functools.cached_property
    def site_keys(self) -> np.ndarray[Any, Any]:
        """Sites that are one row of statistics have the same key."""
        keys = SiteKeys("site")
        return np.array([keys.key(site) for site in self.sites], np.int32)

    def close(self) -> None:
        self.shelf.close()

    def _describe(self) -> None:
        self.tracks = self.source.table("tracks").to_pylist()
        self.processes = {t["pid"]: t["process"] for t in self.tracks if t["pid"] and t["process"]}
        self._span = self.source.time_range()

    def _add_reel(self, reel: ReelSource) -> None:
        """Its chunks can be read in any order, and are not copied."""
        pieces = [self.zones.add(*part) for part in reel.zone_parts()]
        self._add_zones(self.zones, reel.zones_outside_chunks())
        # The pieces that span most time hold the longest zones, which shape the first picture.
        pieces.sort(key=lambda piece: piece.span[0] - piece.span[1])
        with progress.task("Indexing", len(pieces)) as advance:
            for _ in parallel_map(self.zones.summarise, pieces):
                advance(1)

    def _add_zones(self, layer: Layer, batches: Iterable[pa.RecordBatch]) -> None:
        def shelve(batch: pa.RecordBatch) -> tuple[Any, ...]:
            tracks = to_numpy(batch.column("track"))
            if (tracks[1:] < tracks[:-1]).any():
                batch = batch.take(to_arrow(np.argsort(tracks, kind="stable")))
            return batch, time_range_of_batch(batch) or (0, 0), self.shelf.keep_zones(batch)

        for batch, span, read in parallel_map(shelve, rebatch(batches, _PIECE_BYTES)):
            layer.summarise(layer.add(span, len(batch), read), batch)

    def _zones_on(self, tracks: set[int]) -> Iterator[pa.RecordBatch]:
        ids = sorted(tracks)
        pieces = [piece for piece, summary in self.zones.summaries() if summary.may_have(ids)]
        for batch in parallel_map(lambda piece: piece.read(), pieces):
            yield batch.filter(to_arrow(np.isin(to_numpy(batch.column("track")), ids)))
