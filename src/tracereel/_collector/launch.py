"""Running a program as the collector's child, for `tracereel record`."""

import os
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import tracereel._probe
from tracereel._collector.recorder import Recorder
from tracereel._collector.relay import SignalRelay
from tracereel._probe.attachment import SESSION_VARIABLE

_BOOT_FOLDER = os.path.join(os.path.dirname(tracereel._probe.__file__), "boot")


class Program:
    """A running program. Signals meant for it reach it, and it alone holds stdin and stdout."""

    def __init__(self, arguments: Sequence[str], session_folder: str) -> None:
        environment = dict(os.environ)
        inherited = environment.get("PYTHONPATH")
        environment["PYTHONPATH"] = _BOOT_FOLDER + (
            "" if inherited is None else os.pathsep + inherited
        )
        environment[SESSION_VARIABLE] = session_folder
        #: As `subprocess` gives it: negative for death by a signal.
        self.returncode: int | None = None
        self.relay = SignalRelay()
        self.pid = os.posix_spawn(
            sys.executable,
            [sys.executable, *arguments],
            environment,
            setsigmask=self.relay.old_mask,
        )
        self.relay.start(self.pid)
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (sys.stdin, sys.stdout):
            if stream:
                os.dup2(null, stream.fileno())

    def has_ended(self) -> bool:
        self.relay.pass_on_signals()
        if self.returncode is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                self.returncode = os.waitstatus_to_exitcode(status)
        return self.returncode is not None

    def wait(self) -> int:
        while not self.has_ended():
            self.relay.wait()
        self.relay.close()
        assert self.returncode is not None
        return self.returncode


def record_program(
    recorder: Recorder, arguments: Sequence[str], warn: Callable[[str], None]
) -> tuple[int, dict[str, Any] | None]:
    """The program's return code, and how it ended: None if the file could not be finished."""
    program = Program(arguments, recorder.session.folder)
    ending: dict[str, Any] = {}

    def describe_ending() -> dict[str, Any]:
        code = program.returncode or 0
        pool = recorder.collector.pool_of(program.pid)
        # After a KeyboardInterrupt, Python shuts down in order and then dies by SIGINT.
        in_order = (not pool or pool.is_leaving_in_order) and (code >= 0 or code == -signal.SIGINT)
        how = f"exit status {code}" if code >= 0 else f"killed by {_signal_name(-code)}"
        if code >= 0 and not in_order:
            how += ", without Python's shutdown"
        ending.update(clean=in_order, how=how)
        return ending

    failure = recorder.record([program.relay.wake_up], program.has_ended, describe_ending)
    if failure:
        recorder.session.mark_told()
        warn(failure)
    recorder.close()
    return program.wait(), None if failure else ending


def run_untraced(arguments: Sequence[str]) -> NoReturn:
    os.execv(sys.executable, [sys.executable, *arguments])


def end_as(returncode: int) -> NoReturn:
    """End as the program ended. The file is closed, so no time is spent on shutting down."""
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would replace the program's.
        with suppress(OSError):
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
        signal.raise_signal(-returncode)
    os._exit(returncode if returncode >= 0 else 128 - returncode)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
