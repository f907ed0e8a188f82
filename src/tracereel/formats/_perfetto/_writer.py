"""Writing any trace as Perfetto's track events, with interned names."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import join_binaries, offsets_and_data
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._util.files import atomic_file
from tracereel._util.parallel import parallel_map
from tracereel.formats._perfetto import fields as numbers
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
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats._shared.protobuf import _wire, encoding
from tracereel.formats._shared.protobuf.encoding import any_of, bytes_fields, field, fixed_fields
from tracereel.formats._shared.trace_events import roundtrip as own
from tracereel.formats._shared.trace_events.exporter import Export

_SITES_PER_PACKET = 1000
_UNIT_NUMBERS = {name: number for number, name in numbers.UNITS.items()}
# A track's uuid is three times a number, and one of these.
_LANE, _PROCESS, _SERIES = 1, 2, 3


def write(source: Source, path: str) -> None:
    omissions = Omissions()
    with atomic_file(path) as file:
        file.writelines(_Conversion(source, omissions).packets())
    omissions.warn(path)


class _Conversion:
    def __init__(self, source: Source, omissions: Omissions) -> None:
        self._source, self._omissions = source, omissions
        self._export = Export(source, omissions)
        self._origin_ns = omissions.origin_for((source.time_range() or (0, 0))[0])
        self._processes: set[int] = set()
        self._series: dict[tuple[Any, ...], int] = {}
        self._categories: dict[str, int] = {}
        self._descriptors: list[bytes] = []

    def packets(self) -> Iterator[Any]:
        header = json.dumps(own.header(self._source, self._origin_ns))
        yield _packet(field(Packet.FLAGS, numbers.CLEARS_STATE), field(Packet.OWN, header))
        sites = self._export.sites
        for first in range(0, len(sites), _SITES_PER_PACKET):
            entries = map(
                self._interned, itertools.count(first + 1), sites[first : first + _SITES_PER_PACKET]
            )
            yield _packet(field(Packet.INTERNED, b"".join(entries)))
        jobs = itertools.chain(self._instants(), self._counters(), self._slices())
        for descriptors, events in parallel_map(_encoded, ((self._new_tracks(), j) for j in jobs)):
            yield from (descriptors, events)
        yield self._new_tracks()
        yield _packet(field(Packet.OWN, json.dumps(self._export.trailer())))
        self._omissions.left_out("colours of sites", sum(bool(s.get("color")) for s in sites))
        if len(self._export.flows.flow):
            self._omissions.changed("flows take the names and start times of the zones they join")

    def _interned(self, iid: int, site: Row) -> bytes:
        def entry(table: int, iid: int, *fields: bytes) -> bytes:
            return field(table, field(1, iid) + b"".join(fields))

        entries = entry(Interned.NAME, iid, field(2, site["name"] or ""))
        if _has_location(site):
            line = site["line"] if 0 <= (site["line"] or 0) < 2**32 else None
            place = field(Location.FILE, site["file"]), field(Location.LINE, line)
            entries += entry(
                Interned.LOCATION, iid, *place, field(Location.FUNCTION, site["function"])
            )
        if (category := site.get("category")) and category not in self._categories:
            self._categories[category] = len(self._categories) + 1
            entries += entry(Interned.CATEGORY, len(self._categories), field(2, category))
        return entries

    def _new_tracks(self) -> bytes:
        packets = []
        for place in self._export.placement.take_new():
            pid, process = field(Owner.PID, place.pid), _uuid(_PROCESS, place.pid)
            if place.pid not in self._processes:
                self._processes.add(place.pid)
                about = pid + field(Owner.PROCESS_NAME, place.process)
                packets.append(_track(process, field(Track.PROCESS, about)))
            if place.is_thread:
                about = pid + field(Owner.TID, place.tid) + field(Owner.THREAD_NAME, place.name)
                about = field(Track.THREAD, about)
            else:
                about = field(Track.PARENT, process) + field(Track.NAME, place.name)
            note = field(Track.OWN, json.dumps(place.track))
            packets.append(_track(_uuid(_LANE, place.number), about, note))
        packets, self._descriptors = packets + self._descriptors, []
        return b"".join(packets)

    def _instants(self) -> Iterator[tuple[Any, ...]]:
        for tracks, batch in self._export.instants():
            extras = any_of(
                bytes_fields(Event.NAME, batch["name"].fill_null("")),
                bytes_fields(Event.CATEGORY, batch["level"]),
                _annotations(None, batch["args"]),
                self._flows(batch["flows"]),
            )
            uuids = _uuid(_LANE, self._export.place_numbers(tracks, "number"))
            yield self._job(batch, uuids, 0, _table([field(Event.TYPE, numbers.INSTANT)]), extras)

    def _counters(self) -> Iterator[tuple[Any, ...]]:
        for rows, series, batch in self._export.counters():
            uuids = np.array(list(map(self._series_uuid, series)))[rows]
            integers = encoding.integer_fields(Event.INTEGER, to_numpy(batch["int_value"], 0))
            doubles = fixed_fields(Event.DOUBLE, to_numpy(batch["value"], 0))
            is_double = to_numpy(batch["int_value"].is_null())
            chosen = to_arrow(np.arange(len(batch)) + len(batch) * is_double)
            values = pa.concat_arrays([integers, doubles]).take(chosen)
            rounded = len(batch) - batch["uint_value"].null_count
            self._omissions.left_out("last digits of counters' values from 2^63 up", rounded)
            yield self._job(batch, uuids, 0, _table([field(Event.TYPE, numbers.COUNTER)]), values)

    def _series_uuid(self, series: Row) -> int:
        key = tuple(series.values())
        if key not in self._series:
            self._series[key] = _uuid(_SERIES, len(self._series))
            place, unit = self._export.placement.place(series["track"]), series["unit"]
            parent = _uuid(_LANE, place.number) if place.is_thread else _uuid(_PROCESS, place.pid)
            about = field(Counter.UNIT, _UNIT_NUMBERS.get(unit)) or field(Counter.UNIT_NAME, unit)
            note = json.dumps(place.track | {"counter_kind": series["kind"]})
            fields = [field(Track.PARENT, parent), field(Track.NAME, series["name"] or "")]
            fields += field(Track.COUNTER, about), field(Track.OWN, note)
            self._descriptors.append(_track(self._series[key], *fields))
        return self._series[key]

    def _slices(self) -> Iterator[tuple[Any, ...]]:
        # A body for the end, and two for each site: with its name, and for zones with their own.
        bodies = [field(Event.TYPE, numbers.END)]
        for iid, site in enumerate(self._export.sites, 1):
            begin = field(Event.TYPE, numbers.BEGIN)
            begin += field(Event.CATEGORY_IID, self._categories.get(site.get("category") or ""))
            begin += field(Event.LOCATION_IID, iid if _has_location(site) else None)
            bodies += [begin + field(Event.NAME_IID, iid), begin]
        table = _table(bodies)
        for place, edges in self._export.slices():
            begins, body = to_numpy(edges["begins"]), 2 * to_numpy(edges["site"]) + 1
            names = edges["name"]
            if is_named := names.null_count < len(names):
                body += to_numpy(names.is_valid())
            details = (
                bytes_fields(Event.NAME, names) if is_named else None,
                _annotations(edges["text"], edges["args"]),
                self._flows(edges["flows"]),
            )
            if (extras := any_of(*details)) is not None:
                extras = extras.take(to_arrow(np.arange(len(edges)), begins)).fill_null(b"")
            yield self._job(edges, _uuid(_LANE, place.number), body * begins, table, extras)

    def _flows(self, bound: Any) -> Any:
        if bound.null_count == len(bound):
            return None
        flows, points = self._export.flows, to_numpy(bound.flatten())
        kinds = [fixed_fields(n, flows.flow[points]) for n in (Event.FLOW, Event.LAST_FLOW)]
        chosen = np.arange(len(points)) + len(points) * (flows.step[points] == 2)
        return encoding.by_list(pa.concat_arrays(kinds).take(to_arrow(chosen)), bound)

    def _job(self, rows: Any, uuids: Any, bodies: Any, table: Any, extras: Any) -> tuple[Any, ...]:
        return to_numpy(rows["ts_ns"]), self._origin_ns, uuids, bodies, table, extras


def _encoded(item: tuple[bytes, tuple[Any, ...]]) -> tuple[bytes, Any]:
    descriptors, (times, origin_ns, uuids, bodies, table, extras) = item
    count = len(times)
    columns = times - origin_ns, np.full(count, uuids, np.int64), np.full(count, bodies, np.int32)
    more = None if extras is None else offsets_and_data(extras)
    return descriptors, _wire.event_packets(count, *columns, table, more)


def _annotations(text: Any, args: Any) -> Any:
    """All of a row's args are one annotation, whose JSON Perfetto takes apart."""
    args = own.args_with_text(text, args)
    if args.null_count == len(args):
        return None
    name = pa.scalar(field(Annotation.NAME, own.ARGS), encoding.BINARY)
    return bytes_fields(Event.ANNOTATION, join_binaries(name, bytes_fields(Annotation.JSON, args)))


def _has_location(site: Row) -> bool:
    return any(site.get(key) is not None for key in ("file", "line", "function"))


def _uuid(kind: int, number: Any) -> Any:
    return 3 * number + kind


def _table(bodies: Iterable[bytes]) -> tuple[Any, Any]:
    bodies = list(bodies)
    return np.cumsum([0, *map(len, bodies)]), b"".join(bodies)


def _track(uuid: int, *fields: bytes) -> bytes:
    return _packet(field(Packet.TRACK, field(Track.UUID, uuid) + b"".join(fields)))


def _packet(*fields: bytes) -> bytes:
    return field(1, field(Packet.SEQUENCE, 1) + b"".join(fields))
