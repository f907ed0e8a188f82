"""Declaring a keyword of the API so that its flag follows: `pair_key` is `--pair-key`.

A set of keywords is a TypedDict, in which each field is `Annotated[ITS_TYPE, Option(...)]`.
"""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple


class Option(NamedTuple):
    #: What a value looks like in `--help`, such as TIME. A switch has None.
    value: str | None
    help: str
    value_count: int = 1
    is_integer: bool = False
    is_repeatable: bool = False
    is_path: bool = False


def options_of(keywords: type) -> dict[str, Option]:
    return {name: hint.__metadata__[0] for name, hint in keywords.__annotations__.items()}


def split_keywords(
    given: Mapping[str, Any], names: Container[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords that have one of these names, and the others."""
    named = {name: value for name, value in given.items() if name in names}
    return named, {name: value for name, value in given.items() if name not in names}
