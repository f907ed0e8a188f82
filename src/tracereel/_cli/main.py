"""The `tracereel` command, and the one place where errors become a line and an exit status."""

import io
import os
import signal
import sys
import warnings
from typing import Annotated, Any, NoReturn

import typer

import tracereel
from tracereel._cli import check, convert, info, record, recover, sql, stats
from tracereel._cli.terminal import say, warn
from tracereel._errors import TraceError, TraceWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(cls=record.RecordCommand)(record.record)
for command in (info.info, stats.stats, sql.sql, convert.convert, check.check, recover.recover):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tracereel {tracereel.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Record every call of a Python program, and find out where its time went."""


def main() -> NoReturn:
    warnings.showwarning = _show_warning
    warnings.simplefilter("always", TraceWarning)
    stdout: Any = sys.stdout
    if stdout:
        stdout.reconfigure(errors="backslashreplace")
    else:
        sys.stdout = io.StringIO()  # It was closed, and stays so for a recorded program.
    try:
        status = _run()
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except (TraceError, OSError) as error:
        say(f"tracereel: error: {error}")
        status = 2
    except MemoryError:
        say("tracereel: error: out of memory")
        status = 2
    # Every file is closed, and shutting pyarrow and DuckDB down would only take time.
    os._exit(status)


def _run() -> int:
    status = 0
    try:
        app(prog_name="tracereel")
    except SystemExit as exit_:
        if isinstance(exit_.__context__, BrokenPipeError):
            raise exit_.__context__ from None
        status = int(exit_.code or 0)
    sys.stdout.flush()
    return status


def _show_warning(message: Warning | str, *place: object, **more: object) -> None:
    warn(str(message))
