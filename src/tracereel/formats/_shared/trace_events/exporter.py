"""A trace as slices, instants and counters on tracks where all nests, as Perfetto needs them."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import rebatch
from tracereel._columnar.lanes import SHAPE, Lanes
from tracereel._columnar.nesting import nest
from tracereel._errors import UsageError
from tracereel._model.columns import ZONE_TEXTS, NumpyArray, to_arrow, to_numpy
from tracereel._model.earlier_calls import which_returned
from tracereel._model.rows import Row
from tracereel._model.schemas import ACTIVITY_TABLES, nulls
from tracereel._model.source import EARLIEST, Source
from tracereel._util import progress
from tracereel.formats._shared.omissions import Omissions, rows_called, rows_to_mention
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.flow_points import FlowPoints
from tracereel.formats._shared.trace_events.output_tracks import OutputTrack, OutputTracks
from tracereel.formats._shared.trace_events.profiles import ProfileChunk, profile_chunks

_NOT_WRITTEN = (
    "switches",
    "events",
    "locks",
    "allocations",
    "stacks",
    "images",
    "stalls",
    *ACTIVITY_TABLES,
)
_BATCH_BYTES = 8 << 20


class EventExporter:
    """Gives a writer the rows to write.

    Take `instants` before `slices`, since a flow's point prefers an instant at its very time.
    """

    def __init__(self, source: Source, omissions: Omissions, of: str) -> None:
        """`of` is "both", or "zones" or "samples" to write that table without the other."""
        if of not in ("zones", "samples", "both"):
            raise UsageError(f"`of` must be zones, samples or both here, not {of!r}")
        self._source, self._omissions, self._of = source, omissions, of
        tracks: list[Row] = source.table("tracks").to_pylist()
        self.sites: list[Row] = source.zone_sites().to_pylist()
        # Frames are written as zones, with a track and a site for each name.
        self._frame_ids: dict[str | None, tuple[int, int]] = {}
        self._no_track = len(tracks)
        tracks.append({"kind": "none", "name": "Global"})
        for batch in source.batches("frames"):
            for name in batch.column("name").unique().to_pylist():
                if name not in self._frame_ids:
                    self._frame_ids[name] = len(tracks), len(self.sites)
                    tracks.append({"kind": roundtrip.FRAMES, "name": name, "process": "Frames"})
                    self.sites.append({"name": f"frame: {name}"})
        self.tracks = OutputTracks(tracks)
        self.flows = FlowPoints(source)
        self._unfinished_count = 0
        self._track_ends: dict[int, int] = {}
        # For each track, how many unfinished zones there were before its last finished one.
        self._last_stray = np.zeros(len(tracks), np.int64)
        for table in _NOT_WRITTEN:
            omissions.left_out(table, rows_to_mention(source, table))
        omissions.left_out(rows_called("left_out_zones"), rows_to_mention(source, "left_out_zones"))

    def instants(self) -> Iterator[tuple[NumpyArray, pa.RecordBatch]]:
        """For each batch: its rows' tracks, and the batch with a further column `flows`."""
        for tracks, batch in self._points("instants"):
            times = to_numpy(batch.column("ts_ns"))
            flows = self.flows.bind(tracks, times, np.zeros_like(times), np.full(len(times), -1))
            yield tracks, batch.append_column("flows", flows)

    def counters(self) -> Iterator[tuple[NumpyArray, list[Row], pa.RecordBatch]]:
        """For each batch: its rows' indices into a list of series, that list, and the batch.

        A series has a `name`, `unit`, `kind` and `track`.
        """
        for tracks, batch in self._points("counters"):
            keys, names = tracks.astype(np.int64), ["name", "unit", "kind"]
            for name in names:
                encoded = batch.column(name).dictionary_encode(null_encoding="encode")
                keys = keys * len(encoded.dictionary) + to_numpy(encoded.indices)
                _, first, keys = np.unique(keys, return_index=True, return_inverse=True)
            series = batch.select(names).append_column("track", to_arrow(tracks))
            yield keys, series.take(to_arrow(first)).to_pylist(), batch

    def slices(self, with_lengths: bool = False) -> Iterator[tuple[OutputTrack, pa.RecordBatch]]:
        """Each lane's edges by time. A zone that never ended has only its begin.

        They have `ts_ns`, `begins`, `site`, `unfinished` (null if not), `flows`, the three texts
        and, if asked for, their zone's `length`.
        """
        with closing(Lanes(self._zones(with_lengths))) as lanes:
            total = sum(2 * lane.zones for lane in lanes.lanes)
            with progress.task("Writing zones", total) as advance:
                for lane in lanes.lanes:
                    for edges in lanes.edges(lane):
                        yield from self._without_open_ends(lane.track, lane.number, edges)
                        advance(len(edges))
        if lanes.overlapping:
            moved = f"{lanes.overlapping:,} zones overlap others without nesting"
            self._omissions.changed(f"{moved}, and are on further tracks")
        self._omissions.left_out("points of flows that lie in no zone", self.flows.unbound_count())

    def profiles(self) -> Iterator[tuple[OutputTrack, ProfileChunk]]:
        if self._of != "zones":
            for chunk in profile_chunks(self._source, self._omissions):
                yield self.tracks.get(chunk.track), chunk

    def trailer(self) -> Row:
        """What `EventImporter.read_trailer` needs. It is known once the slices have been taken."""
        return {"track_ends": self._track_ends}

    def _points(self, table: str) -> Iterator[tuple[NumpyArray, pa.RecordBatch]]:
        for batch in rebatch(self._source.batches(table), _BATCH_BYTES):
            if timeless := batch.column("ts_ns").null_count:
                self._omissions.left_out(f"{table} without a time", timeless)
                batch = batch.filter(batch.column("ts_ns").is_valid())
            tracks = to_numpy(batch.column("track"), -1)
            is_known = (tracks >= 0) & (tracks < self._no_track)
            if len(batch):
                yield np.where(is_known, tracks, self._no_track), batch

    def _frames(self) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, self._source.batches("frames")):
            encoded = batch.column("name").dictionary_encode(null_encoding="encode")
            ids = np.array([self._frame_ids[name] for name in encoded.dictionary.to_pylist()], "i4")
            track, site = map(to_arrow, ids[to_numpy(encoded.indices)].T)
            frames = batch.drop_columns("name").append_column("track", track)
            yield frames.append_column("site", site).filter(frames["start_ns"].is_valid())

    def _zones(self, with_lengths: bool) -> Iterator[pa.RecordBatch]:
        time_range = self._source.time_range() if self._frame_ids else None
        _, end_ns = time_range or (0, 0)
        frames = nest(self._frames(), {track: end_ns for track, _ in self._frame_ids.values()})
        zones = iter(()) if self._of == "samples" else self._source.batches("zones")
        for batches in (zones, frames):
            for batch in filter(len, batches):
                tracks, starts, lengths = (to_numpy(batch.column(name)) for name in SHAPE[:3])
                columns = {name: batch.column(name) for name in (*SHAPE, "site", *ZONE_TEXTS)}
                columns["unfinished"] = self._number_unfinished(tracks, _have_ended(batch))
                sites, depths = to_numpy(batch["site"]), to_numpy(batch["depth"])
                columns["flows"] = self.flows.bind(tracks, starts, lengths, sites, depths)
                if with_lengths:
                    columns["length"] = columns["dur_ns"]
                yield pa.record_batch(columns)

    def _number_unfinished(self, tracks: NumpyArray, finished: pa.Array) -> pa.Array:
        """Number the unfinished zones from 1, through all batches."""
        if not self._unfinished_count and not finished.false_count:
            return nulls(len(tracks), pa.int64())
        is_open = ~to_numpy(finished)
        numbers = self._unfinished_count + np.cumsum(is_open)
        self._unfinished_count = int(numbers[-1])
        np.maximum.at(self._last_stray, tracks[~is_open], numbers[~is_open])
        return to_arrow(numbers, is_open)

    def _without_open_ends(
        self, track: int, lane: int, edges: pa.RecordBatch
    ) -> Iterator[tuple[OutputTrack, pa.RecordBatch]]:
        if edges.column("unfinished").null_count < len(edges):
            numbers, begins = to_numpy(edges["unfinished"], 0), to_numpy(edges["begins"])
            if len(ends := to_numpy(edges["ts_ns"])[(numbers > 0) & ~begins]):
                self._track_ends[track] = max(int(ends[-1]), self._track_ends.get(track, EARLIEST))
            # An unfinished zone that finished ones follow would take the end of one of them.
            is_stray = (numbers > 0) & (numbers <= self._last_stray[track])
            if (is_stray & begins).any():
                strays = edges.filter(to_arrow(is_stray & begins))
                yield self.tracks.get(track, "never ended"), strays
            edges = edges.filter(to_arrow((numbers == 0) | begins & ~is_stray))
        if len(edges):
            yield self.tracks.get(track, lane), edges


def _have_ended(zones: pa.RecordBatch) -> pa.Array:
    """An earlier call that returned is written whole. Its args tell the importer what it is."""
    finished = zones.column("finished")
    if not finished.false_count:
        return finished
    return to_arrow(to_numpy(finished) | which_returned(zones))
