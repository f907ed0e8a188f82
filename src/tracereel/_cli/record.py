"""`tracereel record`."""

import os
import shutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tracereel._cli import options
from tracereel._cli.terminal import warn
from tracereel._errors import FileError, UsageError

_CHOOSING = "Choosing what is recorded"
_MORE = "Recording more"
_STORING = "Storing"


class RecordCommand(TyperCommand):
    """Our options end where the program begins: at its script, its -m, its -c or a `--`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        valued = {name for p in self.params if not getattr(p, "is_flag", True) for name in p.opts}
        index = 0
        while index < len(args) and args[index] != "--":
            if not args[index].startswith("-") or args[index][:2] in ("-", "-m", "-c"):
                ctx.meta["is_python"] = True
                args = [*args[:index], "--", *args[index:]]
                break
            index += 2 if args[index] in valued else 1
        return super().parse_args(ctx, args)


def _flag(name: str, panel: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


def _value(metavar: str, panel: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel)


def record(
    context: typer.Context,
    program: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT | -m MODULE | -c CODE | -- COMMAND", show_default=False),
    ],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="By default, named from the program."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary.")] = False,
    manual: Annotated[bool, _flag("--manual", _CHOOSING, "Only marks made by hand.")] = False,
    include: Annotated[
        list[str] | None, _value("PATTERN", _CHOOSING, "Only this module or path. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, _value("PATTERN", _CHOOSING, "Not this module or path. Repeatable.")
    ] = None,
    max_depth: Annotated[int | None, _value("N", _CHOOSING, "Only N levels of calls.")] = None,
    min_duration: Annotated[
        str | None, _value("TIME", _CHOOSING, "No zones shorter than this, such as 10us.")
    ] = None,
    children: Annotated[
        bool, _flag("--children/--no-children", _CHOOSING, "The processes that it starts.")
    ] = True,
    tasks: Annotated[bool, _flag("--tasks", _MORE, "Each asyncio task's life and name.")] = False,
    c_calls: Annotated[bool, _flag("--c-calls", _MORE, "Calls of built-in functions.")] = False,
    gc: Annotated[bool, _flag("--gc", _MORE, "Garbage collections.")] = False,
    logging: Annotated[bool, _flag("--logging", _MORE, "Log records, as messages.")] = False,
    switches: Annotated[
        bool, _flag("--switches", _MORE, "Each thread's time off the CPU.")
    ] = False,
    metrics: Annotated[bool, _flag("--metrics", _MORE, "CPU, memory, threads, I/O, GPUs.")] = False,
    metrics_interval: Annotated[
        str | None, _value("TIME", _MORE, "Sample metrics this often. The default is 100ms.")
    ] = None,
    last: Annotated[
        str | None, _value("TIME|SIZE", _STORING, "Keep only the last 30s, or 100MB.")
    ] = None,
    on_full: Annotated[
        str, _value("wait|drop", _STORING, "What the program does if the collector falls behind.")
    ] = "wait",
    compression: options.Compression = "zstd",
    streams: options.Streams = None,
    hook: Annotated[
        str, typer.Option(metavar="auto|profile", help="On Python 3.11, force the slower hook.")
    ] = "auto",
) -> None:
    """Run a program, record every call of its Python processes, and say where the time went."""
    from tracereel._cli.summary import print_summary, warn_of_gaps
    from tracereel._collector import launch
    from tracereel._collector.options import Options
    from tracereel._collector.recorder import CannotRecord, Recorder

    chosen = Options(**{name: context.params[name] for name in Options._fields})
    chosen = chosen._replace(include=include or (), exclude=exclude or ())
    command = _command(program, context.meta.get("is_python", False))
    try:
        recorder = Recorder(output, program, chosen, warn)
    except CannotRecord as error:
        warn(f"running untraced: {error}")
        launch.run_untraced(command)
    returncode, ending = launch.record_program(recorder, command, warn)
    if ending:
        warn_of_gaps(recorder, command)
    if ending and not quiet:
        print_summary(recorder, ending)
    launch.end_as(returncode)


def _command(program: list[str], is_python: bool) -> list[str]:
    """It is checked before an earlier recording is replaced for a run that cannot start."""
    first = program[0]
    if not is_python and shutil.which(first):
        return program
    if not is_python and not first.startswith("-") and not first.endswith(".py"):
        raise FileError(f"{first}: no such command, or it is not executable")
    if program in (["-m"], ["-c"]):
        raise UsageError(f"{first} needs {'a module' if first == '-m' else 'some code'} to run")
    if not first.startswith("-") and not os.path.exists(first):
        advice = "give a Python file, -m MODULE, -c CODE or -- COMMAND"
        raise FileError(f"{first}: no such script; {advice}")
    return [sys.executable, *program]
