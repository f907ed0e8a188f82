"""Checking the JSON values that a file holds. Each check takes `what`, to name it in the message.

A reader takes only `Malformed` for damage, so any other exception is a bug of ours, and shows.
"""

import json
from typing import Any

from tracereel._model.limits import check_nesting


class Malformed(Exception):
    """The input is not what its format says. A reader adds the file's name and the position."""


def parse_object(data: bytes | str) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise Malformed("it does not hold a JSON object")
    return value


def parse_metadata(data: bytes | str) -> dict[str, Any]:
    """A trace's metadata. Unlike other objects it is passed on whole, so its depth has a limit."""
    metadata = parse_object(data)
    try:
        return check_nesting(metadata)
    except ValueError as error:
        raise Malformed(str(error)) from None


def required(holder: dict[str, Any], key: str) -> Any:
    if key not in holder:
        raise Malformed(f"{key!r} is missing")
    return holder[key]


def as_integer(value: Any, what: str, low: int = 0, limit: int = 2**31) -> int:
    """An integer with `low <= value < limit`. The default bounds are those of an id."""
    if type(value) is not int:
        raise wrong_type(value, what, "an integer")
    if not low <= value < limit:
        raise Malformed(f"{what} is out of range: {value!r:.30}")
    return value


def as_text(value: Any, what: str) -> str:
    """Any JSON string. It may have a lone surrogate, which `as_utf8` refuses."""
    if not isinstance(value, str):
        raise wrong_type(value, what, "a text")
    return value


def as_utf8(value: Any, what: str) -> str:
    text = as_text(value, what)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Malformed(f"{what} has a lone surrogate, which is no UTF-8") from None
    return text


def as_list(value: Any, what: str, length: int | None = None) -> list[Any]:
    if not isinstance(value, list):
        raise wrong_type(value, what, "a list")
    if length is not None and len(value) != length:
        raise Malformed(f"{what} has {len(value):,} items, and not {length:,}")
    return value


def as_object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise wrong_type(value, what, "an object")
    return value


def wrong_type(value: Any, what: str, wanted: str) -> Malformed:
    # The repr of a list or an object would recurse.
    containers: dict[type, str] = {list: "a list", dict: "an object"}
    found = containers.get(type(value)) or f"{value!r:.30}"
    return Malformed(f"{what} has the wrong type: it is {found}, and not {wanted}")
