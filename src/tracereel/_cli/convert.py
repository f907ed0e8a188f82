"""`tracereel convert`."""

from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import reading
from tracereel._cli.terminal import file_size, say
from tracereel._model.files import size_on_disk

ARGUMENTS = (
    Argument("trace", "IN", "A trace of any format."),
    Argument("output", "OUT", "Its extension picks the format."),
    options.TO,
    options.COMPRESSION,
    options.STREAMS,
    Argument("--tracy-version", "VERSION", "For a .tracy: the release to suit, such as 0.9.1."),
    Argument("--switch-log", "FILE", "Add the context switches of easy_profiler's log."),
    options.THREAD,
    options.SINCE,
    options.UNTIL,
    options.STRICT,
    *options.READING,
)


def convert(trace: str, output: str, strict: bool = False, **choices: Any) -> None:
    from tracereel._analysis.trace import Trace

    with reading(trace, strict, **options.reader_options(choices)) as source:
        Trace(source).save(output, **choices)
    say(f"Wrote {output} ({file_size(size_on_disk(output))}).")
