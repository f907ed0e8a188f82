"""`tracereel report`."""

from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import reading
from tracereel._cli.terminal import say_written

ARGUMENTS = (
    options.TRACE,
    Argument("-o --output", "FILE", "The page to write, such as run.html.", required=True),
    options.THREAD,
    options.SINCE,
    options.UNTIL,
    options.STRICT,
    *options.READING,
)


def report(trace: str, output: str, strict: bool = False, **selection: Any) -> None:
    from tracereel._analysis.merge import told_apart
    from tracereel._model.selection import select
    from tracereel._viewer.report import write_report

    with reading(trace, strict, **options.reader_options(selection)) as source:
        words = {k: ", ".join(v) if k == "thread" else v for k, v in selection.items()}
        part = "; ".join(f"{option} {value}" for option, value in words.items())
        write_report(select(told_apart(source), **selection), output, part)
    say_written(output)
