"""`tracereel check`."""

import shlex
import warnings

import typer

from tracereel._cli import options
from tracereel._cli.reading import reading
from tracereel._cli.terminal import counted, printable
from tracereel._errors import TraceWarning


def check(trace: options.TraceArgument) -> None:
    """Verify every byte of a trace. Exits with 1, and says what is missing, if it is not whole."""
    from tracereel.formats._reel.chunk_file import STILL_BEING_WRITTEN

    warnings.simplefilter("ignore", TraceWarning)
    with reading(trace, strict=False) as source:
        source.check()
        if not source.damage:
            print(printable(f"{trace}: whole, with {counted(source.row_count('zones'), 'zone')}"))
            return
        for fault in source.damage:
            print(printable(f"{trace}: {fault['reason']}"))
        if not any(fault["reason"] == STILL_BEING_WRITTEN for fault in source.damage):
            command = "recover {}" if source.format == "reel" else "convert {} OUT.reel"
            print(
                printable(
                    f"`tracereel {command.format(shlex.quote(trace))}` saves the sound parts."
                )
            )
    raise typer.Exit(1)
