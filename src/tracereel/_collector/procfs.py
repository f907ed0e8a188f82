"""What /proc says of a process. Each answer is None if it has gone, or is not ours to look at.

A `proc_id` is a process's name in /proc. That is its pid, unless /proc was mounted for an outer pid
namespace, as it is after a bare `unshare --pid`.
"""

import functools
import os
import time
from typing import NamedTuple

from tracereel._collector import _system

_IS_EXITING, _HAS_NOT_CALLED_EXEC, _IS_KERNEL_THREAD = 0x4, 0x40, 0x200000


class Status(NamedTuple):
    proc_id: int
    state: str
    parent: int
    flags: int
    threads: int
    start_time: int
    #: Where its stack begins, which `fork` keeps and `exec` changes. 0 if that is hidden from us.
    stack: int
    exit_status: int

    @property
    def is_alive(self) -> bool:
        if self.state == "Z":  # Its first thread may have ended before the others.
            return self.threads > 1
        return not self.flags & _IS_EXITING

    @property
    def is_stopped(self) -> bool:
        return self.state == "T"

    @property
    def is_fork(self) -> bool:
        return bool(self.flags & _HAS_NOT_CALLED_EXEC)

    @property
    def is_kernel_thread(self) -> bool:
        return bool(self.flags & _IS_KERNEL_THREAD)


def read(proc_id: int | str, name: str) -> bytes | None:
    try:
        with open(f"/proc/{proc_id}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None


def link(proc_id: int | str, name: str) -> str | None:
    try:
        return os.readlink(f"/proc/{proc_id}/{name}")
    except OSError:
        return None


def numbers_in(folder: str = "") -> list[int] | None:
    """The ids of all processes, or of the threads or descriptors in a folder such as 1/task."""
    try:
        return [int(name) for name in os.listdir(f"/proc/{folder}") if name.isdecimal()]
    except OSError:
        return None


def threads(proc_id: int | None) -> list[int]:
    """The names in /proc of a process's threads. Empty if it has gone."""
    return numbers_in(f"{proc_id}/task") or []


def words(proc_id: int, name: str) -> list[str] | None:
    """The entries of the file `cmdline` or `environ`."""
    data = read(proc_id, name)
    return None if data is None else [os.fsdecode(word) for word in data.split(b"\0") if word]


def name(proc_id: int) -> str:
    return (read(proc_id, "comm") or b"?").decode(errors="backslashreplace").strip()


def namespace(proc_id: int | str, kind: str) -> int:
    """A number that identifies its namespace of this kind, or 0."""
    try:
        return os.stat(f"/proc/{proc_id}/ns/{kind}").st_ino
    except OSError:
        return 0


def has_capability(number: int) -> bool:
    """Whether this process has it."""
    return any(mask >> number & 1 for mask in field(read("self", "status"), b"CapEff", 16))


def status(proc_id: int | None) -> Status | None:
    data = read(proc_id, "stat") if proc_id else None
    if not proc_id or not data:
        return None
    # The fields are counted from 1, and the second, the name, may hold anything.
    fields = dict(enumerate(data.rpartition(b")")[2].split(), 3))
    values = (int(fields.get(field, 0)) for field in (4, 9, 20, 22, 28, 52))
    return Status(proc_id, fields[3].decode(), *values)


def started_unix_ns(process: Status) -> int:
    """The latest time at which it may have begun: the kernel tells it only to a tick."""
    since_boot_ns = (process.start_time + 1) * 1_000_000_000 // os.sysconf("SC_CLK_TCK")
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + since_boot_ns


def status_if_alive(proc_id: int | None) -> Status | None:
    found = status(proc_id)
    return found if found and found.is_alive else None


def namespace_ids(proc_id: int | str) -> list[int]:
    """A thread's id in each pid namespace, from /proc's inwards. Empty if it has gone."""
    return field(read(proc_id, "status"), b"NSpid")


def pid_of(proc_id: int) -> int | None:
    """The id by which this process's system calls know a thread."""
    found = namespace_ids(proc_id)
    return found[_namespace_depth()] if len(found) > _namespace_depth() else None


def proc_id_of(pid: int) -> int | None:
    if not _namespace_depth():
        return pid
    if (descriptor := open_process(pid)) is None:
        return None
    found = field(read("self", f"fdinfo/{descriptor}"), b"Pid")
    os.close(descriptor)
    return found[0] if found else None


def open_process(pid: int) -> int | None:
    """A descriptor that becomes readable when it ends. Old kernels have none."""
    try:
        return _system.pidfd_open(pid) if 0 < pid < 2**31 else None
    except OSError:
        return None


def may_look_at(proc_id: int) -> bool:
    """Whether we have the right to inspect it. If not, the private fields of its status read 0."""
    try:
        os.readlink(f"/proc/{proc_id}/cwd")
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def expects_signal(proc_id: int | None, signal_number: int) -> bool:
    """Whether it has a handler for the signal, or blocks it in order to wait for it."""
    lines = read(proc_id, "status") if proc_id else None
    masks = [mask for name in (b"SigCgt", b"SigBlk") for mask in field(lines, name, 16)]
    return any(mask & (1 << (signal_number - 1)) for mask in masks)


def cpu_ns(pid: int) -> int | None:
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)  # The clock of clock_getcpuclockid(3).
    except OSError:
        return None


@functools.cache
def _namespace_depth() -> int:
    """How many pid namespaces lie between that of /proc and ours."""
    return max(0, len(namespace_ids("self")) - 1)


def field(lines: bytes | None, name: bytes, base: int = 10) -> list[int]:
    values = (lines or b"").partition(b"\n" + name + b":")[2].partition(b"\n")[0]
    return [int(value, base) for value in values.split()]
