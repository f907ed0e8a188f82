"""Checking a request's parameters, so that any later exception is known to be a bug of ours."""

import inspect
import json
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tracereel._errors import UsageError

_INTEGER_TEXT = re.compile(r"-?[0-9]{1,19}")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A search becomes a regular expression, whose size is limited.
_LONGEST_SEARCH = 2000
_LONGEST_SHOWN = 60


class _Kind(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _is_integer(value: Any, bits: int = 32) -> bool:
    return type(value) is int and -(2 ** (bits - 1)) <= value < 2 ** (bits - 1)


def _is_integer_text(value: Any, bits: int = 64) -> bool:
    """The page's numbers cannot hold 64 bits, so it sends such an integer as a text."""
    is_digits = isinstance(value, str) and _INTEGER_TEXT.fullmatch(value)
    return _is_integer(int(value) if is_digits else value, bits)


def _is_number(value: Any) -> bool:
    return math.isfinite(value) if type(value) is float else _is_integer(value, 1000)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not _SURROGATE.search(value)


def _is_list(value: Any, accepts: Callable[[Any], bool], length: int | None = None) -> bool:
    return isinstance(value, list) and length in (None, len(value)) and all(map(accepts, value))


def _is_cursor(value: Any) -> bool:
    return _is_list(value, _is_integer_text, 3) and all(
        _is_integer_text(number, 32) for number in value[1:]
    )


def _is_part(value: Any) -> bool:
    if not isinstance(value, dict):
        return value is None
    has_tracks = value.get("tracks") is None or _is_list(value["tracks"], _is_integer)
    return has_tracks and _is_number(value.get("start")) and _is_number(value.get("end"))


def _is_strips(value: Any) -> bool:
    return isinstance(value, dict) and all(
        _is_list(strips, lambda strip: _is_list(strip, _is_integer, 3)) for strips in value.values()
    )


_NUMBER = _Kind("a finite number", _is_number)
_INTEGER = _Kind("an integer", _is_integer)
_ID = _Kind("an integer or null", lambda value: value is None or _is_integer(value, 64))
_INTEGER_AS_TEXT = _Kind("an integer of 64 bits, as a text", _is_integer_text)
_TEXT = _Kind("a text of valid Unicode", _is_text)
_PART = _Kind("null, or the numbers `start` and `end` and perhaps a list `tracks`", _is_part)

#: For each route, the kind of each parameter. Those with a default in `Routes` may be left out.
ROUTES = {
    "outline": {"patience": _NUMBER},
    "picture": {
        "start": _NUMBER,
        "end": _NUMBER,
        "width": _NUMBER,
        "strips": _Kind("a list of [track, first row, last row] for each layer", _is_strips),
        "plots": _Kind("a list of integers", lambda value: _is_list(value, _is_integer)),
    },
    "details": {"layer": _TEXT, "piece": _INTEGER, "row": _INTEGER},
    "locate": {"start": _INTEGER_AS_TEXT, "end": _INTEGER_AS_TEXT, "track": _ID, "site": _ID},
    "locate_mark": {"start": _INTEGER_AS_TEXT, "end": _INTEGER_AS_TEXT, "track": _ID},
    "search": {
        "text": _Kind(
            f"a text of valid Unicode, with at most {_LONGEST_SEARCH:,} characters",
            lambda value: _is_text(value) and len(value) <= _LONGEST_SEARCH,
        ),
        "cursor": _Kind("three integers, as texts", _is_cursor),
        "backwards": _Kind("true or false", lambda value: isinstance(value, bool)),
    },
    "statistics": {"part": _PART},
    "flames": {
        "part": _PART,
        "of": _Kind("zones, samples or running", lambda of: of in ("zones", "samples", "running")),
    },
    "histogram": {"site": _INTEGER, "part": _PART},
    "sql": {"query": _TEXT},
}


def read_parameters(route: str, method: Callable[..., object], body: bytes) -> dict[str, Any]:
    """The checked keywords for a route's method, from a request's body."""
    try:
        given = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the request does not fit: it is not JSON ({error})") from None
    if not isinstance(given, dict):
        raise UsageError("the request does not fit: it must be a JSON object")
    kinds = ROUTES[route]
    for name, value in given.items():
        if name not in kinds:
            raise bad_parameter(name, f"is no parameter of {route}, which takes {', '.join(kinds)}")
        if not kinds[name].accepts(value):
            raise bad_parameter(name, f"must be {kinds[name].description}")
    for name, parameter in inspect.signature(method).parameters.items():
        if name in kinds and name not in given and parameter.default is parameter.empty:
            raise bad_parameter(name, "is missing")
    return given


def check_position(name: str, position: int, count: int) -> None:
    """Refuse a position out of range, as from a URL that was edited or is of another trace."""
    if not 0 <= position < count:
        raise bad_parameter(name, f"is {position}, and there are {count:,}, counted from 0")


def bad_parameter(name: str, fault: str) -> UsageError:
    return UsageError(f"the request does not fit: `{name[:_LONGEST_SHOWN]}` {fault}")
