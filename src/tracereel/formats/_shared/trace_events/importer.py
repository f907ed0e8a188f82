"""A trace that is put together from blocks of events, which may come in any order."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._columnar.database import BatchStream, query
from tracereel._columnar.lookup import is_in, map_numbers, map_pairs, text_hash
from tracereel._columnar.nesting import UNNESTED_ZONES, nest_sorted
from tracereel._columnar.pairing import EDGES, NONE, Pairing
from tracereel._columnar.sorter import Sorter
from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._errors import TraceWarning
from tracereel._model.columns import ZONE_TEXTS, to_arrow, to_numpy
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row, TimeRange, join_ranges
from tracereel._model.schemas import (
    SCHEMAS,
    batch_from_arrays,
    batch_from_rows,
    conform,
    make_schema,
    with_columns,
)
from tracereel._model.source import Source
from tracereel._model.validation import valid_rows
from tracereel.formats._shared.trace_events import roundtrip as own
from tracereel.formats._shared.trace_events.args import THREAD_TIMES, with_thread_times
from tracereel.formats._shared.trace_events.next_zones import NextZones

#: Chrome's letters for the kinds of events, by what they make. Old spellings are among them.
WHOLE, BEGINS, ENDS, ASYNC = b"X", b"BbS", b"EeF", b"beSF"
INSTANTS, FLOWS = b"iInRTp", b"stf"
ON_TRACKS = WHOLE + BEGINS + ENDS + INSTANTS + FLOWS

_ZONES = pa.schema([*UNNESTED_ZONES, *((name, pa.int64()) for name in THREAD_TIMES)])
# Only a point that belongs to the next zone has `next_ns`. In the end it is that zone's start.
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


class Label(NamedTuple):
    name: str | None
    category: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None
    site: int | None = None  # where the file defines its sites


class Events(NamedTuple):
    """Columns of NumPy, but for `text` and `args`, which are Arrow's strings."""

    phase: Any
    track: Any
    label: Any  # its place in the block's labels
    ts_ns: Any
    dur_ns: Any  # negative for none
    key: Any  # what ties it to others: its thread, or else its id
    text: Any
    args: Any
    # These are None if no event has them.
    thread_ns: Any = None  # the thread's CPU clock; out of range for none
    thread_dur_ns: Any = None
    ends_in_next: Any = None  # for the end of a flow: not in the zone around it

    def where(self, is_wanted: npt.NDArray[np.bool_]) -> "Events":
        if is_wanted.all():
            return self
        rows = np.flatnonzero(is_wanted)

        def taken(column: Any) -> Any:
            return column.take(to_arrow(rows) if isinstance(column, pa.Array) else rows)

        return Events(*(None if column is None else taken(column) for column in self))


class EventImporter(Source):
    """A reader adds all its events and then calls `finish`. Rows wait in temporary files."""

    def __init__(self, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self.tracks: list[Row] = []
        self.sites: list[Row] = []
        #: What the file holds that the model has no place for.
        self.skipped: Counter[str] = Counter()
        #: Likewise, but most files have some and no number depends on it, so it gets no warning.
        self.skipped_details: Counter[str] = Counter()
        self.losses: list[Row] = []
        self.is_own = False
        #: What to add to the file's times.
        self.origin_ns = 0
        self._track_ids: dict[Hashable, int] = {}
        self._site_ids: dict[Label, int] = {}
        self._frame_names: list[str | None] = []
        self._groups: dict[tuple[Any, str | None], int] = {}
        self._group_threads: list[tuple[Row, str | None]] = []
        self._zones, self._edges = Sorter(_ZONES, "start_ns"), Sorter(EDGES, "ts_ns")
        self._spool = SpillBuffer()
        self._stored: dict[str, list[tuple[ByteRange, pa.Schema]]] = defaultdict(list)
        self._span: TimeRange | None = None
        self._track_ends: dict[int, int] = {}
        self._has_ends_in_next = False

    def track(self, key: Hashable, describe: Callable[[], Row]) -> int:
        if key not in self._track_ids:
            self._track_ids[key] = len(self.tracks)
            self.tracks.append(describe() | {"id": len(self.tracks)})
        return self._track_ids[key]

    def take_header(self, header: Any) -> None:
        """What our writers note of the trace. Other files have None."""
        self.is_own = header is not None
        self.metadata |= own.part(header, "metadata", dict)
        losses = own.part(header, "losses", list)
        self.losses += [own.checked_row(self.name, "losses", row) for row in losses]
        origin_ns = own.part(header, "origin_ns", int)
        self.origin_ns = origin_ns if abs(origin_ns) < TIME_LIMIT else 0

    def take_trailer(self, trailer: Any) -> None:
        """Where the zones end that never did."""
        for track, end_ns in own.part(trailer, "track_ends", dict).items():
            number = self._track_ids.get(("own", track))
            if number is not None and type(end_ns) is int and abs(end_ns) < TIME_LIMIT:
                self._track_ends[number] = end_ns
                self.extend_span(np.array([end_ns]))

    def own_track(self, row: Row) -> int:
        """From what our writers note of a lane. Frames and the lack of a track are negative."""
        if row.get("kind") == own.FRAMES:
            self._frame_names.append(own.as_text(row.get("name")))
            return NONE - len(self._frame_names)
        if type(row.get("id")) is not int:
            return NONE
        return self.track(("own", str(row["id"])), own.checked_row(self.name, "tracks", row).copy)

    def add(self, events: Events, labels: Sequence[Label]) -> None:
        for letters, add in (
            (WHOLE, self._add_whole),
            (BEGINS + ENDS, self._add_edges),
            (INSTANTS, self._add_instants),
            (FLOWS, self._add_flows),
        ):
            if (is_wanted := is_in(events.phase, letters)).any():
                chosen = events.where(is_wanted)
                self.extend_span(chosen.ts_ns)
                add(chosen, labels)

    def add_carried_flows(self, slices: Events, steps: Any, labels: Sequence[Label]) -> None:
        """Points that slices and instants have themselves. `steps` are letters of FLOWS."""
        sites = np.full(len(steps), NONE, np.int32)
        starts = is_in(slices.phase, b"XB")
        sites[starts] = map_numbers(slices.label[starts], lambda number: self.site(labels[number]))
        self._store_flows(slices._replace(phase=steps, ends_in_next=None), labels, sites)

    def site(self, label: Label) -> int:
        if label.site is not None:
            return label.site
        if label not in self._site_ids:
            self._site_ids[label] = len(self.sites)
            self.sites.append(label._asdict() | {"id": len(self.sites), "name": label.name or ""})
        return self._site_ids[label]

    def extend_span(self, times: npt.NDArray[np.int64]) -> None:
        if len(times):
            self._span = join_ranges([self._span, (int(times.min()), int(times.max()))])

    def store(self, table: str, batch: pa.RecordBatch) -> None:
        self._stored[table].append((self._spool.add_batch(batch), batch.schema))

    def stored(self, table: str) -> Iterator[pa.RecordBatch]:
        return (self._spool.batch(*entry) for entry in self._stored[table])

    def finish(self) -> None:
        pairing = Pairing(self._lane_track)
        with closing(self._edges):
            self._edges.flush()
            for zones in pairing.zones(self._edges.batches()):
                self._add_zones(zones)
        self._zones.flush()
        self.skipped["ends without a begin"] += pairing.lone_ends
        self.skipped_details["thread times of ends on another thread"] += pairing.lone_thread_times
        if self._has_ends_in_next:
            self._move_ends_to_next_zones()
        rows = {"tracks": self.tracks, "sites": self.sites, "losses": self.losses}
        for table in rows:
            self.store(table, batch_from_rows(SCHEMAS[table], rows[table]))
        skipped = dict((+self.skipped).most_common())
        if everything := skipped | dict((+self.skipped_details).most_common()):
            self.metadata["skipped"] = everything
        if skipped:
            listed = ", ".join(f"{count:,} {what}" for what, count in skipped.items())
            warnings.warn(f"{self.name}: not read: {listed}", TraceWarning, stacklevel=2)

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "zones":
            return self._nested()
        if table == "flows" and self._stored[table]:
            points = BatchStream(_FLOW_POINTS, lambda: self.stored(table))
            return (conform(SCHEMAS[table], b) for b in query(_NUMBERED_FLOWS, points=points))
        if table == "instants":
            return (conform(SCHEMAS[table], with_thread_times(b)) for b in self.stored(table))
        if table == "losses":  # They are the header's.
            return valid_rows(table, self.stored(table), self.report_damage)
        return self.stored(table)

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        return self._nested("text", "args", *THREAD_TIMES)

    def row_count(self, table: str) -> int:
        if table in ("flows", "instants"):
            return sum(map(len, self.stored(table)))
        return self._zones.rows if table == "zones" else super().row_count(table)

    def time_range(self) -> TimeRange | None:
        return self._span

    def close(self) -> None:
        for part in (self._zones, self._edges, self._spool):
            part.close()
        super().close()

    def _nested(self, *without: str) -> Iterator[pa.RecordBatch]:
        _, end_ns = self._span or (0, 0)
        ends = dict.fromkeys(range(len(self.tracks)), end_ns) | self._track_ends
        return nest_sorted(map(with_thread_times, self._zones.batches(without)), ends)

    def _move_ends_to_next_zones(self) -> None:
        points = [(b["track"], b["next_ns"]) for b in map(_ending_in_next, self.stored("flows"))]
        tracks, times = (pa.concat_arrays(parts) for parts in zip(*points, strict=True))
        search = NextZones(to_numpy(tracks, NONE), to_numpy(times))
        for zones in self._zones.batches((*ZONE_TEXTS, *THREAD_TIMES)):
            search.see_zones(zones)
        for instants in self.stored("instants"):
            search.see_instants(instants)
        starts, sites, is_misplaced = search.found()
        self.skipped["ends of flows that no zone follows"] += int(is_misplaced.sum())
        first = 0
        for entry in self._stored.pop("flows"):
            batch = self._spool.batch(*entry)
            self.store("flows", batch.filter(batch["next_ns"].is_null()))
            ends = _ending_in_next(batch)
            part, first = slice(first, first + len(ends)), first + len(ends)
            site = to_arrow(sites[part], sites[part] >= 0)
            ends = with_columns(ends, next_ns=to_arrow(starts[part]), site=site)
            self.store("flows", ends.filter(to_arrow(~is_misplaced[part])))

    def _zone_columns(self, events: Events, labels: Sequence[Label], starts: Any) -> dict[str, Any]:
        """`starts` picks the rows that need a site."""
        sites = np.zeros(len(events.label), np.int32)
        sites[starts] = map_numbers(events.label[starts], lambda number: self.site(labels[number]))
        columns = {"site": to_arrow(sites), "text": events.text, "args": events.args}
        names = [
            None if x.site is None or x.name == (self.sites[x.site].get("name") or "") else x.name
            for x in labels
        ]
        if any(name is not None for name in names):
            columns["name"] = _texts(names, events.label)
        return columns | {"track": to_arrow(events.track)} | _thread_times(events, "thread_ns")

    def _add_whole(self, events: Events, labels: Sequence[Label]) -> None:
        events = events._replace(dur_ns=np.minimum(events.dur_ns, TIME_LIMIT - 1 - events.ts_ns))
        self.extend_span(events.ts_ns + np.maximum(events.dur_ns, 0))
        columns = self._zone_columns(events, labels, slice(None))
        columns["dur_ns"] = to_arrow(events.dur_ns, events.dur_ns >= 0)
        columns |= _thread_times(events, "thread_dur_ns")
        self._add_zones(pa.record_batch(columns | {"start_ns": to_arrow(events.ts_ns)}))

    def _add_zones(self, zones: pa.RecordBatch) -> None:
        tracks = to_numpy(zones.column("track"))
        if (is_frame := tracks < 0).any():
            names = _texts([None, *self._frame_names], NONE - tracks[is_frame])
            frames = zones.filter(to_arrow(is_frame))
            frames = frames.drop_columns([n for n in ZONE_TEXTS if n in frames.column_names])
            self.store("frames", conform(SCHEMAS["frames"], frames.append_column("name", names)))
            zones = zones.filter(to_arrow(~is_frame))
        self._zones.add(zones)

    def _add_edges(self, events: Events, labels: Sequence[Label]) -> None:
        begins = is_in(events.phase, BEGINS)
        groups = np.full(len(begins), NONE, np.int32)
        if (is_async := begins & is_in(events.phase, ASYNC) & (events.track >= 0)).any():
            numbers, found = map_pairs(
                events.track[is_async],
                events.label[is_async],
                lambda track, label: self._group(track, labels[label].category),
            )
            groups[is_async] = np.array(found)[numbers]
        own_columns: Mapping[str, Any] = {
            "ts_ns": events.ts_ns,
            "key": events.key,
            "begins": begins,
            "name_hash": map_numbers(events.label, lambda n: text_hash(labels[n].name), np.int64),
            "group": groups,
            "lane": np.full(len(begins), NONE, np.int32),
        }
        columns = {name: to_arrow(values) for name, values in own_columns.items()}
        self._edges.add(pa.record_batch(columns | self._zone_columns(events, labels, begins)))

    def _group(self, track: int, category: str | None) -> int:
        key = repr(self.tracks[track].get("pid")), category
        if key not in self._groups:
            self._groups[key] = len(self._groups)
            self._group_threads.append((self.tracks[track], category))
        return self._groups[key]

    def _lane_track(self, group: int, lane: int) -> int:
        thread, category = self._group_threads[group]
        name = (category or "async") + f" ({lane + 1})" * bool(lane)
        row = thread | {"kind": "async", "name": name, "tid": None}
        return self.track(("lane", group, lane), row.copy)

    def _add_instants(self, events: Events, labels: Sequence[Label]) -> None:
        columns = _point_columns(events, labels) | {"args": events.args}
        if self.is_own:
            columns["level"] = _texts([label.category for label in labels], events.label)
        self.store("instants", pa.record_batch(columns | _thread_times(events, "thread_ns")))

    def _add_flows(self, events: Events, labels: Sequence[Label]) -> None:
        sites = np.array([NONE if label.site is None else label.site for label in labels], np.int32)
        self._store_flows(events, labels, sites[events.label])

    def _store_flows(self, events: Events, labels: Sequence[Label], sites: Any) -> None:
        steps = to_arrow(map_numbers(events.phase, FLOWS.index))
        columns = _point_columns(events, labels) | {"key": to_arrow(events.key), "step": steps}
        columns["site"] = to_arrow(sites, sites >= 0)
        if events.ends_in_next is not None and events.ends_in_next.any():
            columns["next_ns"] = to_arrow(events.ts_ns, events.ends_in_next)
            self._has_ends_in_next = True
        self.store("flows", batch_from_arrays(_FLOW_POINTS, **columns))


def _ending_in_next(points: pa.RecordBatch) -> pa.RecordBatch:
    return points.filter(points["next_ns"].is_valid())


def _thread_times(events: Events, name: str) -> dict[str, Any]:
    if (times := getattr(events, name)) is None:
        return {}
    return {name: to_arrow(times, (times > -TIME_LIMIT) & (times < TIME_LIMIT))}


def _point_columns(events: Events, labels: Sequence[Label]) -> dict[str, Any]:
    return {
        "track": to_arrow(events.track, events.track >= 0),
        "name": _texts([label.name for label in labels], events.label),
        "ts_ns": to_arrow(events.ts_ns),
    }


def _texts(texts: Sequence[str | None], rows: npt.NDArray[Any]) -> Any:
    return pa.array(texts, pa.string()).take(to_arrow(rows))
