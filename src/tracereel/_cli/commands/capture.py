"""`tracereel capture`."""

from typing import Any

import tracereel
from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.signals import interrupt_once
from tracereel._cli.terminal import say, say_written
from tracereel._errors import UsageError
from tracereel._util.units import parse_seconds

ARGUMENTS = (
    Argument("address", "HOST[:PORT]", "Where the program listens. The usual port is 28077."),
    options.output("Its extension picks the format.", required=True),
    Argument("--seconds", "N|TIME", "Stop after this long, and not at Ctrl-C."),
    Argument("--fetch", None, "Start nothing, and take what the program has recorded already."),
    *options.WRITING,
)


def capture(
    address: str, output: str, seconds: str | None = None, fetch: bool = False, **writing: Any
) -> None:
    length = None if seconds is None else parse_seconds(seconds)
    if fetch and length:
        raise UsageError("--fetch takes no time; give either it or --seconds")

    def on_start() -> None:
        interrupt_once()
        say(f"Capturing {'until Ctrl-C' if length is None else f'for {length:g} s'}.")

    tracereel.capture(address, output, seconds=0 if fetch else length, on_start=on_start, **writing)
    say_written(output)
