"""Recognising the processes and threads that only serve a program, and are no part of it."""

import re

from tracereel._collector import procfs

#: As /proc shows it, and as native/watcher.c has it.
PROBE_THREAD_NAME = "tracereel-probe"

_RESOURCE_TRACKER = re.compile(r"\.resource_tracker import main; ?main\(")
_FORK_SERVER = re.compile(r"\.forkserver import main; ?main\(")
_COLLECTOR = re.compile(r"tracereel\._collector")


def is_helper(status: procfs.Status | None) -> bool:
    """Such a process ends only after the program has."""
    command = _command_of(status)
    return any(helper.search(command) for helper in (_RESOURCE_TRACKER, _FORK_SERVER, _COLLECTOR))


def is_resource_tracker(status: procfs.Status | None) -> bool:
    return bool(_RESOURCE_TRACKER.search(_command_of(status)))


def is_fork_server(status: procfs.Status) -> bool:
    return bool(_FORK_SERVER.search(_command_of(status)))


def is_probe_thread(proc_id: int) -> bool:
    return procfs.name(proc_id) == PROBE_THREAD_NAME


def _command_of(status: procfs.Status | None) -> str:
    """Its command line. Empty for a fork, such as a fork server's child, which has its parent's."""
    if not status or status.is_fork:
        return ""
    return " ".join(procfs.words(status.proc_id, "cmdline") or ())
