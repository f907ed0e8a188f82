"""The commands, as Typer knows them."""

from typing import Annotated

import typer

import tracereel
from tracereel._cli import check, convert, info, record, recover, sql, stats
from tracereel._cli.record_options import DESCRIPTION

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.command("record", help=DESCRIPTION)
def _record(words: list[str]) -> None:
    # This is for the list of commands. `main` runs `record` without Typer.
    record.record(words)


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
