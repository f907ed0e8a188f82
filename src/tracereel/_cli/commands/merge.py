"""`tracereel merge`."""

from typing import Any

import tracereel
from tracereel._cli import options
from tracereel._cli.kept import scope_of_copy
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import for_many_traces
from tracereel._cli.terminal import say_written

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
    *options.DURATION,
    *options.READING,
)


def merge(traces: list[str], output: str, **given: Any) -> None:
    scope = scope_of_copy(output, given.get("format"), given)
    tracereel.merge(traces, output, **for_many_traces(given | {"scope": scope}))
    say_written(output)
