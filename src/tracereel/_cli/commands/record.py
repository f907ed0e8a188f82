"""`tracereel record`."""

import os
import shlex
import sys
from typing import Any

from tracereel._cli.record_options import EXEC, SERVING, VIEW, split_options, take_viewing
from tracereel._cli.summary.closing import Summary
from tracereel._cli.terminal import warn
from tracereel._collector.launch.command import Job, parse_command, record_as_child
from tracereel._collector.launch.launcher import end_as
from tracereel._collector.launch.options import Options
from tracereel._errors import TraceError, UsageError

# What uv and pipx leave in the environment of a tool.
_TOOL_RECEIPTS = ("uv-receipt.toml", "pipx_metadata.json")


def record(words: list[str]) -> None:
    given, program = split_options(words, EXEC, VIEW, *SERVING)
    is_quiet, keeps_pid = (given.pop(name, False) for name in ("quiet", "exec"))
    if keeps_pid and given.get("view"):
        raise UsageError("--exec leaves no process to show the viewer; run `tracereel view` later")
    serving = take_viewing(given)
    options = Options(**given)
    command = parse_command(program)
    if command.arguments != command.words:
        _warn_if_beside_a_project()
    summary = Summary(command.arguments, is_quiet, keeps_pid)
    job = Job(command, options, warn, summary.before_the_program, summary.after_the_program)
    if keeps_pid:
        from tracereel._collector.launch.detached import record_and_exec

        record_and_exec(job)
    # The program gets stdout to itself, and the viewer's URL needs it back.
    stdout = os.dup(1) if serving is not None and sys.__stdout__ else None
    returncode, path = record_as_child(job)
    if path and serving is not None:
        _view(path, stdout, serving, returncode)
    end_as(returncode)


def _warn_if_beside_a_project() -> None:
    """The program is about to run on our Python, and a tool's has none of a project's packages."""
    receipts = (os.path.join(sys.prefix, name) for name in _TOOL_RECEIPTS)
    project = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or ".venv"
    if any(map(os.path.exists, receipts)) and os.path.isdir(project):
        python = shlex.quote(os.path.join(project, "bin", "python"))
        warn(
            f"the program runs in tracereel's own environment, and not in {project};"
            f" for that, put `-- {python}` before it"
        )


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
