"""Writing any trace as Perfetto's track events, with interned names."""

import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import join_binaries, offsets_and_data
from tracereel._columnar.lookup import map_numbers
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._model.values import fill_null, scalar_of
from tracereel._util.files import atomic_file
from tracereel._util.ids import Interner
from tracereel._util.parallel import parallel_map
from tracereel.formats._perfetto import fields
from tracereel.formats._perfetto.fields import (
    Annotation,
    Counter,
    Event,
    Interned,
    Location,
    Owner,
    Packet,
    Track,
)
from tracereel.formats._perfetto.profile_packets import ProfilePackets, equal_clocks
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats._shared.protobuf import _wire, encoding
from tracereel.formats._shared.protobuf.encoding import bytes_fields, field, fixed_fields
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.exporter import EventExporter
from tracereel.formats._shared.trace_events.flow_points import END
from tracereel.formats._shared.trace_events.roundtrip import args_with_text

_SITES_PER_PACKET = 1000
_UNIT_NUMBERS = {name: number for number, name in fields.UNITS.items()}
# A track's uuid is three times a number, and one of these.
_LANE, _PROCESS, _SERIES = 1, 2, 3


def write(source: Source, path: str, of: str | None = None) -> None:
    omissions = Omissions()
    with atomic_file(path) as file:
        file.writelines(_Encoder(source, omissions, of or "both").packets())
    omissions.warn(path)


class _EventBatch(NamedTuple):
    """Events that any thread can encode. Each has one of a few common bodies, and its extras."""

    ts_ns: pa.Array
    uuids: NumpyArray | int
    bodies: tuple[NumpyArray, bytes]  # as offsets and data
    body_indices: NumpyArray | int
    extras: pa.Array | None


class _Encoder:
    def __init__(self, source: Source, omissions: Omissions, of: str) -> None:
        self._source, self._omissions = source, omissions
        self._exporter = EventExporter(source, omissions, of)
        self._origin_ns = omissions.origin_for((source.time_range() or (0, 0))[0])
        self._processes: set[int] = set()
        self._series: dict[tuple[object, ...], int] = {}
        self._categories = Interner[str](first=1)
        self._new_series: list[bytes] = []

    def packets(self) -> Iterator[bytes | pa.Buffer]:
        header = json.dumps(roundtrip.header(self._source, self._origin_ns))
        yield _packet(field(Packet.FLAGS, fields.CLEARS_STATE), field(Packet.ROUNDTRIP, header))
        sites = self._exporter.sites
        for first in range(0, len(sites), _SITES_PER_PACKET):
            numbered = enumerate(sites[first : first + _SITES_PER_PACKET], first + 1)
            entries = itertools.starmap(self._interned, numbered)
            yield _packet(field(Packet.INTERNED, b"".join(entries)))
        batches = itertools.chain(self._instants(), self._counters(), self._slices())
        jobs = ((self._new_tracks(), batch) for batch in batches)
        for packets in parallel_map(self._encode, jobs):
            yield from packets
        yield from self._profiles()
        yield self._new_tracks()
        yield _packet(field(Packet.ROUNDTRIP, json.dumps(self._exporter.trailer())))
        self._omissions.left_out("colours of sites", sum(bool(s.get("color")) for s in sites))
        if len(self._exporter.flows.flow):
            self._omissions.changed("flows take the names and start times of the zones they join")

    def _encode(self, job: tuple[bytes, _EventBatch]) -> tuple[bytes, pa.Buffer]:
        """The packets of a batch's new tracks, and then those of its events."""
        new_tracks, events = job
        count, times = len(events.ts_ns), to_numpy(events.ts_ns) - self._origin_ns
        uuids = np.full(count, events.uuids, np.int64)
        indices = np.full(count, events.body_indices, np.int32)
        extras = None if events.extras is None else offsets_and_data(events.extras)
        return new_tracks, _wire.event_packets(count, times, uuids, indices, events.bodies, extras)

    def _interned(self, iid: int, site: Row) -> bytes:
        def entry(table: int, iid: int, *content: bytes) -> bytes:
            return field(table, field(1, iid) + b"".join(content))

        entries = entry(Interned.NAME, iid, field(2, site["name"] or ""))
        if _has_location(site):
            line = site["line"] if 0 <= (site["line"] or 0) < 2**32 else None
            place = field(Location.FILE, site["file"]), field(Location.LINE, line)
            function = field(Location.FUNCTION, site["function"])
            entries += entry(Interned.LOCATION, iid, *place, function)
        if (category := site.get("category")) and category not in self._categories:
            entries += entry(Interned.CATEGORY, self._categories[category], field(2, category))
        return entries

    def _new_tracks(self) -> bytes:
        """The descriptors of the tracks that have come into use since the last call."""
        packets = []
        for track in self._exporter.tracks.take_new():
            pid, process = field(Owner.PID, track.pid), _uuid(_PROCESS, track.pid)
            if track.pid not in self._processes:
                self._processes.add(track.pid)
                about = pid + field(Owner.PROCESS_NAME, track.process)
                packets.append(_track(process, field(Track.PROCESS, about)))
            if track.is_thread:
                about = pid + field(Owner.TID, track.tid) + field(Owner.THREAD_NAME, track.name)
                about = field(Track.THREAD, about)
            else:
                about = field(Track.PARENT, process) + field(Track.NAME, track.name)
            stored = field(Track.ROUNDTRIP, json.dumps(track.row))
            packets.append(_track(_uuid(_LANE, track.number), about, stored))
        packets, self._new_series = packets + self._new_series, []
        return b"".join(packets)

    def _instants(self) -> Iterator[_EventBatch]:
        for tracks, batch in self._exporter.instants():
            extras = encoding.join_fields(
                bytes_fields(Event.NAME, fill_null(batch["name"], "")),
                bytes_fields(Event.CATEGORY, batch["level"]),
                _annotations(None, batch["args"]),
                self._flows(batch["flows"]),
            )
            uuids = map_numbers(tracks, lambda n: _uuid(_LANE, self._exporter.tracks.get(n).number))
            yield _EventBatch(batch["ts_ns"], uuids, _one_body(fields.INSTANT), 0, extras)

    def _counters(self) -> Iterator[_EventBatch]:
        for rows, series, batch in self._exporter.counters():
            uuids = np.array(list(map(self._series_uuid, series)))[rows]
            integers = encoding.integer_fields(Event.INTEGER, to_numpy(batch["int_value"], 0))
            doubles = fixed_fields(Event.DOUBLE, to_numpy(batch["value"], 0))
            values = _choose(to_numpy(batch["int_value"].is_null()), doubles, integers)
            rounded = len(batch) - batch["uint_value"].null_count
            self._omissions.left_out("last digits of counters' values from 2^63 up", rounded)
            yield _EventBatch(batch["ts_ns"], uuids, _one_body(fields.COUNTER), 0, values)

    def _series_uuid(self, series: Row) -> int:
        key = tuple(series.values())
        if key not in self._series:
            self._series[key] = _uuid(_SERIES, len(self._series))
            track, unit = self._exporter.tracks.get(series["track"]), series["unit"]
            parent = _uuid(_LANE, track.number) if track.is_thread else _uuid(_PROCESS, track.pid)
            about = field(Counter.UNIT, _UNIT_NUMBERS.get(unit)) or field(Counter.UNIT_NAME, unit)
            stored = json.dumps(track.row | {"counter_kind": series["kind"]})
            content = [field(Track.PARENT, parent), field(Track.NAME, series["name"] or "")]
            content += field(Track.COUNTER, about), field(Track.ROUNDTRIP, stored)
            self._new_series.append(_track(self._series[key], *content))
        return self._series[key]

    def _slices(self) -> Iterator[_EventBatch]:
        # A body for the end, and two for each site: with its name, and without it for named zones.
        bodies = [field(Event.TYPE, fields.END)]
        for iid, site in enumerate(self._exporter.sites, 1):
            begin = field(Event.TYPE, fields.BEGIN)
            begin += field(Event.CATEGORY_IID, self._categories.get(site.get("category") or ""))
            begin += field(Event.LOCATION_IID, iid if _has_location(site) else None)
            bodies += [begin + field(Event.NAME_IID, iid), begin]
        table = _table(bodies)
        for track, edges in self._exporter.slices():
            begins, body = to_numpy(edges["begins"]), 2 * to_numpy(edges["site"]) + 1
            names = edges["name"]
            if is_named := names.null_count < len(names):
                body += to_numpy(names.is_valid())
            details = (
                bytes_fields(Event.NAME, names) if is_named else None,
                _annotations(edges["text"], edges["args"]),
                self._flows(edges["flows"]),
            )
            if (extras := encoding.join_fields(*details)) is not None:
                extras = fill_null(extras.take(to_arrow(np.arange(len(edges)), begins)), b"")
            uuid = _uuid(_LANE, track.number)
            yield _EventBatch(edges["ts_ns"], uuid, table, np.where(begins, body, 0), extras)

    def _profiles(self) -> Iterator[bytes]:
        profiles: dict[int, ProfilePackets] = {}
        for track, chunk in self._exporter.profiles():
            yield self._new_tracks()
            if not profiles:
                yield _packet(equal_clocks())
            if track.number not in profiles:
                profiles[track.number] = ProfilePackets(track, self._origin_ns)
            yield from profiles[track.number].of(chunk)

    def _flows(self, bound: pa.Array) -> pa.Array | None:
        if bound.null_count == len(bound):
            return None
        flows, points = self._exporter.flows, to_numpy(bound.flatten())
        last, other = (fixed_fields(n, flows.flow[points]) for n in (Event.LAST_FLOW, Event.FLOW))
        return encoding.repeated_fields(_choose(flows.step[points] == END, last, other), bound)


def _choose(condition: NumpyArray, if_true: pa.Array, if_false: pa.Array) -> pa.Array:
    rows = np.arange(len(condition)) + len(condition) * condition
    return pa.concat_arrays([if_false, if_true]).take(to_arrow(rows))


def _annotations(text: pa.Array | None, args: pa.Array) -> pa.Array | None:
    """All of a row's args are one annotation, whose JSON Perfetto takes apart."""
    args = args_with_text(text, args)
    if args.null_count == len(args):
        return None
    name = scalar_of(field(Annotation.NAME, roundtrip.ARGS), encoding.BINARY)
    return bytes_fields(Event.ANNOTATION, join_binaries(name, bytes_fields(Annotation.JSON, args)))


def _has_location(site: Row) -> bool:
    return any(site.get(key) is not None for key in ("file", "line", "function"))


def _uuid(kind: int, number: int) -> int:
    return 3 * number + kind


def _table(bodies: list[bytes]) -> tuple[NumpyArray, bytes]:
    return np.cumsum([0, *map(len, bodies)]), b"".join(bodies)


def _one_body(event_type: int) -> tuple[NumpyArray, bytes]:
    return _table([field(Event.TYPE, event_type)])


def _track(uuid: int, *content: bytes) -> bytes:
    return _packet(field(Packet.TRACK, field(Track.UUID, uuid) + b"".join(content)))


def _packet(*content: bytes) -> bytes:
    return field(1, field(Packet.SEQUENCE, 1) + b"".join(content))
