"""Why a process cannot be looked into, and the remedy."""

import os

from tracereel._collector import procfs
from tracereel._collector.samplers.permission import yama_scope
from tracereel._errors import RecordingError

_SYS_PTRACE = 19
_IN_A_CONTAINER = "in Docker add --cap-add SYS_PTRACE, and in Kubernetes that capability"
_MOST_PYTHONS = 5


class HasEnded(RecordingError):
    """There is no such process, or not any more."""


class NotPython(RecordingError):
    """It is another program. It may yet become a Python, or start one."""


class NotReady(RecordingError):
    """Its interpreter is starting or ending."""


def no_such_process(pid: int) -> HasEnded:
    return HasEnded(
        f"process {pid}: there is no such process; `pgrep -af python` lists the Pythons."
        " A process in a container has another pid outside it, which `docker top` shows"
    )


def has_ended(pid: int) -> HasEnded:
    return HasEnded(f"process {pid}: it has ended; `pgrep -af python` lists the Pythons")


def not_python(pid: int, proc_id: int, pythons_below: list[int] | None = None) -> NotPython:
    remedy = "`pgrep -af python` lists the Pythons"
    if pythons_below:
        pids = ", ".join(map(str, pythons_below[:_MOST_PYTHONS]))
        remedy = f"add --children, or give the pid of a Python that it started: {pids}"
    return NotPython(f"process {pid}: it is {procfs.name(proc_id)}, and not Python; {remedy}")


def unknown_version(pid: int, version: str) -> RecordingError:
    return RecordingError(
        f"process {pid}: it runs Python {version}, and tracereel can read 3.11 to 3.14;"
        " run the program on one of those"
    )


def denied(pid: int, proc_id: int, error: OSError) -> RecordingError:
    return RecordingError(f"process {pid}: {error.strerror}, since {_explain_denial(proc_id)}")


def _explain_denial(proc_id: int) -> str:
    """In the order in which the kernel decides."""
    scope, may_trace_all = yama_scope(), procfs.has_capability(_SYS_PTRACE)
    owners = set(procfs.field(procfs.read(proc_id, "status"), b"Uid")) - {os.geteuid()}
    if scope >= 3:
        return (
            "kernel.yama.ptrace_scope is 3, which only a reboot undoes;"
            " start the program with `tracereel record --listen` instead"
        )
    if may_trace_all:
        if owners and not os.access(f"/proc/{proc_id}/mem", os.R_OK, effective_ids=True):
            return "this command may not open its files in /proc; run it as root, with sudo"
        return "seccomp or a security module such as AppArmor forbids it; allow ptrace there"
    remedy = "run this command as root, with sudo"
    if not os.geteuid():
        remedy = f"this command lacks the capability SYS_PTRACE; {_IN_A_CONTAINER}"
    if owners:
        return f"it belongs to the user {_user_name(min(owners))}; {remedy}"
    if not procfs.may_look_at(proc_id):
        return f"it has more rights than this command, or has hidden its memory; {remedy}"
    if scope:
        setting = "`sysctl kernel.yama.ptrace_scope=0` allows it for all of a user's processes"
        return f"kernel.yama.ptrace_scope is {scope}; {remedy}. Or {setting}"
    return f"seccomp or a security module forbids it without SYS_PTRACE; {_IN_A_CONTAINER}"


def _user_name(uid: int) -> str:
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
