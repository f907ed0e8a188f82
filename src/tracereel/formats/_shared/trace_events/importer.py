"""A trace that is put together from blocks of events, which may come in any order."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.database import BatchStream, query
from tracereel._columnar.lookup import is_in, map_numbers, map_pairs, take_texts, text_hash
from tracereel._columnar.nesting import UNNESTED_ZONES, nest_sorted
from tracereel._columnar.pairing import ANY_NAME, NONE
from tracereel._columnar.sorter import Sorter
from tracereel._columnar.spill_buffer import SpillBuffer, SpilledBatches
from tracereel._errors import TraceWarning
from tracereel._model.columns import ZONE_TEXTS, NumpyArray, to_arrow, to_numpy
from tracereel._model.earlier_calls import which_have_the_mark
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row, TimeRange, join_ranges
from tracereel._model.schemas import SCHEMAS, batch_from_rows, conform, make_schema, with_columns
from tracereel._model.source import Source
from tracereel._model.validation import valid_rows
from tracereel._util.ids import Interner
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.args import THREAD_TIMES, with_thread_times
from tracereel.formats._shared.trace_events.edges import EDGES, EdgePairing
from tracereel.formats._shared.trace_events.events import Events, Label, Phases
from tracereel.formats._shared.trace_events.next_zones import NextZones

_ZONES = pa.schema([*UNNESTED_ZONES, *((name, pa.int64()) for name in THREAD_TIMES)])
# `step` is 0 for a flow's start, 1 for its middle and 2 for its end. Only a point that belongs to
# the next zone has `next_ns`, which `finish` sets to that zone's start.
_FLOW_POINTS = make_schema("key:u64 step:i32 name:str track:i32 ts_ns:i64 site:i32 next_ns:i64")
# A key is used again: with a new start or, in a flow that has none, after an end. An end does not
# close a flow that has a start, since a clock's skew can put it first.
_NUMBERED_FLOWS = """
    from (
        select *, if(
            bool_or(step = 0) over (partition by key),
            greatest(1, count(*) filter (step = 0) over earlier),
            count(*) filter (step = 2) over earlier - (step = 2)::int
        ) as turn from points
        window earlier as (partition by key order by ts_ns, step rows unbounded preceding)
    )
    select dense_rank() over (order by key, turn) as id, name, track,
           coalesce(next_ns, ts_ns) as ts_ns, site
    order by id, 4, step
"""

_Columns = dict[str, pa.Array]


class EventImporter(Source):
    """A reader adds all its events and then calls `finish`. Rows wait in temporary files."""

    def __init__(self, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self.tracks: list[Row] = []
        self.sites: list[Row] = []
        self.losses: list[Row] = []
        #: Counts of what the file holds and the model has no column for. They get a warning.
        self.skipped: Counter[str] = Counter()
        #: Counts of what most files have and no number depends on. They get no warning.
        self.skipped_details: Counter[str] = Counter()
        #: Whether tracereel wrote the file.
        self.is_roundtrip = False
        #: What to add to the file's times.
        self.origin_ns = 0
        self._track_ids = Interner[Hashable]()
        self._site_ids: dict[Label, int] = {}
        self._frame_names: list[str | None] = []
        # Asynchronous zones share lanes by process and category.
        self._group_ids = Interner[tuple[str, str | None]]()
        self._groups: dict[int, tuple[Row, str | None]] = {}  # its first thread, and its category
        self._zones, self._edges = Sorter(_ZONES, "start_ns"), Sorter(EDGES, "ts_ns")
        self._buffer = buffer = SpillBuffer()
        self._tables: dict[str, SpilledBatches] = defaultdict(lambda: SpilledBatches(buffer))
        self._time_range: TimeRange | None = None
        self._track_ends: dict[int, int] = {}
        self._has_ends_in_next = False

    def track(self, key: Hashable, make_row: Callable[[], Row]) -> int:
        """The id of the track with this key. `make_row` is called only for a new one."""
        if key not in self._track_ids:
            self.tracks.append(make_row() | {"id": self._track_ids[key]})
        return self._track_ids[key]

    def site(self, label: Label) -> int:
        if label.site is not None:
            return label.site
        if label not in self._site_ids:
            self._site_ids[label] = len(self.sites)
            self.sites.append(label._asdict() | {"id": len(self.sites), "name": label.name or ""})
        return self._site_ids[label]

    def stored_site(self, row: Row) -> int:
        """The id for a row of `sites` that tracereel stored beside its samples."""
        return self.site(Label(*map(row.get, ("name", "category", "function", "file", "line"))))

    def read_header(self, header: Any) -> None:
        """Apply the JSON that `roundtrip.header` made. Other tools' files have None."""
        self.is_roundtrip = header is not None
        self.metadata |= roundtrip.member(header, "metadata", dict)
        losses = roundtrip.member(header, "losses", list)
        self.losses += [roundtrip.checked_row(self.name, "losses", row) for row in losses]
        origin_ns = roundtrip.member(header, "origin_ns", int)
        self.origin_ns = origin_ns if abs(origin_ns) < TIME_LIMIT else 0

    def read_trailer(self, trailer: Any) -> None:
        """Apply the JSON of `EventExporter.trailer`, which says how long unfinished zones last."""
        for track, end_ns in roundtrip.member(trailer, "track_ends", dict).items():
            number = self._track_ids.get(("roundtrip", track))
            if number is not None and type(end_ns) is int and abs(end_ns) < TIME_LIMIT:
                self._track_ends[number] = end_ns
                self.extend_time_range(np.array([end_ns]))

    def roundtrip_track(self, row: Row) -> int:
        """The id for a row of `tracks` that tracereel stored in the file.

        It is NONE for the events that had no track, and below that for each name of frames.
        """
        if row.get("kind") == roundtrip.FRAMES:
            self._frame_names.append(roundtrip.as_text(row.get("name")))
            return NONE - len(self._frame_names)
        if type(row.get("id")) is not int:
            return NONE
        checked = roundtrip.checked_row(self.name, "tracks", row)
        return self.track(("roundtrip", str(row["id"])), checked.copy)

    def add(self, events: Events, labels: Sequence[Label]) -> None:
        for letters, add in (
            (Phases.COMPLETE, self._add_complete),
            (Phases.BEGINS + Phases.ENDS, self._add_edges),
            (Phases.INSTANTS, self._add_instants),
            (Phases.FLOWS, self._add_flows),
        ):
            if (is_wanted := is_in(events.phase, letters)).any():
                chosen = events.where(is_wanted)
                self.extend_time_range(chosen.ts_ns)
                add(chosen, labels)

    def add_carried_flows(self, events: Events, steps: NumpyArray, labels: Sequence[Label]) -> None:
        """Add the points of flows that slices and instants carry. `steps` are letters of FLOWS."""
        sites = self._sites(events, labels, is_in(events.phase, b"XB"))
        self._store_flows(events._replace(phase=steps, ends_in_next=None), labels, sites)

    def extend_time_range(self, times: NumpyArray) -> None:
        if len(times):
            self._time_range = join_ranges([self._time_range, (int(times.min()), int(times.max()))])

    def store(self, table: str, batch: pa.RecordBatch) -> None:
        self._tables[table].append(batch)

    def finish(self) -> None:
        pairing = EdgePairing(self._lane_track)
        with closing(self._edges):
            self._edges.flush()
            for zones in pairing.zones(self._edges.batches()):
                self._add_zones(zones)
        self._zones.flush()
        self.skipped["ends without a begin"] += pairing.unmatched_ends
        details = self.skipped_details
        details["thread times of ends on another thread"] += pairing.unused_thread_times
        if self._has_ends_in_next:
            self._move_ends_to_next_zones()
        rows = {"tracks": self.tracks, "sites": self.sites, "losses": self.losses}
        for table in rows:
            self.store(table, batch_from_rows(SCHEMAS[table], rows[table]))
        skipped = dict((+self.skipped).most_common())  # The plus drops counts of 0.
        if everything := skipped | dict((+details).most_common()):
            self.metadata["skipped"] = everything
        if skipped:
            listed = ", ".join(f"{count:,} {what}" for what, count in skipped.items())
            warnings.warn(f"{self.name}: not read: {listed}", TraceWarning, stacklevel=2)

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        stored = self._tables[table]
        if table == "zones":
            return self._nested_zones()
        if table == "flows" and stored:
            points = BatchStream(_FLOW_POINTS, lambda: iter(stored))
            return (conform(SCHEMAS[table], b) for b in query(_NUMBERED_FLOWS, points=points))
        if table == "instants":
            return (conform(SCHEMAS[table], with_thread_times(batch)) for batch in stored)
        if table == "losses":  # Some come from the file's header.
            return valid_rows(table, stored, self.report_damage)
        return iter(stored)

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        args = () if self.is_roundtrip else ("args",)  # They tell which calls began earlier.
        return self._nested_zones(without=("text", *args, *THREAD_TIMES))

    def row_count(self, table: str) -> int:
        if table in ("flows", "instants"):
            return sum(map(len, self._tables[table]))
        return self._zones.rows if table == "zones" else super().row_count(table)

    def time_range(self) -> TimeRange | None:
        return self._time_range

    def close(self) -> None:
        for storage in (self._zones, self._edges, self._buffer):
            storage.close()
        super().close()

    def _nested_zones(self, without: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        _, end_ns = self._time_range or (0, 0)
        ends = dict.fromkeys(range(len(self.tracks)), end_ns) | self._track_ends
        batches = map(with_thread_times, self._zones.batches(without))
        return nest_sorted(map(_with_finished, batches) if self.is_roundtrip else batches, ends)

    def _move_ends_to_next_zones(self) -> None:
        flows = self._tables.pop("flows")
        points = [(batch["track"], batch["next_ns"]) for batch in map(_ending_in_next, flows)]
        tracks, times = (pa.concat_arrays(arrays) for arrays in zip(*points, strict=True))
        search = NextZones(to_numpy(tracks, NONE), to_numpy(times))
        for zones in self._zones.batches((*ZONE_TEXTS, *THREAD_TIMES)):
            search.see_zones(zones)
        for instants in self._tables["instants"]:
            search.see_instants(instants)
        starts, sites, is_misplaced = search.result()
        self.skipped["ends of flows that no zone follows"] += int(is_misplaced.sum())
        first = 0
        for batch in flows:
            self.store("flows", batch.filter(batch["next_ns"].is_null()))
            ends = _ending_in_next(batch)
            rows, first = slice(first, first + len(ends)), first + len(ends)
            site = to_arrow(sites[rows], sites[rows] >= 0)
            ends = with_columns(ends, next_ns=to_arrow(starts[rows]), site=site)
            self.store("flows", ends.filter(to_arrow(~is_misplaced[rows])))

    def _sites(
        self, events: Events, labels: Sequence[Label], rows: NumpyArray | slice
    ) -> NumpyArray:
        """Each event's site. Only `rows` get one, so that an end's label defines no site."""
        sites = np.full(len(events.label), NONE, np.int32)
        sites[rows] = map_numbers(events.label[rows], lambda index: self.site(labels[index]))
        return sites

    def _zone_columns(self, events: Events, labels: Sequence[Label], sites: NumpyArray) -> _Columns:
        columns = {"site": to_arrow(sites), "text": events.text, "args": events.args}
        names = list(map(self._name_unless_its_sites, labels))
        if any(name is not None for name in names):
            columns["name"] = take_texts(names, events.label)
        return columns | {"track": to_arrow(events.track)} | _thread_times(events, "thread_ns")

    def _name_unless_its_sites(self, label: Label) -> str | None:
        if label.site is None or label.name == (self.sites[label.site].get("name") or ""):
            return None
        return label.name

    def _add_complete(self, events: Events, labels: Sequence[Label]) -> None:
        durations = np.minimum(events.dur_ns, TIME_LIMIT - 1 - events.ts_ns)
        self.extend_time_range(events.ts_ns + np.maximum(durations, 0))
        columns = self._zone_columns(events, labels, self._sites(events, labels, slice(None)))
        columns["start_ns"] = to_arrow(events.ts_ns)
        columns["dur_ns"] = to_arrow(durations, durations >= 0)
        self._add_zones(pa.record_batch(columns | _thread_times(events, "thread_dur_ns")))

    def _add_zones(self, zones: pa.RecordBatch) -> None:
        tracks = to_numpy(zones["track"])
        if (is_frame := tracks < 0).any():
            names = take_texts([None, *self._frame_names], NONE - tracks[is_frame])
            frames = zones.filter(to_arrow(is_frame))
            frames = frames.drop_columns([n for n in ZONE_TEXTS if n in frames.column_names])
            self.store("frames", conform(SCHEMAS["frames"], frames.append_column("name", names)))
            zones = zones.filter(to_arrow(~is_frame))
        self._zones.add(zones)

    def _add_edges(self, events: Events, labels: Sequence[Label]) -> None:
        begins = is_in(events.phase, Phases.BEGINS)
        groups = np.full(len(begins), NONE, np.int32)
        if (is_async := begins & is_in(events.phase, Phases.ASYNC) & (events.track >= 0)).any():
            indices, group_ids = map_pairs(
                events.track[is_async],
                events.label[is_async],
                lambda track, label: self._group(self.tracks[track], labels[label].category),
            )
            groups[is_async] = np.array(group_ids)[indices]
        names = map_numbers(events.label, lambda n: text_hash(labels[n].name) or ANY_NAME, np.int64)
        columns = {
            "ts_ns": to_arrow(events.ts_ns),
            "key": to_arrow(events.key),
            "begins": to_arrow(begins),
            "name_hash": to_arrow(names),
            "group": to_arrow(groups),
            "lane": to_arrow(np.full(len(begins), NONE, np.int32)),
        }
        sites = self._sites(events, labels, begins)
        self._edges.add(pa.record_batch(columns | self._zone_columns(events, labels, sites)))

    def _group(self, thread: Row, category: str | None) -> int:
        group = self._group_ids[repr(thread.get("pid")), category]
        self._groups.setdefault(group, (thread, category))
        return group

    def _lane_track(self, group: int, lane: int) -> int:
        thread, category = self._groups[group]
        name = category or "async"
        if lane:
            name += f" ({lane + 1})"
        row = thread | {"kind": "async", "name": name, "tid": None}
        return self.track(("lane", group, lane), row.copy)

    def _add_instants(self, events: Events, labels: Sequence[Label]) -> None:
        columns = _point_columns(events, labels) | {"args": events.args}
        if self.is_roundtrip:
            columns["level"] = take_texts([label.category for label in labels], events.label)
        self.store("instants", pa.record_batch(columns | _thread_times(events, "thread_ns")))

    def _add_flows(self, events: Events, labels: Sequence[Label]) -> None:
        sites = np.array([NONE if label.site is None else label.site for label in labels], np.int32)
        self._store_flows(events, labels, sites[events.label])

    def _store_flows(self, events: Events, labels: Sequence[Label], sites: NumpyArray) -> None:
        steps = to_arrow(map_numbers(events.phase, Phases.FLOWS.index))
        columns = _point_columns(events, labels) | {"key": to_arrow(events.key), "step": steps}
        columns["site"] = to_arrow(sites, sites >= 0)
        if events.ends_in_next is not None and events.ends_in_next.any():
            columns["next_ns"] = to_arrow(events.ts_ns, events.ends_in_next)
            self._has_ends_in_next = True
        self.store("flows", conform(_FLOW_POINTS, pa.record_batch(columns)))


def _ending_in_next(points: pa.RecordBatch) -> pa.RecordBatch:
    return points.filter(points["next_ns"].is_valid())


def _thread_times(events: Events, name: str) -> _Columns:
    if (times := getattr(events, name)) is None:
        return {}
    return {name: to_arrow(times, (times > -TIME_LIMIT) & (times < TIME_LIMIT))}


def _point_columns(events: Events, labels: Sequence[Label]) -> _Columns:
    return {
        "track": to_arrow(events.track, events.track >= 0),
        "name": take_texts([label.name for label in labels], events.label),
        "ts_ns": to_arrow(events.ts_ns),
    }


def _with_finished(zones: pa.RecordBatch) -> pa.RecordBatch:
    if "args" not in zones.column_names:
        return zones
    return zones.append_column("finished", to_arrow(~which_have_the_mark(zones.column("args"))))
