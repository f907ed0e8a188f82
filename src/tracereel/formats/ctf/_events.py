"""Passes over the events of all stream files, merged by time."""

import functools
import itertools
import queue
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import slices_within
from tracereel._errors import FileError
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.rows import TimeRange
from tracereel._model.source import EARLIEST
from tracereel._util import progress
from tracereel._util.parallel import parallel_map, prefetch
from tracereel.formats.ctf._arrays import ColumnBytes
from tracereel.formats.ctf._compiler import named_arrays
from tracereel.formats.ctf._decoder import ChangedFile, Decoder
from tracereel.formats.ctf._folders import read_traces
from tracereel.formats.ctf._plan import EVERYTHING, Fields, Kind, Plan, kinds_of
from tracereel.formats.ctf._survey import StreamFile, survey
from tracereel.formats.ctf._types import Environment

_EVENTS_PER_BATCH = 1 << 17
#: Of larger events, a thread gets fewer at a time.
_BITS_PER_EVENT = 8 * 48
#: By a file's number, some of its packets.
_Packets = dict[int, NumpyArray]


class Group(NamedTuple):
    """A batch's events of one kind."""

    kind: Kind
    #: Their rows in the batch.
    rows: NumpyArray
    context: list[tuple[str, pa.Array]]
    payload: list[tuple[str, pa.Array]]

    def rows_of(self, column: NumpyArray) -> NumpyArray:
        """Its own part of a column of the batch."""
        return column if len(column) == len(self.rows) else column.take(self.rows)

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
            yield from ((group.rows_of(batch.times), group) for group in batch.groups)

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
            decode = functools.partial(self._decode, plan, grouped, queue.SimpleQueue())
            for batch in _in_threads(decode, self._needed_packets(wanted, window)):
                yield batch
                advance(len(batch.kinds))

    def _needed_packets(self, wanted: Iterable[int], window: TimeRange | None) -> _Packets:
        # The survey has noted each packet's kinds, as bits of their numbers modulo 64.
        mask = functools.reduce(int.__or__, (1 << number % 64 for number in wanted))
        needed = {}
        for number, file in enumerate(self.files):
            packets = file.packets
            is_needed = packets["events"] > 0
            is_needed &= packets["classes"].view("u8") & np.uint64(mask) > 0
            if window:
                is_needed &= packets["first_ns"] < window[1]
                is_needed &= packets["last_ns"] >= window[0]
            if is_needed.any():
                needed[number] = packets[is_needed]
        return needed

    def _decode(
        self, plan: Plan, grouped: bool, idle: queue.SimpleQueue[Decoder], packets: _Packets
    ) -> Iterator[EventBatch]:
        """An `idle` decoder is used again, since a new one's columns would fault on every page."""
        try:
            decoder = idle.get_nowait()
        except queue.Empty:
            decoder = Decoder(plan)
        most = min(_EVENTS_PER_BATCH, sum(int(some["events"].sum()) for some in packets.values()))
        try:
            for number, some in packets.items():
                file = self.files[number]
                decoder.add_stream(file.mapped, number, file.trace, some)
            is_done = decoder.is_done
            while not is_done:
                kinds, times, files = (
                    np.frombuffer(pa.allocate_buffer(size * most), f"i{size}") for size in (4, 8, 4)
                )
                if not (count := decoder.merge(most, kinds, times, files)):
                    return
                columns = [decoder.take(n, pa.allocate_buffer) for n in range(plan.column_count)]
                if is_done := decoder.is_done:
                    decoder.drop_streams()
                    idle.put(decoder)
                groups = [
                    _group(self.kinds[number], rows, plan.fields[number], columns.__getitem__)
                    for number, rows in (_rows_by_kind(kinds[:count]) if grouped else ())
                ]
                yield EventBatch(kinds[:count], times[:count], files[:count], groups)
        except ChangedFile as error:
            raise FileError(f"{self.root}: {error}") from None


def _in_threads(
    decode: Callable[[_Packets], Iterator[EventBatch]], packets: _Packets
) -> Iterator[EventBatch]:
    """Several files must be merged by one thread, but one file's packets can be shared out."""
    if len(packets) != 1:
        yield from prefetch(decode(packets), after=1)
        return
    ((number, of_file),) = packets.items()

    def begin(rows: slice) -> Iterator[EventBatch]:
        # Only the first batch is decoded ahead, since a single packet can hold any number.
        batches = decode({number: of_file[rows]})
        return itertools.chain(list(itertools.islice(batches, 1)), prefetch(batches, after=1))

    sizes = np.maximum(of_file["events"], of_file["content"] // _BITS_PER_EVENT)
    shares = list(slices_within(sizes, _EVENTS_PER_BATCH))
    for batches in (parallel_map if len(shares) > 1 else map)(begin, shares):
        yield from batches


def _rows_by_kind(kinds: NumpyArray) -> Iterator[tuple[int, NumpyArray]]:
    if (least := int(kinds.min())) == (most := int(kinds.max())):
        yield least, _first_rows(_EVENTS_PER_BATCH)[: len(kinds)]
        return
    counts = np.bincount(kinds)
    # Narrow integers are sorted by radix.
    order = np.argsort(kinds.astype(np.min_scalar_type(most)), kind="stable")
    ends = np.cumsum(counts)
    for number in np.flatnonzero(counts).tolist():
        yield number, order[ends[number] - counts[number] : ends[number]]


@functools.cache
def _first_rows(count: int) -> NumpyArray:
    rows = np.arange(count)
    rows.flags.writeable = False
    return rows


def _group(kind: Kind, rows: NumpyArray, fields: Fields, column_bytes: ColumnBytes) -> Group:
    context, payload = (named_arrays(scope, column_bytes, len(rows)) for scope in fields)
    return Group(kind, rows, context, payload)
