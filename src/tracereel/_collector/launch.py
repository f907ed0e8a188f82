"""Running a program as the collector's child, for `tracereel record`."""

import os
import resource
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from tracereel._collector.recorder import Recorder
from tracereel._collector.relay import SignalRelay
from tracereel._errors import FileError
from tracereel._model.files import allow_many_open_files
from tracereel._probe.environment import pass_on

# Python ignores these for itself, and a program would inherit that.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Program:
    """A running program. Signals meant for it reach it, and it alone holds stdin and stdout."""

    def __init__(self, command: Sequence[str], session_folder: str) -> None:
        environment = _own_environment()
        pass_on(environment, session_folder)
        #: As `subprocess` gives it: negative for death by a signal.
        self.returncode: int | None = None
        self.relay = SignalRelay()
        self.pid = os.posix_spawnp(
            command[0],
            list(command),
            environment,
            setsigmask=self.relay.old_mask,
            setsigdef=_IGNORED_BY_PYTHON,
        )
        self.relay.start(self.pid)
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (sys.__stdin__, sys.__stdout__):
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
    recorder: Recorder, command: Sequence[str], warn: Callable[[str], None]
) -> tuple[int, dict[str, Any] | None]:
    """The program's return code, and how it ended: None if the file could not be finished."""
    recorder.follow_switches(None)
    try:
        program = Program(command, recorder.session.folder)
    except OSError as error:
        recorder.discard()
        raise FileError(f"{command[0]}: cannot run it: {error.strerror}") from error
    allow_many_open_files()  # Two for each process. The program must not inherit this.
    recorder.collector.main_pid = program.pid
    ending: dict[str, Any] = {}

    def describe_ending() -> dict[str, Any]:
        code = program.returncode or 0
        # After a KeyboardInterrupt, Python shuts down in order and then dies by SIGINT.
        in_order = recorder.collector.main_left_in_order and (code >= 0 or code == -signal.SIGINT)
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


def run_untraced(command: Sequence[str]) -> NoReturn:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), _own_environment())


def end_as(returncode: int) -> NoReturn:
    """End as the program ended. The file is closed, so no time is spent on shutting down."""
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would replace the program's.
        with suppress(OSError):
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
        signal.raise_signal(-returncode)
    os._exit(returncode if returncode >= 0 else 128 - returncode)


def _own_environment() -> dict[str, str]:
    """As this process got it. In the C locale, Python sets LC_CTYPE while it starts."""
    environment = dict(os.environ)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = [os.fsdecode(v) for v in file.read().split(b"\0") if v.startswith(b"LC_CTYPE=")]
        environment.pop("LC_CTYPE", None)
        environment.update(entry.partition("=")[::2] for entry in given)
    return environment


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
