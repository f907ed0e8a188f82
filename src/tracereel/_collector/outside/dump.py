"""What each thread of a process is doing at this moment."""

import time
from typing import Any, NamedTuple

from tracereel._collector.outside import refusals
from tracereel._collector.outside.sources import ProcessSources
from tracereel._collector.outside.target import Target
from tracereel._collector.samplers.stacks.code import Frame
from tracereel._collector.samplers.stacks.process import SampledProcess
from tracereel._collector.samplers.stacks.thread import DEEPER, SampledThread
from tracereel._errors import RecordingError

_MOST_LOOKS = 200
_PAUSE_SECONDS = 0.001


class ProcessDump(NamedTuple):
    pid: int
    command: list[str]
    python: str
    is_stopped: bool
    #: Its holder may be a thread that is not listed, as a sub-interpreter's is not.
    is_gil_locked: bool
    sources: ProcessSources
    python_children: int
    #: The rows of `tracereel.dump`.
    threads: list[dict[str, Any]]
    #: For each cycle of threads that wait for each other's locks, their names.
    deadlocks: list[list[str]]


def dump_process(target: Target) -> ProcessDump:
    pool, ids = target.new_pool()
    process = SampledProcess(target.pid, pool, ids)
    try:
        _look_until_whole(target, process)
        given_names = target.thread_names()
    except OSError as error:
        raise target.explain(error) from None
    threads = {thread.raw.tid: thread for thread in process.threads()}
    tids = {inner: ids.tid_of(inner) or inner for inner in (target.inner_pid, *threads)}
    names = {inner: f"Thread {tid}" for inner, tid in tids.items()}
    names[target.inner_pid] = "MainThread"
    names |= {inner: name for inner, name in given_names.items() if name and inner in names}
    rows = []
    for inner, thread in threads.items():
        row = {"pid": target.pid, "tid": tids[inner], "thread": names[inner]}
        row |= _state(thread, process) | {"holder": None, "stack": _stack(thread)}
        if thread.sighting and (holder := thread.sighting.holder) and holder.tid in names:
            place = _place(holder.frame) if holder.frame else dict.fromkeys(_place(DEEPER))
            row["holder"] = {"tid": tids[holder.tid], "thread": names[holder.tid], **place}
        rows.append(row)
    rows.sort(key=lambda row: (row["tid"] != target.pid, row["tid"]))
    return ProcessDump(
        target.pid,
        target.command(),
        target.full_version,
        target.status.is_stopped,
        process.is_gil_locked,
        ProcessSources(target.status),
        target.count_python_children(),
        rows,
        [[names[inner] for inner in cycle] for cycle in _deadlocks(threads)],
    )


def _look_until_whole(target: Target, process: SampledProcess) -> None:
    """Its threads run on, so a look may find a stack or their list half changed."""
    for _ in range(_MOST_LOOKS):
        process.tick(1, 1)
        if process.add_threads_without_frames():
            continue
        if process.is_whole():
            return
        if not target.runs_the_same_program():
            raise refusals.has_ended(target.pid)
        time.sleep(_PAUSE_SECONDS)
    if not any(thread.sighting for thread in process.threads()):
        cause = "its threads changed whenever they were read, or its Python is an unusual build"
        raise RecordingError(f"process {target.pid}: {cause}; try again")


def _deadlocks(threads: dict[int, SampledThread]) -> list[list[int]]:
    """Threads are read one after another, so a cycle counts only if none of them has run since."""
    holders = {
        tid: sighting.holder.tid
        for tid, thread in threads.items()
        if (sighting := thread.sighting)
        and sighting.lock
        and sighting.holder
        and not sighting.timed
    }
    cycles = []
    while holders:
        chain, tid = [], min(holders)
        while tid in holders:
            chain.append(tid)
            tid = holders.pop(tid)
        if tid in chain:
            cycles.append(chain[chain.index(tid) :])
    return [cycle for cycle in cycles if not any(threads[tid].raw.has_run() for tid in cycle)]


def _state(thread: SampledThread, process: SampledProcess) -> dict[str, Any]:
    sighting = thread.sighting
    return {
        "state": (sighting.reason or "running") if sighting else "running",
        "has_gil": process.has_gil(thread),
        "lock": sighting.lock if sighting else None,
    }


def _stack(thread: SampledThread) -> list[dict[str, Any]]:
    """Unlike a sample, it has tracereel's own frames, and a call that is just being entered."""
    if not thread.sighting:
        return []
    begun = [at for at in thread.instructions[:-1] if at.offset >= 0]
    frames = [at.code.frame_at(at.offset) for at in reversed(begun + thread.instructions[-1:])]
    return list(map(_place, [*frames, DEEPER] if thread.raw.is_cut else frames))


def _place(frame: Frame) -> dict[str, Any]:
    return {"name": frame.site.name, "file": frame.site.file, "line": frame.line or None}
