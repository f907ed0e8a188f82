"""The arguments and options that several commands share."""

from collections.abc import Mapping
from typing import Any

from tracereel._analysis import part_options
from tracereel._cli.parsing import Argument
from tracereel._util.option import Option, options_of, split_keywords
from tracereel.formats._registry import READER_OPTIONS, WRITER_OPTIONS


def choice(flag: str, choices: str, text: str, **settings: str) -> Argument:
    return Argument(flag, choices, text, choices=choices.split("|"), **settings)


def output(text: str, **settings: Any) -> Argument:
    return Argument("-o --output", "FILE", text, **settings)


def _flags(declared: Mapping[str, Option], group: str) -> list[Argument]:
    """The flags for these keywords of the API."""
    flags = []
    for name in sorted(declared, key=lambda name: name != "thread"):  # It is listed first.
        option = declared[name]
        text, settings = option.help, dict[str, Any]()
        if option.value_count > 1:
            settings["nargs"] = option.value_count
        if option.is_integer:
            settings["type"] = int
        if option.is_repeatable:
            text, settings["action"] = f"{text} Repeatable.", "append"
        flags.append(Argument(f"--{name.replace('_', '-')}", option.value, text, group, **settings))
    return flags


def _part_flags(keywords: type) -> list[Argument]:
    of_own_code = options_of(part_options.MineOptions) | options_of(part_options.OwnCodeOptions)
    own, others = split_keywords(options_of(keywords), of_own_code)
    return _flags(others, _PART) + _flags(own, _OWN_CODE)


_PART, _OWN_CODE, _WRITING = "Choosing a part", "Own code", "Writing"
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

TIMES = _flags(options_of(part_options.TimeOptions), _PART)
SELECTION = _part_flags(part_options.SelectionOptions)
PART = _part_flags(part_options.PartOptions)
EXPLAINED_PART = _part_flags(part_options.ExplainOptions)
DURATION = _flags(options_of(part_options.DurationOptions), _PART)
WRITING = (
    Argument(
        "--to", "FORMAT", "The format, whatever the extension: ctf, say.", _WRITING, dest="format"
    ),
    *_flags(WRITER_OPTIONS, _WRITING),
)
WORKERS = (
    Argument("--jobs", "N", "Read in N processes. The default is one per core.", _MANY, type=int),
    Argument(
        "--scheduler", "ADDRESS", "Use this Dask cluster, whose workers share the files.", _MANY
    ),
)
STRICT = Argument("--strict", None, "Refuse a cut or damaged trace.", _READING)
READING = (STRICT, *_flags(READER_OPTIONS, _READING))


def split_opening(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What READING and WORKERS gave, which is for opening the traces; and the other keywords."""
    return split_keywords(given, {"strict", *READER_OPTIONS, "jobs", "scheduler"})
