"""Saying why a thread could not be stopped, and what to do about it."""

import importlib.util
import os
import sys

from tracereel._collector import procfs
from tracereel._collector.samplers.permission import explain_debugger, remedy_for_denial

_PACKAGES = {"elftools": "pyelftools", "pycxxfilt": "pycxxfilt"}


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
    may_look = procfs.may_look_at(thread_proc_id)
    remedy = explain_debugger(thread_proc_id) or remedy_for_denial(may_look)
    cause = f"ptrace: {error.strerror}"
    return f"running threads of process {pid} have no native frames: {cause}; {remedy}"
