"""`tracereel record`."""

import functools
import os
import sys
from typing import Any

from tracereel._cli.record_options import EXEC, SERVING, VIEW, split_options
from tracereel._cli.summary import announce_address, report_ending
from tracereel._cli.terminal import warn
from tracereel._collector.launch.command import Job, parse_command, record_as_child
from tracereel._collector.launch.launcher import end_as
from tracereel._collector.options import Options
from tracereel._errors import TraceError, UsageError


def record(words: list[str]) -> None:
    given, program = split_options(words, EXEC, VIEW, *SERVING)
    is_quiet, views, keeps_pid = (given.pop(name, False) for name in ("quiet", "view", "exec"))
    serving: dict[str, Any] = {n: given.pop(n) for n in ("port", "browser") if n in given}
    options = Options(**given)
    if views and keeps_pid:
        raise UsageError("--exec leaves no process to show the viewer; run `tracereel view` later")
    if serving and not views:
        raise UsageError("--port and --no-browser are for the viewer; add --view")
    if views and options.listen is not None and options.path is None:
        raise UsageError("--listen keeps no file to view; name one with -o")
    command = parse_command(program)
    report = functools.partial(report_ending, command=command.arguments, is_quiet=is_quiet)
    job = Job(command, options, warn, announce_address, report)
    if keeps_pid:
        from tracereel._collector.launch.detached import record_and_exec

        record_and_exec(job)
    # The program gets stdout to itself, and the viewer's URL needs it back.
    stdout = os.dup(1) if views and sys.__stdout__ else None
    returncode, path = record_as_child(job)
    if path and views:
        _view(path, stdout, serving, returncode)
    end_as(returncode)


def _view(path: str, stdout: int | None, serving: dict[str, Any], returncode: int) -> None:
    """However the viewer ends, the exit status stays the program's."""
    from tracereel._cli.commands.view import view
    from tracereel._cli.signals import ending_cleanly

    if stdout is not None:
        os.dup2(stdout, 1)
    try:
        with ending_cleanly():
            view(path, end=lambda: end_as(returncode), **serving)
    except TraceError as error:
        warn(f"cannot show the recording: {error}")
