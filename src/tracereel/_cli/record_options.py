"""The options of `tracereel record`, which the pytest plugin and the cell magic take too."""

import shlex
from collections.abc import Sequence
from typing import Any

from tracereel._cli.parsing import Argument, Parser
from tracereel._errors import UsageError

DESCRIPTION = "Run a program, record every call of its Python processes, and say where time went."

_PATH = Argument(
    "-o --output", "FILE", "By default, named from the program and the time.", dest="path"
)
_QUIET = Argument("-q --quiet", None, "Print no summary.")
VIEW = Argument("--view", None, "Show the timeline when the recording ends.")
EXEC = Argument("--exec", None, "Give the program this command's pid, for a supervisor.")
SERVING = (
    Argument("--port", "N", "Serve on this port, and not on any free one.", type=int),
    Argument("--no-browser", None, "Only print the URL.", action="store_false", dest="browser"),
)


def split_options(words: Sequence[str], *more: Argument) -> tuple[dict[str, Any], list[str]]:
    """Split a command line into our options and the program's words.

    The options are keywords of `tracereel.record`, `quiet` and those of `more`. They end where the
    program begins: at its script, its -m, its -c or a `--`.
    """
    usage = "%(prog)s [OPTIONS] (SCRIPT | -m MODULE | -c CODE | -- COMMAND) [ARGS]..."
    groups = {**recording_sections(), "Running and viewing": more}
    parser = Parser("record", groups, usage=usage, description=DESCRIPTION)
    ours, rest = [], list(words)
    while rest and not _begins_program(rest[0]):
        ours += parser.take_option(rest)
    return vars(parser.parse_args(ours)), rest


def parse_line(line: str, *more: Argument) -> dict[str, Any]:
    """The options in a text that names no program, as `split_options` gives them."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise UsageError(f"{line}: {error}") from None
    chosen, rest = split_options(words, *more)
    if rest:
        raise UsageError(f"{rest[0]} is not an option; name the file with -o")
    return chosen


def take_viewing(given: dict[str, Any]) -> dict[str, Any] | None:
    """Take out what VIEW and SERVING gave. Returns the viewer's keywords, if it is wanted."""
    serving: dict[str, Any] = {n: given.pop(n) for n in ("port", "browser") if n in given}
    if not given.pop("view", False):
        if serving:
            raise UsageError("--port and --no-browser are for the viewer; add --view")
        return None
    if given.get("listen") is not None and given.get("path") is None:
        raise UsageError("--listen keeps no file to view; name one with -o")
    return serving


def _begins_program(word: str) -> bool:
    return word in ("-", "--") or word.startswith(("-m", "-c")) or not word.startswith("-")


def recording_sections() -> dict[str, list[Argument]]:
    # The other commands import this module too, and they also run where there is no probe.
    from tracereel._probe.options import LESS, MORE, OPTIONS, OUTPUT

    sections = {OUTPUT: [_PATH, _QUIET], LESS: [], MORE: []}
    for option in sorted(OPTIONS.values(), key=lambda option: option.is_rare):
        settings: dict[str, Any] = {"dest": option.name}
        if option.default is True:
            settings["action"] = "store_false"
        elif option.is_repeatable:
            settings["action"] = "append"
        elif option.value == "N":
            settings["type"] = int
        sections[option.section].append(
            Argument(option.flag, option.value, option.text, **settings)
        )
    return sections
