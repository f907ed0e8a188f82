"""Running a program as the collector's child, for `tracereel record`."""

import math
import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import NoReturn

from tracereel._collector import descriptors
from tracereel._collector.launch.endings import Ending, describe_exit
from tracereel._collector.launch.recorder import Recorder
from tracereel._collector.launch.relay import SignalRelay
from tracereel._errors import FileError
from tracereel._probe.environment import pass_on
from tracereel._probe.folders import Folders
from tracereel._util.files import allow_many_open_files

# Python ignores these for itself, and a program would inherit that.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
# __WNOTHREAD: another thread's children are that thread's to wait for.
_OF_THIS_THREAD = 0x20000000
_JUST_LOOK = os.WEXITED | os.WNOHANG | os.WNOWAIT
# A shorter run gets only the warning at its end.
_EARLY_WARNING_SECONDS = 1


class Program:
    """A running program. Signals meant for it reach it, and it alone holds what it inherited."""

    def __init__(self, command: list[str], recorder: Recorder) -> None:
        sampler = recorder.collector.stack_sampler
        self._holding_no_thread = sampler.holding_no_thread if sampler else nullcontext
        #: As `subprocess` gives it: negative for death by a signal.
        self.returncode: int | None = None
        self.relay = SignalRelay()
        environment, mask = _environment(recorder.session.folders), self.relay.old_mask
        self.pid = os.posix_spawnp(
            command[0], command, environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON
        )
        allow_many_open_files()  # The program must not inherit this.
        descriptors.let_go_of_inherited()
        self._standard_error = descriptors.StandardError(self.pid)
        self.relay.start(self.pid)

    def has_ended(self) -> bool:
        if self.returncode is None:
            self.relay.pass_on_signals()
            self._standard_error.follow_program()
            self._reap_orphans()
            stops = 0 if self.relay.may_have_caught_continue() else os.WSTOPPED
            # `waitpid` would also take a stop that `--native` has made, and is waiting for.
            change = os.waitid(os.P_PID, self.pid, _JUST_LOOK | stops)
            if change and change.si_code != os.CLD_TRAPPED:
                if change.si_code != os.CLD_STOPPED:
                    self.relay.pass_on_signals()  # Its last ones, while its pid is still its own.
                with self._holding_no_thread():
                    self._take_change()
        return self.returncode is not None

    def wait(self) -> int:
        while not self.has_ended():
            descriptors.is_readable(self.relay.wake_up, within_seconds=0.2)
        self.relay.close()
        assert self.returncode is not None
        return self.returncode

    def _take_change(self) -> None:
        pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
        if pid and os.WIFSTOPPED(status):
            self.relay.stop_with_program(os.WSTOPSIG(status))
        elif pid:
            self.returncode = os.waitstatus_to_exitcode(status)

    def _reap_orphans(self) -> None:
        """A container's first process adopts them, and they would stay as zombies."""
        while ended := os.waitid(os.P_ALL, 0, _JUST_LOOK | _OF_THIS_THREAD):
            is_orphan = ended.si_pid not in (self.pid, self.relay.witness.pid)
            if not is_orphan or ended.si_code == os.CLD_TRAPPED:  # `--native` has stopped it.
                return
            os.waitpid(ended.si_pid, 0)


def record_program(
    recorder: Recorder, command: list[str], warn: Callable[[str], None]
) -> tuple[int, Ending | None]:
    """The program's return code, and how it ended: None if the file could not be finished."""
    recorder.start_samplers(None)
    try:
        program = Program(command, recorder)
    except OSError as error:
        recorder.discard()
        raise FileError(f"{command[0]}: cannot run it: {error.strerror}") from error
    recorder.follow_program(program.pid)
    warning_due = time.monotonic() + _EARLY_WARNING_SECONDS

    def has_ended() -> bool:
        """Nobody should learn only after an hour that their Python could not be recorded."""
        nonlocal warning_due
        if program.has_ended():
            return True
        collector = recorder.collector
        is_unrecorded = collector.tables.unrecorded and not collector.pool_count
        if is_unrecorded and time.monotonic() > warning_due:
            warn(f"nothing is being recorded, since {collector.tables.describe_unrecorded()}")
            warning_due = math.inf
        return False

    def describe_ending() -> Ending:
        if program.relay.was_just_asked_to_end():
            recorder.add_metadata({"asked_to_end_ns": program.relay.asked_to_end_ns})
        return describe_exit(program.returncode or 0, recorder.collector)

    ending = recorder.record([program.relay.wake_up], has_ended, describe_ending)
    if recorder.failure:
        recorder.session.mark_told()
        warn(recorder.failure)
    recorder.close()
    return program.wait(), ending


def become(command: list[str], session: Folders | None) -> NoReturn:
    """Without a session, the program runs untraced."""
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], command, _environment(session))


def end_as(returncode: int) -> NoReturn:
    """End as the program ended. The file is closed, so no time is spent on shutting down."""
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would replace the program's.
        with suppress(OSError):
            signal.signal(-returncode, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-returncode])
        signal.raise_signal(-returncode)
    os._exit(returncode if returncode >= 0 else 128 - returncode)


def _environment(session: Folders | None) -> dict[str, str]:
    """As this process got it, and the session. In the C locale, Python sets LC_CTYPE itself."""
    environment = dict(os.environ)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = [os.fsdecode(v) for v in file.read().split(b"\0") if v.startswith(b"LC_CTYPE=")]
        environment.pop("LC_CTYPE", None)
        environment.update(entry.partition("=")[::2] for entry in given)
    if session:
        pass_on(environment, session)
    return environment
