"""The arguments and options that several commands share."""

import enum
from typing import Annotated

import typer


class OutputFormat(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


TraceArgument = Annotated[str, typer.Argument(metavar="TRACE", help="A trace of any format.")]
Format = Annotated[OutputFormat, typer.Option("--format", help="CSV and JSON hold every row.")]
Strict = Annotated[bool, typer.Option("--strict", help="Refuse a cut or damaged trace.")]
Since = Annotated[
    str | None, typer.Option(metavar="TIME", help="From this long after the start, such as 1.5s.")
]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="Up to this long after the start, such as 200ms.")
]
Thread = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Only this thread: a name, a pattern or a tid. Repeatable."),
]
Compression = Annotated[
    str | None,
    typer.Option(
        metavar="MODE", help="fast, slow, extreme, zstd or zstd:LEVEL. The default is zstd."
    ),
]
Streams = Annotated[
    int | None, typer.Option(metavar="N", help="Compressors that work in parallel, from 1 to 255.")
]
