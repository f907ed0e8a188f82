"""A command's arguments as data, and parsing them."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from tracereel._errors import UsageError

# argparse drops a value that is two dashes. No word of a command line has a NUL.
_TWO_DASHES = "\0"


def _text(word: str) -> str:
    return "--" if word == _TWO_DASHES else word


def _guarded(word: str) -> str:
    return _TWO_DASHES if word == "--" else word


class Argument:
    def __init__(
        self, flags: str, value: str | None, text: str, group: str = "", **settings: Any
    ) -> None:
        """`value` is what one looks like, such as TIME or a|b; a switch has None."""
        self.flags, self.group = flags.split(), group
        self._usage: str | None = settings.pop("usage", None)
        self.value_count = settings.get("nargs", 1) if value and flags.startswith("-") else 0
        kind = {"metavar": value, "type": _text} if value else {"action": "store_true"}
        self.settings: dict[str, Any] = kind | {"help": text} | settings

    def in_usage(self) -> list[str]:
        """Only what must be given is spelled out."""
        if self._usage:
            return [self._usage]
        value = self.settings.get("metavar", "")
        if self.flags[0].startswith("-"):
            return [self.flags[0], value] if self.settings.get("required") else []
        return [value + "..." * (self.settings.get("nargs") == "+")]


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
        self._by_flag: dict[str, Argument] = {}
        sections: dict[str, Any] = {"": self}
        needed = []
        for outer, arguments in groups.items():
            for argument in arguments:
                if (title := outer or argument.group) not in sections:
                    sections[title] = self.add_argument_group(title)
                sections[title].add_argument(*argument.flags, **argument.settings)
                self._by_flag |= dict.fromkeys(argument.flags, argument)
                needed += argument.in_usage()
        self.usage = self.usage or " ".join(["%(prog)s [OPTIONS]", *needed])

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; `{self.prog} --help` lists the options")

    def take_option(self, words: list[str]) -> list[str]:
        """Remove the first word and its values. Joined to its flag, one may begin with a dash."""
        flag, equals, value = words[0].partition("=")
        if not (argument := self._by_flag.get(flag)) or not argument.value_count:
            return [words.pop(0)]
        taken = 1 if equals else 1 + argument.value_count
        values = list(map(_guarded, [value] if equals else words[1:taken]))
        del words[:taken]
        return [f"{argument.flags[-1]}={values[0]}"] if len(values) == 1 else [flag, *values]

    def parse(self, words: Sequence[str]) -> dict[str, Any]:
        """Options may stand anywhere before a `--`."""
        options, others, rest = [], [], list(words)
        while rest and rest[0] != "--":
            is_known = rest[0].partition("=")[0] in self._by_flag
            is_dashed = rest[0].startswith("-") and rest[0] != "-"
            if is_dashed and (is_known or not any(map(str.isspace, rest[0]))):
                options += self.take_option(rest)
            else:
                others.append(rest.pop(0))
        others += map(_guarded, rest[1:])
        return vars(self.parse_args([*options, *["--"] * bool(others), *others]))
