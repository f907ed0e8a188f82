"""The arguments and options that several commands share."""

from typing import Any

from tracereel._cli.parsing import Argument


def choice(flag: str, choices: str, text: str, **settings: str) -> Argument:
    return Argument(flag, choices, text, choices=choices.split("|"), **settings)


TRACE = Argument("trace", "TRACE", "A trace of any format.")
FORMAT = choice("--format", "table|csv|json", "CSV and JSON hold every row.", dest="output")
STRICT = Argument("--strict", None, "Refuse a cut or damaged trace.")
SINCE = Argument("--since", "TIME", "From this long after the start, such as 1.5s.")
UNTIL = Argument("--until", "TIME", "Up to this long after the start, such as 200ms.")
THREAD = Argument(
    "--thread", "NAME", "Only this thread: a name, a pattern or a tid. Repeatable.", action="append"
)
TO = Argument("--to", "FORMAT", "The format, whatever the extension: ctf, say.", dest="format")
COMPRESSION = Argument(
    "--compression", "MODE", "fast, slow, extreme, zstd (the default) or zstd:LEVEL."
)
STREAMS = Argument("--streams", "N", "Compressors that work in parallel, from 1 to 255.", type=int)
MATCH = Argument("--match", "REGEX", "Only names that contain a match.")
TOP = Argument("--top", "N", "Only the first N rows; 0 for all.", type=int)
TRACES = Argument(
    "traces", "TRACE", "Traces of any formats, folders of them, or patterns.", nargs="+"
)

WRITING = (
    TO,
    COMPRESSION,
    STREAMS,
    Argument("--tracy-version", "VERSION", "For a .tracy: the release to suit, such as 0.9.1."),
    THREAD,
    SINCE,
    UNTIL,
    Argument("--min-duration", "TIME", "Leave out zones that are shorter, such as 100us."),
)
#: Who reads many traces. `worker_options` takes them out of a command's keywords.
WORKERS = (
    Argument("--jobs", "N", "Processes for many traces; the default is one per core.", type=int),
    Argument("--scheduler", "ADDRESS", "Use this Dask cluster, whose workers share the files."),
)

#: How to read a format. `reader_options` takes them out of a command's keywords.
READING = (
    Argument(
        "--pair",
        "EVENT",
        "CTF: make zones from the first event to the second. Repeatable.",
        nargs=2,
        action="append",
    ),
    Argument("--pair-key", "FIELD", "CTF: pair by this field's value, and not by thread."),
    Argument("--symbols", "BINARY", "CTF: name functions from this. Repeatable.", action="append"),
    Argument("--metric-list", "FILE", "oneprof: what its --metric-list printed."),
)


def reader_options(given: dict[str, Any]) -> dict[str, Any]:
    return _taken(READING, given)


def worker_options(given: dict[str, Any]) -> dict[str, Any]:
    return _taken(WORKERS, given)


def _taken(arguments: tuple[Argument, ...], given: dict[str, Any]) -> dict[str, Any]:
    names = (argument.flags[0].removeprefix("--").replace("-", "_") for argument in arguments)
    return {name: given.pop(name) for name in names if name in given}
