"""`tracereel.open` and `Trace`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from tracereel._analysis.part import part_of
from tracereel._analysis.public_tables import named_batches
from tracereel._analysis.raw_events import event_tables, no_such_event
from tracereel._analysis.stats import calls
from tracereel._analysis.stats.site_stats import site_stats
from tracereel._analysis.stats.table_stats import table_stats
from tracereel._errors import UsageError
from tracereel._model.schemas import schema_of
from tracereel._model.selection import Threads, Time, select
from tracereel._model.source import Source
from tracereel._util.files import refuse_to_replace
from tracereel.formats import _registry


class _Table:
    """A whole table as an attribute, read on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, trace: "Trace", owner: type) -> pa.Table:
        if trace is None:
            return self
        table = trace.__dict__[self._name] = trace.batches(self._name).read_all()
        return table


class Trace:
    """A trace of any format. `tracereel.open` makes one.

    Each table is an attribute that holds all of it as a `pyarrow.Table`. The methods stream.
    """

    tracks = _Table()
    sites = _Table()
    zones = _Table()
    instants = _Table()
    counters = _Table()
    frames = _Table()
    switches = _Table()
    events = _Table()
    flows = _Table()
    locks = _Table()
    allocations = _Table()
    samples = _Table()
    stacks = _Table()
    images = _Table()
    stalls = _Table()
    losses = _Table()

    def __init__(self, source: Source) -> None:
        self._open_source: Source | None = source
        self.path = source.name
        self.format = source.format
        self.version = source.version
        self._metadata: Callable[[], dict[str, Any]] = lambda: source.metadata

    @property
    def metadata(self) -> dict[str, Any]:
        return self._metadata()

    def __repr__(self) -> str:
        return f"<tracereel.Trace {self.path!r} ({self.format} {self.version})>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file now. Tables that were read stay usable."""
        if self._open_source:
            self._open_source.close()
        self._open_source = None

    @property
    def _source(self) -> Source:
        if not self._open_source:
            raise UsageError(f"{self.path}: the trace has been closed")
        return self._open_source

    def batches(
        self, table: str, *, since: Time = None, until: Time = None, thread: Threads = None
    ) -> pa.RecordBatchReader:
        """Stream a table in bounded memory.

        `since` and `until` count from the trace's start, as "1.5s" or in nanoseconds. Zones are cut
        to that range. `thread` takes a name, a pattern or a tid, or a list of them.
        """
        schema = schema_of(table)
        source = select(self._source, since, until, thread)
        return pa.RecordBatchReader.from_batches(schema, named_batches(source, table))

    def events_of(self, name: str, *, since: Time = None, until: Time = None) -> pa.Table:
        """The raw events of one name by time, with a column for each field."""
        return event_tables(select(self._source, since, until), [name])[name]

    def events_by_name(self, *, since: Time = None, until: Time = None) -> dict[str, pa.Table]:
        """`events_of` for every name that occurs, in one pass."""
        return event_tables(select(self._source, since, until), self._source.event_schemas())

    def event_batches(
        self, name: str, *, since: Time = None, until: Time = None
    ) -> pa.RecordBatchReader:
        """`events_of` in bounded memory."""
        source = select(self._source, since, until)
        if name not in source.event_schemas():
            raise no_such_event(source, name)
        batches = (batch for _, batch in source.event_batches([name]))
        return pa.RecordBatchReader.from_batches(source.event_schemas()[name], batches)

    def stats(
        self,
        *,
        of: str = "zones",
        by: str = "site",
        sort: str | None = None,
        top: int | None = None,
        match: str | None = None,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        slowest: str | None = None,
        during: str | None = None,
    ) -> pa.Table:
        """What `tracereel stats` gives: of zones, frames, locks, allocations or samples.

        `slowest` keeps only the longest zone or frame of that name, with the zones inside it, and
        `during` what all threads did meanwhile.
        """
        sources = [part_of(self._source, since, until, thread, slowest, during)]
        if of != "zones":
            return table_stats(sources, of, by, match, sort, top)
        return site_stats(sources, by, match, sort or "self", top)

    def tree(
        self,
        *,
        by: str = "site",
        sort: str = "total",
        top: int | None = None,
        match: str | None = None,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        slowest: str | None = None,
        during: str | None = None,
    ) -> pa.Table:
        """The call tree in depth-first order, as `tracereel stats --tree` gives."""
        source = part_of(self._source, since, until, thread, slowest, during)
        return calls.call_tree([source], by, match, sort, top)

    def callers(
        self,
        name: str,
        *,
        by: str = "site",
        sort: str = "total",
        top: int | None = None,
        match: str | None = None,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        slowest: str | None = None,
        during: str | None = None,
    ) -> pa.Table:
        """One row for each caller of `name`, as `tracereel stats --callers` gives."""
        source = part_of(self._source, since, until, thread, slowest, during)
        return calls.callers([source], name, by, match, sort, top)

    def callees(
        self,
        name: str,
        *,
        by: str = "site",
        sort: str = "total",
        top: int | None = None,
        match: str | None = None,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        slowest: str | None = None,
        during: str | None = None,
    ) -> pa.Table:
        """The call tree from `name` down, as `tracereel stats --callees` gives."""
        source = part_of(self._source, since, until, thread, slowest, during)
        return calls.call_tree([source], by, match, sort, top, name)

    def metrics(
        self,
        *,
        by: str = "name",
        samples: bool = False,
        metric: str | Iterable[str] = (),
        sort: str | None = None,
        top: int | None = None,
        match: str | None = None,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        slowest: str | None = None,
        during: str | None = None,
    ) -> pa.Table:
        """What `tracereel metrics` gives: a column for each counter, by name, site or run."""
        from tracereel._analysis.metrics.zone_metrics import zone_metrics

        selected = part_of(self._source, since, until, thread, slowest, during)
        return zone_metrics(self._source, selected, by, samples, metric, match, sort, top)

    def sql(
        self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> pa.Table:
        """Run a DuckDB query over the tables. Pass users' text through `?` and `parameters`."""
        from tracereel._analysis.sql import query_table

        return query_table(self._source, query, parameters)

    def save(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        slowest: str | None = None,
        during: str | None = None,
        min_duration: Time = None,
        switch_log: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        """Write the trace in `format`, or in the one that the extension names.

        Zones shorter than `min_duration` are left out. `switch_log` is a log of context switches to
        add, as easy_profiler's script writes it.
        """
        path = os.fsdecode(path)
        write = _registry.writer_for(path, format, options)
        self._source.refuse_to_be_replaced(path)
        source = self._source
        if switch_log is not None:
            from tracereel._analysis.switch_log import WithSwitchLog

            refuse_to_replace(path, os.fsdecode(switch_log))
            source = WithSwitchLog(source, os.fsdecode(switch_log))
        write(part_of(source, since, until, thread, slowest, during, min_duration), path, **options)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        slowest: str | None = None,
        during: str | None = None,
    ) -> None:
        """Write the self-contained page of `tracereel report`."""
        from tracereel._analysis.many.merge import label_processes
        from tracereel._viewer.report import write_report

        chosen = {"since": since, "until": until, "thread": thread}
        chosen |= {"slowest": slowest, "during": during}
        words = (
            f"{option} {value if isinstance(value, str | int) else ', '.join(map(str, value))}"
            for option, value in chosen.items()
            if value is not None
        )
        self._source.refuse_to_be_replaced(os.fsdecode(path))
        part = part_of(label_processes(self._source), since, until, thread, slowest, during)
        write_report(part, os.fsdecode(path), "; ".join(words))

    def _repr_html_(self) -> str:
        from tracereel._viewer.report import notebook_html

        return notebook_html(self._source)


def open(path: str | os.PathLike[str], *, strict: bool = False, **options: Any) -> Trace:
    """Open a trace of any format, recognised by its content.

    A cut or damaged one gives what can be read and a TraceWarning; `strict` makes that an error.
    `options` are the format's. CTF has `pair`, `pair_key` and `symbols`; oneprof `metric_list`.
    """
    return Trace(_registry.open_source(os.fsdecode(path), strict, **options))
