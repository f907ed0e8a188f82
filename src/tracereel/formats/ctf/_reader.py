"""The CTF traces under a folder, as one Source."""

import functools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import pyarrow as pa

from tracereel._errors import FormatError, TraceWarning, UsageError
from tracereel._model.columns import to_arrow
from tracereel._model.rows import TimeRange, join_ranges
from tracereel._model.schemas import CONTEXT_TABLES, SCHEMAS, batch_from_arrays, batch_from_rows
from tracereel._model.source import EARLIEST, Source
from tracereel._model.validation import valid_rows
from tracereel._model.values import array_of
from tracereel.formats.ctf._derived import DerivedTables, ZoneOptions
from tracereel.formats.ctf._events import Events, time_column
from tracereel.formats.ctf._folders import METADATA
from tracereel.formats.ctf._rocprofiler import TIMELESS_EVENT
from tracereel.formats.ctf._roundtrip import LAYOUT, PREFIX, RoundtripTables
from tracereel.formats.ctf._survey import tracer_losses
from tracereel.formats.ctf._typed_tables import TypedTables

_Path = str | os.PathLike[str]


def open_source(
    path: str,
    name: str,
    strict: bool,
    pair: Sequence[Sequence[str]] = (),
    pair_key: str | None = None,
    symbols: _Path | Sequence[_Path] = (),
) -> "CtfSource":
    """`pair` is the names of two events, or a list of pairs. `symbols` is one file or several."""
    pairs = [cast(Sequence[str], pair)] if pair and isinstance(pair[0], str) else pair
    if any(len(names) != 2 for names in pairs):
        raise UsageError("a pair is the names of two events")
    if pair_key is not None and not pairs:
        raise UsageError("--pair-key needs a pair of events; give one with --pair")
    paths = [symbols] if isinstance(symbols, str | os.PathLike) else symbols
    return CtfSource(path, name, strict, ZoneOptions(pairs, pair_key, [*map(os.fsdecode, paths)]))


class CtfSource(Source):
    format = "ctf"

    def __init__(self, path: str, name: str, strict: bool, options: ZoneOptions) -> None:
        super().__init__(name, strict)
        self.side_files += options.symbols
        self._events = events = Events(_root(path, name))
        self.version = ", ".join(sorted({trace.declared.version for trace in events.traces}))
        self.report_damage([row for file in events.files for row in file.damage])
        self._tables: RoundtripTables | DerivedTables
        is_roundtrip = any(LAYOUT in trace.declared.env for trace in events.traces)
        if is_roundtrip and len(events.traces) > 1:
            problem = "it holds several traces, one from tracereel; open each alone"
            raise FormatError(f"{name}: {problem}")
        if is_roundtrip and not options.pairs and not options.symbols:
            self._tables = RoundtripTables(events, self.report_damage)
            self.metadata = self._tables.metadata
            if not self.damage:
                self.report_damage(self._tables.missing_zones())
        else:
            if is_roundtrip:
                text = "with a pair or symbols, only its raw events are read, and no stored table"
                warnings.warn(f"{name}: {text}", TraceWarning, stacklevel=2)
            _, end = self.time_range() or (0, 0)
            self._tables = DerivedTables(events, end, options)
            self.metadata = {"env": events.traces[0].declared.env, "traces": len(events.traces)}

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "events":
            yield from self._event_rows(window)
            return
        if table == "losses":
            losses = list(tracer_losses(self._events.traces, self._events.files))
            yield batch_from_rows(SCHEMAS[table], losses)
        yield from valid_rows(table, self._tables.read(table), self.report_damage)

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        if isinstance(self._tables, RoundtripTables):
            return filter(len, self._tables.zones(without=("text", "args")))
        return super().zone_times()

    def row_count(self, table: str) -> int:
        if table == "events":
            return self._events.counts.total()
        return self._tables.zone_count() if table == "zones" else super().row_count(table)

    def time_range(self) -> TimeRange | None:
        names = [TIMELESS_EVENT, *(PREFIX + table for table in CONTEXT_TABLES)]
        timeless = {kind.number for name in names for kind in self._events.named(name)}
        files = (file for file in self._events.files if file.counts.keys() - timeless)
        packets = (file.packets[file.packets["events"] > 0] for file in files)
        ranges = ((int(each["first_ns"].min()), int(each["last_ns"].max())) for each in packets)
        return join_ranges((start, end) for start, end in ranges if start != EARLIEST)

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._typed.schemas

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        return self._typed.batches(names, window)

    @functools.cached_property
    def _typed(self) -> TypedTables:
        return TypedTables(self._events)

    def _event_rows(self, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        names = array_of([kind.event.name for kind in self._events.kinds], pa.string())
        files = array_of([file.name for file in self._events.files], pa.string())
        wanted = dict.fromkeys(self._events.counts, ())
        for batch in self._events.batches(wanted, window, grouped=False):
            yield batch_from_arrays(
                SCHEMAS["events"],
                name=names.take(to_arrow(batch.kinds)),
                ts_ns=time_column(batch.times),
                stream=files.take(to_arrow(batch.files)),
            )


def _root(path: str, name: str) -> str:
    if os.path.isdir(path):
        return path
    if path != name or os.path.basename(path) != METADATA:
        raise FormatError(
            f"{name}: it is one file of a CTF trace; give the folder, with its `metadata` unpacked"
        )
    return os.path.dirname(path) or "."
