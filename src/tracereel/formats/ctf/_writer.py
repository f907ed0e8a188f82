"""Writing any trace as CTF, in the layout of _roundtrip.py."""

import json
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracereel._columnar.lanes import SHAPE, Lanes, coalesce_batches
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.rows import join_ranges
from tracereel._model.schemas import CONTEXT_TABLES, DEFINITION_TABLES, SCHEMAS
from tracereel._model.source import Source, time_range_of_tables
from tracereel._model.values import array_of, fill_null, scalar_of, whole_column
from tracereel._util.files import atomic_folder
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats.ctf import _roundtrip
from tracereel.formats.ctf._event_writer import Writer
from tracereel.formats.ctf._records import is_field_name, type_name

# babeltrace2 2.0.4 prints an earlier event's text in place of an empty string.
_NO_TEXT = "-"
# Each table and each name of raw events fills a packet at least.
_PACKET_SIZE = 32_768
_BEGIN_FIELDS = ("id", "track", "site", "name")


def write(source: Source, path: str) -> None:
    omissions = Omissions()
    with atomic_folder(path) as folder, closing(Lanes(_numbered_zones(source))) as lanes:
        losses = time_range_of_tables(source, ["losses"])
        start, _ = join_ranges([source.time_range(), losses]) or (0, 0)
        context_start, _ = time_range_of_tables(source, CONTEXT_TABLES) or (0, 0)
        offset = min(0, start, context_start)
        env: dict[str, int | str] = {
            _roundtrip.LAYOUT: _roundtrip.VERSION,
            _roundtrip.IN_ORDER: not lanes.overlapping,
            _roundtrip.METADATA: json.dumps(source.metadata),
        }
        env |= {_roundtrip.count_key(t): source.row_count(t) for t in (*DEFINITION_TABLES, "zones")}
        with Writer(folder, _PACKET_SIZE, clock_offset_ns=offset, env=env) as writer:
            encoder = _Encoder(source, writer, start, offset, omissions)
            encoder.add_zones(lanes)
            for table in SCHEMAS:
                if table not in ("zones", "events"):
                    encoder.add_table(table)
            encoder.add_events()
    omissions.warn(path)


def _numbered_zones(source: Source) -> Iterator[pa.RecordBatch]:
    """Zones with an `id`, and with copies of the columns that Lanes consumes."""
    count = 0
    for batch in source.batches("zones"):
        more = {f"zone_{name}": batch.column(name) for name in ("dur_ns", "depth")}
        more["id"] = to_arrow(np.arange(count, count + len(batch)))
        yield pa.record_batch(dict(zip(batch.column_names, batch.columns, strict=True)) | more)
        count += len(batch)


class _Encoder:
    def __init__(
        self, source: Source, writer: Writer, start: int, offset: int, omissions: Omissions
    ) -> None:
        self._source, self._writer, self._omissions = source, writer, omissions
        self._start, self._offset = start, offset

    def add_zones(self, lanes: Lanes) -> None:
        schema = _roundtrip.NUMBERED_ZONES
        types = {field.name: type_name(field.type) or "" for field in schema}
        stream = self._writer.stream_type("zones")
        begin_types = {name: types[name] for name in _BEGIN_FIELDS}
        begin = stream.event_type(_roundtrip.ZONE_BEGIN, begin_types)
        del types["start_ns"]
        end = stream.event_type(_roundtrip.ZONE_END, {"id": "i64"} | types | {"missing": "u16"})
        site_names = self._filled(whole_column(self._source.zone_sites()["name"]))
        pieces = ((lane.track, edges) for lane in lanes.lanes for edges in lanes.edges(lane))
        for tracks, owners, edges in coalesce_batches(pieces):
            columns = {n: edges.column(n) for n in schema.names if n not in SHAPE}
            columns |= {name: edges.column(f"zone_{name}") for name in ("dur_ns", "depth")}
            columns["track"] = array_of(tracks, pa.int32()).take(owners)
            begins, clocks = to_numpy(edges.column("begins")), self._clocks(edges["ts_ns"])
            missing = _missing(schema, columns)
            columns["name"] = pc.coalesce(columns["name"], site_names.take(columns["site"]))
            rows = pa.record_batch(columns | {"missing": missing})
            starting = rows.select(_BEGIN_FIELDS).filter(to_arrow(begins))
            records = [
                begin._pack(clocks[begins], self._without_nulls(starting)),
                end._pack(clocks[~begins], self._without_nulls(rows.filter(to_arrow(~begins)))),
            ]
            order = np.where(begins, np.cumsum(begins), begins.sum() + np.cumsum(~begins)) - 1
            stream._add_all(clocks, pa.concat_arrays(records).take(to_arrow(order)))

    def add_table(self, table: str) -> None:
        schema, time = SCHEMAS[table], _roundtrip.time_field(table)
        types = {f.name: type_name(f.type) or "" for f in schema if f.name != time}
        types["missing"] = "u16"
        for batch in filter(len, self._source.batches(table)):
            columns = dict(zip(schema.names, batch.columns, strict=True))
            columns["missing"] = _missing(schema, columns)
            times = columns.pop(time) if time else pa.nulls(len(batch), pa.int64())
            stream = self._writer.stream_type(table)
            event_type = stream.event_type(_roundtrip.PREFIX + table, types)
            event_type.add_batch(self._clocks(times), self._without_nulls(pa.record_batch(columns)))

    def add_events(self) -> None:
        """Copy the raw events, with the fields that are numbers, strings, or lists of them."""
        schemas = self._source.event_schemas()
        names = [name for name in schemas if name and name not in _roundtrip.NAMES]
        types: dict[str, dict[str, str]] = {name: {} for name in names}
        for name in names:
            for field in list(schemas[name])[2:]:
                if is_field_name(field.name) and (spelled := type_name(field.type)):
                    types[name][field.name] = spelled
                else:
                    self._omissions.left_out("fields of event types", 1)
        for name, batch in self._source.event_batches(names):
            rows = batch.select(list(types[name]))
            null_count = sum(column.null_count for column in rows.columns)
            self._omissions.left_out("nulls, which became 0 or -,", null_count)
            stream = self._writer.stream_type(f"events{names.index(name)}")
            event_type = stream.event_type(name.replace("\0", " "), types[name])
            event_type.add_batch(self._clocks(batch["ts_ns"]), self._without_nulls(rows))

    def _clocks(self, times: pa.Array) -> NumpyArray:
        return np.asarray(np.maximum(0, to_numpy(times, self._start) - self._offset))

    def _without_nulls(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch(list(map(self._filled, batch.columns)), names=batch.column_names)

    def _filled(self, column: pa.Array) -> pa.Array:
        """A column without what CTF cannot hold: nulls, and NULs in strings."""
        if column.type == pa.string():
            if count := pc.sum(pc.count_substring(column, "\0")).as_py():
                self._omissions.left_out("NUL characters", count)
                column = pc.replace_substring(column, "\0", "")
            return fill_null(column, _NO_TEXT)
        if not column.null_count:
            return column
        if pa.types.is_list(column.type):
            return pc.coalesce(column, scalar_of([], column.type))
        return fill_null(column, {pa.binary(): b"", pa.bool_(): False}.get(column.type, 0))


def _missing(schema: pa.Schema, columns: dict[str, pa.Array]) -> pa.Array:
    """For each row, a bit for each column that is null."""
    bits = np.zeros(len(columns["id" if "id" in columns else schema.names[0]]), np.uint16)
    for bit, name in enumerate(schema.names):
        if name in columns and columns[name].null_count:
            bits[to_numpy(columns[name].is_null())] |= 1 << bit
    return to_arrow(bits)
