"""The program's descendants that have no pool: those still starting, and those that are missed.

A process that cannot reach the collector cannot say so, and so /proc is searched for it.
"""

import os
import re
import time
from dataclasses import dataclass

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


@dataclass
class _Member:
    status: procfs.Status
    #: If it is older than the recording, the CPU time that it had used by then.
    earlier_cpu_ns: int | None = None
    #: If it is an older Python, why it is a loss once it has run.
    cause_if_it_runs: str | None = None
    has_had_pool: bool = False
    #: When it was first seen to be a Python without a pool.
    missed_since_ns: int | None = None
    #: Why it is not recorded, once that is known. It may yet join, on a very busy machine.
    cause: str | None = None


class DescendantTracker:
    def __init__(
        self, tables: Tables, session_folder: str, running_pid: int | None, file_forgets: bool
    ) -> None:
        """Without `running_pid`, the program has not been started yet, and `follow` names it."""
        self._tables, self._file_forgets = tables, file_forgets
        self._variable = f"{SESSION_VARIABLE}={session_folder}"
        self._members: dict[int, _Member] = {}
        self._departed: list[_Member] = []
        self._strangers = {procfs.proc_id_of(os.getpid())}
        self._program_stack = 0
        self._searched_ns = time.monotonic_ns()
        if running_pid is None:
            self._strangers.update(procfs.numbers_in() or ())
        else:
            self._begin_beside(running_pid)

    def follow(self, pid: int) -> None:
        if status := procfs.status(procfs.proc_id_of(pid)):
            self._members[status.proc_id] = _Member(status)

    def live_tracks(self) -> list[Row]:
        return []

    def sample(self, processes: list[TracedProcess], drained_ns: int, is_last: bool) -> None:
        with_pools = {process.ids.proc_id for process in processes if process.ids}
        for member in (*self._members.values(), *self._departed):
            if member.status.proc_id in with_pools:
                member.has_had_pool, member.missed_since_ns = True, None
                member.cause = member.cause_if_it_runs = None
        # These have had a round in which to show a pool.
        departed, self._departed = self._departed, []
        for member in departed:
            self._report(member, member.cause)
        if is_last or time.monotonic_ns() - self._searched_ns >= _SEARCH_INTERVAL_NS:
            self._search(with_pools)
        for member in self._departed if is_last else ():
            self._report(member, member.cause)
        for proc_id, member in self._members.items() if is_last else ():
            if proc_id not in with_pools:
                self._report(member, member.cause or self._cause_at_the_end(member))

    def expects_more(self) -> bool:
        """With no pool left: whether a process may yet make one, or start a Python that does."""
        has_seen_all = self._search(set())
        return not has_seen_all or any(
            member.earlier_cpu_ns is None and not member.cause and not self._told_cause(member)
            for member in self._members.values()
        )

    def unwritten_losses(self) -> list[Row]:
        """For a copy of the running recording, which gets these only as each process ends."""
        return [
            {"reason": unrecorded_reason(_pid_of(member), cause)}
            for member in (*self._members.values(), *self._departed)
            if (cause := self._cause_to_write(member, member.cause))
        ]

    def _begin_beside(self, pid: int) -> None:
        self.follow(pid)
        program = next(iter(self._members.values()), None)
        # The process through which the collector left the program may not have ended yet.
        self._strangers.add(procfs.proc_id_of(os.getppid()))
        self._find_new(by_parent_alone=True)
        for proc_id, member in self._members.items():
            if member is not program:
                member.earlier_cpu_ns = _cpu_ns(proc_id)
                member.cause_if_it_runs = self._explain_earlier(member.status)
        if program:
            program.has_had_pool, self._program_stack = True, program.status.stack

    def _explain_earlier(self, status: procfs.Status) -> str | None:
        command = procfs.words(status.proc_id, "cmdline") or [""]
        if not _is_python(status.proc_id, command):
            return None
        if not is_helper(status):
            return _STARTED_EARLIER
        # The children of one that an earlier recording started find this one under the same name.
        variables = procfs.words(status.proc_id, "environ") or ()
        if is_fork_server(status) and self._variable not in variables:
            return _FORKS_UNRECORDED
        return None

    def _search(self, with_pools: set[int | None]) -> bool:
        """False if processes kept ending or changing before they could be told from strangers."""
        # In this order, the child that a departed member left is in the listing.
        self._find_departed(with_pools)
        has_seen_all = any(self._find_new() for _ in range(_MOST_SEARCHES_AT_ONCE))
        self._searched_ns = time.monotonic_ns()
        for proc_id, member in self._members.items():
            if proc_id in with_pools:
                member.has_had_pool = True
            else:
                self._examine(member)
        return has_seen_all

    def _find_departed(self, with_pools: set[int | None]) -> None:
        for proc_id, member in list(self._members.items()):
            if proc_id in with_pools:
                continue
            status = procfs.status_if_alive(proc_id)
            if status and status.start_time == member.status.start_time:
                member.status = status
            else:
                # What it did since the last search can no longer be asked.
                member.cause = member.cause or member.cause_if_it_runs
                self._departed.append(self._members.pop(proc_id))

    def _find_new(self, by_parent_alone: bool = False) -> bool:
        """False if a new process ended, and may have left a child, or changed as it was read."""
        listed = set(procfs.numbers_in() or ())
        self._strangers &= listed
        new = listed - self._strangers - self._members.keys()
        alive = list(filter(None, map(procfs.status_if_alive, new)))
        ended = new - {status.proc_id for status in alive}
        self._strangers |= ended
        has_judged_all = not ended
        # One that is exiting stays its children's parent until its memory is freed.
        parents = self._members.keys() | {member.status.proc_id for member in self._departed}
        for status in sorted(alive, key=lambda status: (status.start_time, status.proc_id)):
            if status.parent in parents or (not by_parent_alone and self._is_orphan(status)):
                self._members[status.proc_id] = _Member(status)
                parents.add(status.proc_id)
            elif by_parent_alone or _runs_the_same_program(status):
                self._strangers.add(status.proc_id)
            else:
                has_judged_all = False
        return has_judged_all

    def _is_orphan(self, status: procfs.Status) -> bool:
        """Whether a process whose parent is none of the program's descends from it even so."""
        if status.is_kernel_thread:
            return False
        if status.stack and status.stack == self._program_stack:
            parent = procfs.status(status.parent)
            return not parent or parent.stack != status.stack  # Else it is the program's sibling.
        for _ in range(50):  # In the middle of an `exec` it has neither a command nor variables.
            if procfs.words(status.proc_id, "cmdline") or not procfs.status_if_alive(
                status.proc_id
            ):
                break
            time.sleep(0.001)
        return self._variable in (procfs.words(status.proc_id, "environ") or ())

    def _examine(self, member: _Member) -> None:
        proc_id = member.status.proc_id
        command = procfs.words(proc_id, "cmdline") or [""]
        if member.cause_if_it_runs:
            has_run = (_cpu_ns(proc_id) or 0) > (member.earlier_cpu_ns or 0)
            if has_run or not procfs.status_if_alive(proc_id):  # Else it has only waited.
                member.cause = member.cause_if_it_runs
        elif member.cause or is_helper(member.status) or not _is_python(proc_id, command):
            member.missed_since_ns = None
        elif member.earlier_cpu_ns is not None:
            member.cause = _STARTED_EARLIER  # It has become a Python since.
        elif member.missed_since_ns is None:
            member.missed_since_ns = self._searched_ns
        elif self._searched_ns - member.missed_since_ns >= _START_UP_NS:
            member.cause = self._explain(member.status, command)

    def _cause_at_the_end(self, member: _Member) -> str | None:
        if member.has_had_pool or member.earlier_cpu_ns is not None:
            return None
        proc_id = member.status.proc_id
        command = procfs.words(proc_id, "cmdline") or [""]
        if member.missed_since_ns is not None:
            return self._explain(member.status, command, otherwise=_STILL_STARTING)
        if _is_python(proc_id, command):
            return None
        if _RUNS_PYTHON.search(" ".join(command)) and not self._has_python_below(member):
            name = os.path.basename(command[0])
            return f"it is {name}, and may have had a Python yet to start when the recording ended"
        return None

    def _has_python_below(self, member: _Member) -> bool:
        return any(
            child.has_had_pool
            or child.cause
            or child.missed_since_ns is not None
            or self._has_python_below(child)
            for child in self._members.values()
            if child.status.parent == member.status.proc_id
        )

    def _explain(self, status: procfs.Status, command: list[str], otherwise: str = "") -> str:
        parent = self._members.get(status.parent)
        variables = procfs.words(status.proc_id, "environ")
        if status.is_fork:
            if parent and (parent.cause or parent.earlier_cpu_ns is not None):
                return "it is a fork of a process that is not recorded"
            return otherwise or "it was forked by native code, or cannot reach the collector"
        if variables is not None and self._variable not in variables:
            return (
                f"its environment lacks this recording's {SESSION_VARIABLE},"
                " as after env -i, sudo or tox"
            )
        flags = "".join(re.findall(r" -([A-Za-z]+)", _interpreter_options(command)))
        if "S" in flags:
            return "with -S, Python does not run the start-up code that begins a recording"
        if otherwise:
            return otherwise
        if "I" in flags or "E" in flags:
            return "with -I or -E, Python needs tracereel installed in its own environment"
        return "it cannot read tracereel's files or reach the collector, as another user may not"

    def _told_cause(self, member: _Member) -> str | None:
        own_pid = next(reversed(procfs.namespace_ids(member.status.proc_id)), member.status.proc_id)
        return self._tables.unrecorded.get(own_pid)

    def _cause_to_write(self, member: _Member, cause: str | None) -> str | None:
        """One that the process told has its row already, unless `--last` has dropped that."""
        told = self._told_cause(member)
        return cause if told is None else told if self._file_forgets else None

    def _report(self, member: _Member, cause: str | None) -> None:
        if not (cause := self._cause_to_write(member, cause)):
            return
        if self._told_cause(member):
            reason = unrecorded_reason(_pid_of(member), cause)
            self._tables.add_loss(None, self._searched_ns, None, None, reason)
        else:
            self._tables.add_unrecorded(_pid_of(member), cause, self._searched_ns)


def _runs_the_same_program(status: procfs.Status) -> bool:
    """If it has ended or called `exec` since, what was read of it meanwhile may be cut short."""
    now = procfs.status_if_alive(status.proc_id)
    return now is not None and now.stack == status.stack


def _pid_of(member: _Member) -> int:
    return procfs.pid_of(member.status.proc_id) or member.status.proc_id


def _is_python(proc_id: int, command: list[str]) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(procfs.link(proc_id, "exe") or command[0])))


def _interpreter_options(command: list[str]) -> str:
    options = ""
    for word in command[1:]:
        if not word.startswith("-"):
            break
        options += f" {word}"
    return options


def _cpu_ns(proc_id: int) -> int | None:
    pid = procfs.pid_of(proc_id)
    return procfs.cpu_ns(pid) if pid else None
