"""Running tasks on a Dask cluster whose workers see the same files under the same paths."""

import os
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import tracereel
from tracereel._analysis.many.tasks import Outcome, Task, attempt_as_worker
from tracereel._errors import FileError, TraceError, TraceWarning, UsageError
from tracereel.formats._registry import READER_OPTIONS

_CONNECT_SECONDS = 10


def on_cluster(tasks: Sequence[Task], address: str) -> Generator[Outcome]:
    try:
        import distributed
    except ImportError:
        raise UsageError(
            "a scheduler needs Dask; install tracereel with its extra `dask`"
        ) from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"{address}: cannot reach a Dask scheduler there: {error}") from error
    with client:
        if not client.nthreads():
            text = f"{address}: the scheduler has no workers yet; waiting for one"
            warnings.warn(text, TraceWarning, stacklevel=2)
        # Dask would look inside a tuple for tasks of its own.
        remote_tasks = [_RemoteTask(task) for task in tasks]
        futures = client.map(_RemoteTask.attempt, remote_tasks, key="tracereel", pure=False)
        for task, future in zip(tasks, _pop_each(futures), strict=True):
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield Outcome(unreadable=FileError(f"{task.path}: every worker that read it died"))
            except (CancelledError, OSError) as error:
                if future.status == "error":
                    raise FileError(f"{task.path}: a worker failed on it: {error}") from error
                raise TraceError(f"{address}: the cluster was lost: {error}") from error
            except (ImportError, RuntimeError) as error:
                cause = " ".join(str(error).split())
                text = f"{address}: {cause}; the scheduler and its workers need tracereel installed"
                raise TraceError(text) from error


def _pop_each(items: list[Any]) -> Iterator[Any]:
    """Empties the list as it goes, so that results do not pile up."""
    items.reverse()
    while items:
        yield items.pop()


class _RemoteTask:
    """A task as a worker in another folder needs it."""

    def __init__(self, task: Task) -> None:
        names = task.options.keys() & {n for n, option in READER_OPTIONS.items() if option.is_path}
        paths = {name: _absolute(task.options[name]) for name in names}
        self._task = task._replace(path=_absolute(task.path), options=task.options | paths)
        self._version = tracereel.__version__

    def attempt(self) -> Outcome:
        if self._version != tracereel.__version__:
            found = tracereel.__version__
            raise UsageError(f"a worker has tracereel {found}; install {self._version} there")
        return attempt_as_worker(self._task)


def _absolute(paths: Any) -> Any:
    if isinstance(paths, str | os.PathLike):
        return os.path.join(os.getcwd(), paths)  # `abspath` would undo a `..` after a link.
    return paths and list(map(_absolute, paths))
