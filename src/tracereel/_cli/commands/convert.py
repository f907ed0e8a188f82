"""`tracereel convert`."""

import os
from typing import Any

import tracereel
from tracereel._cli import options
from tracereel._cli.kept import scope_of_copy
from tracereel._cli.parsing import Argument
from tracereel._cli.part import refuse_part_of_one_trace
from tracereel._cli.reading import for_many_traces, open_one_or_many
from tracereel._cli.terminal import say_written
from tracereel._errors import UsageError
from tracereel.formats._registry import WRITER_OPTIONS, format_for, refuse_options

ARGUMENTS = (
    Argument(
        "traces",
        "TRACE",
        "Traces of any formats, and then the file to write, unless -o names it. Several are"
        " merged, except in Parquet.",
        nargs="+",
    ),
    options.output("Its extension picks the format.", usage="[-o] FILE"),
    Argument("--switch-log", "FILE", "Add the context switches of easy_profiler's log."),
    *options.WRITING,
    *options.PART,
    *options.DURATION,
    *options.WORKERS,
    *options.READING,
)


def convert(
    traces: list[str], output: str | None = None, format: str | None = None, **given: Any
) -> None:
    is_named = output is not None
    if output is None:
        *traces, output = traces
    if not traces:
        raise UsageError("name the file to write too: `tracereel convert TRACE FILE`")
    opening, saving = options.split_opening(given)
    scope = scope_of_copy(output, format, saving)
    with open_one_or_many(traces, scope=scope, **opening) as opened:
        if isinstance(opened, tracereel.Trace):
            opened.save(output, format, **saving)
        elif format_for(output, format).name == "parquet":
            refuse_part_of_one_trace(saving)
            refuse_options(output, "parquet", saving.keys() & {"switch_log", *WRITER_OPTIONS})
            opened.save(output, **saving)
        elif "scheduler" in opening:
            raise UsageError(f"{output}: a cluster writes only Parquet; add --to parquet")
        elif not is_named and os.path.isfile(output):  # After a pattern, it may be the last input.
            advice = "name it with -o to replace it"
            raise UsageError(f"{output}: it exists, and may be an input; {advice}")
        else:
            given.pop("jobs", None)
            tracereel.merge(traces, output, format, **for_many_traces(given | {"scope": scope}))
    say_written(output)
