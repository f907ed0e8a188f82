"""Where a thread may be made to start another one.

`pthread_create` allocates memory and takes the loader's locks. So the thread must be inside neither
of these: it is in an ordinary wait, or it runs code that is not the C library's or an allocator's.
"""

import errno
import random
import time

from tracereel._collector import procfs
from tracereel._collector.outside.libraries import Library
from tracereel._collector.outside.target import Target
from tracereel._collector.samplers.native.registers import ARGUMENTS, CALL, NO_CALL, RAX, RIP

# Numbers of system calls on x86-64. The kernel goes on with these after a stop as if there had been
# none: read, poll, select, pause, nanosleep, accept, wait4, fcntl, flock, sigsuspend,
# restart_syscall, clock_nanosleep, waitid, pselect6, ppoll and accept4.
_UNDISTURBED = {0, 7, 23, 34, 35, 43, 61, 72, 73, 130, 219, 230, 247, 270, 271, 288}
# These may fail with EINTR, as they do after Ctrl-Z: connect, recvfrom, recvmsg, semop, msgrcv,
# sigtimedwait, semtimedop, epoll_wait, openat, epoll_pwait, io_uring_enter and epoll_pwait2.
_INTERRUPTIBLE = {42, 45, 47, 65, 70, 128, 220, 232, 257, 281, 426, 441}
_FUTEX, _FUTEX_COMMAND, _FUTEX_WAIT = 202, 0x7F, 0
_RECEIVING_FLAGS, _MSG_WAITALL = {45: 3, 47: 2}, 0x100
#: EINTR, and the kernel's own numbers for a call that was interrupted.
_INTERRUPTED = {2**64 - number for number in (errno.EINTR, 512, 513, 514, 516)}
# The C library's own locks are plain futexes too, but nobody waits this long for them.
_LONG_WAIT_SECONDS = 0.2
_BEST, _MAY_SEE_EINTR, _RUNNING = range(3)


class SafePoints:
    def __init__(self, target: Target, libraries: list[Library]) -> None:
        self._proc_id = target.proc_id
        self._ids = target.new_pool()[1]
        unsafe = [lib for lib in libraries if lib.is_c_library or lib.address_of("malloc")]
        self._unsafe = [segment for library in unsafe for segment in library.code()]
        self._unsafe += [range(m.start, m.end) for m in target.mappings if m.label == "[vdso]"]
        loaders = [library for library in libraries if library.name.startswith("ld-linux")]
        self._loader = [segment for library in loaders for segment in library.code()]
        #: For each thread that waits on a plain futex: how often it had run, and since when.
        self._futex_waits: dict[int, tuple[bytes | None, float]] = {}

    def likeliest_thread(self, inner_tids: list[int]) -> int | None:
        """The name in /proc of the one to stop, or None if none is worth it now."""
        ranked = []
        for proc_id in filter(None, map(self._ids.proc_id_of_thread, inner_tids)):
            rank = self._rank(proc_id)
            # While the main thread is stopped, its signals go to others, and do not end its wait.
            if rank is not None and proc_id == self._proc_id:
                rank = _RUNNING
            if rank == _BEST:
                return proc_id
            if rank is not None:
                ranked.append((rank, random.random(), proc_id))
        return min(ranked)[-1] if ranked else None

    def is_safe(self, registers: list[int], proc_id: int) -> bool:
        """For a thread that has been stopped."""
        address = registers[RIP]
        if registers[CALL] == NO_CALL or registers[RAX] not in _INTERRUPTED:
            return not any(address in segment for segment in self._unsafe)
        if any(address in segment for segment in self._loader):
            return False
        arguments = [registers[place] for place in ARGUMENTS]
        return self._rank_of_wait(registers[CALL], arguments, proc_id) is not None

    def _rank(self, proc_id: int) -> int | None:
        words = (procfs.read(self._proc_id, f"task/{proc_id}/syscall") or b"").split()
        if words == [b"running"]:
            self._futex_waits.pop(proc_id, None)
            return _RUNNING
        if len(words) < 1 + len(ARGUMENTS):
            return None
        turns = procfs.read(self._proc_id, f"task/{proc_id}/schedstat")
        if self._futex_waits.get(proc_id, (b"", 0))[0] != turns:
            self._futex_waits[proc_id] = turns, time.monotonic()
        return self._rank_of_wait(int(words[0]), [int(word, 16) for word in words[1:]], proc_id)

    def _rank_of_wait(self, call: int, arguments: list[int], proc_id: int) -> int | None:
        """None if it must not be disturbed, as a write must not, which a stop would cut short."""
        if call == _FUTEX:
            now = time.monotonic()
            is_long = now - self._futex_waits.get(proc_id, (b"", now))[1] >= _LONG_WAIT_SECONDS
            return _BEST if arguments[1] & _FUTEX_COMMAND != _FUTEX_WAIT or is_long else None
        if call in _RECEIVING_FLAGS and arguments[_RECEIVING_FLAGS[call]] & _MSG_WAITALL:
            return None
        return _BEST if call in _UNDISTURBED else _MAY_SEE_EINTR if call in _INTERRUPTIBLE else None
