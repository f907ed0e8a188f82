"""How the model's tables lie in a trace that tracereel wrote, and reading them back.

A table's row is one event, at the row's time. CTF 1.8 has no nulls, so `missing` has a bit for each
of the table's columns. A zone is two events, and its end has all of its row.
"""

from collections.abc import Callable, Collection, Container, Iterator

import numpy as np
import pyarrow as pa

from tracereel._errors import FormatError
from tracereel._model.checks import Malformed, as_text, parse_metadata
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.metadata import Metadata
from tracereel._model.rows import Row
from tracereel._model.schemas import (
    CONTEXT_TABLES,
    DEFINITION_TABLES,
    SCHEMAS,
    batch_from_rows,
    conform,
    nulls,
)
from tracereel._model.validation import valid_rows
from tracereel.formats.ctf._definitions import integers
from tracereel.formats.ctf._events import Events, Group
from tracereel.formats.ctf._plan import EVERYTHING

PREFIX = "tracereel:"
ZONE_BEGIN, ZONE_END = f"{PREFIX}zone_begin", f"{PREFIX}zone_end"
NAMES = {ZONE_BEGIN, ZONE_END, *(PREFIX + table for table in SCHEMAS)}
#: Keys of the environment.
LAYOUT, METADATA, IN_ORDER = "tracereel_layout", "tracereel_metadata", "tracereel_zones_in_order"
VERSION = 1

#: A zone's `id` is its position in the source's order.
NUMBERED_ZONES = SCHEMAS["zones"].append(pa.field("id", pa.int64()))


def time_field(table: str) -> str | None:
    return next((name for name in ("ts_ns", "start_ns") if name in SCHEMAS[table].names), None)


def count_key(table: str) -> str:
    return f"tracereel_{table}"


class RoundtripTables:
    """Reads the tables back from a trace that tracereel wrote."""

    def __init__(self, events: Events, report_damage: Callable[[list[Row]], None]) -> None:
        self._events, self._report_damage = events, report_damage
        self._env = events.traces[0].declared.env
        if self._env[LAYOUT] != VERSION:
            raise FormatError(f"{events.root}: a later release wrote it; upgrade tracereel")
        self.metadata: Metadata = {}
        try:
            self.metadata = parse_metadata(as_text(self._env.get(METADATA, "{}"), "it"))
        except Malformed as error:
            report_damage([{"reason": f"{METADATA} in its environment is damaged ({error})"}])

    def read(self, table: str) -> Iterator[pa.RecordBatch]:
        if table in DEFINITION_TABLES:
            rows = {row["id"]: row for batch in self._rows(table) for row in batch.to_pylist()}
            ids = range(self._count(table))
            found = [rows.get(n, {"id": n, "name": f"(unknown {n})"}) for n in ids]
            yield batch_from_rows(SCHEMAS[table], found)
        elif table in CONTEXT_TABLES:
            counts = {"tracks": self._count("tracks")}
            yield from valid_rows(table, self._rows(table), self._report_damage, counts)
        elif table != "zones":
            yield from self._rows(table)
        else:
            yield from self.zones()

    def zones(self, without: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        """The columns that they are `without` are not decoded, and are null."""
        fields = {"missing", *NUMBERED_ZONES.names}.difference(without)
        if self._env.get(IN_ORDER):
            yield from (zones.drop_columns("id") for zones in self._zones(fields - {"id"}))
        else:
            from tracereel._columnar.database import BatchStream, query

            stream = BatchStream(NUMBERED_ZONES, lambda: self._zones(fields))
            yield from (conform(SCHEMAS["zones"], z) for z in query("from z order by id", z=stream))

    def zone_count(self) -> int:
        return sum(self._events.counts[kind.number] for kind in self._events.named(ZONE_END))

    def missing_zones(self) -> list[Row]:
        """Damage if there are fewer zones than stated. A file that is gone leaves no other sign."""
        stated = self._env.get(count_key("zones"))
        count = stated - self.zone_count() if isinstance(stated, int) else 0
        reason = f"{count:,} of its zones are missing, as if a file were gone"
        return [{"count": count, "reason": reason}] if 0 < count < 2**63 else []

    def _count(self, table: str) -> int:
        """The rows stated for a table, since some may be lost, but at most what the files hold."""
        stated = self._env.get(count_key(table))
        most = 100_000 + sum(file.mapped.size for file in self._events.files) // 16
        return min(stated, most) if isinstance(stated, int) else 0

    def _groups(
        self, name: str, fields: Container[str] = EVERYTHING
    ) -> Iterator[tuple[NumpyArray, Group]]:
        return self._events.groups(self._events.named(name), fields)

    def _rows(self, table: str) -> Iterator[pa.RecordBatch]:
        for times, group in self._groups(PREFIX + table):
            time = time_field(table)
            yield self._batch(SCHEMAS[table], group, {time: to_arrow(times)} if time else {})

    def _zones(self, fields: Container[str]) -> Iterator[pa.RecordBatch]:
        zones = (
            self._batch(NUMBERED_ZONES, g, {"start_ns": to_arrow(ends - integers(g, "dur_ns"))})
            for ends, g in self._groups(ZONE_END, fields)
        )
        counts = {table: self._count(table) for table in DEFINITION_TABLES}
        return valid_rows("zones", zones, self._report_damage, counts)

    def _batch(self, schema: pa.Schema, group: Group, more: dict[str, pa.Array]) -> pa.RecordBatch:
        given, missing = dict(group.payload) | more, integers(group, "missing", missing=0)
        in_some, in_all = np.bitwise_or.reduce(missing), np.bitwise_and.reduce(missing)
        arrays = {}
        for bit, field in enumerate(schema):
            if (values := given.get(field.name)) is None:
                continue
            if in_all >> bit & 1:
                values = nulls(len(values), field.type)
            elif field.type == pa.bool_() and values.type == pa.uint8():
                values = to_arrow(to_numpy(values) != 0)
            elif field.type == pa.binary() and values.type == pa.list_(pa.uint8()):
                buffers = [None, values.buffers()[1], values.buffers()[3]]
                values = pa.Array.from_buffers(pa.binary(), len(values), buffers)
            if (in_some & ~in_all) >> bit & 1:
                values = values.take(to_arrow(np.arange(len(values)), missing >> bit & 1 == 0))
            arrays[field.name] = values
        try:
            return conform(schema, pa.record_batch(arrays))
        except pa.ArrowException as error:
            raise FormatError(f"{self._events.root}: a field has the wrong type: {error}") from None
