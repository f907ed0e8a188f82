"""`tracereel.open_many` and `Traces`."""

import functools
import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from tracereel._analysis.many import by_trace as per_trace
from tracereel._analysis.many.discovery import Paths, find_traces
from tracereel._analysis.many.trace_set import (
    TraceSet,
    open_all,
    refuse_scheduler,
    rows_by_trace,
    run_on_each,
)
from tracereel._analysis.stats import site_stats as stats
from tracereel._analysis.stats.table_stats import table_stats
from tracereel._columnar.keys import SiteKeys
from tracereel._errors import TraceWarning
from tracereel._model.selection import Threads, Time
from tracereel._model.source import Source
from tracereel._util.files import atomic_folder, refuse_to_replace
from tracereel._util.text import path_as_text
from tracereel.formats._registry import open_source


class Traces(TraceSet):
    """Many traces, each open only while a method works on it. `tracereel.open_many` makes it."""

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
            return rows_by_trace(self, job, selection)
        if of != "zones":
            with open_all(self, f"stats of {of}", selection) as sources:
                return table_stats(sources, of, by, match, sort, top)
        if by_trace:
            rank = per_trace.ranker(match, sort or "self", top)
            return rank(rows_by_trace(self, functools.partial(per_trace.row, by, match), selection))
        keys, rank_sites = SiteKeys(by), stats.ranker(match, sort or "self", top)
        parts = (
            part
            for _, part in run_on_each(self, functools.partial(stats.subtotals, by=by), selection)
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
            return rows_by_trace(self, job, {})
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
            parts = [part for _, part in run_on_each(self, jobs, selection)]
            writer.finish(folder, parts)

    @contextmanager
    def _as_one(self) -> Iterator[Source]:
        """By way of Parquet: a query may scan a table often, and all could not be open at once."""
        refuse_scheduler(self, "one query over all traces")
        with tempfile.TemporaryDirectory(prefix="tracereel-") as folder:
            self.save(folder)
            with closing(open_source(folder)) as source:
                source.name = self.paths[0] + ", ..." * (len(self.paths) > 1)
                yield source


def _warn_of_losses(source: Source) -> None:
    """The caller has no `Trace` whose `losses` would show them."""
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
    return Traces(find_traces(traces), strict, jobs, scheduler, options, _warn_of_losses)
