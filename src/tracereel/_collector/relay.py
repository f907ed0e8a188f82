"""Making a signal to `tracereel record` reach the program exactly once.

A signal sent to this process alone must be passed on. One sent to the whole process group, as
Ctrl-C is, has reached the program already. The two look the same from here, so a witness in the
same group, which does nothing but block signals, is asked whether it got the signal too.
"""

import os
import select
import signal
from contextlib import suppress
from typing import NoReturn

_NAMED = ("HUP", "INT", "QUIT", "ABRT", "TERM", "USR1", "USR2", "ALRM", "WINCH", "PWR")
_RELAYED = (
    *(signal.Signals[f"SIG{name}"] for name in _NAMED),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)
_WITNESS_WAIT_SECONDS = 0.02


class SignalRelay:
    def __init__(self) -> None:
        """Holds signals back until `start`. A program's mask must be set to `old_mask`."""
        # One that is ignored, as under nohup, stays so for the program.
        self._signals = [n for n in _RELAYED if signal.getsignal(n) != signal.SIG_IGN]
        self.wake_up, writer = os.pipe()
        os.set_blocking(self.wake_up, False)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (*self._signals, signal.SIGCHLD):
            signal.signal(number, lambda number, frame: None)
        self.old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)

    def start(self, program: int) -> None:
        self._program = program
        questions, self._ask = os.pipe()
        self._answers, answer = os.pipe()
        self._witness = _start_witness(questions, answer)
        os.close(questions)
        os.close(answer)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.old_mask)

    def pass_on_signals(self) -> None:
        with suppress(BlockingIOError):
            for number in os.read(self.wake_up, 4096):
                if number in self._signals and not self._group_got(number):
                    os.kill(self._program, number)

    def wait(self) -> None:
        select.select([self.wake_up], [], [], 1)

    def close(self) -> None:
        self._signals = []
        os.kill(self._witness, signal.SIGKILL)
        os.waitpid(self._witness, 0)

    def _group_got(self, number: int) -> bool:
        try:
            os.write(self._ask, bytes([number]))
            got = os.read(self._answers, 1) == b"y"
            return got and os.getpgid(self._program) == os.getpgrp()
        except OSError:
            return False


def _start_witness(questions: int, answer: int) -> int:
    import warnings

    with warnings.catch_warnings():
        # Our threads are idle, and the child takes none of their locks.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork() or _witness(questions, answer)


def _witness(questions: int, answer: int) -> NoReturn:
    try:
        low, high = sorted((questions, answer))
        for start, end in ((0, low), (low + 1, high), (high + 1, os.sysconf("SC_OPEN_MAX"))):
            if start < end:
                os.closerange(start, end)
        while question := os.read(questions, 1):
            got = signal.sigtimedwait(question, _WITNESS_WAIT_SECONDS)
            os.write(answer, b"y" if got else b"n")
    finally:
        os._exit(0)
