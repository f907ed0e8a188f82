"""Why the kernel denies us another process's memory or registers, and the remedy."""

from contextlib import suppress

from tracereel._collector import procfs

_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


def remedy_for_denial(may_look: bool) -> str:
    """`may_look` is whether the process's private files in /proc are open to us."""
    if not may_look:
        return "it has changed its user or hidden its memory; record as root, with SYS_PTRACE"
    if (scope := yama_scope()) > 1:
        return f"kernel.yama.ptrace_scope is {scope}; set it to 1 with sysctl"
    return "seccomp or a security module forbids it; in Docker add --cap-add SYS_PTRACE"


def yama_scope() -> int:
    """0 if the kernel has no Yama."""
    with suppress(OSError), open(_YAMA) as file:
        return int(file.read())
    return 0


def explain_debugger(proc_id: int) -> str:
    """Empty unless another program traces this thread."""
    tracer = sum(procfs.field(procfs.read(proc_id, "status"), b"TracerPid"))
    if not tracer:
        return ""
    return f"{procfs.name(tracer)!r} (pid {tracer}) is tracing it already; detach that debugger"
