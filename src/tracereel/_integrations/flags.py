"""The options of `tracereel record`, from a line of text, as keywords of `tracereel.record`."""

import argparse
import inspect
import shlex
from typing import Any, NoReturn

import tracereel
from tracereel._errors import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; the options are those of `tracereel record`")


def parse_flags(line: str) -> dict[str, Any]:
    """Typer is not used here: the recorded program should not have to import it."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("-o", "--output", dest="path")
    parser.add_argument("-q", "--quiet", action="store_true")
    for name, parameter in inspect.signature(tracereel.record).parameters.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(parameter.default, bool):
            parser.add_argument(flag, action=argparse.BooleanOptionalAction)
        elif parameter.default == ():
            parser.add_argument(flag, action="append")
        elif name != "path":
            parser.add_argument(flag, type=int if parameter.annotation == int | None else str)
    try:
        words = shlex.split(line)
    except ValueError as error:
        parser.error(f"{line}: {error}")
    return vars(parser.parse_args(words))
