"""`tracereel report`."""

from typing import Any

from tracereel._cli import options
from tracereel._cli.reading import open_trace
from tracereel._cli.terminal import say_written

ARGUMENTS = (
    options.TRACE,
    options.output("The page to write, such as run.html.", required=True),
    *options.PART,
    *options.READING,
)


def report(trace: str, output: str, **given: Any) -> None:
    opening, part = options.split_opening(given)
    with open_trace(trace, **opening) as opened:
        opened.report(output, **part)
    say_written(output)
