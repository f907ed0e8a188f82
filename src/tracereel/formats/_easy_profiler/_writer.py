"""Writing any trace as a .prof file of version 2.1.0, with its times in nanoseconds."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import offsets_and_data
from tracereel._columnar.lanes import SHAPE, Lane, Lanes, coalesce_batches
from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS, UNTIMED_TABLES
from tracereel._model.source import Source
from tracereel._util.files import atomic_file
from tracereel.formats._easy_profiler import layout
from tracereel.formats._easy_profiler.encoding import NO_TRACK, Encoder, SortedPoints
from tracereel.formats._easy_profiler.layout import Descriptors
from tracereel.formats._shared.omissions import Omissions

#: The name of the one event in a file that would have none.
EMPTY = "(empty)"
_DEEPEST = 255
_MOST_BOOKMARKS = 65_535
_FIRST_MADE_UP_TID = 1 << 32
_WRITTEN = (*UNTIMED_TABLES, "zones", "instants", "counters", "switches")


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
    """The descriptors' statuses say what to leave out."""
    with closing(SpillBuffer()) as spool:
        capture = _Capture(source, descriptors, omissions, spool)
        if with_switches:
            capture.add_switches()
        capture.add_records()
        capture.write(file)
    for table in SCHEMAS:
        if table not in _WRITTEN:
            omissions.left_out(table, source.row_count(table))


@dataclass
class _RecordList:
    count: int = 0
    places: list[ByteRange] = field(default_factory=list)


class _Capture:
    def __init__(
        self, source: Source, descriptors: Descriptors, omissions: Omissions, spool: SpillBuffer
    ) -> None:
        self._source, self._descriptors = source, descriptors
        self._omissions, self._spool = omissions, spool
        self._tracks = source.table("tracks").to_pylist()
        start, end = source.time_range() or (0, 0)
        self._origin = omissions.origin_for(start)
        self._begin, self._end = start - self._origin, end - self._origin
        self._encoder = Encoder(source, descriptors, omissions, self._origin)
        #: By track and lane: the switches, and the other records.
        self._threads: dict[tuple[int, int], tuple[_RecordList, _RecordList]] = defaultdict(
            lambda: (_RecordList(), _RecordList())
        )

    def add_switches(self) -> None:
        for track, records in self._encoder.switches():
            self._add(self._threads[track, 0][0], records)

    def add_records(self) -> None:
        with closing(Lanes(self._finished_zones())) as lanes:
            if lanes.overlapping:
                self._omissions.changed(
                    f"{lanes.overlapping:,} of the zones overlap others without nesting, and were"
                    " moved to further threads, with what is inside them"
                )
            points, statuses = self._encoder.points(), np.array(self._descriptors.statuses)
            for lane in [*lanes.lanes, None]:
                # Both come by track.
                while (track := points.next_track()) is not None and (
                    not lane or track < lane.track
                ):
                    self._add(self._threads[track, 0][1], points.take(track, 2**63 - 1)[1])
                if lane:
                    self._add_lane(lanes, lane, points, statuses)

    def write(self, file: BinaryIO) -> None:
        if not any(records.count for _, records in self._threads.values()):
            self._omissions.changed(
                "easy_profiler opens no empty file, so one event says that it is"
            )
            self._add(self._threads[NO_TRACK, 0][1], self._encoder.event(self._begin, EMPTY))
        threads = {
            key: lists for key, lists in self._threads.items() if any(r.count for r in lists)
        }
        lists = list(itertools.chain(*threads.values()))
        count = sum(records.count for records in lists)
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
            bytes=sum(place.size for records in lists for place in records.places) - 2 * count,
            descriptors=len(self._descriptors.statuses),
            more=descriptor_bytes,
            threads=len(threads),
            bookmarks=len(bookmarks),
        )
        file.write(header + descriptors)
        taken: set[int] = set()
        for (track, lane), own in sorted(threads.items()):
            file.write(self._thread_head(track, lane, taken))
            for records in own:
                file.write(struct.pack("<I", records.count))
                file.writelines(itertools.starmap(self._spool.read, records.places))
        file.write(layout.SIGNATURE + b"".join(bookmarks) + layout.SIGNATURE * bool(bookmarks))

    def _thread_head(self, track: int, lane: int, taken: set[int]) -> bytes:
        """Sections that have one id would be read as one thread."""
        row: Row = (
            self._tracks[track] if track != NO_TRACK else {"name": "(no thread)", "tid": None}
        )
        wanted = [row["tid"]] if not lane and (row["tid"] or 0) > 0 else []
        made_up = itertools.count(_FIRST_MADE_UP_TID + len(taken))
        taken.add(tid := next(n for n in itertools.chain(wanted, made_up) if n not in taken))
        name = f"{row['name']} ({lane + 1})" if lane else row["name"]
        return struct.pack("<Q", tid) + layout.to_record(layout.to_string(name))

    def _add(self, target: _RecordList, records: Any) -> None:
        if len(records):
            offsets, data = offsets_and_data(records)
            target.count += len(records)
            target.places.append(self._spool.add(data[offsets[0] : offsets[-1]]))

    def _finished_zones(self) -> Iterator[pa.RecordBatch]:
        for zones in map(self._omissions.finished_zones, self._source.batches("zones")):
            kept = zones.select([*SHAPE, "name"]).append_column("length", zones.column("dur_ns"))
            yield kept.append_column("descriptor", to_arrow(self._encoder.block_descriptors(zones)))

    def _add_lane(self, lanes: Lanes, lane: Lane, points: SortedPoints, statuses: Any) -> None:
        target = self._threads[lane.track, lane.number][1]
        depth = hiders = 0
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
            records = [self._encoder.blocks(edges.take(to_arrow(rows)))]
            # Events and values are leaves of the tree, and lie between the blocks' ends.
            moments, leaves = points.take(lane.track, times[-1] - 1, wanted=not lane.number)
            after = np.searchsorted(times, moments, "right")
            fits = np.append(depth, depths)[after] < _DEEPEST
            order = np.argsort(np.append(2 * after[fits], 2 * rows + 1), kind="stable")
            self._add(
                target,
                pa.concat_arrays([leaves.filter(to_arrow(fits)), *records]).take(to_arrow(order)),
            )
            too_deep = is_ending.sum() - len(rows) + np.sum(~fits)
            self._omissions.left_out(f"zones and marks deeper than {_DEEPEST} levels", too_deep)
            depth, hiders = depths[-1], hidden[-1]
