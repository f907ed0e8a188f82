"""Saying why a process could not be sampled, and what to do about it."""

import errno

from tracereel._collector.samplers.permission import remedy_for_denial

_OR_STOP = "--no-samples does not try"


def explain_unreadable(error: OSError, pid: int, may_look: bool) -> str:
    """`may_look` is whether the process's private files in /proc are open to us."""
    if error.errno == errno.ENOSYS:
        remedy = "this kernel or sandbox lacks it"
    else:
        remedy = remedy_for_denial(may_look)
    cause = f"process_vm_readv: {error.strerror}"
    return f"lines and waits of process {pid} are not sampled: {cause}; {remedy} ({_OR_STOP})"


def explain_hidden_calls(error: OSError) -> str:
    return (
        f"samples cannot tell what threads wait for: /proc/PID/task/TID/syscall: {error.strerror};"
        f" it needs a kernel or sandbox that has this file, and lets us read it ({_OR_STOP})"
    )


def explain_unfound(pid: int) -> str:
    return (
        f"lines and waits of process {pid} are not sampled: it is not in /proc;"
        f" mount /proc where the collector runs ({_OR_STOP})"
    )
