"""A command's arguments as data, and parsing them."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from tracereel._errors import UsageError


class Argument:
    def __init__(self, flags: str, value: str | None, text: str, **settings: Any) -> None:
        """`value` is what one looks like, such as TIME or a|b; a switch has None."""
        self.flags = flags.split()
        self.takes_value = value is not None and flags.startswith("-")
        kind = {"metavar": value} if value else {"action": "store_true"}
        self.settings: dict[str, Any] = kind | {"help": text} | settings


class Parser(argparse.ArgumentParser):
    """What is not given is missing from the result, so the defaults are the command's own."""

    def __init__(
        self, command: str, groups: Mapping[str, Iterable[Argument]], **settings: Any
    ) -> None:
        super().__init__(
            f"tracereel {command}",
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            **settings,
        )
        #: For each flag that takes a value, its long form.
        self.valued: dict[str, str] = {}
        for title, arguments in groups.items():
            group = self.add_argument_group(title) if title else self
            for argument in arguments:
                group.add_argument(*argument.flags, **argument.settings)
                if argument.takes_value:
                    self.valued |= dict.fromkeys(argument.flags, argument.flags[-1])

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; `{self.prog} --help` lists the options")

    def take_option(self, words: list[str]) -> str:
        """Remove the first word, and its value. Joined to its flag, that may begin with a dash."""
        word = words.pop(0)
        return f"{self.valued[word]}={words.pop(0)}" if word in self.valued and words else word

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """Options may stand anywhere before a `--`."""
        options, others, rest = [], [], list(words)
        while rest and rest[0] != "--":
            if rest[0].startswith("-") and not any(map(str.isspace, rest[0].partition("=")[0])):
                options.append(self.take_option(rest))
            else:
                others.append(rest.pop(0))
        others += rest[1:]
        return vars(self.parse_args([*options, *["--"] * bool(others), *others]))
