"""A process in the launcher's group that does nothing but block signals.

A signal to the launcher alone looks the same as one to its whole group, so the witness is asked
whether it got the signal too. It also wakes a stopped launcher when the program runs again.
"""

import os
import signal
import time
import warnings
from contextlib import suppress
from typing import NoReturn

from tracereel._collector import descriptors, procfs

_WAIT_SECONDS = 0.02
# A question is a signal's number, which may have the flag, or one of the other two.
_AT_ONCE, _WATCH_PROGRAM, _STOP_WATCHING = 128, 254, 255


class Witness:
    def __init__(self, program: int) -> None:
        """Fork the witness. The caller must have blocked the signals that it will ask about."""
        questions, self._questions = os.pipe()
        self._answers, answer = os.pipe()
        proc_id = procfs.proc_id_of(program)
        with warnings.catch_warnings():
            # Our threads are idle, and the child takes none of their locks.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
        if not self.pid:
            _serve(questions, answer, proc_id)
        os.close(questions)
        os.close(answer)

    def got(self, number: int, may_be_on_its_way: bool) -> bool:
        """Whether it got this signal too, and so the whole group did."""
        try:
            self._send(number if may_be_on_its_way else number | _AT_ONCE)
            return os.read(self._answers, 1) == b"y"
        except OSError:
            return False

    def watch_program(self, is_on: bool) -> None:
        with suppress(OSError):
            self._send(_WATCH_PROGRAM if is_on else _STOP_WATCHING)

    def close(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def _send(self, question: int) -> None:
        if os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT):
            os.kill(self.pid, signal.SIGCONT)  # The group was stopped, and the launcher continued.
        os.write(self._questions, bytes([question]))


def _serve(questions: int, answer: int, program_proc_id: int | None) -> NoReturn:
    try:
        low, high = sorted((questions, answer))
        for start, end in ((0, low), (low + 1, high), (high + 1, os.sysconf("SC_OPEN_MAX"))):
            if start < end:
                os.closerange(start, end)
        launcher = os.getppid()
        while question := os.read(questions, 1):
            if question[0] == _WATCH_PROGRAM:
                _wake_with_program(questions, launcher, program_proc_id)
            elif question[0] != _STOP_WATCHING:
                seconds = 0 if question[0] & _AT_ONCE else _WAIT_SECONDS
                got = _await_signal(question[0] & ~_AT_ONCE, seconds)
                os.write(answer, b"y" if got and got.si_pid != launcher else b"n")
    finally:
        os._exit(0)


def _await_signal(number: int, seconds: float) -> "signal.struct_siginfo | None":
    """Given a timeout, `sigtimedwait` makes a signal up if the process is stopped past it."""
    deadline = time.monotonic() + seconds
    while True:
        is_last_look = time.monotonic() >= deadline
        if (got := signal.sigtimedwait([number], 0)) or is_last_look:
            return got
        time.sleep(0.001)


def _wake_with_program(questions: int, launcher: int, program_proc_id: int | None) -> None:
    """Continue the launcher when the program runs. Only that stopped parent would be told."""
    looks = 0
    while not descriptors.is_readable(questions, _WAIT_SECONDS):
        status = procfs.status(program_proc_id)
        looks = looks + 1 if status and not status.is_stopped else 0
        # A stopped thread that `--native` lets go of is runnable until it has stopped again.
        if looks > 1:
            os.kill(launcher, signal.SIGCONT)
