"""Several traces as one, with their ids kept apart."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import TimeRange, join_ranges
from tracereel._model.schemas import with_columns
from tracereel._model.source import EARLIEST, LATEST, Source

_TIMES = ("ts_ns", "start_ns", "end_ns")
#: For each kind of id: the table and column that have them all, and the columns that use them.
_IDS = {
    "tracks": ("id", ("track", "free_track")),
    "sites": ("id", ("site", "stack")),
    "stacks": ("id", ("stack_id", "free_stack_id")),
    "flows": ("id", ()),
    "locks": ("lock", ()),
}
_STACK_ID = r'("stack_id": ?)(\d+)'


class Member(NamedTuple):
    source: Source
    label: str
    shift_ns: int = 0


class JoinedSource(Source):
    def __init__(self, name: str, parts: Sequence[Member], strict: bool = False) -> None:
        super().__init__(name, strict)
        self.parts = parts
        types = (part.source.metadata.get("counter_types") for part in parts)
        self.metadata = {"traces": [part.label for part in parts]}
        if merged := {k: v for known in types if isinstance(known, dict) for k, v in known.items()}:
            self.metadata["counter_types"] = merged
        # Else the threads of some would seem never to have waited.
        self.metadata["switches"] = all(part.source.has_switches() for part in parts)
        self._offsets: dict[str, list[int]] = {}

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        return (batch for _, batch in self.labelled(table, window))

    def labelled(
        self, table: str, window: TimeRange | None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        for number, part in enumerate(self.parts):
            for batch in part.source.batches(table, _before_shift(window, part)):
                yield part.label, self.adapted(number, table, batch)

    def row_count(self, table: str) -> int:
        return sum(part.source.row_count(table) for part in self.parts)

    def time_range(self) -> TimeRange | None:
        spans = ((part.source.time_range(), part.shift_ns) for part in self.parts)
        return join_ranges((span[0] + shift, span[1] + shift) for span, shift in spans if span)

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._events[0]

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        wanted = set(names)
        for part, new_names in zip(self.parts, self._events[1], strict=True):
            own = [name for name, new_name in new_names.items() if new_name in wanted]
            for name, batch in part.source.event_batches(own, _before_shift(window, part)):
                times = _plus(batch.column(0), part.shift_ns)
                yield new_names[name], batch.set_column(0, batch.schema.field(0), times)

    def adapted(self, number: int, table: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        amounts = dict.fromkeys(_TIMES, self.parts[number].shift_ns)
        for kind, (defining, using) in _IDS.items():
            names = {*using, *[defining] * (kind == table)} & {*batch.column_names}
            amounts |= dict.fromkeys(names, self._offset(kind, number) if names else 0)
        columns = {n: _plus(batch[n], amounts[n]) for n in batch.column_names if amounts.get(n)}
        if "args" in batch.column_names and (offset := self._offset("stacks", number)):
            columns["args"] = _with_stack_ids_moved(batch["args"], offset)
        if table == "events":
            new_names, encoded = self._events[1][number], batch["name"].dictionary_encode()
            renamed = [new_names.get(name, name) for name in encoded.dictionary.to_pylist()]
            columns["name"] = pa.array(renamed, pa.string()).take(encoded.indices)
        return with_columns(batch, **columns)

    def _offset(self, kind: str, number: int) -> int:
        """What is added to this part's ids, so that they follow those of the parts before it."""
        offsets = self._offsets.setdefault(kind, [0])
        if number >= len(offsets):
            sizes = (_id_count(part.source, kind) for part in self.parts[:-1])
            offsets = self._offsets[kind] = [0, *itertools.accumulate(sizes)]
        return offsets[number]

    @functools.cached_property
    def _events(self) -> tuple[dict[str, pa.Schema], list[dict[str, str]]]:
        """The schemas, and each part's names. Events with other fields get another name."""
        schemas: dict[str, pa.Schema] = {}
        renamings: list[dict[str, str]] = []
        for part in self.parts:
            renamings.append({})
            for name, schema in part.source.event_schemas().items():
                others = (f"{name} ({number})" for number in itertools.count(2))
                names = itertools.chain([name], others)
                renamings[-1][name] = next(
                    n for n in names if schemas.setdefault(n, schema) == schema
                )
        return schemas, renamings


def traces_in(source: Source) -> list[tuple[str | None, Source]]:
    """The labels and traces of a collection, or else only the trace. A merged one is one trace."""
    if type(source) is JoinedSource:
        return [(part.label, part.source) for part in source.parts]
    return [(None, source)]


def _id_count(source: Source, table: str) -> int:
    if table in ("tracks", "sites"):
        return source.row_count(table)
    columns = (to_numpy(batch[_IDS[table][0]], 0) for batch in source.batches(table))
    return 1 + max((int(ids.max(initial=0)) for ids in columns), default=-1)


def _before_shift(window: TimeRange | None, part: Member) -> TimeRange | None:
    low, high = (min(LATEST, max(EARLIEST, edge - part.shift_ns)) for edge in window or (0, 0))
    return window and (low, high)


def _plus(column: Any, amount: int) -> Any:
    if pa.types.is_list(column.type):
        items = _plus(column.flatten(), amount)
        offsets = np.append(0, np.cumsum(to_numpy(column.value_lengths(), 0))).astype(np.int32)
        return pa.ListArray.from_arrays(
            to_arrow(offsets), items, column.type, mask=column.is_null()
        )
    values = to_numpy(column)
    valid = to_numpy(column.is_valid()) if column.null_count else None
    return to_arrow(values + np.uint64(amount % 2**64).astype(values.dtype), valid)


def _with_stack_ids_moved(args: Any, offset: int) -> Any:
    encoded = args.dictionary_encode()
    texts = (
        re.sub(_STACK_ID, lambda found: f"{found[1]}{int(found[2]) + offset}", text)
        for text in encoded.dictionary.to_pylist()
    )
    return pa.array(texts, pa.string()).take(encoded.indices)
