"""The options of `tracereel record`, which the pytest plugin and the cell magic take too."""

import shlex
from collections.abc import Sequence
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument, Parser
from tracereel._errors import UsageError

DESCRIPTION = "Run a program, record every call of its Python processes, and say where time went."

_OPTIONS = {
    "Output": [
        options.output("By default, named from the program and the time.", dest="path"),
        Argument("-q --quiet", None, "Print no summary."),
        Argument("--last", "TIME|SIZE", "Keep only the last 30s, or 100MB."),
        Argument("--on-full", "wait|drop", "What the program does if the collector falls behind."),
        Argument("--listen", "[HOST:]PORT", "Stay idle, and record only while a client captures."),
        options.COMPRESSION,
        options.STREAMS,
    ],
    "Recording less": [
        Argument("--manual", None, "Only the marks made by hand, and no calls."),
        Argument("--include", "PATTERN", "Only this module or path. Repeatable.", action="append"),
        Argument("--exclude", "PATTERN", "Not this module or path. Repeatable.", action="append"),
        Argument("--max-depth", "N", "Only N levels of calls.", type=int),
        options.MIN_DURATION,
        Argument(
            "--no-children",
            None,
            "Not the processes that the program starts.",
            action="store_false",
            dest="children",
        ),
    ],
    "Recording more": [
        Argument("--tasks", None, "Each asyncio task's life and name."),
        Argument("--c-calls", None, "Calls of built-in functions."),
        Argument("--gc", None, "Garbage collections."),
        Argument("--logging", None, "Log records, as messages."),
        Argument("--switches", None, "Each thread's time off the CPU."),
        Argument(
            "--metrics", None, "Each process's CPU, memory, threads and I/O; and NVIDIA GPUs."
        ),
        Argument("--metrics-interval", "TIME", "Sample metrics this often. The default is 100ms."),
        Argument("--hook", "auto|profile", "On Python 3.11, profile forces the slower hook."),
    ],
}
VIEW = Argument("--view", None, "Show the timeline when the recording ends.")
EXEC = Argument("--exec", None, "Give the program this command's pid, for a supervisor.")
SERVING = (
    Argument("--port", "N", "Serve on this port, and not on any free one.", type=int),
    Argument("--no-browser", None, "Only print the URL.", action="store_false", dest="browser"),
)
_PROGRAM_STARTS = ("-", "-m", "-c")


def split_options(words: Sequence[str], *more: Argument) -> tuple[dict[str, Any], list[str]]:
    """The keywords of `tracereel.record`, `quiet` and `more`; and the words from the program on.

    Our options end where the program begins: at its script, its -m, its -c or a `--`.
    """
    usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE | -c CODE | -- COMMAND) [ARGS]..."
    groups = {**_OPTIONS, "Running and viewing": more}
    parser = Parser("record", groups, usage=usage, description=DESCRIPTION)
    ours, rest = [], list(words)
    while (
        rest and rest[0].startswith("-") and rest[0] != "--" and rest[0][:2] not in _PROGRAM_STARTS
    ):
        ours += parser.take_option(rest)
    return vars(parser.parse_args(ours)), rest


def parse_line(line: str, *more: Argument) -> dict[str, Any]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"{line}: {error}") from None
    chosen, rest = split_options(words, *more)
    if rest:
        raise UsageError(f"{rest[0]} is not an option; name the file with -o")
    return chosen
