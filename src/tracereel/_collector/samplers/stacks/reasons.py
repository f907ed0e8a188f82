"""What a blocked thread waits for, by its system call."""

import os

from tracereel._collector.samplers.stacks._reading import UNKNOWN_CALL

# Each call's number on x86-64, and in the table that AArch64, RISC-V and other ports share.
_FUTEX = {"futex": (202, 98), "futex_waitv": (449, 449), "futex_wait": (455, 455)}
_OTHER_LOCKS = {"flock": (73, 32), "fcntl": (72, 25), "semop": (65, 193), "semtimedop": (220, 192)}
_TIMERS = {
    "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115),
    "pause": (34, None),
    "rt_sigsuspend": (130, 133),
    "rt_sigtimedwait": (128, 137),
}
#: With no descriptors, these only sleep.
_SELECTS = {"select": (23, None), "pselect6": (270, 72), "poll": (7, None), "ppoll": (271, 73)}
# All calls that are not named here are I/O, as nearly all that can block are.
_NEITHER = {
    "wait4": (61, 260),
    "waitid": (247, 95),
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
    "execve": (59, 221),
    "exit": (60, 93),
    "exit_group": (231, 94),
    "kill": (62, 129),
    "tgkill": (234, 131),
    "mmap": (9, 222),
    "munmap": (11, 215),
    "mremap": (25, 216),
    "mprotect": (10, 226),
    "madvise": (28, 233),
    "brk": (12, 214),
    "sched_yield": (24, 124),
    "restart_syscall": (219, 128),
}
_OUTSIDE_ANY_CALL = -1  # as for a page fault, or a stopped process


def _numbers(calls: "dict[str, tuple[int, int]] | dict[str, tuple[int, int | None]]") -> set[int]:
    column = 0 if os.uname().machine == "x86_64" else 1
    return {number for pair in calls.values() if (number := pair[column]) is not None}


FUTEX_CALLS = _numbers(_FUTEX)
_SELECT_CALLS = _numbers(_SELECTS)
_REASONS = {
    **dict.fromkeys(FUTEX_CALLS | _numbers(_OTHER_LOCKS), "lock"),
    **dict.fromkeys(_numbers(_TIMERS), "sleep"),
    **dict.fromkeys([*_numbers(_NEITHER), _OUTSIDE_ANY_CALL, UNKNOWN_CALL], "other"),
}


def reason_of(call: int, first_argument: int, gil: range) -> str:
    if call in FUTEX_CALLS and first_argument in gil:
        return "gil"
    if call in _SELECT_CALLS and not first_argument:
        return "sleep"
    return _REASONS.get(call, "io")
