"""`tracereel.merge`."""

import os
from contextlib import ExitStack, closing
from typing import Any

from tracereel._analysis.many.discovery import Paths, find_traces
from tracereel._analysis.many.merge import MergedSource
from tracereel._api.trace import Trace
from tracereel._util.option import split_keywords
from tracereel.formats._registry import READER_OPTIONS, open_among_others


def merge(
    traces: Paths,
    output: str | os.PathLike[str],
    format: str | None = None,
    *,
    align: str | None = None,
    strict: bool = False,
    **options: Any,
) -> None:
    """Write several traces, of any formats, as one.

    `align` is "wall", "start", "none", or the name of a mark that each has. The default is "wall"
    if every trace knows its date, and else "start". `options` are those of `open` and `Trace.save`.
    """
    output, afterwards = os.fsdecode(output), options.pop("_afterwards", lambda source: None)
    reading, saving = split_keywords(options, READER_OPTIONS)
    with ExitStack() as stack:
        opened = (closing(open_among_others(path, strict, reading)) for path in find_traces(traces))
        sources = list(map(stack.enter_context, opened))
        for source in sources:
            source.refuse_to_be_replaced(output)
        Trace(MergedSource(output, sources, align)).save(output, format, **saving)
        for source in sources:
            afterwards(source)
