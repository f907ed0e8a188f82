"""Writing any trace as CTF, in the layout of _own_layout.py."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracereel._columnar.lanes import SHAPE, Lanes, coalesce_batches
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import join_ranges
from tracereel._model.schemas import DEFINITION_TABLES, SCHEMAS
from tracereel._model.source import Source, time_range_of_batch
from tracereel._util.files import atomic_folder
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats.ctf import _roundtrip as layout
from tracereel.formats.ctf._event_writer import EventType, Writer
from tracereel.formats.ctf._records import is_field_name, type_name

# babeltrace2 2.0.4 prints an earlier event's text in place of an empty string.
_NO_TEXT = "-"
# Each table and each name of raw events fills a packet at least.
_PACKET_SIZE = 32_768
_BEGIN_FIELDS = ("id", "track", "site", "name")


def write(source: Source, path: str) -> None:
    omissions = Omissions()
    with atomic_folder(path) as folder, closing(Lanes(_numbered_zones(source))) as lanes:
        losses = map(time_range_of_batch, source.batches("losses"))
        start, _ = join_ranges([source.time_range(), *losses]) or (0, 0)
        env: dict[str, Any] = {
            layout.LAYOUT: layout.VERSION,
            layout.IN_ORDER: not lanes.overlapping,
        }
        env[layout.METADATA] = json.dumps(source.metadata)
        env |= {layout.count_key(t): source.row_count(t) for t in (*DEFINITION_TABLES, "zones")}
        with Writer(folder, _PACKET_SIZE, clock_offset_ns=min(0, start), env=env) as writer:
            conversion = _Conversion(source, writer, start, omissions)
            conversion.add_zones(lanes)
            for table in SCHEMAS:
                if table not in ("zones", "events"):
                    conversion.add_table(table)
            conversion.add_events()
    omissions.warn(path)


def _numbered_zones(source: Source) -> Iterator[pa.RecordBatch]:
    count = 0
    for batch in source.batches("zones"):
        own = {f"own_{name}": batch.column(name) for name in ("dur_ns", "depth")}
        own["id"] = to_arrow(np.arange(count, count + len(batch)))
        yield pa.record_batch(dict(zip(batch.column_names, batch.columns, strict=True)) | own)
        count += len(batch)


class _Conversion:
    def __init__(self, source: Source, writer: Writer, start: int, omissions: Omissions) -> None:
        self._source, self._writer, self._omissions = source, writer, omissions
        self._start, self._offset = start, min(0, start)

    def add_zones(self, lanes: Lanes) -> None:
        schema = SCHEMAS["zones"].append(pa.field("id", pa.int64()))
        types = {field.name: type_name(field.type) or "" for field in schema}
        stream = self._writer.stream_type("zones")
        begin = stream.event_type(layout.ZONE_BEGIN, {name: types[name] for name in _BEGIN_FIELDS})
        del types["start_ns"]
        end = stream.event_type(layout.ZONE_END, {"id": "i64"} | types | {"missing": "u16"})
        site_names = self._filled(self._source.zone_sites()["name"].combine_chunks())
        pieces = ((lane.track, edges) for lane in lanes.lanes for edges in lanes.edges(lane))
        for tracks, owners, edges in coalesce_batches(pieces):
            columns = {n: edges.column(n) for n in schema.names if n not in SHAPE}
            columns |= {name: edges.column(f"own_{name}") for name in ("dur_ns", "depth")}
            columns["track"] = pa.array(tracks, pa.int32()).take(owners)
            begins, clocks = to_numpy(edges.column("begins")), self._clocks(edges["ts_ns"])
            missing = _missing(schema, columns)
            columns["name"] = pc.coalesce(columns["name"], site_names.take(columns["site"]))
            rows = pa.record_batch(columns | {"missing": missing})
            starting = rows.select(_BEGIN_FIELDS).filter(to_arrow(begins))
            records = [
                begin._pack(clocks[begins], self._without_nulls(starting)),
                end._pack(clocks[~begins], self._without_nulls(rows.filter(to_arrow(~begins)))),
            ]
            places = np.where(begins, np.cumsum(begins), begins.sum() + np.cumsum(~begins)) - 1
            stream._add_all(clocks, pa.concat_arrays(records).take(to_arrow(places)))

    def add_table(self, table: str) -> None:
        schema, time = SCHEMAS[table], layout.time_field(table)
        types = {f.name: type_name(f.type) or "" for f in schema if f.name != time}
        for batch in filter(len, self._source.batches(table)):
            columns = dict(zip(schema.names, batch.columns, strict=True))
            columns["missing"] = _missing(schema, columns)
            times = columns.pop(time) if time else pa.nulls(len(batch), pa.int64())
            event_type = self._event_type(table, layout.PREFIX + table, types | {"missing": "u16"})
            event_type.add_batch(self._clocks(times), self._without_nulls(pa.record_batch(columns)))

    def add_events(self) -> None:
        """Raw events keep those of their fields that are numbers, strings, or lists of them."""
        schemas = self._source.event_schemas()
        names = [name for name in schemas if name and name not in layout.NAMES]
        types: dict[str, dict[str, str]] = {name: {} for name in names}
        for name in names:
            for field in list(schemas[name])[2:]:
                spelled = type_name(field.type) if is_field_name(field.name) else None
                self._omissions.left_out("fields of event types", not spelled)
                types[name] |= {field.name: spelled} if spelled else {}
        for name, batch in self._source.event_batches(names):
            rows = batch.select(list(types[name]))
            self._omissions.left_out(
                "nulls, which became 0 or -,", sum(c.null_count for c in rows.columns)
            )
            event_type = self._event_type(
                f"events{names.index(name)}", name.replace("\0", " "), types[name]
            )
            event_type.add_batch(self._clocks(batch["ts_ns"]), self._without_nulls(rows))

    def _event_type(self, stream: str, name: str, types: dict[str, str]) -> EventType:
        return self._writer.stream_type(stream).event_type(name, types)

    def _clocks(self, times: Any) -> Any:
        return np.maximum(0, to_numpy(times, self._start) - self._offset)

    def _without_nulls(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(list(map(self._filled, batch.columns)), names=batch.column_names)

    def _filled(self, column: Any) -> Any:
        if column.type == pa.string():
            if count := pc.sum(pc.count_substring(column, "\0")).as_py():
                self._omissions.left_out("NUL characters", count)
                column = pc.replace_substring(column, "\0", "")
            return column.fill_null(_NO_TEXT)
        if not column.null_count:
            return column
        if pa.types.is_list(column.type):
            return pc.coalesce(column, pa.scalar([], column.type))
        return column.fill_null({pa.binary(): b"", pa.bool_(): False}.get(column.type, 0))


def _missing(schema: pa.Schema, columns: dict[str, Any]) -> Any:
    bits = np.zeros(len(columns["id" if "id" in columns else schema.names[0]]), np.uint16)
    for bit, name in enumerate(schema.names):
        if name in columns and columns[name].null_count:
            bits[to_numpy(columns[name].is_null())] |= 1 << bit
    return to_arrow(bits)
