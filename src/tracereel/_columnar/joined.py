"""Several traces as one, with their ids kept apart."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import map_to_texts
from tracereel._model.columns import appended, to_arrow, to_numpy
from tracereel._model.metadata import Metadata, Sampling
from tracereel._model.rows import TimeRange, join_ranges
from tracereel._model.schemas import SCHEMAS, with_columns
from tracereel._model.source import EARLIEST, LATEST, Source

_TIMES = ("ts_ns", "start_ns", "end_ns", "last_ns")
#: For each table that defines ids: its column that has them, and the columns that refer to them.
_IDS = {
    "tracks": ("id", ("track", "free_track", "holder_track")),
    "sites": ("id", ("site", "stack", "holder_site", "caller")),
    "stacks": ("id", ("stack_id", "free_stack_id")),
    "flows": ("id", ()),
    "locks": ("lock", ()),
    "requests": ("id", ("request",)),
}
_STACK_ID = r'("stack_id": ?)(\d+)'


class Member(NamedTuple):
    """One of the joined traces. `shift_ns` is added to all its times."""

    source: Source
    label: str
    shift_ns: int = 0


class _JoinedEvents(NamedTuple):
    schemas: dict[str, pa.Schema]
    new_names: list[dict[str, str]]


class JoinedSource(Source):
    """The rows of each member in turn.

    It changes every table, and has no one source to forward to, so it is no SourceWrapper.
    """

    def __init__(self, name: str, members: Sequence[Member], strict: bool = False) -> None:
        super().__init__(name, strict)
        self.members = members
        self.metadata = {"traces": [member.label for member in members]}
        types = (member.source.checked_metadata.counter_types for member in members)
        if counter_types := {counter: kind for known in types for counter, kind in known.items()}:
            self.metadata["counter_types"] = counter_types
        samplings = (member.source.checked_metadata.sampling for member in members)
        if stated := list(filter(None, samplings)):
            self.metadata["sampling"] = _joined_sampling(stated)
        if any(member.source.checked_metadata.keeps_slow for member in members):
            self.metadata["keeps_slow"] = True
        # Only if all have them: else the threads of some would seem never to have waited.
        self.metadata["switches"] = all(member.source.has_switches() for member in members)
        self._id_offsets: dict[str, list[int]] = {}

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        return (batch for _, batch in self.labelled(table, window))

    def labelled(
        self, table: str, window: TimeRange | None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Like `read`, with the label of each batch's member."""
        for number, member in enumerate(self.members):
            for batch in member.source.batches(table, _before_shift(window, member)):
                yield member.label, self.adapted(number, table, batch)

    def row_count(self, table: str) -> int:
        return sum(member.source.row_count(table) for member in self.members)

    def time_range(self) -> TimeRange | None:
        pairs = ((member.source.time_range(), member.shift_ns) for member in self.members)
        return join_ranges((times[0] + shift, times[1] + shift) for times, shift in pairs if times)

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._events.schemas

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        wanted = set(names)
        for member, new_names in zip(self.members, self._events.new_names, strict=True):
            old_names = [name for name, new_name in new_names.items() if new_name in wanted]
            member_window = _before_shift(window, member)
            for name, batch in member.source.event_batches(old_names, member_window):
                times = _plus(batch.column(0), member.shift_ns)
                yield new_names[name], batch.set_column(0, batch.schema.field(0), times)

    def adapted(self, number: int, table: str, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A member's batch with its times, ids and event names as the joined trace has them."""
        amounts = dict.fromkeys(_TIMES, self.members[number].shift_ns)
        for kind, (defining, using) in _IDS.items():
            for name in batch.column_names:
                if name in using or (kind == table and name == defining):
                    amounts[name] = self._id_offset(kind, number)
        columns = {n: _plus(batch[n], amounts[n]) for n in batch.column_names if amounts.get(n)}
        if "args" in batch.column_names and (offset := self._id_offset("stacks", number)):
            columns["args"] = map_to_texts(batch["args"], lambda a: _move_stack_ids(a, offset))
        if table == "events":
            new_names = self._events.new_names[number]
            columns["name"] = map_to_texts(batch["name"], lambda name: new_names.get(name, name))
        return with_columns(batch, **columns)

    def _id_offset(self, kind: str, number: int) -> int:
        """What is added to a member's ids, so that they follow those of the members before it."""
        offsets = self._id_offsets.setdefault(kind, [0])
        if number >= len(offsets):
            sizes = (_id_count(member.source, kind) for member in self.members[:-1])
            offsets = self._id_offsets[kind] = [0, *itertools.accumulate(sizes)]
        return offsets[number]

    @functools.cached_property
    def _events(self) -> _JoinedEvents:
        """The schemas, and each member's new names: a name that has other fields gets a number."""
        schemas: dict[str, pa.Schema] = {}
        renamings: list[dict[str, str]] = []
        for member in self.members:
            renamings.append({})
            for name, schema in member.source.event_schemas().items():
                others = (f"{name} ({number})" for number in itertools.count(2))
                names = itertools.chain([name], others)
                fitting = (n for n in names if schemas.setdefault(n, schema) == schema)
                renamings[-1][name] = next(fitting)
        return _JoinedEvents(schemas, renamings)


def traces_in(source: Source) -> list[tuple[str | None, Source]]:
    """The labels and traces of a collection, or else only the trace. A merged one is one trace."""
    if type(source) is JoinedSource:
        return [(member.label, member.source) for member in source.members]
    return [(None, source)]


def _id_count(source: Source, table: str) -> int:
    if table in ("tracks", "sites"):
        return source.row_count(table)
    holders = {table: _IDS[table][0]}
    if table == "requests":  # A part of a trace may have a query without its request.
        holders |= {name: "request" for name in SCHEMAS if "request" in SCHEMAS[name].names}
    columns = (
        to_numpy(batch[column], 0)
        for holder, column in holders.items()
        for batch in source.batches(holder)
    )
    return 1 + max((int(ids.max(initial=0)) for ids in columns), default=-1)


def _before_shift(window: TimeRange | None, member: Member) -> TimeRange | None:
    """The window on the member's own clock."""
    if window is None:
        return None
    low, high = (min(LATEST, max(EARLIEST, edge - member.shift_ns)) for edge in window)
    return low, high


def _plus(column: pa.Array, amount: int) -> pa.Array:
    """Add to each integer, also within lists. Nulls stay, and an overflow wraps around."""
    if pa.types.is_list(column.type):
        items = _plus(column.flatten(), amount)
        offsets = appended(0, np.cumsum(to_numpy(column.value_lengths(), 0))).astype(np.int32)
        is_null = column.is_null()
        return pa.ListArray.from_arrays(to_arrow(offsets), items, column.type, mask=is_null)
    values = to_numpy(column)
    valid = to_numpy(column.is_valid()) if column.null_count else None
    return to_arrow(values + np.uint64(amount % 2**64).astype(values.dtype), valid)


def _move_stack_ids(args: str, offset: int) -> str:
    return re.sub(_STACK_ID, lambda found: f"{found[1]}{int(found[2]) + offset}", args)


def _joined_sampling(samplings: Sequence[Sampling]) -> Metadata:
    """The longest interval, the first refusal, and the sums of the counts that all have."""
    joined: Metadata = {"interval_ns": max(sampling.interval_ns or 0 for sampling in samplings)}
    for name in ("taken", "torn", "missed"):
        if None not in (counts := [getattr(sampling, name) for sampling in samplings]):
            joined[name] = sum(counts)
    if refusals := [sampling.refusal for sampling in samplings if sampling.refusal]:
        joined["refusal"] = refusals[0]
    return joined
