"""`tracereel merge`."""

from contextlib import ExitStack, closing
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import mention_gaps, show_progress
from tracereel._cli.terminal import say_written
from tracereel._util.files import allow_many_open_files

ARGUMENTS = (
    options.TRACES,
    options.output("Its extension picks the format.", required=True),
    Argument(
        "--align",
        "wall|start|none|MARK",
        "What the traces have in common: the wall clock, their starts, one clock as it is, or the"
        " first mark or zone of this name. The default is wall if all know it, and else start.",
    ),
    *options.WRITING,
    *options.PART,
    options.MIN_DURATION,
    options.STRICT,
    *options.READING,
)


def merge(
    traces: list[str], output: str, align: str | None = None, strict: bool = False, **choices: Any
) -> None:
    from tracereel._analysis.many.discovery import find_traces
    from tracereel._api.merge import save_merged
    from tracereel.formats._registry import open_among_others

    how = options.reader_options(choices)
    allow_many_open_files()
    show_progress()
    with ExitStack() as stack:
        opened = (closing(open_among_others(path, strict, how)) for path in find_traces(traces))
        sources = list(map(stack.enter_context, opened))
        save_merged(sources, output, align, **choices)
        for source in sources:
            mention_gaps(source)
    say_written(output)
