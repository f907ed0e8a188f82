"""The options of `tracereel record`, which the pytest plugin and the cell magic take too.

Typer does not parse them: importing it takes longer than all the rest of starting a recording.
"""

import argparse
import shlex
from collections.abc import Sequence
from typing import Any, NoReturn

from tracereel._errors import UsageError

DESCRIPTION = "Run a program, record every call of its Python processes, and say where time went."

# For each group of options: the flags, what their value looks like (None for a switch), and help.
_OPTIONS: dict[str, list[tuple[str, str | None, str]]] = {
    "Output": [
        ("-o --output", "FILE", "By default, named from the program and the time."),
        ("-q --quiet", None, "Print no summary."),
        ("--last", "TIME|SIZE", "Keep only the last 30s, or 100MB."),
        ("--on-full", "wait|drop", "What the program does if the collector falls behind."),
        ("--compression", "MODE", "fast, slow, extreme, zstd (the default) or zstd:LEVEL."),
        ("--streams", "N", "Compressors that work in parallel, from 1 to 255."),
    ],
    "Recording less": [
        ("--manual", None, "Only the marks made by hand, and no calls."),
        ("--include", "PATTERN", "Only this module or path. Repeatable."),
        ("--exclude", "PATTERN", "Not this module or path. Repeatable."),
        ("--max-depth", "N", "Only N levels of calls."),
        ("--min-duration", "TIME", "No zones shorter than this, such as 10us."),
        ("--no-children", None, "Not the processes that the program starts."),
    ],
    "Recording more": [
        ("--tasks", None, "Each asyncio task's life and name."),
        ("--c-calls", None, "Calls of built-in functions."),
        ("--gc", None, "Garbage collections."),
        ("--logging", None, "Log records, as messages."),
        ("--switches", None, "Each thread's time off the CPU."),
        ("--metrics", None, "Each process's CPU, memory, threads and I/O; and NVIDIA GPUs."),
        ("--metrics-interval", "TIME", "Sample metrics this often. The default is 100ms."),
        ("--hook", "auto|profile", "On Python 3.11, profile forces the slower hook."),
    ],
}
_SPECIAL: dict[str, dict[str, Any]] = {
    "-o --output": {"dest": "path"},
    "--streams": {"type": int},
    "--max-depth": {"type": int},
    "--include": {"action": "append"},
    "--exclude": {"action": "append"},
    "--no-children": {"action": "store_false", "dest": "children"},
}
_PROGRAM_STARTS = ("-", "-m", "-c")
_VALUED = {
    flag: flags.split()[-1]
    for group in _OPTIONS.values()
    for flags, value, _ in group
    for flag in flags.split()
    if value
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; `tracereel record --help` lists the options")


def split_options(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The keywords of `tracereel.record`, with `quiet`; and the words from the program on.

    Our options end where the program begins: at its script, its -m, its -c or a `--`.
    """
    ours, rest = [], list(words)
    while (
        rest and rest[0].startswith("-") and rest[0] != "--" and rest[0][:2] not in _PROGRAM_STARTS
    ):
        word = rest.pop(0)
        # Joined, a value may begin with a dash.
        ours.append(f"{_VALUED[word]}={rest.pop(0)}" if word in _VALUED and rest else word)
    return vars(_parser().parse_args(ours)), rest


def parse_line(line: str) -> dict[str, Any]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"{line}: {error}") from None
    options, rest = split_options(words)
    if rest:
        raise UsageError(f"{rest[0]} is not an option; name the file with -o")
    return options


def _parser() -> _Parser:
    parser = _Parser(
        prog="tracereel record",
        usage="%(prog)s [OPTIONS] (SCRIPT | -m MODULE | -c CODE | -- COMMAND) [ARGS]...",
        description=DESCRIPTION,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    for title, options in _OPTIONS.items():
        group = parser.add_argument_group(title)
        for flags, value, text in options:
            kind: dict[str, Any] = {"metavar": value} if value else {"action": "store_true"}
            group.add_argument(*flags.split(), help=text, **kind | _SPECIAL.get(flags, {}))
    return parser
