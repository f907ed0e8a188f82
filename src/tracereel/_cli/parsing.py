"""A command's arguments as data, and parsing them."""

import argparse
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from tracereel._errors import UsageError

# argparse would take the value in `--since -10s` for an option, so each value reaches it with
# this in front. No word of a command line has a NUL.
_VALUE_MARK = "\0"


class Argument:
    def __init__(
        self, flags: str, value: str | None, text: str, group: str = "", **settings: Any
    ) -> None:
        """`value` is what one looks like, such as TIME or a|b; a switch has None."""
        self.flags, self.group = flags.split(), group
        self._usage: str | None = settings.pop("usage", None)
        self.value_count = settings.get("nargs", 1) if value and flags.startswith("-") else 0
        kind = {"metavar": value} if value else {"action": "store_true"}
        self.settings: dict[str, Any] = kind | {"help": text} | settings

    def in_group(self, title: str) -> "Argument":
        moved = object.__new__(Argument)
        vars(moved).update(vars(self), group=title)
        return moved

    def in_usage(self) -> list[str]:
        """Only what must be given is spelled out."""
        if self._usage:
            return [self._usage]
        value = self.settings.get("metavar", "")
        if self.flags[0].startswith("-"):
            return [self.flags[0], value] if self.settings.get("required") else []
        return [f"{value}..." if self.settings.get("nargs") == "+" else value]


class Parser(argparse.ArgumentParser):
    """What is not given is missing from the result, so the defaults are the command's own."""

    def __init__(
        self, command: str, groups: Mapping[str, Iterable[Argument]], **settings: Any
    ) -> None:
        super().__init__(
            f"tracereel {command}",
            allow_abbrev=False,
            # Each new argument makes a formatter, and asking for the screen's width imports shutil.
            formatter_class=functools.partial(argparse.HelpFormatter, width=80),
            argument_default=argparse.SUPPRESS,
            **settings,
        )
        self.register("type", None, lambda word: word.removeprefix(_VALUE_MARK))
        self.register("type", int, lambda word: int(word.removeprefix(_VALUE_MARK)))
        self._value_counts: dict[str, int] = {}
        sections: dict[str, Any] = {"": self}
        needed = []
        for outer, arguments in groups.items():
            for argument in arguments:
                if (title := outer or argument.group) not in sections:
                    sections[title] = self.add_argument_group(title)
                sections[title].add_argument(*argument.flags, **argument.settings)
                self._value_counts |= dict.fromkeys(argument.flags, argument.value_count)
                needed += argument.in_usage()
        self.usage = self.usage or " ".join(["%(prog)s [OPTIONS]", *needed])

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        message = message.replace(_VALUE_MARK, "").replace(repr(_VALUE_MARK)[:-1], "'")
        raise UsageError(f"{message}; `{self.prog} --help` lists the options")

    def take_option(self, words: list[str]) -> list[str]:
        """Remove the first word and the values that it takes, and return them for argparse."""
        word = words.pop(0)
        flag, equals, value = word.partition("=")
        if not (count := self._value_counts.get(flag)):
            return [word]
        if equals:
            words.insert(0, value)
        values, words[:count] = words[:count], []
        return [flag, *(_VALUE_MARK + value for value in values)]

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """Options may stand anywhere before a `--`."""
        options, others, rest = [], [], list(words)
        while rest and rest[0] != "--":
            if self._is_option(rest[0]):
                options += self.take_option(rest)
            else:
                others.append(rest.pop(0))
        others = [_VALUE_MARK + word for word in others + rest[1:]]
        # The `--` keeps an option that lacks its value from taking the next word.
        return vars(self.parse_args([*options, "--", *others] if others else options))

    def _is_option(self, word: str) -> bool:
        """An unknown one with white space is none: it may be a query that opens with a comment."""
        if not word.startswith("-") or word == "-":
            return False
        return word.partition("=")[0] in self._value_counts or not any(map(str.isspace, word))
