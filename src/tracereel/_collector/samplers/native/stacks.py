"""Getting the native stacks of one process's threads."""

import functools
import struct
import threading
import time
from typing import NamedTuple

from tracereel._collector._pool import Pool
from tracereel._collector.samplers.native import refusals, registers
from tracereel._collector.samplers.native._ptrace import Copier, PythonLayout, Tracer
from tracereel._collector.samplers.native.address_space import AddressSpace, Libraries
from tracereel._collector.samplers.native.cut_calls import finish_cut_call
from tracereel._collector.samplers.native.frame_rules import RIP, RSP
from tracereel._collector.samplers.native.interleaving import (
    Interleaver,
    PythonFrames,
    native_frame,
)
from tracereel._collector.samplers.native.resolver import Resolver
from tracereel._collector.samplers.native.stoppers import Stoppers
from tracereel._collector.samplers.native.tasks import Task
from tracereel._collector.samplers.native.unwinding import StackCopy, unwind
from tracereel._collector.samplers.stacks._reading import Interpreter
from tracereel._collector.samplers.stacks.code import Instructions, Torn
from tracereel._collector.samplers.stacks.thread import SampledThread
from tracereel._collector.samplers.stacks.timeline import LateStack, Stack

#: For a thread without Python frames, if nothing else is known. Its time must still count.
_UNKNOWN: Stack = (native_frame("(native code)"),)
_WORD = struct.Struct("Q")
_RESTART_SYSCALL = 219
# A stop may fail just once, as when another profiler has the thread for a moment.
_FAILURES_TO_TELL = 3
_RETRY_NS = 500_000_000


class Helpers:
    """What all processes share."""

    def __init__(self) -> None:
        self.stoppers, self.resolver, self.libraries = Stoppers(), Resolver(), Libraries()
        #: For the sampler's own thread.
        self.copier = Copier()
        #: What the system did not allow, as a warning.
        self.refusal = ""


class _Wait(NamedTuple):
    """A blocked thread's last stack, and how to tell that another is the same."""

    place: object
    stack: LateStack
    #: Filled in once it is unwound: where its return addresses lie, and what they are.
    returns: dict[int, bytes]

    def is_repeated_in(self, place: object, copy: StackCopy) -> bool:
        if place != self.place or not self.stack.is_ready:
            return False
        return all(copy.bytes_at(slot, len(word)) == word for slot, word in self.returns.items())


class NativeStacks:
    def __init__(
        self, pid: int, proc_id: int, pool: Pool, interpreter: Interpreter, helpers: Helpers
    ) -> None:
        self._interpreter, self._helpers = interpreter, helpers
        self._layout = PythonLayout(pool)
        self._space = AddressSpace(pid, proc_id, helpers.libraries)
        self._interleaver = Interleaver(self._space, interpreter.layout["code_class"])
        # The sampler's own cannot be used from other threads.
        self._instructions, self._instructions_lock = Instructions(interpreter), threading.Lock()
        self._waits: dict[Task, _Wait] = {}

    def forget(self, task: Task) -> None:
        self._waits.pop(task, None)

    def of_running(self, task: Task, thread: SampledThread) -> LateStack:
        """A thread that has not stopped yet has not moved either, so one stop may serve again."""
        if stopping := task.stopping:
            return stopping
        stack = LateStack(thread.stack or _UNKNOWN)
        if self._helpers.resolver.is_overloaded or time.monotonic_ns() < task.retry_ns:
            stack.is_ready = True
        else:
            task.stopping = stack
            self._helpers.stoppers.add(functools.partial(self._stop, task, thread, stack))
        return stack

    def of_blocked(self, task: Task, thread: SampledThread, waits_for_gil: bool) -> LateStack:
        raw, copier = thread.raw, self._helpers.copier
        stack = LateStack(thread.stack or _UNKNOWN)
        if not raw.program_counter or self._helpers.resolver.is_overloaded:
            stack.is_ready = True
            return stack
        copier.copy_blocked(task.tid, self._layout, raw.address, raw.stack_pointer, task.stack_size)
        if copier.is_torn or len(copier.python_frames()) != len(thread.instructions):
            stack.is_ready = True  # It has moved on.
            return stack
        copy = _stack_copy(copier, {RSP: raw.stack_pointer, RIP: raw.program_counter})
        place = copy.registers, thread.stack, waits_for_gil
        if (last := self._waits.get(task)) and last.is_repeated_in(place, copy):
            return last.stack
        wait = self._waits[task] = _Wait(place, stack, {})
        python = _python_frames(thread, copier)
        self._resolve_later(task, stack, copy, python, waits_for_gil, wait.returns)
        return stack

    def _stop(self, task: Task, thread: SampledThread, stack: LateStack, tracer: Tracer) -> None:
        """On a stopper's thread."""
        is_handed_on = False
        try:
            tracer.stop_and_copy(task.tid, self._layout, thread.raw.address, task.stack_size)
            task.failures = 0
            if tracer.blocking_call not in (-1, _RESTART_SYSCALL):
                thread.raw.interrupted_call = tracer.blocking_call
            try:
                is_handed_on = self._hand_on(task, thread, stack, tracer)
            finally:
                if tracer.is_attached:
                    finish_cut_call(tracer, task.tid, task.proc_id, self._helpers.stoppers.closing)
        except ProcessLookupError:
            pass
        except OSError as error:
            self._note_failure(task, error)
        finally:
            task.stopping = None
            if not is_handed_on:
                stack.is_ready = True

    def _hand_on(self, task: Task, thread: SampledThread, stack: LateStack, tracer: Tracer) -> bool:
        """False if the sample had better keep the Python frames that the sampler found."""
        # The time that it ran must not go to the line at which it has begun to wait since.
        if tracer.is_torn or (tracer.blocking_call >= 0 and thread.raw.address):
            return False
        stopped = task.when_stopped = task.when_stopped or SampledThread(0, 0)
        # Other code may have had the same addresses, but then the sampler has seen it too.
        found = tracer.python_frames(), stack.frames
        if found != task.found_when_stopped:
            task.found_when_stopped = found if self._adopt(stopped, found[0]) else None
            if not task.found_when_stopped:
                return False
        if stopped.instructions and not stopped.stack:  # All its code is hidden.
            return False
        copy = _stack_copy(tracer, registers.by_dwarf_number(tracer.registers))
        self._resolve_later(task, stack, copy, _python_frames(stopped, tracer), False, None)
        return True

    def _adopt(self, stopped: SampledThread, frames: list[tuple[int, int, int, int]]) -> bool:
        if not self._interpreter.adopt_frames(stopped.raw, frames):
            return False
        try:
            with self._instructions_lock:
                self._instructions.forget_if_too_many()
                stopped.update_stack(self._instructions)
        except Torn:
            return False
        return True

    def _note_failure(self, task: Task, error: OSError) -> None:
        task.failures += 1
        if task.failures >= _FAILURES_TO_TELL:
            task.retry_ns = time.monotonic_ns() + _RETRY_NS
            if not self._helpers.refusal:
                pid = self._space.pid
                self._helpers.refusal = refusals.explain_unstoppable(error, pid, task.proc_id)

    def _resolve_later(
        self,
        task: Task,
        stack: LateStack,
        copy: StackCopy,
        python: PythonFrames,
        waits_for_gil: bool,
        returns: dict[int, bytes] | None,
    ) -> None:
        def resolve() -> None:
            found, sp = unwind(self._space, copy, returns is not None), copy.registers[RSP]
            if found.is_whole and not python.evaluations:
                task.note_stack_size(found.bases[-1] - sp)
                task.is_probes |= self._interleaver.is_probes_thread(found)
            if not task.has_library_code and not python.evaluations:
                task.has_library_code = self._interleaver.has_library_code(found)
            if returns is not None:
                slots = (base - _WORD.size for base in found.bases)
                returns.update({slot: copy.bytes_at(slot, _WORD.size) for slot in slots})
            if found.locations or python.frames:
                stack.frames = self._interleaver.merge(found, sp, python, waits_for_gil)
            stack.is_ready = True

        if python.evaluations:
            task.expect_stack_size(len(copy.pieces[0][1]))
        self._space.expect(copy.registers[RIP])
        self._helpers.resolver.add(resolve, copy.size)


def _stack_copy(copier: Copier, known: dict[int, int]) -> StackCopy:
    evaluations = copier.evaluations()
    last_address = evaluations[-1][0] if evaluations else 0
    return StackCopy(time.monotonic_ns(), known, copier.stack(), last_address)


def _python_frames(thread: SampledThread, copier: Copier) -> PythonFrames:
    frames = [instruction.frame for instruction in reversed(thread.instructions)]
    return PythonFrames(frames, copier.evaluations(), thread.stack[:1] if thread.raw.is_cut else ())
