"""What every reader gives and every writer takes."""

import functools
import os
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._errors import DamageError, TraceWarning
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.metadata import CheckedMetadata, Metadata, check_metadata
from tracereel._model.rows import Row, TimeRange, join_ranges
from tracereel._model.schemas import CONTEXT_TABLES, SCHEMAS, UNTIMED_TABLES, batch_from_rows
from tracereel._model.series import Series
from tracereel._util.files import refuse_to_replace
from tracereel._util.wording import counted

EARLIEST, LATEST = -(2**63), 2**63 - 1

#: The tables whose rows make up a trace's time range.
TIME_RANGE_TABLES = [
    table for table in SCHEMAS if table not in (*UNTIMED_TABLES, *CONTEXT_TABLES, "losses")
]

#: A batch of zones that has not been read: a time range that holds them, their number at most, and
#: a function that reads them. Any thread may call it, at any time.
UnreadZones = tuple[TimeRange, int, Callable[[], pa.RecordBatch]]


class ZonePreview(NamedTuple):
    """Zones to draw before the exact ones have been read. Only their self times may be wrong."""

    unread: list[UnreadZones]
    others: Iterator[pa.RecordBatch]


class Source(ABC):
    """A trace as streams of Arrow batches, in the schemas of `schemas.py`.

    The order of zones: within a track, each zone comes after the zones inside it, and siblings
    come by their start. Tracks may interleave in any way. `nesting.nest` puts zones of any order
    into this one. A zone's `name` is null here unless it differs from its site's.

    A reader needs only `read`. The rest can be overridden where the format has a shortcut.
    A new member must also be handled in `SourceWrapper`.
    """

    format = ""
    version = ""
    #: Whether a recording is still adding to the file.
    is_being_written = False
    #: Whether the calls inside libraries have been folded away.
    is_own_code_view = False

    def __init__(self, name: str, strict: bool = False) -> None:
        self.name = name
        #: Other files that it was made from, such as those with its symbols.
        self.side_files: list[str] = []
        #: What is wrong with the file, each as a row of `losses`.
        self.damage: list[Row] = []
        self._reported: set[tuple[Any, ...]] = set()
        self.is_strict = strict
        self._temporary_files: list[Callable[[], object]] = []

    @functools.cached_property
    def metadata(self) -> Metadata:
        """A reader sets this, or overrides it if finding it takes time."""
        return {}

    @property
    def checked_metadata(self) -> CheckedMetadata:
        return check_metadata(self.metadata)

    @abstractmethod
    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        """A table's rows. Those outside the time range `window` may be left out, or not."""

    def batches(self, table: str, window: TimeRange | None = None) -> Iterator[pa.RecordBatch]:
        """What callers use: `read`, with the damage found so far as further `losses`."""
        yield from self.read(table, window)
        if table == "losses" and self.damage:
            yield batch_from_rows(SCHEMAS[table], self.damage)

    def table(self, table: str) -> pa.Table:
        return pa.Table.from_batches(self.batches(table), SCHEMAS[table])

    def zone_sites(self) -> pa.Table:
        """The first rows of `sites`, as many as the zones need."""
        return self.table("sites")

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        """The zones, perhaps without their texts and args."""
        return self.batches("zones")

    def independent_zones(self) -> Iterator[UnreadZones]:
        """The batches of zones that can be read in any order, if the format has such."""
        return iter(())

    def remaining_zones(self) -> Iterator[pa.RecordBatch]:
        """The zones after `independent_zones`. A format overrides both or neither."""
        return self.batches("zones")

    def zone_preview(self) -> ZonePreview:
        """The independent and the remaining zones, where exact self times are not needed."""
        return ZonePreview(list(self.independent_zones()), self.remaining_zones())

    def row_count(self, table: str) -> int:
        return sum(batch.num_rows for batch in self.batches(table))

    def time_range(self) -> TimeRange | None:
        """From the first time in any of TIME_RANGE_TABLES to the last."""
        return time_range_of_tables(self, TIME_RANGE_TABLES)

    def event_schemas(self) -> dict[str, pa.Schema]:
        """For each name in `events`: its `ts_ns`, its stream, and then its typed fields."""
        return {}

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        """The typed fields of the events with these names, each batch with its name.

        Those of one name come in the order of `events`, and no name runs far ahead of the others.
        """
        return iter(())

    def stored_series(self) -> Series | None:
        """The counters as columns, if the format stores them so."""
        return None

    def has_switches(self) -> bool:
        """Whether context switches were recorded. If so, a thread with none never left the CPU."""
        stated = self.checked_metadata.switches
        return self.row_count("switches") > 0 if stated is None else stated

    def unfinished_zones(self) -> Iterator[pa.RecordBatch]:
        return map(only_unfinished, self.batches("zones"))

    def verify(self) -> None:
        """Report all the damage that can be found without decoding."""
        return

    def check(self) -> None:
        """Decode everything, so that `damage` is complete."""
        for table in SCHEMAS:
            for _ in self.batches(table):
                pass
        for _ in self.event_batches(self.event_schemas()):
            pass

    def close(self) -> None:
        for remove in self._temporary_files:
            remove()

    def refuse_to_be_replaced(self, output: str) -> None:
        """Raise an error if writing `output` would overwrite a file of this trace."""
        for path in (self.name, *self.side_files):
            refuse_to_replace(output, path)

    def remove_when_closed(self, path: str) -> None:
        self._temporary_files.append(weakref.finalize(self, os.unlink, path))

    def report_damage(self, found: list[Row], advice: str = "") -> None:
        """Add to `losses`, and give one warning for all that is new."""
        new = [row for row in found if tuple(row.items()) not in self._reported]
        if not new:
            return
        self.damage += new
        self._reported.update(tuple(row.items()) for row in new)
        more = f" (and {counted(len(new) - 1, 'more fault')})" if len(new) > 1 else ""
        text = f"{self.name}: {new[0]['reason']}{more}"
        if self.is_strict:
            raise DamageError(f"{text}; without strict, its sound parts are read")
        warnings.warn(f"{text}; {advice or 'the rest is read'}", TraceWarning, stacklevel=2)


def only_unfinished(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.filter(to_arrow(~to_numpy(batch.column("finished"), True)))


def times_of(batch: pa.RecordBatch) -> tuple[NumpyArray, NumpyArray]:
    """Each row's start and end. An unknown start is EARLIEST and an unknown end LATEST."""
    names = batch.schema.names
    start = to_numpy(batch.column("ts_ns" if "ts_ns" in names else "start_ns"), EARLIEST)
    if "end_ns" in names:
        return start, to_numpy(batch.column("end_ns"), LATEST)
    if "last_ns" in names:
        return start, np.maximum(start, to_numpy(batch.column("last_ns"), EARLIEST))
    if "dur_ns" in names:
        end = start + to_numpy(batch.column("dur_ns"), 0)
        if "wait_ns" in names:  # The wait for a lock comes before its `start_ns`.
            start = start - to_numpy(batch.column("wait_ns"), 0)
        return start, end
    return start, start


def time_range_of_tables(source: Source, tables: Iterable[str]) -> TimeRange | None:
    return join_ranges(time_range_of_batch(batch) for t in tables for batch in source.batches(t))


def time_range_of_batch(batch: pa.RecordBatch) -> TimeRange | None:
    if not {"ts_ns", "start_ns"} & set(batch.schema.names):
        return None
    start, end = times_of(batch)
    known = (start != EARLIEST) & (end != LATEST)
    return (int(np.min(start[known])), int(np.max(end[known]))) if known.any() else None
