"""`tracereel record`."""

import os
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tracereel._cli import options
from tracereel._cli.terminal import warn
from tracereel._errors import FileError, UsageError


class RecordCommand(TyperCommand):
    """Our options end where the program begins: at its script, its -m or its -c."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = {name for p in self.params if not getattr(p, "is_flag", True) for name in p.opts}
        index = 0
        while index < len(args) and args[index] != "--":
            if not args[index].startswith("-") or args[index][:2] in ("-", "-m", "-c"):
                args = [*args[:index], "--", *args[index:]]
                break
            index += 2 if args[index] in valued else 1
        return super().parse_args(ctx, args)


def record(
    program: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT | -m MODULE | -c CODE [ARGS]...", show_default=False),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="By default, named from the program and the time.",
        ),
    ] = None,
    manual: Annotated[
        bool, typer.Option("--manual", help="Record only the marks made by hand, and no calls.")
    ] = False,
    compression: options.Compression = None,
    streams: options.Streams = None,
    hook: Annotated[
        str,
        typer.Option(
            metavar="auto|profile", help="On Python 3.11, profile forces the slower hook."
        ),
    ] = "auto",
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary.")] = False,
) -> None:
    """Run a Python program, record every call, and say where its time went."""
    from tracereel._cli.summary import print_summary
    from tracereel._collector import launch
    from tracereel._collector.recorder import CannotRecord, Options, Recorder

    _check_program(program)
    try:
        recorder = Recorder(
            output, program, Options(manual, compression or "zstd", streams, hook), warn
        )
    except CannotRecord as error:
        warn(f"running untraced: {error}")
        launch.run_untraced(program)
    returncode, ending = launch.record_program(recorder, program, warn)
    if ending and not quiet:
        print_summary(recorder, ending)
    launch.end_as(returncode)


def _check_program(program: list[str]) -> None:
    """Before an earlier recording is replaced for a run that cannot start."""
    if program in (["-m"], ["-c"]):
        raise UsageError(
            f"{program[0]} needs {'a module' if program[0] == '-m' else 'some code'} to run"
        )
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        raise FileError(f"{program[0]}: no such script; give a Python file, -m MODULE or -c CODE")
