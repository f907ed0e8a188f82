"""`tracereel.open` and `Trace`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import pyarrow as pa

from tracereel._analysis import overview, raw_events
from tracereel._analysis.muting import warn_of_export, with_estimates, with_marked_names
from tracereel._analysis.part import PartListener, in_words, part_in, part_of
from tracereel._analysis.part_options import (
    ExplainOptions,
    Part,
    PartOptions,
    SelectionOptions,
    TimeOptions,
)
from tracereel._analysis.public_tables import named_batches
from tracereel._analysis.ranking import Ranking, RowOptions, check_top
from tracereel._api.keywords import spell_out_keywords
from tracereel._errors import UsageError
from tracereel._model.metadata import Metadata
from tracereel._model.missing_calls import has_muted_sites
from tracereel._model.rows import Row
from tracereel._model.schemas import schema_of
from tracereel._model.source import Source
from tracereel._util.files import refuse_to_replace
from tracereel._util.option import split_keywords
from tracereel.formats import _registry

if TYPE_CHECKING:
    from tracereel._analysis.explain.digest import Digest
    from tracereel._analysis.explain.evidence import Evidence
    from tracereel._analysis.sampling import SamplingNotes

_Report = Callable[[Sequence[Source], Ranking], pa.Table]


class StatsOptions(RowOptions, PartOptions):
    pass


class SaveOptions(Part, _registry.WriterOptions):
    pass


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
    requests = _Table()
    request_work = _Table()
    queries = _Table()
    http_calls = _Table()
    imports = _Table()
    collections = _Table()
    kept_ranges = _Table()
    left_out_zones = _Table()
    left_out_calls = _Table()
    left_out_paths = _Table()
    left_out_rows = _Table()

    def __init__(self, source: Source) -> None:
        self._source_even_if_closed = source
        self._is_closed = False
        #: The format's keywords that it was opened with.
        self._opening: Mapping[str, object] = {}
        #: A command sets this, to say where the chosen part lies.
        self._part_listener: PartListener | None = None
        #: A command sets this for a table, whose totals then count recursion once.
        self._is_for_people = False
        self.path = source.name
        self.format = source.format
        self.version = source.version

    @property
    def metadata(self) -> Metadata:
        return self._source_even_if_closed.metadata

    def __repr__(self) -> str:
        return f"<tracereel.Trace {self.path!r} ({self.format} {self.version})>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file now. Tables that were read stay usable."""
        if not self._is_closed:
            self._source.close()
        self._is_closed = True

    @spell_out_keywords
    def batches(self, table: str, **part: Unpack[SelectionOptions]) -> pa.RecordBatchReader:
        """Stream a table in bounded memory.

        `since` and `until` count from the trace's start, as "1.5s" or in nanoseconds. Zones are cut
        to that range. `thread` takes a name, a pattern or a tid, or a list of them.
        """
        schema = schema_of(table)
        return pa.RecordBatchReader.from_batches(schema, named_batches(self._part(part), table))

    @spell_out_keywords
    def events_of(self, name: str, **part: Unpack[TimeOptions]) -> pa.Table:
        """The raw events of one name by time, with a column for each field."""
        return raw_events.event_tables(self._part(part), [name])[name]

    @spell_out_keywords
    def events_by_name(self, **part: Unpack[TimeOptions]) -> dict[str, pa.Table]:
        """`events_of` for every name that occurs, in one pass."""
        return raw_events.event_tables(self._part(part), self._event_schemas())

    @spell_out_keywords
    def event_batches(self, name: str, **part: Unpack[TimeOptions]) -> pa.RecordBatchReader:
        """`events_of` in bounded memory."""
        source = self._part(part)
        if name not in source.event_schemas():
            raise raw_events.no_such_event(source, name)
        batches = (batch for _, batch in source.event_batches([name]))
        return pa.RecordBatchReader.from_batches(source.event_schemas()[name], batches)

    @spell_out_keywords
    def explain(
        self, name: str | None = None, *, top: int | None = None, **part: Unpack[ExplainOptions]
    ) -> pa.Table:
        """Why it was slow: the findings of `tracereel explain`, the most time at stake first.

        With the `name` of a function, a route or a set of frames: how its slowest differ from its
        usual ones. A collection in Parquet gives what `Traces.explain` does.
        """
        from tracereel._analysis.explain.asking import Question, explain_one

        check_top(top)
        question = Question(name, part_in(part), self._opening, 1)
        return explain_one(self._source, question, top, self._part_listener)

    @spell_out_keywords
    def stats(
        self,
        *,
        of: str | None = None,
        by: str = "site",
        sort: str | None = None,
        **options: Unpack[StatsOptions],
    ) -> pa.Table:
        """What `tracereel stats` gives: of zones, or `of` another table such as "requests".

        `slowest` keeps only the longest zone or frame of that name, with the zones inside it, and
        `during` what all threads did meanwhile. Without `of`, another tool's trace that has only
        samples gives those.
        """
        from tracereel._analysis.stats.site_stats import site_stats

        parts, ranking = self._parts(options, of), self._ranking(by, sort, options)
        if of in (None, "zones"):
            return self._of_zones_or_samples(of, site_stats, _sample_stats, parts, ranking)
        from tracereel._analysis.stats.table_stats import table_stats

        return table_stats(parts, of, ranking)

    @spell_out_keywords
    def tree(
        self,
        *,
        of: str | None = None,
        by: str = "site",
        sort: str = "total",
        **options: Unpack[StatsOptions],
    ) -> pa.Table:
        """The call tree of zones or `of` "samples", depth first, as `stats --tree` gives."""
        return self._tree(None, of, self._ranking(by, sort, options), options)

    @spell_out_keywords
    def callers(
        self,
        name: str,
        *,
        of: str | None = None,
        by: str = "site",
        sort: str = "total",
        **options: Unpack[StatsOptions],
    ) -> pa.Table:
        """One row for each caller of `name`, as `tracereel stats --callers` gives."""
        from tracereel._analysis.stats.calls import callers
        from tracereel._analysis.stats.sample_stats import sample_callers

        reports = partial(callers, name=name), partial(sample_callers, name=name)
        parts, ranking = self._parts(options, of), self._ranking(by, sort, options)
        return self._of_zones_or_samples(of, *reports, parts, ranking)

    @spell_out_keywords
    def callees(
        self,
        name: str,
        *,
        of: str | None = None,
        by: str = "site",
        sort: str = "total",
        **options: Unpack[StatsOptions],
    ) -> pa.Table:
        """The call tree from `name` down, as `stats --callees` gives; or `of` its "lines"."""
        if of == "lines":
            from tracereel._analysis.stats.line_stats import line_stats

            return line_stats(self._parts(options, of), self._ranking(by, sort, options), name)
        return self._tree(name, of, self._ranking(by, sort, options), options)

    @spell_out_keywords
    def metrics(
        self,
        *,
        by: str = "name",
        samples: bool = False,
        metric: str | Iterable[str] = (),
        sort: str | None = None,
        **options: Unpack[StatsOptions],
    ) -> pa.Table:
        """What `tracereel metrics` gives: a column for each counter, by name, site or run."""
        from tracereel._analysis.metrics.zone_metrics import zone_metrics

        if by not in ("name", "site", "run"):
            raise UsageError(f"cannot group by {by!r}; choose name, site or run")
        part, by_zone = self._part(options), by == "run"
        ranking = self._ranking("name" if by_zone else by, sort, options)
        return zone_metrics(self._source, part, ranking, metric, by_zone=by_zone, samples=samples)

    def sql(
        self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> pa.Table:
        """Run a DuckDB query over the tables. Pass users' text through `?` and `parameters`."""
        from tracereel._analysis.sql import query_table

        return query_table(self._source, query, parameters)

    @spell_out_keywords
    def save(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        switch_log: str | os.PathLike[str] | None = None,
        **options: Unpack[SaveOptions],
    ) -> None:
        """Write the trace in `format`, or in the one that the extension names.

        Zones shorter than `min_duration` are left out. `switch_log` is a log of context switches to
        add, as easy_profiler's script writes it. `options` are the format's, such as `compression`.
        """
        path, source = os.fsdecode(path), self._source
        part, writing = split_keywords(options, Part.__annotations__)
        write = _registry.writer_for(path, format, writing)
        source.refuse_to_be_replaced(path)
        if switch_log is not None:
            from tracereel._analysis.switch_log import WithSwitchLog

            refuse_to_replace(path, os.fsdecode(switch_log))
            source = WithSwitchLog(source, os.fsdecode(switch_log))
        entry = _registry.format_for(path, format)
        hides_muting = not entry.shows_muting and writing.get("of") != "samples"
        # The formats that cannot be read hold only totals, which need no single calls.
        estimated = with_estimates(source) if hides_muting and not entry.is_readable else source
        written = part_of(estimated, part_in(part))
        if hides_muting and not entry.carries_muting:
            written = with_marked_names(written)
        write(written, path, **writing)
        if hides_muting:
            warn_of_export(source, path, has_estimates=estimated is not source)

    @spell_out_keywords
    def report(self, path: str | os.PathLike[str], **part: Unpack[PartOptions]) -> None:
        """Write the self-contained page of `tracereel report`."""
        from tracereel._viewer.report import write_report

        self._source.refuse_to_be_replaced(os.fsdecode(path))
        shown, estimated = self._part_to_show(part), self._estimates_to_show(part)
        write_report(shown, os.fsdecode(path), in_words(part_in(part)), estimated)

    def _repr_html_(self) -> str:
        from tracereel._viewer.report import notebook_html

        return notebook_html(self._source, self._estimates_to_show({}))

    @property
    def _source(self) -> Source:
        if self._is_closed:
            raise UsageError(f"{self.path}: the trace has been closed")
        return self._source_even_if_closed

    def _part(self, options: Mapping[str, object]) -> Source:
        return part_of(self._source, part_in(options), self._part_listener)

    def _ranking(self, by: str, sort: str | None, options: RowOptions) -> Ranking:
        return Ranking.of(by, sort, options, self._is_for_people)

    def _parts(self, options: Mapping[str, object], of: str | None) -> Sequence[Source]:
        """What statistics are taken of. Traces that are read together override it."""
        whole = with_estimates(self._source) if of in (None, "zones") else self._source
        return [part_of(whole, part_in(options), self._part_listener)]

    def _tree(
        self, root: str | None, of: str | None, ranking: Ranking, options: Mapping[str, object]
    ) -> pa.Table:
        from tracereel._analysis.stats.calls import call_tree
        from tracereel._analysis.stats.sample_stats import sample_tree

        reports = partial(call_tree, root=root), partial(sample_tree, root=root)
        return self._of_zones_or_samples(of, *reports, self._parts(options, of), ranking)

    def _of_zones_or_samples(
        self,
        of: str | None,
        of_zones: _Report,
        of_samples: _Report,
        parts: Sequence[Source],
        ranking: Ranking,
    ) -> pa.Table:
        if of == "samples":
            return of_samples(parts, ranking)
        if of not in (None, "zones"):
            raise UsageError(f"trees and callers are reports of zones or samples, not of {of}")
        # Zones come first, since asking whether there are any may take a pass over the file.
        table = of_zones(parts, ranking)
        if of is None and not len(table):
            from tracereel._analysis.stats.sample_stats import samples_stand_in

            if samples_stand_in(parts, self._is_for_people):
                return of_samples(parts, ranking)
        return table

    # The rest is what the commands need beyond the public methods.

    def _part_to_show(self, options: Mapping[str, object]) -> Source:
        """The part for a timeline, on which a collection's processes have their trace's name."""
        from tracereel._analysis.many.merge import label_processes

        return part_of(label_processes(self._source), part_in(options), self._part_listener)

    def _estimates_to_show(self, options: Mapping[str, object]) -> Source | None:
        """The same part for a page's totals, if samples tell the time of muted functions."""
        estimated = with_estimates(self._source)
        return None if estimated is self._source else part_of(estimated, part_in(options))

    def _evidence(self, options: Mapping[str, object]) -> "Evidence":
        from tracereel._analysis.explain.findings import gather_evidence

        return gather_evidence(self._source, part_in(options), self._opening, self._part_listener)

    def _digest(self, most_findings: int, most_rows: int) -> "Digest":
        from tracereel._analysis.explain.digest import digest

        return digest(self._evidence({}), most_findings, most_rows)

    def _standing_by(self, options: Mapping[str, object]) -> list[str]:
        """Lines about the threads that waited throughout a capture."""
        from tracereel._analysis.explain.findings import gather_evidence
        from tracereel._analysis.explain.sampling.stand_ins import has_gaps
        from tracereel._analysis.explain.standing_by import mention
        from tracereel._model.earlier_calls import EarlierCalls

        if not EarlierCalls(self._source) and not has_gaps(self._source):
            return []
        return mention(gather_evidence(self._source, part_in(options), self._opening))

    def _overview(self) -> overview.Overview:
        return overview.overview(self._source)

    def _sampling_notes(self) -> list["SamplingNotes"]:
        from tracereel._analysis.sampling import sampling_notes

        return [sampling_notes(part) for part in self._parts({}, "samples")]

    def _has_muted_sites(self) -> bool:
        return has_muted_sites(self._source)

    def _faults(self) -> list[str]:
        """Decode everything, to find all the damage."""
        self._source.check()
        return [fault["reason"] for fault in self._source.damage]

    def _is_being_written(self) -> bool:
        return self._source.is_being_written

    def _row_count(self, table: str) -> int:
        return self._source.row_count(table)

    def _event_schemas(self) -> dict[str, pa.Schema]:
        return self._source.event_schemas()

    def _events_in_order(
        self, names: Sequence[str], match: str | None, **part: Unpack[TimeOptions]
    ) -> Iterator[tuple[int | None, str, str, Row]]:
        source = self._part(part)
        return raw_events.events_in_order(source, raw_events.chosen_names(source, names, match))

    def _sql_batches(
        self, query: str
    ) -> AbstractContextManager[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        from tracereel._analysis.sql import query_batches

        return query_batches(self._source, query)


def _sample_stats(parts: Sequence[Source], ranking: Ranking) -> pa.Table:
    """Imported only now, since most traces have zones."""
    from tracereel._analysis.stats.sample_stats import sample_stats

    return sample_stats(parts, ranking)


def open(
    path: str | os.PathLike[str],
    *,
    strict: bool = False,
    **options: Unpack[_registry.ReaderOptions],
) -> Trace:
    """Open a trace of any format, recognised by its content.

    A cut or damaged one gives what can be read and a TraceWarning; `strict` makes that an error.
    `options` are the format's. `tracereel info --help` lists them as flags, under "Reading".
    """
    trace = Trace(_registry.open_source(os.fsdecode(path), strict, **options))
    trace._opening = options
    return trace
