"""Doing a job on one of many traces, wherever that happens."""

import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from tracereel._errors import DamageError, FormatError, TraceError, TraceWarning
from tracereel._model.selection import NoSuchThreadError
from tracereel._model.source import Source
from tracereel._util import parallel
from tracereel.formats._registry import open_among_others

_this_thread = threading.local()


class Task(NamedTuple):
    path: str
    strict: bool
    options: dict[str, Any]
    job: Callable[[Source], Any]
    #: What to do with the trace once the job is done.
    afterwards: Callable[[Source], object]


class Outcome(NamedTuple):
    result: Any = None
    unreadable: TraceError | None = None
    warnings: Sequence[str] = ()


def attempt(task: Task) -> Outcome:
    try:
        source = open_among_others(task.path, task.strict, task.options)
    except TraceError as error:
        return Outcome(unreadable=error)
    with closing(source):
        try:
            result = task.job(source)
        except (FormatError, DamageError, NoSuchThreadError) as error:
            return Outcome(unreadable=error)
        task.afterwards(source)
    return Outcome(result)


def attempt_as_worker(task: Task) -> Outcome:
    """On one core, since other workers have the rest. The warnings go back with the result."""
    _collect_warnings()
    _this_thread.warnings = texts = list[str]()
    try:
        with parallel.on_one_core():
            return attempt(task)._replace(warnings=texts)
    finally:
        del _this_thread.warnings


def _collect_warnings() -> None:
    # `catch_warnings` would mix up the warnings of a worker's threads.
    if getattr(shown := warnings.showwarning, "collects", False):
        return

    def collect(message: Any, category: type[Warning], *origin: Any, **more: Any) -> None:
        if category is TraceWarning and hasattr(_this_thread, "warnings"):
            _this_thread.warnings.append(str(message))
        else:
            shown(message, category, *origin, **more)

    vars(collect)["collects"] = True
    warnings.simplefilter("always", TraceWarning)
    warnings.showwarning = collect
