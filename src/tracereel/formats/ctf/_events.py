"""Passes over the events of all stream files, merged by time."""

import functools
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._errors import FileError
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.rows import TimeRange
from tracereel._model.source import EARLIEST
from tracereel._util import progress
from tracereel._util.parallel import prefetch
from tracereel.formats.ctf._arrays import ColumnBytes
from tracereel.formats.ctf._compiler import named_arrays
from tracereel.formats.ctf._decoder import Decoder
from tracereel.formats.ctf._folders import read_traces
from tracereel.formats.ctf._plan import EVERYTHING, Fields, Kind, Plan, kinds_of
from tracereel.formats.ctf._survey import StreamFile, survey
from tracereel.formats.ctf._types import Environment

_EVENTS_PER_BATCH = 1 << 17


class Group(NamedTuple):
    """A batch's events of one kind."""

    kind: Kind
    #: Their rows in the batch.
    rows: NumpyArray
    context: list[tuple[str, pa.Array]]
    payload: list[tuple[str, pa.Array]]

    def get(self, *names: str) -> pa.Array:
        """The first of these fields that it has, or None. The payload hides the context."""
        fields = dict(self.context + self.payload)
        return next((fields[name] for name in names if name in fields), None)


class EventBatch(NamedTuple):
    """Events in time order, with the numbers of their kinds and files. `groups` has the fields."""

    kinds: NumpyArray
    times: NumpyArray
    files: NumpyArray
    groups: list[Group]


def time_column(times: NumpyArray) -> pa.Array:
    """Times for a table, in which an event without a clock has a null."""
    return to_arrow(times, times != EARLIEST if times.min(initial=0) == EARLIEST else None)


class Events:
    """The events of all the traces under a folder. Making it surveys every stream file."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.traces = read_traces(root)
        self.kinds = kinds_of(self.traces)
        self.files: list[StreamFile] = survey(root, self.traces, Plan(self.traces, EVERYTHING, {}))
        self.counts: Counter[int] = Counter()
        for file in self.files:
            self.counts.update(file.counts)
        #: The kinds that occur.
        self.present = [self.kinds[number] for number in sorted(self.counts)]

    def named(self, *names: str) -> list[Kind]:
        return [kind for kind in self.present if kind.event.name in names]

    def env(self, kind: Kind) -> Environment:
        return self.traces[kind.trace].declared.env

    def empty_groups(self, kinds: Iterable[Kind]) -> Iterator[Group]:
        """A group without rows for each kind, which shows its fields and their types."""
        wanted = {kind.number: EVERYTHING for kind in kinds}
        plan, rows = Plan(self.traces, wanted, wanted), np.zeros(0, np.int64)
        for number in wanted:
            yield _group(self.kinds[number], rows, plan.fields[number], lambda _: pa.py_buffer(b""))

    def groups(
        self, kinds: Iterable[Kind], fields: Container[str]
    ) -> Iterator[tuple[NumpyArray, Group]]:
        """The events of these kinds with these fields, as pairs of times and a group."""
        for batch in self.batches({kind.number: fields for kind in kinds}):
            yield from ((batch.times[group.rows], group) for group in batch.groups)

    def batches(
        self,
        wanted: Mapping[int, Container[str]],
        window: TimeRange | None = None,
        grouped: bool = True,
    ) -> Iterator[EventBatch]:
        """The events of the wanted kinds, with their wanted fields."""
        if not wanted:
            return
        plan = Plan(self.traces, self.counts, wanted)
        with progress.task("Reading events", sum(self.counts[n] for n in wanted)) as advance:
            for kinds, times, files, columns in prefetch(self._decode(plan, wanted, window)):
                groups = [
                    _group(self.kinds[number], rows, plan.fields[number], columns.__getitem__)
                    for number, rows in (_rows_by_kind(kinds) if grouped else ())
                ]
                yield EventBatch(kinds, times, files, groups)
                advance(len(kinds))

    def _decode(
        self, plan: Plan, wanted: Iterable[int], window: TimeRange | None
    ) -> Iterator[tuple[NumpyArray, NumpyArray, NumpyArray, list[pa.Buffer]]]:
        # The survey has noted each packet's kinds, as bits of their numbers modulo 64.
        mask = functools.reduce(int.__or__, (1 << number % 64 for number in wanted))
        decoder = Decoder(plan)
        try:
            for file in self.files:
                packets = file.packets
                is_needed = packets["events"] > 0
                is_needed &= packets["classes"].view("u8") & np.uint64(mask) > 0
                if window:
                    is_needed &= packets["first_ns"] < window[1]
                    is_needed &= packets["last_ns"] >= window[0]
                decoder.add_stream(file.mapped, file.trace, packets[is_needed])
            while True:
                kinds, times, files = (
                    np.frombuffer(pa.allocate_buffer(size * _EVENTS_PER_BATCH), f"i{size}")
                    for size in (4, 8, 4)
                )
                if not (count := decoder.merge(_EVENTS_PER_BATCH, kinds, times, files)):
                    return
                columns = [decoder.take(n, pa.allocate_buffer) for n in range(plan.column_count)]
                yield kinds[:count], times[:count], files[:count], columns
        except ValueError as error:  # The decoder has refused a packet that the survey found sound.
            raise FileError(f"{self.root}: {error}") from None


def _rows_by_kind(kinds: NumpyArray) -> Iterator[tuple[int, NumpyArray]]:
    counts = np.bincount(kinds)
    # Narrow integers are sorted by radix.
    order = np.argsort(kinds.astype(np.min_scalar_type(len(counts))), kind="stable")
    ends = np.cumsum(counts)
    for number in np.flatnonzero(counts).tolist():
        yield number, order[ends[number] - counts[number] : ends[number]]


def _group(kind: Kind, rows: NumpyArray, fields: Fields, column_bytes: ColumnBytes) -> Group:
    context, payload = (named_arrays(scope, column_bytes, len(rows)) for scope in fields)
    return Group(kind, rows, context, payload)
