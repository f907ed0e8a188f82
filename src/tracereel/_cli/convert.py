"""`tracereel convert`."""

import os
from typing import Annotated

import typer

from tracereel._cli import options
from tracereel._cli.reading import reading
from tracereel._cli.terminal import file_size, say


def convert(
    trace: Annotated[str, typer.Argument(metavar="IN", help="A trace of any format.")],
    output: Annotated[str, typer.Argument(metavar="OUT", help="Its extension picks the format.")],
    to: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="The format, whatever the extension.")
    ] = None,
    compression: options.Compression = None,
    streams: options.Streams = None,
    tracy_version: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="For a .tracy: the release to suit, such as 0.9.1."),
    ] = None,
    thread: options.Thread = None,
    since: options.Since = None,
    until: options.Until = None,
    strict: options.Strict = False,
) -> None:
    """Write a trace in another format, recompress it, or cut a part out of it."""
    from tracereel._analysis.trace import Trace

    given = {"compression": compression, "streams": streams, "tracy_version": tracy_version}
    chosen = {name: value for name, value in given.items() if value is not None}
    with reading(trace, strict) as source:
        Trace(source).save(output, to, since=since, until=until, thread=thread, **chosen)
    say(f"Wrote {output} ({file_size(os.path.getsize(output))}).")
