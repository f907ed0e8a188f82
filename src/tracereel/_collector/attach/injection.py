"""Making another process run some Python on a new thread. detour.h says how."""

import os
import signal
import struct
import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

from tracereel._collector import procfs
from tracereel._collector.attach import _detour
from tracereel._collector.attach.safe_points import SafePoints
from tracereel._collector.helper_processes import PROBE_THREAD_NAME
from tracereel._collector.outside.libraries import Library
from tracereel._collector.outside.target import Target, first_address
from tracereel._collector.outside.versions import Runtime
from tracereel._collector.samplers.native._ptrace import Tracer
from tracereel._collector.samplers.native.cut_calls import finish_cut_call
from tracereel._collector.samplers.native.registers import CALL, NO_CALL, RAX, RIP, RSP
from tracereel._collector.signal_mask import signals_blocked
from tracereel._probe.library_folders import PACKAGE_FOLDER

# In the order of the table in detour.h.
_C_FUNCTIONS = (
    *("__errno_location", "pthread_create", "pthread_detach", "pthread_tryjoin_np", "usleep"),
)
_PYTHON_FUNCTIONS = (
    *("Py_IsInitialized", "PyGILState_Ensure", "PyImport_GetModuleDict", "PyDict_GetItemString"),
    *("PyObject_CallMethod", "PyGC_Disable", "PyGC_Enable", "Py_CompileString", "PyDict_New"),
    *("PyEval_EvalCode", "Py_DecRef", "PyErr_Clear", "PyGILState_Release"),
)
_TABLE = struct.Struct("23Q16s")
_PUSHED = struct.Struct("3Q")
# x87, SSE, AVX, AVX-512 and APX: all that the C library may change.
_SAVED_STATE = 0x800E7
# All but the three that C libraries send to every thread, as for `setuid`.
_BLOCKED_SIGNALS = 2**64 - 1 - (0b111 << 31)
# The probe and the sampler leave out all code in the package's folder.
_FILE_NAME = os.fsencode(os.path.join(PACKAGE_FOLDER, "<attach>")) + b"\0"
_RED_ZONE, _WORD, _CALL_INSTRUCTION_BYTES = 128, 8, 2
_RESTART_SYSCALL = 219
# The kernel's own error numbers: make the call again, or else go on with `restart_syscall`.
_CALL_AGAIN = {2**64 - number for number in (512, 513, 514)}
_GO_ON = 2**64 - 516
_STOPPED_BY_US = signal.SIGTRAP | 128 << 8
_MOST_STOPS_AT_ONCE = 20
_LONGEST_WAIT_SECONDS, _EAGER_SECONDS, _POLL_SECONDS = 0.5, 0.0002, 0.0001


class CannotInject(Exception):
    """Its text says why, and the cause will last."""


class _Code(NamedTuple):
    address: int
    data: bytes


class Injector:
    def __init__(self, target: Target, source: str) -> None:
        if b"shstk" in _shadow_stack_features(target.proc_id):
            raise CannotInject("it has a shadow stack, which forbids sending a thread on a detour")
        libraries = list(target.libraries())
        self._target = target
        self._safe_points = SafePoints(target, libraries)
        self._code = _place(_assemble(libraries, target.runtime, source), libraries)

    def try_once(self, inner_tids: list[int]) -> bool:
        """False if none of these threads was at a safe point. OSError if ptrace is refused."""
        proc_id = self._safe_points.likeliest_thread(inner_tids)
        tid = procfs.pid_of(proc_id) if proc_id else None
        if not proc_id or not tid:
            return False
        # Only a tracer's own end lets go of a thread that has died, or that will not stop.
        result = Future[bool]()
        tracer = threading.Thread(target=self._trace, args=(tid, proc_id, result), daemon=True)
        with signals_blocked():  # Ctrl-Z would keep the thread stopped.
            tracer.start()
            return result.result()

    def _trace(self, tid: int, proc_id: int, result: Future[bool]) -> None:
        """A running thread may be inside the C library at most stops, so it gets several."""
        tracer, has_worked = Tracer(), False
        try:
            for _ in range(_MOST_STOPS_AT_ONCE):
                blocked_before = _blocked_signals(proc_id)
                if not _stop(tracer, tid):
                    break
                if self._is_safe(tracer, proc_id, blocked_before):
                    has_worked = self._send_on_detour(tracer)
                elif tracer.may_have_cut_a_call():
                    result.set_result(False)
                    finish_cut_call(tracer, tid, proc_id, threading.Event())
                    return
                was_running = tracer.registers[CALL] == NO_CALL
                tracer.let_go()
                if has_worked or not was_running:
                    break
                time.sleep(_POLL_SECONDS)
        except ProcessLookupError:
            pass  # The thread has ended.
        except Exception as error:
            is_ending = isinstance(error, PermissionError) and not procfs.status_if_alive(proc_id)
            if not result.done() and not is_ending:
                result.set_exception(error)
        if not result.done():
            result.set_result(has_worked)

    def _is_safe(self, tracer: Tracer, proc_id: int, blocked_before: list[int]) -> bool:
        return (
            tracer.status == _STOPPED_BY_US
            and self._safe_points.is_safe(tracer.registers, proc_id)
            # A signal's handler may have interrupted anything, and it runs with another mask.
            and _blocked_signals(proc_id) == blocked_before
            and os.path.exists(f"/proc/{self._target.proc_id}/task/{proc_id}")
            and self._target.runs_the_same_program()
        )

    def _send_on_detour(self, tracer: Tracer) -> bool:
        """The program notices none of the steps before its registers are set."""
        registers, repeated = tracer.registers, 0
        # What the kernel would do for an interrupted call, were the thread to go on from here.
        if registers[CALL] != NO_CALL and registers[RAX] in (*_CALL_AGAIN, _GO_ON):
            repeated = _CALL_INSTRUCTION_BYTES
            registers[RAX] = _RESTART_SYSCALL if registers[RAX] == _GO_ON else registers[CALL]
        pushed = _PUSHED.pack(tracer.signal_mask, repeated, registers[RIP] - repeated)
        registers[RSP] -= _RED_ZONE + len(pushed)
        registers[RIP], registers[CALL] = self._code.address, NO_CALL
        if not tracer.write(*self._code) or not tracer.write(registers[RSP], pushed):
            return False
        tracer.set_registers(registers)
        tracer.signal_mask = _BLOCKED_SIGNALS  # So that the detour sees those that are pending.
        return True


def is_supported() -> bool:
    return bool(_detour.CODE)


def _stop(tracer: Tracer, tid: int) -> bool:
    """A thread stops only once it has a CPU, and has left any wait that cannot be interrupted."""
    tracer.seize(tid)
    tracer.interrupt()
    began = time.monotonic()
    while not tracer.has_stopped():
        waited = time.monotonic() - began
        if waited > _LONGEST_WAIT_SECONDS:
            return False
        if waited > _EAGER_SECONDS:
            time.sleep(_POLL_SECONDS)
    return True


def _assemble(libraries: list[Library], runtime: Runtime, source: str) -> bytes:
    c_libraries = [library for library in libraries if library.is_c_library]
    addresses = {name: first_address(name, c_libraries) for name in _C_FUNCTIONS}
    addresses |= {name: first_address(name, libraries) for name in _PYTHON_FUNCTIONS}
    if missing := [name for name, address in addresses.items() if not address]:
        raise CannotInject(f"none of its libraries exports {missing[0]}")
    settings = _SAVED_STATE if _detour.HAS_XSAVE else 0, _BLOCKED_SIGNALS, len(_FILE_NAME)
    gil = runtime.switch_interval, runtime.switch_number
    table = _TABLE.pack(*addresses.values(), *gil, *settings, PROBE_THREAD_NAME.encode())
    data = _detour.CODE + table + _FILE_NAME + source.encode()
    return data + bytes(_WORD - len(data) % _WORD)


def _place(data: bytes, libraries: list[Library]) -> _Code:
    """Python's and C's own libraries come first, since they are certain not to be unloaded."""
    for library in sorted(
        libraries, key=lambda lib: not (lib.is_c_library or "python" in lib.name)
    ):
        if len(padding := library.padding_after_code()) >= len(data):
            return _Code(padding.stop - len(data), data)
    raise CannotInject("none of its libraries has room for the code that starts the probe")


def _blocked_signals(proc_id: int) -> list[int]:
    return procfs.field(procfs.read(proc_id, "status"), b"SigBlk", 16)


def _shadow_stack_features(proc_id: int) -> bytes:
    lines = procfs.read(proc_id, "status") or b""
    return lines.partition(b"\nx86_Thread_features:")[2].partition(b"\n")[0]
