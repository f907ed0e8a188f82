"""Saying why a thread could not be stopped, and what to do about it."""

import importlib.util
import os
import sys
from contextlib import suppress

from tracereel._collector import procfs

_PACKAGES = {"elftools": "pyelftools", "pycxxfilt": "pycxxfilt"}
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


def explain_unavailable() -> str:
    """Empty if this processor and this installation can sample native stacks."""
    if (machine := os.uname().machine) != "x86_64":
        return f"samples have no native frames: --native needs x86-64, not {machine}; leave it out"
    for module, package in _PACKAGES.items():
        if not importlib.util.find_spec(module):
            cause = f"{package} is not installed in {sys.prefix}"
            return f"samples have no native frames: {cause}; `pip install {package}` adds it"
    return ""


def explain_unstoppable(error: OSError, pid: int, thread_proc_id: int) -> str:
    """Empty if the thread was only ending."""
    status = procfs.status(thread_proc_id)
    if not status or not status.is_alive or status.state in "ZX":
        return ""
    scope = 0
    with suppress(OSError, ValueError), open(_YAMA) as file:
        scope = int(file.read())
    if tracer := sum(procfs.field(procfs.read(thread_proc_id, "status"), b"TracerPid")):
        name = (procfs.read(tracer, "comm") or b"?").decode(errors="backslashreplace").strip()
        remedy = f"{name!r} (pid {tracer}) is tracing it already; detach that debugger"
    elif not procfs.may_look_at(thread_proc_id):
        remedy = "it has changed its user or hidden its memory; record as root, with SYS_PTRACE"
    elif scope > 1:
        remedy = f"kernel.yama.ptrace_scope is {scope}; set it to 1 with sysctl"
    else:
        remedy = (
            "a seccomp filter or a security module forbids it; in Docker add --cap-add SYS_PTRACE"
        )
    cause = f"ptrace: {error.strerror}"
    return f"running threads of process {pid} have no native frames: {cause}; {remedy}"
