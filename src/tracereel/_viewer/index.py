"""All that the viewer knows of a trace. One thread builds it while others already draw from it."""

import functools
import threading
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.many.merge import label_processes
from tracereel._columnar.arrays import rebatch
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.rows import Row, TimeRange, join_ranges
from tracereel._model.samples import counts_of
from tracereel._model.source import (
    EARLIEST,
    LATEST,
    TIME_RANGE_TABLES,
    Source,
    UnreadZones,
    time_range_of_batch,
    time_range_of_tables,
)
from tracereel._util import progress
from tracereel._util.parallel import parallel_map
from tracereel._viewer.arrows import Arrows
from tracereel._viewer.index_store import IndexStore, Reader
from tracereel._viewer.layer import Layer
from tracereel._viewer.marks import ROW_COLUMNS, Marks, worth_a_mark
from tracereel._viewer.overlaps import spread_out
from tracereel._viewer.plots import Plot, read_plots

_BATCH_BYTES = 8 << 20


class Index:
    def __init__(self, source: Source, estimated: Source | None = None) -> None:
        self.source = label_processes(source)
        #: The same with muted functions' time from samples. Totals use it, and the timeline not.
        self.estimated = estimated
        self.store = IndexStore()
        self.zones = Layer(self.store)
        #: A second copy of the tracks whose zones overlap, with rows for depths.
        self.spread = Layer(self.store)
        self.spread_tracks: set[int] = set()
        self.marks = {table: Marks(table, self.store) for table in ROW_COLUMNS}
        self.layers: dict[str, Layer] = {"zones": self.zones, "spread": self.spread, **self.marks}
        self.plots: list[Plot] = []
        self.arrows = Arrows()
        self.tracks: list[Row] = []
        #: Names by pid, since not every track of a process need know it.
        self.processes: dict[int, str] = {}
        self.sites: list[Row] = []
        self.losses: list[Row] = []
        self.sample_count = 0
        self.is_built = threading.Event()
        #: Whether the number of zones is known, at least roughly, before they are read.
        self.knows_size = False
        self._time_range: TimeRange | None = None

    @property
    def time_range(self) -> TimeRange:
        """That of the trace or, as long as that is not known, that of the zones so far."""
        return self._time_range or self.zones.time_range() or (0, 0)

    @property
    def origin(self) -> int:
        """The page counts time from here, since its numbers cannot hold 64 bits."""
        return self.time_range[0]

    def window(self, start: float, end: float) -> TimeRange:
        """A time range of the page, on the trace's clock."""
        origin = self.origin
        low, high = (min(max(origin + round(time), EARLIEST), LATEST) for time in (start, end))
        return low, high

    def build(self, is_watched: bool = True) -> None:
        """Read the trace. Unless a page watches meanwhile, no time is spent on a preview."""
        source = self.source
        self.sites = source.zone_sites().to_pylist()
        self._index_zones(is_watched)
        for table, marks in self.marks.items():
            batches = self._marked_samples() if table == "samples" else source.batches(table)
            for batch in rebatch(batches, _BATCH_BYTES):
                marks.add_batch(batch)
        self.plots = read_plots(source.batches("counters"), self.store)
        self.arrows = Arrows(source.batches("flows"))
        if overlapping := self.zones.overlapping_tracks():
            self._copy_zones(self.spread, spread_out(self._zones_on(overlapping)))
            self.spread_tracks = overlapping
        source.verify()
        self.losses = source.table("losses").to_pylist()
        self.is_built.set()

    @functools.cached_property
    def site_keys(self) -> NumpyArray:
        """For each site, its key. Sites that are one row of statistics have the same."""
        keys = SiteKeys("site")
        return np.array([keys.key(site) for site in self.sites], np.int32)

    def close(self) -> None:
        self.store.close()

    def _index_zones(self, is_watched: bool) -> None:
        source = self.source
        if unread := list(source.independent_zones()):
            self._read_tracks()
            self._time_range = source.time_range()
            self._add_longest_first(unread, source.remaining_zones())
        elif is_watched and (preview := source.zone_preview()).unread:
            self._read_tracks()
            with self.zones.adding_preview():
                self._add_longest_first(*preview)
            self._copy_zones(self.zones, source.batches("zones"))
            # `source.time_range()` would read all the zones a third time.
            others = time_range_of_tables(source, (t for t in TIME_RANGE_TABLES if t != "zones"))
            self.zones.end_preview()
            self._time_range = join_ranges([self.zones.time_range(), others])
        else:
            self._copy_zones(self.zones, source.batches("zones"))
            # Last, as some formats know these only once their zones have been read.
            self._read_tracks()
            self._time_range = source.time_range()

    def _marked_samples(self) -> Iterator[pa.RecordBatch]:
        tracks_with_zones = np.flatnonzero(self.zones.row_counts)
        for batch in self.source.batches("samples"):
            self.sample_count += int(counts_of(batch).sum())
            yield worth_a_mark(batch, tracks_with_zones)

    def _read_tracks(self) -> None:
        self.tracks = self.source.table("tracks").to_pylist()
        self.processes = {t["pid"]: t["process"] for t in self.tracks if t["pid"] and t["process"]}

    def _add_longest_first(
        self, unread: list[UnreadZones], others: Iterable[pa.RecordBatch]
    ) -> None:
        """Index batches that can be read in any order. They stay in their file, uncopied."""
        batches = [self.zones.add(*zones) for zones in unread]
        self.knows_size = True
        self._copy_zones(self.zones, others)
        # The batches that cover most time hold the longest zones, which shape the first picture.
        batches.sort(key=lambda indexed: indexed.time_range[0] - indexed.time_range[1])
        with progress.task("Indexing", len(batches)) as advance:
            for _ in parallel_map(self.zones.summarise, batches):
                advance(1)

    def _copy_zones(self, layer: Layer, batches: Iterable[pa.RecordBatch]) -> None:
        """Index batches that can only be read in order, and keep a copy of each in the store."""

        def keep(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, TimeRange, Reader]:
            tracks = to_numpy(batch.column("track"))
            if (tracks[1:] < tracks[:-1]).any():
                batch = batch.take(to_arrow(np.argsort(tracks, kind="stable")))
            return batch, time_range_of_batch(batch) or (0, 0), self.store.keep_zones(batch)

        for batch, time_range, read in parallel_map(keep, rebatch(batches, _BATCH_BYTES)):
            layer.summarise(layer.add(time_range, len(batch), read), batch)

    def _zones_on(self, tracks: set[int]) -> Iterator[pa.RecordBatch]:
        ids = sorted(tracks)
        wanted = [indexed for indexed, summary in self.zones.summaries() if summary.may_have(ids)]
        for batch in parallel_map(lambda indexed: indexed.read(), wanted):
            yield batch.filter(to_arrow(np.isin(to_numpy(batch.column("track")), ids)))
