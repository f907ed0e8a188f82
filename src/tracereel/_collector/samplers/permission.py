"""Why the kernel denies us another process's memory or registers, and the remedy."""

from contextlib import suppress

_YAMA = "/proc/sys/kernel/yama/ptrace_scope"


def remedy_for_denial(may_look: bool) -> str:
    """`may_look` is whether the process's private files in /proc are open to us."""
    if not may_look:
        return "it has changed its user or hidden its memory; record as root, with SYS_PTRACE"
    with suppress(OSError), open(_YAMA) as file:
        if (scope := int(file.read())) > 1:
            return f"kernel.yama.ptrace_scope is {scope}; set it to 1 with sysctl"
    return "seccomp or a security module forbids it; in Docker add --cap-add SYS_PTRACE"
