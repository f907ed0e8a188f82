"""`tracereel convert`."""

import os
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.part import refuse_slowest
from tracereel._cli.reading import many, reading
from tracereel._cli.terminal import say_written
from tracereel._errors import UsageError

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
    options.MIN_DURATION,
    *options.WORKERS,
    options.STRICT,
    *options.READING,
)
_FOR_MANY = ("format", "since", "until", "thread", "min_duration")


def convert(
    traces: list[str], output: str | None = None, strict: bool = False, **choices: Any
) -> None:
    from tracereel._api.trace import Trace
    from tracereel.formats._registry import format_for, refuse_options

    is_named = output is not None
    if output is None:
        *traces, output = traces
    if not traces:
        raise UsageError("name the file to write too: `tracereel convert TRACE FILE`")
    how = options.reader_options(choices)
    workers = options.worker_options(choices)
    several = many(traces, strict, how, workers)
    if several is None:
        with reading(traces[0], strict, **how) as source:
            Trace(source).save(output, **choices)
    elif format_for(output, choices.get("format")).name == "parquet":
        refuse_slowest(choices)
        refuse_options(output, "parquet", choices.keys() - set(_FOR_MANY))
        several.save(output, **{name: choices[name] for name in _FOR_MANY[1:] if name in choices})
    elif "scheduler" in workers:
        raise UsageError(f"{output}: a cluster writes only Parquet; add --to parquet")
    elif not is_named and os.path.isfile(output):  # After a pattern, it may be the last input.
        raise UsageError(f"{output}: it exists, and may be an input; name it with -o to replace it")
    else:
        from tracereel._cli.commands.merge import merge

        return merge(traces, output, None, strict, **choices, **how)
    return say_written(output)
