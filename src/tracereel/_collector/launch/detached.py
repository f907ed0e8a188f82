"""A collector that is no child of the program: that of `tracereel.record`, or of `record --exec`.

`os.wait()`, signals and shell pipelines then behave as they would without it.
"""

import marshal
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from tracereel import _errors
from tracereel._collector import _system, descriptors
from tracereel._collector.endings import Ending, describe_exit, describe_unknown_exit
from tracereel._collector.launch import launcher
from tracereel._collector.launch.exit_watcher import ExitWatcher
from tracereel._collector.launch.recorder import CannotRecord, Owner, Recorder
from tracereel._collector.options import Options
from tracereel._errors import FileError, TraceError
from tracereel._probe import attachment
from tracereel._probe.folders import Folders
from tracereel._util.bugs import report_bug
from tracereel._util.files import allow_many_open_files

_Reply = dict[str, Any]
_Warn = Callable[[str], None]
_NO_RECORDING: _Reply = {"whole_path": None, "folders": None, "address": None, "error": None}
_SENT_BY_SUPERVISORS = [
    signal.Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2")
]


def main() -> NoReturn:
    """For `tracereel.record`, which sends its request to standard input."""
    request = marshal.load(sys.stdin.buffer)
    _leave_parent()
    path, command, pid = request.pop("path"), request.pop("command"), request.pop("pid")
    owner = Owner(pid, may_stop=True, session_name=request.pop("session"))
    programs_stderr = request.pop("stderr")
    warnings: list[str] = []
    has_replied = False

    def warn(text: str) -> None:
        if has_replied:
            attachment.warn(text)
        else:
            warnings.append(text)

    program = ExitWatcher(pid)
    recorder, reply = _begin(
        lambda: Recorder(path, command, Options(**request), warn, owner), pid, warn
    )
    with suppress(BrokenPipeError):
        sys.stdout.flush()
        os.write(1, b"\0reply\0" + marshal.dumps({"path": path, **reply, "warnings": warnings}))
    has_replied = True
    if programs_stderr is None:
        descriptors.point_at_nothing(2)
    else:
        os.dup2(programs_stderr, 2)
    descriptors.let_go_of_inherited()
    if recorder:
        _record(recorder, program, descriptors.StandardError(pid).follow_program)
        recorder.close()
    os._exit(0)


def record_and_exec(
    make_recorder: Callable[[Owner], Recorder],
    command: Sequence[str],
    warn: _Warn,
    report: Callable[[Recorder, Ending], None],
) -> NoReturn:
    """Become the program. The collector calls `make_recorder` first, and `report` at the end."""
    pid = os.getpid()
    owner = Owner(pid, may_stop=False)
    # A container's first process adopts every orphan, so there the middle process has to stay.
    fork = _system.fork_unseen_by_wait if pid == 1 else os.fork
    replies, reply_end = os.pipe()
    exec_failures, failure_end = os.pipe()
    if not (middle := fork()):
        try:
            os.close(failure_end)
            os.setsid()
            _leave_parent(stays_behind=pid == 1)
            _collect_for_exec(
                lambda: make_recorder(owner), pid, reply_end, exec_failures, warn, report
            )
        except Exception as error:
            warn(report_bug(error))
        finally:
            os._exit(0)
    os.close(reply_end)
    with suppress(ChildProcessError):  # It is unseen, or SIGCHLD is ignored.
        os.waitpid(middle, 0)
    with open(replies, "rb") as file:
        reply = marshal.loads(file.read() or marshal.dumps(_NO_RECORDING))
    if reply["error"]:
        kind, text = reply["error"]
        raise getattr(_errors, kind)(text)
    try:
        launcher.become(command, Folders(*reply["folders"]) if reply["folders"] else None)
    except OSError as error:
        os.write(failure_end, b"!")
        raise FileError(f"{command[0]}: cannot run it: {error.strerror}") from error


def _collect_for_exec(
    make_recorder: Callable[[], Recorder],
    pid: int,
    reply_end: int,
    exec_failures: int,
    warn: _Warn,
    report: Callable[[Recorder, Ending], None],
) -> None:
    program, standard_error = ExitWatcher(pid), descriptors.StandardError(pid)
    recorder, reply = _begin(make_recorder, pid, warn)
    descriptors.let_go_of_inherited()
    with suppress(BrokenPipeError), open(reply_end, "wb") as file:
        marshal.dump(reply, file)
    if not recorder:
        return
    if os.read(exec_failures, 1):
        recorder.discard()
        return
    ending = _record(recorder, program, standard_error.follow_program)
    if ending:
        report(recorder, ending)
    elif recorder.failure:
        recorder.session.mark_told()
        warn(recorder.failure)
    recorder.close()


def _leave_parent(stays_behind: bool = False) -> None:
    # A service manager signals every process at once. This one ends when the program has.
    for number in _SENT_BY_SUPERVISORS:
        signal.signal(number, signal.SIG_IGN)
    if os.fork():
        if stays_behind:
            os.closerange(0, os.sysconf("SC_OPEN_MAX"))
            with suppress(ChildProcessError):
                os.wait()
        os._exit(0)
    allow_many_open_files()


def _begin(
    make_recorder: Callable[[], Recorder], pid: int, warn: _Warn
) -> tuple[Recorder | None, _Reply]:
    try:
        recorder = make_recorder()
        recorder.follow_running_program(pid)
    except CannotRecord as error:
        warn(f"running untraced: {error}")
    except TraceError as error:
        return None, _NO_RECORDING | {"error": (type(error).__name__, str(error))}
    except Exception as error:
        warn(f"running untraced: {report_bug(error)}")
    else:
        folders = recorder.session.folder, recorder.session.guest_folder
        return recorder, _NO_RECORDING | recorder.whereabouts() | {"folders": folders}
    return None, _NO_RECORDING


def _record(
    recorder: Recorder, program: ExitWatcher, each_round: Callable[[], None]
) -> Ending | None:
    returncode = None

    def has_ended() -> bool:
        nonlocal returncode
        each_round()
        if program.has_ended():
            returncode = program.returncode()
            return True
        return recorder.session.was_stopped()

    def describe_ending() -> Ending:
        told = recorder.session.control.exit_status if recorder.session.control else None
        if recorder.session.was_stopped() and told is None:
            return {"clean": True, "how": "stopped by the program"}
        seen = program.returncode() if returncode is None else returncode
        code = told if seen is None else seen
        in_order = recorder.collector.main_left_in_order
        return describe_unknown_exit(in_order) if code is None else describe_exit(code, in_order)

    return recorder.record(program.wake_up, has_ended, describe_ending)
