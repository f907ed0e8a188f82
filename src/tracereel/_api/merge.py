"""`tracereel.merge`."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from tracereel._analysis.many.discovery import Paths, find_traces
from tracereel._analysis.many.merge import Merged
from tracereel._api.trace import Trace
from tracereel._model.source import Source
from tracereel.formats import _registry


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
    paths = find_traces(traces)
    how = {name: options.pop(name) for name in _registry.READER_OPTIONS if name in options}
    with ExitStack() as stack:
        opened = (closing(_registry.open_among_others(path, strict, how)) for path in paths)
        save_merged(
            list(map(stack.enter_context, opened)),
            os.fsdecode(output),
            align,
            format=format,
            **options,
        )


def save_merged(sources: Sequence[Source], output: str, align: str | None, **options: Any) -> None:
    for source in sources:
        source.refuse_to_be_replaced(output)
    Trace(Merged(output, sources, align)).save(output, **options)
