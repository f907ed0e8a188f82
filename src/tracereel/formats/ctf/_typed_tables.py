"""A table for each event name, with a column for each field."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.rows import TimeRange
from tracereel._model.schemas import conform
from tracereel._model.values import array_of
from tracereel.formats.ctf._arrays import unique_names
from tracereel.formats.ctf._events import Events, Group, time_column
from tracereel.formats.ctf._plan import EVERYTHING
from tracereel.formats.ctf._types import Number

_HEX = {"base": "16"}
_WIDENABLE = (pa.types.is_signed_integer, pa.types.is_unsigned_integer, pa.types.is_floating)


class TypedTables:
    """Reads the events by name. Kinds that share a name share a table, with all their columns."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._file_names = array_of([file.name for file in events.files], pa.string())
        self._column_names: dict[int, list[str]] = {}
        fields: dict[str, dict[str, pa.Field]] = defaultdict(dict)
        for group in events.empty_groups(events.present):
            arrays = self._arrays(group, np.zeros(0, np.int64), np.zeros(0, np.int32))
            united, hex_names = fields[group.kind.event.name], _hex_names(group)
            self._column_names[group.kind.number] = names = []
            for name, array in zip(_column_names(group), arrays, strict=True):
                field = pa.field(name, array.type, metadata=_HEX if name in hex_names else None)
                names.append(_unite(united, field))
        self.schemas = {name: pa.schema(fields[name].values()) for name in sorted(fields)}

    def batches(
        self, names: Iterable[str], window: TimeRange | None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        wanted = {kind.number: EVERYTHING for kind in self._events.named(*names)}
        for batch in self._events.batches(wanted, window):
            by_name = defaultdict(list)
            for group in batch.groups:
                by_name[group.kind.event.name].append(group)
            for name, groups in by_name.items():
                batches = [
                    self._batch(group, group.rows_of(batch.times), group.rows_of(batch.files))
                    for group in groups
                ]
                if len(batches) > 1:
                    order = np.argsort(np.concatenate([group.rows for group in groups]))
                    batches = [pa.concat_batches(batches).take(to_arrow(order))]
                yield name, batches[0]

    def _arrays(self, group: Group, times: NumpyArray, files: NumpyArray) -> list[pa.Array]:
        streams = pa.DictionaryArray.from_arrays(to_arrow(files), self._file_names, safe=False)
        return [time_column(times), streams, *(a for _, a in group.context + group.payload)]

    def _batch(self, group: Group, times: NumpyArray, files: NumpyArray) -> pa.RecordBatch:
        names = self._column_names[group.kind.number]
        batch = pa.RecordBatch.from_arrays(self._arrays(group, times, files), names)
        return conform(self.schemas[group.kind.event.name], batch)


def _column_names(group: Group) -> list[str]:
    """A unique name for each column. Where two fields have one name, the payload's keeps it."""
    payload = ["payload_ts_ns" if name == "ts_ns" else name for name, _ in group.payload]
    taken = {name.lower() for name in ("ts_ns", *payload)}
    context = [f"context_{name}" if name.lower() in taken else name for name, _ in group.context]
    stream = "stream_file" if "stream" in {*taken, *map(str.lower, context)} else "stream"
    return unique_names(["ts_ns", stream, *context, *payload])


def _hex_names(group: Group) -> set[str]:
    structs = (group.kind.stream.event_context, group.kind.event.context, group.kind.event.payload)
    members = (member for struct in structs if struct for member in struct.members)
    return {m.name for m in members if isinstance(m.type, Number) and m.type.base == 16}


def _unite(fields: dict[str, pa.Field], new: pa.Field) -> str:
    """Add a field, and return its name: another, if one of that name has a type that clashes."""
    name = new.name
    while fields.setdefault(name, new.with_name(name)).type != new.type:
        old = fields[name]
        pair = (old.type, new.type)
        if any(all(map(test, pair)) for test in _WIDENABLE):
            fields[name] = old.with_type(max(pair, key=lambda kind: kind.bit_width))
            break
        name += "_"
    return str(name)
