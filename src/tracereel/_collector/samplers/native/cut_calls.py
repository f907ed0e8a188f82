"""Finishing a system call that a stop has cut short.

A stop acts on a call as a signal does: a large write to a pipe returns with only a part written.
Programs should allow for that, but `print` under `python -u` does not. So the thread is made to do
the rest, and then sees the result that it would have had.
"""

import errno
import os
import signal
import socket
import stat
import struct
import threading
import time
from collections.abc import Callable

from tracereel._collector import procfs
from tracereel._collector.samplers.native._ptrace import Tracer, read_memory
from tracereel._collector.samplers.native.registers import ARGUMENTS, CALL, NO_CALL, RAX, RIP

_READ, _WRITE, _WRITEV, _SENDFILE, _SENDTO, _RECVFROM, _SENDMSG = 0, 1, 20, 40, 44, 45, 46
_GETRANDOM, _COPY_FILE_RANGE = 318, 326
#: For the calls that keep their own positions, the argument that is the number of bytes.
_COUNT_ARGUMENT = {_SENDFILE: 3, _COPY_FILE_RANGE: 4}
# /dev/zero, /dev/random and /dev/urandom, which fill any buffer.
_ENDLESS_DEVICES = {os.makedev(1, minor) for minor in (5, 8, 9)}
_STREAM_PROTOCOLS = (b"TCP", b"MPTCP", b"UNIX-STREAM")
_MOST_BYTES = 0x7FFFF000  # No call moves more.
_VECTOR_ENTRY, _MESSAGE_VECTOR = struct.Struct("QQ"), struct.Struct("16xQQ")
_MOST_VECTOR_ENTRIES = 1024

_CALL_INSTRUCTION = b"\x0f\x05"
_AT_CALL = signal.SIGTRAP | 0x80
# EINTR, and the kernel's own numbers for repeating a call.
_INTERRUPTED = {2**64 - number for number in (errno.EINTR, 512, 513, 514, 516)}
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH)
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.00002, 0.02

#: A call's number and its arguments.
_Call = tuple[int, ...]
#: From the number of bytes that have been moved, the next call to make. None if there is none.
_Rest = Callable[[int], _Call | None]


def finish_cut_call(tracer: Tracer, tid: int, proc_id: int, closing: threading.Event) -> None:
    """Lets the thread go. If `closing` is set meanwhile, the call ends short after all."""
    original = tracer.registers
    done = original[RAX]
    rest = _rest_of(tid, proc_id, original[CALL], [original[at] for at in ARGUMENTS])
    address = original[RIP] - len(_CALL_INSTRUCTION)
    if not rest or read_memory(tid, address, len(_CALL_INSTRUCTION)) != _CALL_INSTRUCTION:
        tracer.let_go()
        return
    try:
        while (call := rest(done)) and _may_go_on(tracer.status, proc_id) and not closing.is_set():
            registers = list(original)
            registers[RIP], registers[CALL] = address, NO_CALL
            for at, value in zip((RAX, *ARGUMENTS), call, strict=False):
                registers[at] = value
            tracer.set_registers(registers)
            _run_until_stopped(tracer, closing)
            if tracer.status != _AT_CALL:  # A signal came first.
                continue
            _run_until_stopped(tracer, closing)
            result = tracer.registers[RAX]
            if 0 < result <= _MOST_BYTES:
                done += result
            elif result not in _INTERRUPTED:
                break
    finally:
        original[RAX] = done
        tracer.set_registers(original)
        tracer.let_go()


def _run_until_stopped(tracer: Tracer, closing: threading.Event) -> None:
    tracer.run_to_next_call()
    began = time.monotonic()
    while not tracer.has_stopped():
        if closing.is_set():
            tracer.interrupt()
        waited = time.monotonic() - began
        time.sleep(min(_SHORTEST_POLL_SECONDS + waited / 16, _LONGEST_POLL_SECONDS))


def _may_go_on(status: int, proc_id: int) -> bool:
    """Not if it stopped for a signal that would have cut the call short anyway."""
    if status == _AT_CALL or status > 0xFF:
        return status & 0x7F == signal.SIGTRAP  # Else the whole process is being stopped.
    # A signal that is ignored wakes only a traced thread.
    lines = procfs.read(proc_id, "status")
    is_ignored, is_caught = (
        any(mask >> (status - 1) & 1 for mask in procfs.field(lines, name, 16))
        for name in (b"SigIgn", b"SigCgt")
    )
    return is_ignored or (status in _IGNORED_BY_DEFAULT and not is_caught)


def _rest_of(tid: int, proc_id: int, number: int, arguments: list[int]) -> _Rest | None:
    """None if the call may well have ended there by itself."""
    descriptor, address, size, flags = arguments[:4]
    if number == _GETRANDOM:
        return _over([(arguments[0], arguments[1])], lambda *piece: (number, *piece))
    descriptor &= 0xFFFFFFFF
    path = f"/proc/{proc_id}/fd/{descriptor}"
    try:
        file = os.stat(path)
        is_socket = stat.S_ISSOCK(file.st_mode)
        protocol = os.getxattr(path, "system.sockprotoname") if number == _RECVFROM else b""
    except OSError:
        return None
    modes = procfs.field(procfs.read(proc_id, f"fdinfo/{descriptor}"), b"flags", 8)
    flags = {_SENDTO: flags, _RECVFROM: flags, _SENDMSG: size}.get(number, 0) & 0xFFFFFFFF
    if not modes or modes[0] & os.O_NONBLOCK or flags & (socket.MSG_DONTWAIT | socket.MSG_PEEK):
        return None
    if number in _COUNT_ARGUMENT:
        at = _COUNT_ARGUMENT[number]
        # From anything but a file, they would wait for more input.
        if not os.path.isfile(f"/proc/{proc_id}/fd/{arguments[1 if number == _SENDFILE else 0]}"):
            return None
        return _over([(0, arguments[at])], lambda _, left: (number, *arguments[:at], left))
    if number in (_READ, _RECVFROM):
        is_endless = stat.S_ISCHR(file.st_mode) and file.st_rdev in _ENDLESS_DEVICES
        if not is_endless and not protocol.startswith(_STREAM_PROTOCOLS):
            return None
        return _over([(address, size)], lambda *piece: (number, descriptor, *piece, flags, 0, 0))
    pieces = _pieces_to_write(tid, number, address, size)
    if is_socket:  # A broken connection ends the whole call early, without a signal.
        flags |= socket.MSG_NOSIGNAL
        return _over(pieces, lambda *piece: (_SENDTO, descriptor, *piece, flags, 0, 0))
    if stat.S_ISFIFO(file.st_mode) or stat.S_ISCHR(file.st_mode):
        return _over(pieces, lambda *piece: (_WRITE, descriptor, *piece))
    return None


def _pieces_to_write(tid: int, number: int, address: int, size: int) -> list[tuple[int, int]]:
    if number == _SENDMSG:
        header = read_memory(tid, address, _MESSAGE_VECTOR.size)
        address, size = _MESSAGE_VECTOR.unpack(header.ljust(_MESSAGE_VECTOR.size, b"\0"))
    elif number != _WRITEV:
        return [(address, size)]
    wanted = min(size, _MOST_VECTOR_ENTRIES) * _VECTOR_ENTRY.size
    vector = read_memory(tid, address, wanted)
    return list(_VECTOR_ENTRY.iter_unpack(vector)) if len(vector) == wanted else []


def _over(pieces: list[tuple[int, int]], call_for: Callable[[int, int], _Call]) -> _Rest:
    """`pieces` are the addresses and sizes of the call's buffers."""

    def rest(done: int) -> _Call | None:
        allowed = _MOST_BYTES - done
        for address, size in pieces:
            if done < size and allowed > 0:
                return call_for(address + done, min(size - done, allowed))
            done -= size
        return None

    return rest
