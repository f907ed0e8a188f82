"""The program's descendants that have no pool: those still starting, and those that are missed.

A process that cannot reach the collector cannot say so, and so /proc is searched for it.
"""

import itertools
import os
import re
import time

from tracereel._collector import procfs
from tracereel._collector.helper_processes import is_fork_server, is_helper
from tracereel._collector.process import TracedProcess
from tracereel._collector.tables import Tables, unrecorded_reason
from tracereel._model.rows import Row
from tracereel._probe.environment import SESSION_VARIABLE

_SEARCH_INTERVAL_NS = 500_000_000
# A Python that has had no pool for this long is no longer starting.
_START_UP_NS = 400_000_000
_MOST_SEARCHES_AT_ONCE = 3
_PYTHON = re.compile(r"(python|pypy)[\d.]*[a-z]?( \(deleted\))?")
# A word of a command that names a Python or a script, and not just a folder on the way.
_RUNS_PYTHON = re.compile(r"((?<![\w.-])python[\d.]*[a-z]?|\.py)(?![\w./-])")
_STILL_STARTING = "it was still starting when the recording ended"
_STARTED_EARLIER = "it was started before the recording, as a reused pool's workers are"
_FORKS_UNRECORDED = "it is a fork server from before the recording, and nor were its children"


class _Descendant:
    def __init__(self, status: procfs.Status) -> None:
        self.status = status
        #: If it is older than the recording, the CPU time that it had used by then.
        self.earlier_cpu_ns: int | None = None
        #: If it is an older Python, why it is a loss once it has run.
        self.cause_if_it_runs: str | None = None
        self.has_had_pool = False
        #: When it was first seen to be a Python without a pool.
        self.missed_since_ns: int | None = None
        #: Why it is not recorded, once that is known. It may yet join, on a very busy machine.
        self.cause: str | None = None

    @property
    def predates_recording(self) -> bool:
        return self.earlier_cpu_ns is not None

    @property
    def pid(self) -> int:
        return procfs.pid_of(self.status.proc_id) or self.status.proc_id


class DescendantTracker:
    """A Sampler that adds a loss for each Python among them that is not recorded."""

    def __init__(
        self, tables: Tables, session_folder: str, running_pid: int | None, file_forgets: bool
    ) -> None:
        """Without `running_pid`, the program has not been started yet, and `follow` names it."""
        self._tables, self._file_forgets = tables, file_forgets
        self._session_variable = f"{SESSION_VARIABLE}={session_folder}"
        #: By their `proc_id`. The program itself is one of them.
        self._alive: dict[int, _Descendant] = {}
        self._ended: list[_Descendant] = []
        self._unrelated = {procfs.proc_id_of(os.getpid())}
        self._program_stack = 0
        self._searched_ns = time.monotonic_ns()
        if running_pid is None:
            self._unrelated.update(procfs.numbers_in() or ())
        else:
            self._find_earlier(running_pid)

    def follow(self, pid: int) -> None:
        if status := procfs.status(procfs.proc_id_of(pid)):
            self._alive[status.proc_id] = _Descendant(status)

    def live_tracks(self) -> list[Row]:
        return []

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        with_pools = {process.ids.proc_id for process in processes if process.ids}
        for found in (*self._alive.values(), *self._ended):
            if found.status.proc_id in with_pools:
                found.has_had_pool, found.missed_since_ns = True, None
                found.cause = found.cause_if_it_runs = None
        self._report_ended()  # They have had a round in which to show a pool.
        if is_last or time.monotonic_ns() - self._searched_ns >= _SEARCH_INTERVAL_NS:
            self._search(with_pools)
        if is_last:
            self._report_ended()
            for proc_id, process in self._alive.items():
                if proc_id not in with_pools:
                    self._report(process, process.cause or self._cause_at_the_end(process))

    def expects_more(self) -> bool:
        """With no pool left: whether a process may yet make one, or start a Python that does."""
        has_seen_all = self._search(set())
        return not has_seen_all or any(
            not (process.predates_recording or process.cause or self._stated_cause(process))
            for process in self._alive.values()
        )

    def unwritten_losses(self) -> list[Row]:
        """The losses that the file gets only as each process ends, for a copy that is made now."""
        return [
            {"reason": unrecorded_reason(process.pid, cause)}
            for process in (*self._alive.values(), *self._ended)
            if (cause := self._cause_to_write(process, process.cause))
        ]

    def _find_earlier(self, pid: int) -> None:
        """Find the descendants that a running program has already."""
        self.follow(pid)
        program = next(iter(self._alive.values()), None)
        # The process through which the collector left the program may not have ended yet.
        self._unrelated.add(procfs.proc_id_of(os.getppid()))
        self._find_new(by_parent_alone=True)
        for proc_id, process in self._alive.items():
            if process is not program:
                process.earlier_cpu_ns = _cpu_ns(proc_id)
                process.cause_if_it_runs = self._explain_earlier(process.status)
        if program:
            program.has_had_pool, self._program_stack = True, program.status.stack

    def _explain_earlier(self, status: procfs.Status) -> str | None:
        if not _is_python(status.proc_id, _command(status.proc_id)):
            return None
        if not is_helper(status):
            return _STARTED_EARLIER
        # The children of one that an earlier recording started find this one under the same name.
        if is_fork_server(status) and not self._has_session_variable(status.proc_id):
            return _FORKS_UNRECORDED
        return None

    def _search(self, with_pools: set[int | None]) -> bool:
        """Bring the descendants up to date. False if some kept changing before they were judged."""
        # In this order, the child that an ended descendant left is in the listing.
        self._find_ended(with_pools)
        has_seen_all = any(self._find_new() for _ in range(_MOST_SEARCHES_AT_ONCE))
        self._searched_ns = time.monotonic_ns()
        for proc_id, process in self._alive.items():
            if proc_id in with_pools:
                process.has_had_pool = True
            else:
                self._examine(process)
        return has_seen_all

    def _find_ended(self, with_pools: set[int | None]) -> None:
        for proc_id, process in list(self._alive.items()):
            if proc_id in with_pools:
                continue
            status = procfs.status_if_alive(proc_id)
            if status and status.start_time == process.status.start_time:
                process.status = status
            else:
                # What it did since the last search can no longer be asked.
                process.cause = process.cause or process.cause_if_it_runs
                self._ended.append(self._alive.pop(proc_id))

    def _find_new(self, by_parent_alone: bool = False) -> bool:
        """Sort the new processes into descendants and others.

        False if one of them ended, and may have left a child, or changed as it was read.
        """
        listed = set(procfs.numbers_in() or ())
        self._unrelated &= listed
        new = listed - self._unrelated - self._alive.keys()
        alive = list(filter(None, map(procfs.status_if_alive, new)))
        ended = new - {status.proc_id for status in alive}
        self._unrelated |= ended
        has_judged_all = not ended
        # One that is exiting stays its children's parent until its memory is freed.
        parents = self._alive.keys() | {process.status.proc_id for process in self._ended}
        for status in sorted(alive, key=lambda status: (status.start_time, status.proc_id)):
            if status.parent in parents or (not by_parent_alone and self._is_our_orphan(status)):
                self._alive[status.proc_id] = _Descendant(status)
                parents.add(status.proc_id)
            elif by_parent_alone or _runs_the_same_program(status):
                self._unrelated.add(status.proc_id)
            else:
                has_judged_all = False
        return has_judged_all

    def _is_our_orphan(self, status: procfs.Status) -> bool:
        """Whether a process whose parent is none of the program's descends from it even so."""
        if status.is_kernel_thread:
            return False
        if status.stack and status.stack == self._program_stack:
            parent = procfs.status(status.parent)
            return not parent or parent.stack != status.stack  # Else it is the program's sibling.
        proc_id = status.proc_id
        for _ in range(50):  # In the middle of an `exec` it has neither a command nor variables.
            if procfs.words(proc_id, "cmdline") or not procfs.status_if_alive(proc_id):
                break
            time.sleep(0.001)
        return self._has_session_variable(proc_id)

    def _has_session_variable(self, proc_id: int) -> bool:
        return self._session_variable in (procfs.words(proc_id, "environ") or ())

    def _examine(self, process: _Descendant) -> None:
        """Decide whether a descendant without a pool counts as missed by now."""
        proc_id = process.status.proc_id
        command = _command(proc_id)
        if process.cause_if_it_runs:
            has_run = (_cpu_ns(proc_id) or 0) > (process.earlier_cpu_ns or 0)
            if has_run or not procfs.status_if_alive(proc_id):  # Else it has only waited.
                process.cause = process.cause_if_it_runs
        elif process.cause or is_helper(process.status) or not _is_python(proc_id, command):
            process.missed_since_ns = None
        elif process.predates_recording:
            process.cause = _STARTED_EARLIER  # It has become a Python since.
        elif process.missed_since_ns is None:
            process.missed_since_ns = self._searched_ns
        elif self._searched_ns - process.missed_since_ns >= _START_UP_NS:
            process.cause = self._explain(process.status, command)

    def _cause_at_the_end(self, process: _Descendant) -> str | None:
        if process.has_had_pool or process.predates_recording:
            return None
        command = _command(process.status.proc_id)
        if process.missed_since_ns is not None:
            return self._explain(process.status, command, otherwise=_STILL_STARTING)
        if _is_python(process.status.proc_id, command):
            return None
        if _RUNS_PYTHON.search(" ".join(command)) and not self._has_python_below(process):
            name = os.path.basename(command[0])
            return f"it is {name}, and may have had a Python yet to start when the recording ended"
        return None

    def _has_python_below(self, process: _Descendant) -> bool:
        return any(
            child.has_had_pool
            or child.cause
            or child.missed_since_ns is not None
            or self._has_python_below(child)
            for child in self._alive.values()
            if child.status.parent == process.status.proc_id
        )

    def _explain(self, status: procfs.Status, command: list[str], otherwise: str = "") -> str:
        """Why a Python has no pool. `otherwise` replaces a guess, where nothing is certain."""
        parent = self._alive.get(status.parent)
        variables = procfs.words(status.proc_id, "environ")
        if status.is_fork:
            if parent and (parent.cause or parent.predates_recording):
                return "it is a fork of a process that is not recorded"
            return otherwise or "it was forked by native code, or cannot reach the collector"
        if variables is not None and self._session_variable not in variables:
            return (
                f"its environment lacks this recording's {SESSION_VARIABLE},"
                " as after env -i, sudo or tox"
            )
        flags = _interpreter_flags(command)
        if "S" in flags:
            return "with -S, Python does not run the start-up code that begins a recording"
        if otherwise:
            return otherwise
        if "I" in flags or "E" in flags:
            return "with -I or -E, Python needs tracereel installed in its own environment"
        return "it cannot read tracereel's files or reach the collector, as another user may not"

    def _stated_cause(self, process: _Descendant) -> str | None:
        """Why it is not recorded, if it has said so itself."""
        proc_id = process.status.proc_id
        inner_pid = next(reversed(procfs.namespace_ids(proc_id)), proc_id)
        return self._tables.unrecorded.get(inner_pid)

    def _cause_to_write(self, process: _Descendant, cause: str | None) -> str | None:
        stated = self._stated_cause(process)
        if stated is None:
            return cause
        return stated if self._file_forgets else None  # It has its row, unless `--last` drops that.

    def _report_ended(self) -> None:
        for process in self._ended:
            self._report(process, process.cause)
        self._ended = []

    def _report(self, process: _Descendant, cause: str | None) -> None:
        if not (cause := self._cause_to_write(process, cause)):
            return
        if self._stated_cause(process):
            self._tables.add_loss(unrecorded_reason(process.pid, cause), self._searched_ns)
        else:
            self._tables.add_unrecorded(process.pid, cause, self._searched_ns)


def _runs_the_same_program(status: procfs.Status) -> bool:
    """False if it has ended or called `exec`, so that what was read of it may be cut short."""
    now = procfs.status_if_alive(status.proc_id)
    return now is not None and now.stack == status.stack


def _command(proc_id: int) -> list[str]:
    return procfs.words(proc_id, "cmdline") or [""]


def _is_python(proc_id: int, command: list[str]) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(procfs.link(proc_id, "exe") or command[0])))


def _interpreter_flags(command: list[str]) -> str:
    """The letters of the options that follow the interpreter's name."""
    options = itertools.takewhile(lambda word: word.startswith("-"), command[1:])
    return "".join(re.findall(r"(?:^| )-([A-Za-z]+)", " ".join(options)))


def _cpu_ns(proc_id: int) -> int | None:
    pid = procfs.pid_of(proc_id)
    return procfs.cpu_ns(pid) if pid else None
