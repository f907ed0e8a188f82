"""`tracereel.open_many` and `Traces`."""

import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import pyarrow as pa

from tracereel._analysis.many import by_trace as per_trace
from tracereel._analysis.many import workers
from tracereel._analysis.many.discovery import Paths, find_traces
from tracereel._analysis.stats import site_stats as stats
from tracereel._analysis.stats.table_stats import table_stats
from tracereel._columnar.joined import traces_in
from tracereel._columnar.keys import SiteKeys
from tracereel._errors import FormatError, TraceError, TraceWarning, UsageError
from tracereel._model.selection import Threads, Time, resolve_time, select
from tracereel._model.source import Source
from tracereel._util import progress
from tracereel._util.files import atomic_folder, refuse_to_replace
from tracereel._util.text import path_as_text
from tracereel.formats._registry import open_among_others, open_source


class Traces:
    """Many traces, each open only while a method works on it. `tracereel.open_many` makes it."""

    def __init__(
        self,
        paths: list[str],
        strict: bool,
        jobs: int | None,
        scheduler: str | None,
        options: dict[str, Any],
        afterwards: Callable[[Source], object],
    ) -> None:
        if jobs is not None and jobs < 1:
            raise UsageError(f"jobs must be a number of processes, not {jobs}")
        self.paths = paths
        #: Those that a method had to pass over, each with its error.
        self.unreadable: dict[str, TraceError] = {}
        self._strict, self._jobs, self._scheduler = strict, jobs, scheduler
        self._options, self._afterwards = options, afterwards

    def __repr__(self) -> str:
        return f"<tracereel.Traces of {len(self.paths):,} paths>"

    def stats(
        self,
        *,
        by_trace: bool = False,
        of: str = "zones",
        by: str = "site",
        sort: str | None = None,
        top: int | None = None,
        match: str | None = None,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
    ) -> pa.Table:
        """`Trace.stats` of them all together or, with `by_trace`, a row for each trace."""
        selection = {"since": since, "until": until, "thread": thread}
        if of != "zones" and by_trace:
            job = functools.partial(per_trace.other_stats, of, by, match, sort, top)
            return self._labelled_rows(job, selection)
        if of != "zones":
            with self._all_open(f"stats of {of}", selection) as sources:
                return table_stats(sources, of, by, match, sort, top)
        if by_trace:
            rank = per_trace.ranker(match, sort or "self", top)
            return rank(self._labelled_rows(functools.partial(per_trace.row, by, match), selection))
        keys, rank_sites = SiteKeys(by), stats.ranker(match, sort or "self", top)
        parts = (
            part for _, part in self._each(functools.partial(stats.subtotals, by=by), selection)
        )
        return rank_sites(self.paths[0], keys, stats.added_up(parts, keys))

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
            return self._labelled_rows(job, {})
        with self._as_one() as source:
            return query_table(source, query, parameters)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        since: Time = None,
        until: Time = None,
        thread: Threads = None,
        min_duration: Time = None,
    ) -> None:
        """Write them all into one folder of Parquet, with a column `trace`."""
        from tracereel.formats._parquet import _writer as writer

        path = os.fsdecode(path)
        for trace in self.paths:
            refuse_to_replace(path, trace)
        selection = {"since": since, "until": until, "thread": thread, "min_duration": min_duration}
        with atomic_folder(path) as folder:
            jobs = [
                functools.partial(
                    writer.write_part, folder=folder, number=n, label=path_as_text(trace)
                )
                for n, trace in enumerate(self.paths)
            ]
            parts = [part for _, part in self._each(jobs, selection)]
            writer.finish(folder, parts)

    def _each(self, job: Any, selection: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """The result of a job, or of each one's own job, for the traces that can be read."""
        jobs = job if isinstance(job, list) else [job] * len(self.paths)
        tasks = [
            workers.Task(
                path,
                self._strict,
                self._options,
                functools.partial(_on_selection, job, selection),
                self._afterwards,
            )
            for path, job in zip(self.paths, jobs, strict=True)
        ]
        self.unreadable = {}
        _check_times(selection)
        with (
            progress.task("Reading traces", len(tasks)) as advance,
            closing(workers.outcomes(tasks, self._jobs, self._scheduler)) as outcomes,
        ):
            for path, outcome in zip(self.paths, outcomes, strict=True):
                advance(1)
                for text in outcome.warnings:
                    warnings.warn(text, TraceWarning, stacklevel=2)
                if outcome.unreadable:
                    self._pass_over(path, outcome.unreadable)
                else:
                    yield path, outcome.result
        self._check_that_some_were_read()

    def _labelled_rows(self, job: Any, selection: Mapping[str, Any]) -> pa.Table:
        tables = [
            table.add_column(0, "trace", pa.repeat(label or path_as_text(path), len(table)))
            for path, found in self._each(functools.partial(_on_each_in, job, selection), {})
            for label, table in found
        ]
        try:
            is_alike = all(table.schema == tables[0].schema for table in tables)
            return pa.concat_tables(tables, promote_options="none" if is_alike else "permissive")
        except pa.ArrowException as error:
            raise UsageError(f"the traces give different columns: {error}") from error

    @contextmanager
    def _as_one(self) -> Iterator[Source]:
        """By way of Parquet: a query may scan a table often, and all could not be open at once."""
        self._refuse_scheduler("one query over all traces")
        with tempfile.TemporaryDirectory(prefix="tracereel-") as folder:
            self.save(folder)
            with closing(open_source(folder)) as source:
                source.name = self.paths[0] + ", ..." * (len(self.paths) > 1)
                yield source

    @contextmanager
    def _all_open(self, what: str, selection: Mapping[str, Any]) -> Iterator[list[Source]]:
        self._refuse_scheduler(what)
        _check_times(selection)
        self.unreadable, sources = {}, []
        with ExitStack() as stack:
            for path in self.paths:
                try:
                    source = open_among_others(path, self._strict, self._options)
                    stack.enter_context(closing(source))
                    sources.append((source, select(source, **selection)))
                except TraceError as error:
                    self._pass_over(path, error)
            self._check_that_some_were_read()
            yield [selected for _, selected in sources]
            for source, _ in sources:
                self._afterwards(source)

    def _refuse_scheduler(self, what: str) -> None:
        if self._scheduler is not None:
            raise UsageError(f"{what} cannot be split among workers; leave the scheduler out")

    def _pass_over(self, path: str, error: TraceError) -> None:
        if self._strict or len(self.paths) == 1:
            raise error
        self.unreadable[path] = error
        warnings.warn(f"{error}; it is left out", TraceWarning, stacklevel=2)

    def _check_that_some_were_read(self) -> None:
        if len(self.unreadable) == len(set(self.paths)):
            shared = "; the workers must see them under the same paths" * bool(self._scheduler)
            raise FormatError(
                f"{self.paths[0]}: neither it nor any other trace can be used{shared}"
            )


def _warn_of_losses(source: Source) -> None:
    """The caller has no `Trace` whose `losses` would show them."""
    if gaps := sum(map(len, source.read("losses", None))):
        text = f"{source.name}: the trace has {gaps:,} rows in `losses`"
        warnings.warn(text, TraceWarning, stacklevel=2)


def _check_times(selection: Mapping[str, Any]) -> None:
    for key in selection.keys() - {"thread"}:
        resolve_time(selection[key] or 0, (0, 0))


def _on_selection(
    job: Callable[[Source], Any], selection: Mapping[str, Any], source: Source
) -> Any:
    return job(select(source, **selection))


def _on_each_in(job: Any, selection: Mapping[str, Any], source: Source) -> list[tuple[Any, Any]]:
    return [(label, _on_selection(job, selection, trace)) for label, trace in traces_in(source)]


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
    return Traces(find_traces(traces), strict, jobs, scheduler, options, _warn_of_losses)
