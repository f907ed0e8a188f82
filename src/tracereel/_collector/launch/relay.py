"""Standing between the program and its parent, as if `tracereel record` were not there.

A signal for this process reaches the program exactly once, and one from the program goes on to our
parent. When the program stops, so do we, since a shell watches its own child alone. Only a stop and
a SIGCONT within moments of each other may be repeated, so that the later one holds.
"""

import os
import signal
import struct
import time
from contextlib import suppress

from tracereel._collector import _system, descriptors, procfs
from tracereel._collector.launch.witness import Witness

_RELAYED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_OPPOSITES: dict[int, int] = {signal.SIGTSTP: signal.SIGCONT, signal.SIGCONT: signal.SIGTSTP}
_ASKING_TO_END = {signal.SIGINT, signal.SIGTERM}
_LONGEST_SHUTDOWN_NS = 60 * 10**9
_FROM_KERNEL = -1
_CAUGHT = struct.Struct("ii")
_PIPE_BYTES = 65536


class SignalRelay:
    def __init__(self) -> None:
        """Holds signals back until `start`. A program's mask must be set to `old_mask`."""
        self.wake_up, self._writer = os.pipe()
        os.set_blocking(self.wake_up, False)
        os.set_blocking(self._writer, False)
        # One that is ignored, as under nohup, must still be when the program inherits it.
        self._ignored = {n for n in _RELAYED if signal.getsignal(n) == signal.SIG_IGN}
        _system.catch_signals([*_RELAYED - self._ignored, signal.SIGCHLD], self._writer)
        self.old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)
        #: SIGCONT or SIGTSTP, if the next of that kind must be passed on whoever else got it.
        self._debts: set[int] = set()
        #: When the program was first asked to end, unless it then ran on for long.
        self.asked_to_end_ns: int | None = None

    def start(self, program: int) -> None:
        self._program = program
        # The program may set a handler of its own.
        _system.catch_signals(self._ignored, self._writer)
        self.witness = Witness(program)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _RELAYED)

    def pass_on_signals(self) -> None:
        """Only those caught so far, or a stream of signals would leave no time for recording."""
        old_debts, self._debts = self._debts, set()
        with suppress(BlockingIOError):
            self._pass_on_caught(old_debts)
        # What is owed may have come while the witness was being asked, but no later.
        if not descriptors.is_readable(self.wake_up):
            self._debts.clear()

    def may_have_caught_continue(self) -> bool:
        """Whether a stop that was passed on may be undone by a signal that waits its turn."""
        return signal.SIGCONT in self._debts

    def stop_with_program(self, number: int) -> None:
        """Stop by the signal that stopped the program, until either of us is continued."""
        self.witness.watch_program(True)
        if number in _STOPPING:
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        _system.catch_signals(_STOPPING, self._writer)
        self.witness.watch_program(False)

    def was_just_asked_to_end(self) -> bool:
        asked_ns = self.asked_to_end_ns
        return asked_ns is not None and time.monotonic_ns() - asked_ns < _LONGEST_SHUTDOWN_NS

    def close(self) -> None:
        self.witness.close()
        for number in _STOPPING:
            signal.signal(number, signal.SIG_IGN if number in self._ignored else signal.SIG_DFL)

    def _pass_on_caught(self, old_debts: set[int]) -> None:
        # One wait gives all these signals time to reach the witness, so its no is final.
        not_for_group: set[int] = set()
        for number, sender in _CAUGHT.iter_unpack(os.read(self.wake_up, _PIPE_BYTES)):
            # Our own writes raise SIGPIPE and SIGXFSZ, and our own CPU time SIGXCPU.
            is_ours = sender in (os.getpid(), self.witness.pid)
            is_ours |= number == signal.SIGXCPU and sender == _FROM_KERNEL
            if number == signal.SIGCHLD or is_ours:
                continue
            if number in _ASKING_TO_END and not self.was_just_asked_to_end():
                self.asked_to_end_ns = time.monotonic_ns()
            has_waited = bool(not_for_group)
            if number not in not_for_group and not self.witness.got(number, not has_waited):
                not_for_group.add(number)
            group_got_it = number not in not_for_group
            if sender != self._program:
                self._pass_to_program(number, group_got_it, old_debts)
            elif not group_got_it:
                self._pass_to_parent(number)

    def _pass_to_program(self, number: int, group_got_it: bool, old_debts: set[int]) -> None:
        """A stop and a SIGCONT each make the witness forget the other.

        The earlier one is then passed on late, and undoes the later one, which is therefore owed.
        """
        kind = signal.SIGTSTP if number in _STOPPING else number
        is_owed = kind in self._debts | old_debts
        self._debts.discard(kind)
        old_debts.discard(kind)
        if is_owed or not group_got_it or os.getpgid(self._program) != os.getpgrp():
            if kind in _OPPOSITES:
                self._debts.add(_OPPOSITES[kind])
            with suppress(PermissionError):  # It has become another user, as sudo does.
                os.kill(self._program, number)

    def _pass_to_parent(self, number: int) -> None:
        """Signal our parent, if it expects that. Else it would be killed or stopped in our stead.

        A container's first process has no parent, and but for us the program would be that process.
        """
        target = self._program if os.getpid() == 1 else os.getppid()
        if target and procfs.expects_signal(procfs.proc_id_of(target), number):
            with suppress(OSError):
                os.kill(target, number)
