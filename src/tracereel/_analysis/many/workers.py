"""Doing a job on each of many traces: here, on the local cores, or on a Dask cluster."""

import os
import pickle
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import tracereel
from tracereel._errors import DamageError, FormatError, TraceError, TraceWarning, UsageError
from tracereel._model.selection import NoSuchThreadError
from tracereel._model.source import Source
from tracereel._util import parallel
from tracereel._util.files import size_on_disk, temporary_file_errors
from tracereel.formats._registry import open_among_others

# Below both, starting processes would take longer than the work.
_MANY_TRACES, _MANY_BYTES = 32, 32 << 20

_said = threading.local()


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


def outcomes(tasks: Sequence[Task], jobs: int | None, scheduler: str | None) -> Generator[Outcome]:
    """In the order of the tasks."""
    if scheduler is not None:
        from tracereel._analysis.many.cluster import on_cluster

        return on_cluster(tasks, scheduler)
    if jobs is None and len(tasks) < _MANY_TRACES:
        jobs = 1 if sum(size_on_disk(task.path) for task in tasks) < _MANY_BYTES else None
    processes = min(len(tasks), jobs or parallel.core_count())
    return _on_processes(tasks, processes) if processes > 1 else (attempt(task) for task in tasks)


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


def attempt_as_worker(task: Task, version: str) -> Outcome:
    """On one core, since other workers have the rest. The warnings go back with the result."""
    if version != tracereel.__version__:
        raise UsageError(f"a worker has tracereel {tracereel.__version__}; install {version} there")
    _collect_warnings()
    _said.texts = texts = list[str]()
    try:
        with parallel.on_one_core():
            return attempt(task)._replace(warnings=texts)
    finally:
        del _said.texts


def _collect_warnings() -> None:
    # `catch_warnings` would mix up the warnings of a worker's threads.
    if getattr(shown := warnings.showwarning, "collects", False):
        return

    def collect(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is TraceWarning and hasattr(_said, "texts"):
            _said.texts.append(str(message))
        else:
            shown(message, category, *place, **more)

    vars(collect)["collects"] = True
    warnings.simplefilter("always", TraceWarning)
    warnings.showwarning = collect


def _on_processes(tasks: Sequence[Task], count: int) -> Generator[Outcome]:
    import multiprocessing.resource_tracker

    # Unlike multiprocessing, loky neither forks our threads nor runs the user's script again.
    import loky.backend.resource_tracker

    # It replaces a worker that has grown by 300 MB, as on a large trace, and suspects a leak.
    warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while", module="loky")
    # Else the pool starts them, and starting one unblocks SIGINT and SIGTERM.
    with _blocking_signals():  # They ignore those two, but SIGHUP would kill them.
        multiprocessing.resource_tracker.ensure_running()
        loky.backend.resource_tracker.ensure_running()
    with ExitStack() as stack:
        # A killed worker cannot remove its own files.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracereel-"))
        environment = {"OPENBLAS_NUM_THREADS": "1", "TMPDIR": scratch}
        done = 0
        try:
            # The workers inherit the mask, and so leave signals to us from their very start.
            with _blocking_signals():
                executor = loky.ProcessPoolExecutor(
                    count, initializer=_follow, initargs=[os.getpid()], env=environment
                )
                stack.callback(executor.shutdown, kill_workers=True)
                futures = [
                    executor.submit(_save_outcome, task, tracereel.__version__, f"{scratch}/{n}")
                    for n, task in enumerate(tasks)
                ]
            for future in futures:
                yield _take_outcome(future.result())
                done += 1
        except loky.BrokenProcessPool as error:
            text = f"{tasks[done].path}: a worker was killed before this trace was done"
            raise TraceError(f"{text}; if memory ran out, give fewer jobs") from error


def _save_outcome(task: Task, version: str, path: str) -> str:
    """Through loky's pipe, the rest of one whose sender was killed would be awaited for ever."""
    outcome = attempt_as_worker(task, version)
    users_folder = os.path.dirname(os.path.dirname(path))
    with temporary_file_errors(users_folder), open(path, "wb") as file:
        pickle.dump(outcome, file, pickle.HIGHEST_PROTOCOL)
    return path


def _take_outcome(path: str) -> Outcome:
    with open(path, "rb") as file:
        os.unlink(path)
        outcome: Outcome = pickle.load(file)
    return outcome


@contextmanager
def _blocking_signals() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _follow(parent: int) -> None:
    """A worker ends with its parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
