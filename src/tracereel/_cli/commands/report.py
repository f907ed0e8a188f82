"""`tracereel report`."""

from typing import Any

from tracereel._cli import options
from tracereel._cli.reading import reading
from tracereel._cli.terminal import say_written

ARGUMENTS = (
    options.TRACE,
    options.output("The page to write, such as run.html.", required=True),
    *options.PART,
    options.STRICT,
    *options.READING,
)


def report(trace: str, output: str, strict: bool = False, **selection: Any) -> None:
    from tracereel._api.trace import Trace

    with reading(trace, strict, **options.reader_options(selection)) as source:
        Trace(source).report(output, **selection)
    say_written(output)
