"""`tracereel.open_many` and `Traces`."""

import copy
import functools
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack

import pyarrow as pa

from tracereel._analysis.many import trace_set
from tracereel._analysis.many.discovery import Paths, find_traces
from tracereel._analysis.many.stats import have_only_samples, stats_by_trace, summed_stats
from tracereel._analysis.part import part_in
from tracereel._analysis.part_options import DurationOptions, ExplainOptions, SelectionOptions
from tracereel._analysis.ranking import Ranking, RowOptions, check_top
from tracereel._analysis.sampling import SamplingNotes, sampling_notes
from tracereel._api.keywords import spell_out_keywords
from tracereel._api.trace import Trace
from tracereel._errors import TraceWarning
from tracereel._model.source import Source
from tracereel._util.files import atomic_folder, refuse_to_replace
from tracereel._util.text import path_as_text
from tracereel.formats._registry import open_source


class StatsOptions(RowOptions, SelectionOptions):
    pass


class SaveOptions(SelectionOptions, DurationOptions):
    pass


class Traces(trace_set.TraceSet):
    """Many traces, each open only while a method works on it. `tracereel.open_many` makes it."""

    #: As for a Trace.
    _is_for_people = False

    def __repr__(self) -> str:
        return f"<tracereel.Traces of {len(self.paths):,} paths>"

    @spell_out_keywords
    def explain(
        self, name: str | None = None, *, top: int | None = None, **part: Unpack[ExplainOptions]
    ) -> pa.Table:
        """The stragglers, and then the traces' own findings, each once. There is a column `trace`.

        With the `name` of a function, a route or a set of frames: how that differs between them.
        """
        from tracereel._analysis.explain.asking import Question, explain_many

        check_top(top)
        question = Question(name, part_in(part), self._options, len(self.paths))
        return explain_many(self, question, top)

    @spell_out_keywords
    def stats(
        self,
        *,
        by_trace: bool = False,
        of: str | None = None,
        by: str = "site",
        sort: str | None = None,
        **options: Unpack[StatsOptions],
    ) -> pa.Table:
        """`Trace.stats` of them all together or, with `by_trace`, a row for each trace."""
        stats, part = stats_by_trace if by_trace else summed_stats, part_in(options)
        ranking = Ranking.of(by, sort, options, self._is_for_people)
        table = stats(self, part, of or "zones", ranking)
        if of is None and have_only_samples(self, table, self._is_for_people):
            return stats(self, part, "samples", ranking)
        return table

    def sql(
        self,
        query: str,
        parameters: Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        by_trace: bool = False,
    ) -> pa.Table:
        """One query over all, whose tables gain a column `trace`; or with `by_trace`, one each."""
        from tracereel._analysis.sql import query_table, refuse_copy

        if by_trace:
            refuse_copy(query)
            job = functools.partial(query_table, query=query, parameters=parameters)
            return trace_set.rows_by_trace(self, job, {})
        with self._as_one() as trace:
            return trace.sql(query, parameters)

    @spell_out_keywords
    def save(self, path: str | os.PathLike[str], **part: Unpack[SaveOptions]) -> None:
        """Write them all into one folder of Parquet, with a column `trace`."""
        from tracereel.formats._parquet._writer import finish, write_trace

        path = os.fsdecode(path)
        for trace in self.paths:
            refuse_to_replace(path, trace)
        with atomic_folder(path) as folder:
            jobs = [
                functools.partial(write_trace, folder=folder, number=n, label=path_as_text(trace))
                for n, trace in enumerate(self.paths)
            ]
            finish(folder, [entry for _, entry in trace_set.run_on_each(self, jobs, part_in(part))])

    def _sampling_notes(self) -> list[SamplingNotes]:
        quiet = copy.copy(self)  # A report has given the warnings and the remarks already.
        quiet._afterwards = _say_nothing
        with warnings.catch_warnings(action="ignore", category=TraceWarning):
            return [notes for _, notes in trace_set.run_on_each(quiet, sampling_notes, {})]

    @contextmanager
    def _as_one(self) -> Iterator[Trace]:
        """One trace for queries over all.

        It is a copy in Parquet: a query may scan a table often, and all could not be open at once.
        """
        trace_set.refuse_scheduler(self, "one query over all traces")
        with tempfile.TemporaryDirectory(prefix="tracereel-") as folder:
            self.save(folder)
            source = open_source(folder)
            source.name = f"{self.paths[0]}, ..." if len(self.paths) > 1 else self.paths[0]
            with Trace(source) as trace:
                yield trace

    @contextmanager
    def _together(self, options: Mapping[str, object]) -> Iterator[Trace]:
        """All open at once and cut to a part, for a command's `tree`, `callers` or `callees`."""
        work = "a report of calls"
        with trace_set.open_all(self, work, part_in(options), estimates=True) as parts:
            yield _Together(parts)


class _Together(Trace):
    """Its statistics are those of several traces, whose parts have been chosen already."""

    def __init__(self, parts: Sequence[Source]) -> None:
        super().__init__(parts[0])
        self._chosen_parts = parts

    def _parts(self, options: Mapping[str, object], of: str | None) -> Sequence[Source]:
        return self._chosen_parts


def _say_nothing(source: Source) -> None:
    """It is no lambda, since workers get it by its name."""


def _warn_of_losses(source: Source) -> None:
    """Warn of a trace's gaps, since the caller has no `Trace` whose `losses` would show them."""
    if gaps := sum(map(len, source.read("losses", None))):
        text = f"{source.name}: the trace has {gaps:,} rows in `losses`"
        warnings.warn(text, TraceWarning, stacklevel=2)


def open_many(
    traces: Paths,
    *,
    strict: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Any,
) -> Traces:
    """The traces that these files, folders and patterns stand for.

    They are read by `jobs` local processes, or on the Dask cluster at the address `scheduler`. One
    that cannot be read gives a TraceWarning; `strict` makes that an error.
    """
    afterwards = options.pop("_afterwards", _warn_of_losses)  # Commands have their own warnings.
    return Traces(find_traces(traces), strict, jobs, scheduler, options, afterwards)
