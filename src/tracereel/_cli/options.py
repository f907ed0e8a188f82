"""The arguments and options that several commands share."""

from collections.abc import Mapping
from typing import Any

from tracereel._analysis.part_options import (
    DurationOptions,
    PartOptions,
    SelectionOptions,
    TimeOptions,
)
from tracereel._cli.parsing import Argument
from tracereel._util.option import Option, options_of, split_keywords
from tracereel.formats._registry import READER_OPTIONS, WRITER_OPTIONS


def choice(flag: str, choices: str, text: str, **settings: str) -> Argument:
    return Argument(flag, choices, text, choices=choices.split("|"), **settings)


def output(text: str, **settings: Any) -> Argument:
    return Argument("-o --output", "FILE", text, **settings)


def _flag(name: str, option: Option, group: str) -> Argument:
    """The flag for a keyword of the API."""
    text, settings = option.help, dict[str, Any]()
    if option.value_count > 1:
        settings["nargs"] = option.value_count
    if option.is_integer:
        settings["type"] = int
    if option.is_repeatable:
        text, settings["action"] = f"{text} Repeatable.", "append"
    return Argument(f"--{name.replace('_', '-')}", option.value, text, group, **settings)


def _part_flags(keywords: type) -> list[Argument]:
    flags = [_flag(name, option, _PART) for name, option in options_of(keywords).items()]
    return sorted(flags, key=lambda flag: flag.flags != ["--thread"])  # It is listed first.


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

TIMES, SELECTION, PART = map(_part_flags, (TimeOptions, SelectionOptions, PartOptions))
(MIN_DURATION,) = _part_flags(DurationOptions)

_OF_WRITERS = {name: _flag(name, option, _WRITING) for name, option in WRITER_OPTIONS.items()}
COMPRESSION, STREAMS = _OF_WRITERS["compression"], _OF_WRITERS["streams"]
WRITING = (
    Argument(
        "--to", "FORMAT", "The format, whatever the extension: ctf, say.", _WRITING, dest="format"
    ),
    *_OF_WRITERS.values(),
)
WORKERS = (
    Argument("--jobs", "N", "Read in N processes. The default is one per core.", _MANY, type=int),
    Argument(
        "--scheduler", "ADDRESS", "Use this Dask cluster, whose workers share the files.", _MANY
    ),
)
STRICT = Argument("--strict", None, "Refuse a cut or damaged trace.", _READING)
READING = (STRICT, *(_flag(name, option, _READING) for name, option in READER_OPTIONS.items()))


def split_opening(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What READING and WORKERS gave, which is for opening the traces; and the other keywords."""
    return split_keywords(given, {"strict", *READER_OPTIONS, "jobs", "scheduler"})
