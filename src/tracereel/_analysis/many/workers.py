"""Choosing who works on many traces: this process, local workers, or a Dask cluster."""

from collections.abc import Generator, Sequence

from tracereel._analysis.many.tasks import Outcome, Task, attempt
from tracereel._util import parallel
from tracereel._util.files import size_on_disk

# Below both, starting processes would take longer than the work.
_MANY_TRACES, _MANY_BYTES = 32, 32 << 20


def outcomes(tasks: Sequence[Task], jobs: int | None, scheduler: str | None) -> Generator[Outcome]:
    """In the order of the tasks."""
    if scheduler is not None:
        from tracereel._analysis.many.cluster import on_cluster

        return on_cluster(tasks, scheduler)
    if jobs is None and len(tasks) < _MANY_TRACES:
        jobs = 1 if sum(size_on_disk(task.path) for task in tasks) < _MANY_BYTES else None
    processes = min(len(tasks), jobs or parallel.core_count())
    if processes > 1:
        from tracereel._analysis.many.processes import can_send, on_processes

        if can_send(tasks[0]):
            return on_processes(tasks, processes)
    return (attempt(task) for task in tasks)
