"""`tracereel record`."""

import os
import shutil
import sys
from typing import Any

from tracereel._cli.record_options import EXEC, SERVING, VIEW, split_options
from tracereel._cli.terminal import say, warn
from tracereel._errors import FileError, TraceError, UsageError

_ADVICE = "give a Python file, -m MODULE, -c CODE or -- COMMAND"


def record(words: list[str]) -> None:
    from tracereel._cli.summary import print_summary, warn_of_gaps
    from tracereel._collector.endings import Ending
    from tracereel._collector.launch import launcher
    from tracereel._collector.launch.recorder import CannotRecord, Owner, Recorder
    from tracereel._collector.options import Options

    options, program = split_options(words, EXEC, VIEW, *SERVING)
    path, quiet = options.pop("path", None), options.pop("quiet", False)
    serving: dict[str, Any] = {n: options.pop(n) for n in ("port", "browser") if n in options}
    views, keeps_pid = options.pop("view", False), options.pop("exec", False)
    if views and keeps_pid:
        raise UsageError("--exec leaves no process to show the viewer; run `tracereel view` later")
    if serving and not views:
        raise UsageError("--port and --no-browser are for the viewer; add --view")
    if views and "listen" in options and path is None:
        raise UsageError("--listen keeps no file to view; name one with -o")
    is_python = program[:1] != ["--"]
    program = program if is_python else program[1:]
    command = _command(program, is_python)

    def make_recorder(owner: Owner | None = None) -> Recorder:
        recorder = Recorder(path, program, Options(**options), warn, owner)
        if recorder.address:
            say(f"Listening on {recorder.address}; `tracereel capture` records from there.")
        return recorder

    def report(recorder: Recorder, ending: Ending) -> None:
        warn_of_gaps(recorder, command)
        if not quiet and not recorder.is_temporary:
            print_summary(recorder, ending)

    if keeps_pid:
        from tracereel._collector.launch.detached import record_and_exec

        record_and_exec(make_recorder, command, warn, report)
    try:
        recorder = make_recorder()
    except CannotRecord as error:
        warn(f"running untraced: {error}")
        launcher.become(command, None)
    # The program gets stdout to itself, and the viewer's URL needs it back.
    stdout = os.dup(1) if views and sys.__stdout__ else None
    returncode, ending = launcher.record_program(recorder, command, warn)
    if ending:
        report(recorder, ending)
    if ending and views:
        _view(recorder.path, stdout, serving)
    launcher.end_as(returncode)


def _view(path: str, stdout: int | None, serving: dict[str, Any]) -> None:
    from tracereel._cli.commands.view import view

    if stdout is not None:
        os.dup2(stdout, 1)
    try:
        view(path, **serving)
    except TraceError as error:
        warn(f"cannot show the recording: {error}")  # The status stays the program's.


def _command(program: list[str], is_python: bool) -> list[str]:
    """It is checked before an earlier recording is replaced for a run that cannot start."""
    if not program:
        raise UsageError(f"there is nothing to run; {_ADVICE}")
    first = program[0]
    if not is_python and shutil.which(first):
        return program
    if not is_python and not first.startswith("-") and not first.endswith(".py"):
        raise FileError(f"{first}: no such command, or it is not executable")
    if program in (["-m"], ["-c"]):
        raise UsageError(f"{first} needs {'a module' if first == '-m' else 'some code'} to run")
    if not first.startswith("-") and not os.path.exists(first):
        raise FileError(f"{first}: no such script; {_ADVICE}")
    return [sys.executable, *program]
