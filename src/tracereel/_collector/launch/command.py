"""What `tracereel record` runs, and recording it as this process's child."""

import os
import shutil
import sys
from collections.abc import Callable
from typing import NamedTuple

from tracereel._collector.launch import launcher
from tracereel._collector.launch.endings import Ending
from tracereel._collector.launch.options import Options
from tracereel._collector.launch.recorder import CannotRecord, Owner, Recorder
from tracereel._errors import FileError, UsageError

_ADVICE = "give a Python file, -m MODULE, -c CODE or -- COMMAND"


class Command(NamedTuple):
    #: As the user wrote it, for the file's name and metadata.
    words: list[str]
    #: As it is executed.
    arguments: list[str]


class Job(NamedTuple):
    """A command to record, and how to keep its user informed."""

    command: Command
    options: Options
    warn: Callable[[str], None]
    on_ready: Callable[[Recorder], None]
    #: Called once the file is whole, and so not after a failure.
    on_finished: Callable[[Recorder, Ending], None]

    def make_recorder(self, owner: Owner | None = None) -> Recorder:
        recorder = Recorder(self.command.words, self.options, self.warn, owner)
        self.on_ready(recorder)
        return recorder


def record_as_child(job: Job) -> tuple[int, str | None]:
    """The program's return code, and the file's path if the file could be finished.

    Where there is no room for a recording, this process becomes the program.
    """
    try:
        recorder = job.make_recorder()
    except CannotRecord as error:
        job.warn(f"running untraced: {error}")
        launcher.become(job.command.arguments, None)
    returncode, ending = launcher.record_program(recorder, job.command.arguments, job.warn)
    if not ending:
        return returncode, None
    job.on_finished(recorder, ending)
    return returncode, recorder.path


def parse_command(words: list[str]) -> Command:
    """Python's own arguments, or any command after a `--`.

    It is checked here, so that no earlier recording is replaced for a run that cannot start.
    """
    is_python = words[:1] != ["--"]
    words = words if is_python else words[1:]
    if not words:
        raise UsageError(f"there is nothing to run; {_ADVICE}")
    first = words[0]
    if not is_python and shutil.which(first):
        return Command(words, words)
    if not is_python and not first.startswith("-") and not first.endswith(".py"):
        raise FileError(f"{first}: no such command, or it is not executable")
    if words in (["-m"], ["-c"]):
        raise UsageError(f"{first} needs {'a module' if first == '-m' else 'some code'} to run")
    if not first.startswith("-") and not os.path.exists(first):
        if first.isdecimal():
            raise FileError(
                f"{first}: no such script; `tracereel attach {first}` records a process"
            )
        raise FileError(f"{first}: no such script; {_ADVICE}")
    return Command(words, [sys.executable, *words])
