"""Running a job on each of many traces, and passing over those that cannot be read."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, TypeVar

import pyarrow as pa

from tracereel._analysis.many import workers
from tracereel._analysis.many.tasks import Task
from tracereel._analysis.muting import with_estimates
from tracereel._analysis.part import check_times, part_of
from tracereel._analysis.part_options import Part
from tracereel._columnar.joined import traces_in
from tracereel._errors import FormatError, TraceError, TraceWarning, UsageError
from tracereel._model.source import Source
from tracereel._model.values import repeated
from tracereel._util import progress
from tracereel._util.text import path_as_text
from tracereel.formats._registry import open_among_others

_Result = TypeVar("_Result")
#: It may run in another process, so it and its result must be picklable.
Job = Callable[[Source], _Result]


class TraceSet:
    """The paths of some traces, and how to read them.

    The public `Traces` inherits from it, so what works on it are functions and not methods.
    """

    def __init__(
        self,
        paths: list[str],
        strict: bool,
        jobs: int | None,
        scheduler: str | None,
        options: dict[str, Any],
        afterwards: Callable[[Source], object],
    ) -> None:
        """`options` are for the readers. `afterwards` gets each trace once its job is done."""
        if jobs is not None and jobs < 1:
            raise UsageError(f"jobs must be a number of processes, not {jobs}")
        self.paths = paths
        #: Those that a method had to pass over, each with its error.
        self.unreadable: dict[str, TraceError] = {}
        self._strict, self._jobs, self._scheduler = strict, jobs, scheduler
        self._options, self._afterwards = options, afterwards


def run_on_each(
    traces: TraceSet,
    job: Job[_Result] | Sequence[Job[_Result]],
    part: Part,
    estimates: bool = False,
) -> Iterator[tuple[str, _Result]]:
    """Each readable trace's path and result. `job` is one for all, or a list with one for each.

    With `estimates`, here and below, it gets the trace as `with_estimates` gives it.
    """
    jobs = job if isinstance(job, Sequence) else [job] * len(traces.paths)
    on_parts = (functools.partial(_run_on_part, job, part, estimates) for job in jobs)
    tasks = [
        Task(path, traces._strict, traces._options, on_part, traces._afterwards)
        for path, on_part in zip(traces.paths, on_parts, strict=True)
    ]
    traces.unreadable = {}
    check_times(part)
    with (
        progress.task("Reading traces", len(tasks)) as advance,
        closing(workers.outcomes(tasks, traces._jobs, traces._scheduler)) as outcomes,
    ):
        for path, outcome in zip(traces.paths, outcomes, strict=True):
            advance(1)
            for text in outcome.warnings:
                warnings.warn(text, TraceWarning, stacklevel=2)
            if outcome.unreadable:
                _pass_over(traces, path, outcome.unreadable)
            else:
                yield path, outcome.result
    _check_that_some_were_read(traces)


def rows_by_trace(
    traces: TraceSet, job: Job[pa.Table], part: Part, estimates: bool = False
) -> pa.Table:
    """The job's rows for every trace, also for those in a collection, with a column `trace`."""
    on_members = functools.partial(_run_on_members, job, part, estimates)
    tables = [
        table.add_column(0, "trace", repeated(label or path_as_text(path), len(table)))
        for path, members in run_on_each(traces, on_members, {})
        for label, table in members
    ]
    try:
        is_alike = all(table.schema == tables[0].schema for table in tables)
        return pa.concat_tables(tables, promote_options="none" if is_alike else "permissive")
    except pa.ArrowException as error:
        raise UsageError(f"the traces give different columns: {error}") from error


@contextmanager
def open_all(
    traces: TraceSet, work: str, part: Part, estimates: bool = False
) -> Iterator[list[Source]]:
    """That part of each trace, for `work` that needs them all at once, in this process."""
    refuse_scheduler(traces, work)
    check_times(part)
    traces.unreadable, opened = {}, []
    with ExitStack() as stack:
        for path in traces.paths:
            try:
                source = open_among_others(path, traces._strict, traces._options)
                stack.enter_context(closing(source))
                opened.append((source, _part(source, part, estimates)))
            except TraceError as error:
                _pass_over(traces, path, error)
        _check_that_some_were_read(traces)
        yield [selected for _, selected in opened]
        for source, _ in opened:
            traces._afterwards(source)


def refuse_scheduler(traces: TraceSet, work: str) -> None:
    if traces._scheduler is not None:
        raise UsageError(f"{work} cannot be split among workers; leave the scheduler out")


def _pass_over(traces: TraceSet, path: str, error: TraceError) -> None:
    if traces._strict or len(traces.paths) == 1:
        raise error
    traces.unreadable[path] = error
    warnings.warn(f"{error}; it is left out", TraceWarning, stacklevel=2)


def _check_that_some_were_read(traces: TraceSet) -> None:
    if len(traces.unreadable) == len(set(traces.paths)):
        advice = "; the workers must see them under the same paths" if traces._scheduler else ""
        raise FormatError(f"{traces.paths[0]}: neither it nor any other trace can be used{advice}")


def _part(source: Source, part: Part, estimates: bool) -> Source:
    return part_of(with_estimates(source) if estimates else source, part)


def _run_on_part(job: Job[_Result], part: Part, estimates: bool, source: Source) -> _Result:
    return job(_part(source, part, estimates))


def _run_on_members(
    job: Job[_Result], part: Part, estimates: bool, source: Source
) -> list[tuple[str | None, _Result]]:
    return [
        (label, _run_on_part(job, part, estimates, trace)) for label, trace in traces_in(source)
    ]
