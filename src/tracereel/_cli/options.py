"""The arguments and options that several commands share."""

from typing import Any

from tracereel._cli.parsing import Argument


def choice(flag: str, choices: str, text: str, **settings: str) -> Argument:
    return Argument(flag, choices, text, choices=choices.split("|"), **settings)


def output(text: str, **settings: Any) -> Argument:
    return Argument("-o --output", "FILE", text, **settings)


_PART, _WRITING = "Choosing a part", "Writing"
_MANY, _READING = "Many traces", "Reading"

TRACE = Argument("trace", "TRACE", "A trace of any format.")
TRACES = Argument(
    "traces", "TRACE", "Traces of any formats, folders of them, or patterns.", nargs="+"
)
FORMAT = choice("--format", "table|csv|json", "CSV and JSON hold every row.", dest="output")
MATCH = Argument("--match", "REGEX", "Only names that contain a match.")
TOP = Argument("--top", "N", "Only the first N rows; 0 for all.", type=int)
#: How many rows a table for people has without --top.
TABLE_ROWS = 30

SINCE = Argument("--since", "TIME", "From 1.5s after the start, say, or -10s from the end.", _PART)
UNTIL = Argument("--until", "TIME", "Up to such a time.", _PART)
THREAD = Argument(
    "--thread",
    "NAME",
    "Only this thread: a name, a pattern or a tid. Repeatable.",
    _PART,
    action="append",
)
#: The keywords of `part_of`. `part_options` takes them out of a command's keywords.
PART = (
    THREAD,
    SINCE,
    UNTIL,
    Argument("--slowest", "NAME", "Only the longest zone or frame of this name.", _PART),
    Argument("--during", "NAME", "What all threads did during the longest of this name.", _PART),
)
MIN_DURATION = Argument(
    "--min-duration", "TIME", "No zones shorter than this, such as 10us.", _PART
)

COMPRESSION = Argument(
    "--compression", "MODE", "fast, slow, extreme, zstd (the default) or zstd:LEVEL.", _WRITING
)
STREAMS = Argument(
    "--streams", "N", "Compressors that work in parallel, from 1 to 255.", _WRITING, type=int
)
WRITING = (
    Argument(
        "--to", "FORMAT", "The format, whatever the extension: ctf, say.", _WRITING, dest="format"
    ),
    COMPRESSION,
    STREAMS,
    Argument(
        "--tracy-version", "VERSION", "For a .tracy: the release to suit, such as 0.9.1.", _WRITING
    ),
)
#: Who reads many traces. `worker_options` takes them out of a command's keywords.
WORKERS = (
    Argument("--jobs", "N", "Read in N processes. The default is one per core.", _MANY, type=int),
    Argument(
        "--scheduler", "ADDRESS", "Use this Dask cluster, whose workers share the files.", _MANY
    ),
)

STRICT = Argument("--strict", None, "Refuse a cut or damaged trace.", _READING)
#: How to read a format. `reader_options` takes them out of a command's keywords.
READING = (
    Argument(
        "--pair",
        "EVENT",
        "CTF: make zones from the first event to the second. Repeatable.",
        _READING,
        nargs=2,
        action="append",
    ),
    Argument(
        "--pair-key", "FIELD", "CTF: pair by this field's value, and not by thread.", _READING
    ),
    Argument(
        "--symbols",
        "BINARY",
        "CTF: name functions from this. Repeatable.",
        _READING,
        action="append",
    ),
    Argument("--metric-list", "FILE", "oneprof: what its --metric-list printed.", _READING),
)


def part_options(given: dict[str, Any]) -> dict[str, Any]:
    return _taken(PART, given)


def reader_options(given: dict[str, Any]) -> dict[str, Any]:
    return _taken(READING, given)


def worker_options(given: dict[str, Any]) -> dict[str, Any]:
    return _taken(WORKERS, given)


def _taken(arguments: tuple[Argument, ...], given: dict[str, Any]) -> dict[str, Any]:
    names = (argument.flags[0].removeprefix("--").replace("-", "_") for argument in arguments)
    return {name: given.pop(name) for name in names if name in given}
