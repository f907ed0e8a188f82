"""The collector that `tracereel.record` starts. It is no child of the program, and holds none of
its pipes, so `os.wait()` and shell pipelines behave as they would without it.
"""

import marshal
import os
import signal
import sys
from contextlib import suppress
from typing import Any

import psutil

from tracereel._collector.options import Options
from tracereel._collector.recorder import CannotRecord, Recorder
from tracereel._errors import TraceError
from tracereel._model.files import allow_many_open_files


def main() -> None:
    request = marshal.load(sys.stdin.buffer)
    if os.fork():
        os._exit(0)
    # A service manager signals every process at once. This one ends when the program has.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    path, command, pid = request.pop("path"), request.pop("command"), request.pop("pid")
    session_name = request.pop("session")
    allow_many_open_files()
    reply: dict[str, Any] = {"path": path, "folder": None, "error": None, "warnings": []}
    program = _Watch(pid)
    recorder = None
    try:
        recorder = Recorder(
            path, command, Options(**request), reply["warnings"].append, session_name
        )
        recorder.follow_switches(pid)
        reply |= {
            "path": None if recorder.is_temporary else recorder.path,
            "folder": recorder.session.folder,
            "address": recorder.server and recorder.server.address,
        }
    except CannotRecord as error:
        reply["warnings"].append(f"running untraced: {error}")
    except TraceError as error:
        reply["error"] = type(error).__name__, str(error)
    _reply_and_let_go(reply)
    if recorder:
        _record(recorder, program)
    os._exit(0)


def _reply_and_let_go(reply: dict[str, Any]) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.flush()
        os.write(1, b"\0reply\0" + marshal.dumps(reply))
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)


def _record(recorder: Recorder, program: "_Watch") -> None:
    def describe_ending() -> dict[str, Any]:
        if recorder.session.was_stopped():
            return {"clean": True, "how": "stopped by the program"}
        return {"clean": False, "how": "the program died while recording"}

    def has_ended() -> bool:
        return recorder.session.was_stopped() or program.has_ended()

    recorder.record(program.wake_up, has_ended, describe_ending)
    recorder.close()


class _Watch:
    """Notices the death of a process that is not our child."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self.wake_up = []
        with suppress(AttributeError, OSError):  # Without it, the next round notices.
            self.wake_up.append(os.pidfd_open(pid))

    def has_ended(self) -> bool:
        try:
            return not self._process.is_running() or self._process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
