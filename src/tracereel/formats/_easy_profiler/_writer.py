"""Writing any trace as a .prof file of version 2.1.0, with its times in nanoseconds."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import offsets_and_data
from tracereel._columnar.lanes import SHAPE, Lane, Lanes, coalesce_batches
from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._model.columns import NumpyArray, appended, to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import LATEST, Source
from tracereel._util.files import atomic_file
from tracereel._util.ids import UniqueIds
from tracereel.formats._easy_profiler import layout
from tracereel.formats._easy_profiler.encoding import NO_TRACK, Encoder, SortedPoints
from tracereel.formats._easy_profiler.layout import Descriptors
from tracereel.formats._shared.omissions import Omissions

#: The name of the one event in a file that would have none.
EMPTY = "(empty)"
_DEEPEST = 255
_MOST_BOOKMARKS = 65_535
_FIRST_MADE_UP_TID = 1 << 32
_NO_THREAD: Row = {"name": "(no thread)", "tid": None}


def write(source: Source, path: str) -> None:
    omissions = Omissions()
    with atomic_file(path) as file:
        write_capture(source, file, Descriptors(), omissions)
    omissions.warn(path)


def write_capture(
    source: Source,
    file: BinaryIO,
    descriptors: Descriptors,
    omissions: Omissions,
    with_switches: bool = True,
) -> None:
    """Write into an open file. Blocks that the descriptors' statuses turn off are left out."""
    with closing(SpillBuffer()) as spill_buffer:
        capture = _CaptureWriter(source, descriptors, omissions, spill_buffer)
        if with_switches:
            capture.add_switches()
        capture.add_records()
        capture.write(file)
    omissions.left_out_rows(source, whole=["zones", "instants", "counters", "switches"])


@dataclass
class _RecordList:
    count: int = 0
    byte_ranges: list[ByteRange] = field(default_factory=list)


class _ThreadLists(NamedTuple):
    switches: _RecordList
    records: _RecordList


class _CaptureWriter:
    def __init__(
        self,
        source: Source,
        descriptors: Descriptors,
        omissions: Omissions,
        spill_buffer: SpillBuffer,
    ) -> None:
        self._source, self._descriptors = source, descriptors
        self._omissions, self._spill_buffer = omissions, spill_buffer
        self._tracks = source.table("tracks").to_pylist()
        start, end = source.time_range() or (0, 0)
        self._origin = omissions.origin_for(start)
        self._begin, self._end = start - self._origin, end - self._origin
        self._encoder = Encoder(source, descriptors, omissions, self._origin)
        #: The file has a thread for each track and lane.
        self._threads: dict[tuple[int, int], _ThreadLists] = defaultdict(
            lambda: _ThreadLists(_RecordList(), _RecordList())
        )

    def add_switches(self) -> None:
        for track, records in self._encoder.switches():
            self._add(self._threads[track, 0].switches, records)

    def add_records(self) -> None:
        with closing(Lanes(self._finished_zones())) as lanes:
            self._omissions.moved_overlapping_zones(lanes.overlapping, "threads")
            points, statuses = self._encoder.points(), np.array(self._descriptors.statuses)
            for lane in lanes.lanes:  # Lanes and points both come by track.
                self._add_points(points, before_track=lane.track)
                self._add_lane(lanes, lane, points, statuses)
            self._add_points(points, before_track=len(self._tracks))

    def write(self, file: BinaryIO) -> None:
        if not any(records.count for _, records in self._threads.values()):
            self._omissions.changed(
                "easy_profiler opens no empty file, so one event says that it is"
            )
            self._add(self._threads[NO_TRACK, 0].records, self._encoder.event(self._begin, EMPTY))
        threads = {key: both for key, both in self._threads.items() if any(r.count for r in both)}
        lists = list(itertools.chain(*threads.values()))
        count = sum(records.count for records in lists)
        size = sum(stored.size for records in lists for stored in records.byte_ranges)
        bookmarks = self._encoder.bookmarks()
        self._omissions.left_out("bookmarks", len(bookmarks[_MOST_BOOKMARKS:]))
        del bookmarks[_MOST_BOOKMARKS:]
        descriptors, descriptor_bytes = self._descriptors.pack()
        header = layout.pack_header(
            pid=next((max(0, track["pid"]) for track in self._tracks if track["pid"]), 0),
            frequency=0,
            # The reader refuses a file with a switch that ends at its very beginning.
            begin=max(0, self._begin - 1),
            end=self._end,
            records=count,
            bytes=size - 2 * count,
            descriptors=len(self._descriptors.statuses),
            more=descriptor_bytes,
            threads=len(threads),
            bookmarks=len(bookmarks),
        )
        file.write(header + descriptors)
        tids = UniqueIds()  # Sections that have one id would be read as one thread.
        for number, ((track, lane), thread) in enumerate(sorted(threads.items())):
            row = _NO_THREAD if track == NO_TRACK else self._tracks[track]
            wanted = row["tid"] if not lane and (row["tid"] or 0) > 0 else None
            tid = tids.claim(wanted, _FIRST_MADE_UP_TID + number)
            name = f"{row['name']} ({lane + 1})" if lane else row["name"]
            file.write(struct.pack("<Q", tid) + layout.to_record(layout.to_string(name)))
            for records in thread:
                file.write(struct.pack("<I", records.count))
                file.writelines(itertools.starmap(self._spill_buffer.read, records.byte_ranges))
        file.write(layout.SIGNATURE)
        if bookmarks:
            file.write(b"".join(bookmarks) + layout.SIGNATURE)

    def _add_points(self, points: SortedPoints, before_track: int) -> None:
        """Add the events and values that no lane has taken."""
        while (track := points.next_track()) is not None and track < before_track:
            self._add(self._threads[track, 0].records, points.take(track, LATEST)[1])

    def _add(self, target: _RecordList, records: pa.Array) -> None:
        if len(records):
            offsets, data = offsets_and_data(records)
            target.count += len(records)
            target.byte_ranges.append(self._spill_buffer.add(data[offsets[0] : offsets[-1]]))

    def _finished_zones(self) -> Iterator[pa.RecordBatch]:
        for zones in map(self._omissions.finished_zones, self._source.batches("zones")):
            kept = zones.select([*SHAPE, "name"]).append_column("length", zones.column("dur_ns"))
            yield kept.append_column("descriptor", to_arrow(self._encoder.block_descriptors(zones)))

    def _add_lane(
        self, lanes: Lanes, lane: Lane, points: SortedPoints, statuses: NumpyArray
    ) -> None:
        """Add a lane's blocks as they end, with its track's events and values among them."""
        target = self._threads[lane.track, lane.number].records
        depth = hiders = 0  # How many open blocks are written, and how many hide their children.
        for _, _, edges in coalesce_batches((lane, edges) for edges in lanes.edges(lane)):
            begins, times = (to_numpy(edges.column(name)) for name in ("begins", "ts_ns"))
            status, steps = statuses[to_numpy(edges.column("descriptor"))], np.where(begins, 1, -1)
            hides = steps * (status & layout.HIDES_CHILDREN > 0)
            hidden = hiders + np.cumsum(hides)
            is_hidden = (hidden - hides * begins > 0) & (status & layout.IS_FORCED == 0)
            is_on = (status & layout.IS_ON > 0) & ~is_hidden
            depths = depth + np.cumsum(steps * is_on)
            is_ending = is_on & ~begins
            rows = np.flatnonzero(is_ending & (depths < _DEEPEST))
            blocks = self._encoder.blocks(edges.take(to_arrow(rows)))
            # Events and values are leaves of the tree, and lie between the blocks' ends.
            # They all go into the track's first lane.
            moments, leaves = points.take(lane.track, times[-1] - 1, wanted=not lane.number)
            after = np.searchsorted(times, moments, "right")
            fits = appended(depth, depths)[after] < _DEEPEST
            order = np.argsort(appended(2 * after[fits], 2 * rows + 1), kind="stable")
            records = pa.concat_arrays([leaves.filter(to_arrow(fits)), blocks])
            self._add(target, records.take(to_arrow(order)))
            too_deep = is_ending.sum() - len(rows) + np.sum(~fits)
            self._omissions.left_out(f"zones and marks deeper than {_DEEPEST} levels", too_deep)
            depth, hiders = depths[-1], hidden[-1]
