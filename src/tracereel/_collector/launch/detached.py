"""A collector that is no child of the program: that of `tracereel.record`, or of `record --exec`.

`os.wait()`, signals and shell pipelines then behave as they would without it.
"""

import marshal
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from tracereel import _errors
from tracereel._collector import _system, descriptors
from tracereel._collector.launch import launcher
from tracereel._collector.launch.command import Job
from tracereel._collector.launch.endings import Ending, describe_exit, describe_unknown_exit
from tracereel._collector.launch.exit_watcher import ExitWatcher
from tracereel._collector.launch.options import Options
from tracereel._collector.launch.recorder import CannotRecord, Owner, Recorder
from tracereel._errors import FileError, TraceError
from tracereel._probe import attachment
from tracereel._probe.folders import Folders
from tracereel._probe.recording import REPLY_MARK
from tracereel._util.bugs import explain_missing_package, report_bug
from tracereel._util.files import allow_many_open_files

#: What the program is told once the collector is ready, or has failed.
_Reply = dict[str, Any]
_NO_RECORDING: _Reply = {"absolute_path": None, "folders": None, "address": None, "error": None}
_SENT_BY_SUPERVISORS = [
    signal.Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2")
]


def main() -> NoReturn:
    """Collect for `tracereel.record`, which sends its request to standard input."""
    request = marshal.load(sys.stdin.buffer)
    _leave_parent()
    pid, options = request["pid"], Options(**request["options"])
    owner = Owner(pid, may_stop=True, session_name=request["session"])
    warnings: list[str] = []
    has_replied = False

    def warn(text: str) -> None:
        if has_replied:
            attachment.warn(text)
        else:
            warnings.append(text)

    program = ExitWatcher(pid)
    recorder, reply = _begin(lambda: Recorder(request["command"], options, warn, owner), pid, warn)
    with suppress(BrokenPipeError):
        sys.stdout.flush()
        reply = {"path": options.path, **reply, "warnings": warnings}
        os.write(1, REPLY_MARK + marshal.dumps(reply))
    has_replied = True
    if request["stderr"] is None:
        descriptors.redirect_to_null(2)
    else:
        os.dup2(request["stderr"], 2)
    descriptors.let_go_of_inherited()
    if recorder:
        _record(recorder, program, descriptors.StandardError(pid).follow_program)
        recorder.close()
    os._exit(0)


def record_and_exec(job: Job) -> NoReturn:
    """Start a collector for `record --exec`, and become the program."""
    pid, command = os.getpid(), job.command.arguments
    # A container's first process adopts every orphan, so there the middle process has to stay.
    fork = _system.fork_unseen_by_wait if pid == 1 else os.fork
    replies, reply_end = os.pipe()
    exec_failures, failure_end = os.pipe()
    if not (middle := fork()):
        try:
            os.close(failure_end)
            os.setsid()
            _leave_parent(stays_behind=pid == 1)
            _collect_for_exec(job, pid, reply_end, exec_failures)
        except Exception as error:
            job.warn(report_bug(error))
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


def _collect_for_exec(job: Job, pid: int, reply_end: int, exec_failures: int) -> None:
    program, standard_error = ExitWatcher(pid), descriptors.StandardError(pid)
    recorder, reply = _begin(lambda: job.make_recorder(Owner(pid, may_stop=False)), pid, job.warn)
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
        job.on_finished(recorder, ending)
    elif recorder.failure:
        recorder.session.mark_told()
        job.warn(recorder.failure)
    recorder.close()


def _leave_parent(stays_behind: bool = False) -> None:
    """Go on in a fork. The process that called this exits, or only waits for that fork."""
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
    make_recorder: Callable[[], Recorder], pid: int, warn: Callable[[str], None]
) -> tuple[Recorder | None, _Reply]:
    try:
        recorder = make_recorder()
        recorder.start_samplers(pid)
    except CannotRecord as error:
        warn(f"running untraced: {error}")
    except TraceError as error:
        return None, _NO_RECORDING | {"error": (type(error).__name__, str(error))}
    except ModuleNotFoundError as error:
        warn(f"running untraced: {explain_missing_package(error)}")
    except Exception as error:
        warn(f"running untraced: {report_bug(error)}")
    else:
        folders = recorder.session.folder, recorder.session.guest_folder
        return recorder, _NO_RECORDING | recorder.location() | {"folders": folders}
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
        reported = recorder.session.control.exit_status if recorder.session.control else None
        if recorder.session.was_stopped() and reported is None:
            return {"clean": True, "how": "stopped by the program"}
        seen = program.returncode() if returncode is None else returncode
        code = reported if seen is None else seen
        if code is None:
            return describe_unknown_exit(recorder.collector.main_left_in_order)
        return describe_exit(code, recorder.collector)

    return recorder.record(program.wake_up, has_ended, describe_ending)
