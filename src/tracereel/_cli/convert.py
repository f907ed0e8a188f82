"""`tracereel convert`."""

import os
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import many, reading
from tracereel._cli.terminal import say_written
from tracereel._errors import UsageError

ARGUMENTS = (
    Argument(
        "traces", "IN", "A trace of any format. Several are merged, but in Parquet.", nargs="+"
    ),
    Argument("output", "OUT", "Its extension picks the format."),
    *options.WRITING,
    Argument("--switch-log", "FILE", "Add the context switches of easy_profiler's log."),
    *options.WORKERS,
    options.STRICT,
    *options.READING,
)
_FOR_MANY = ("format", "since", "until", "thread", "min_duration")


def convert(traces: list[str], output: str, strict: bool = False, **choices: Any) -> None:
    from tracereel._analysis.trace import Trace
    from tracereel.formats._registry import format_for

    how = options.reader_options(choices)
    workers = options.worker_options(choices)
    several = many(traces, strict, how, workers)
    if several is None:
        with reading(traces[0], strict, **how) as source:
            Trace(source).save(output, **choices)
    elif format_for(output, choices.get("format")).name == "parquet":
        for option in choices.keys() - set(_FOR_MANY):
            raise UsageError(f"{output}: the parquet format has no option {option!r}")
        several.save(output, **{name: choices[name] for name in _FOR_MANY[1:] if name in choices})
    elif "scheduler" in workers:
        raise UsageError(f"{output}: a cluster writes only Parquet; add --to parquet")
    elif os.path.isfile(output):  # With a pattern and no OUT, it is the last input.
        raise UsageError(f"{output}: it exists, and may be an input; use `merge -o` to replace it")
    else:
        from tracereel._cli.merge import merge

        return merge(traces, output, None, strict, **choices, **how)
    return say_written(output)
