"""Checking a note against the parameters of the method that takes it.

A field of the wrong type would spoil its whole chunk. With every field checked first, whatever a
method raises is a bug of ours.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

from tracereel._collector._drain import BadNote

Ticks = Annotated[int, range(2**64)]
Count = Annotated[int, range(2**62)]
Id = Annotated[int, range(2**32)]
Int32 = Annotated[int, range(-(2**31), 2**31)]


class _Handler(NamedTuple):
    method: Callable[..., None]
    #: For each bounded field: its index in the note, its name and its bounds.
    bounded: list[tuple[int, str, range]]


def handler_of(stream: type, note: Sequence[object]) -> Callable[..., None]:
    """The method `on_KIND`, for a note whose first field is KIND and whose others suit it."""
    handler = _handler_for_types(stream, note[0], *map(type, note[1:]))
    for index, name, bounds in handler.bounded:
        if note[index] not in bounds:
            raise BadNote(f"its {name} is out of range")
    return handler.method


@functools.lru_cache(256)
def _handler_for_types(stream: type, kind: object, *given: type) -> _Handler:
    method = getattr(stream, f"on_{kind}", None)
    if method is None:
        raise BadNote(f"there is no note {kind!r}")
    *parameters, _ = method.__annotations__.items()  # The last is the result.
    if not 0 <= len(parameters) - len(given) <= len(method.__defaults__ or ()):
        raise BadNote(f"it has {len(given)} fields")
    bounded = []
    for index, (given_type, (name, wanted)) in enumerate(zip(given, parameters, strict=False), 1):
        if hasattr(wanted, "__metadata__"):
            bounded.append((index, name, wanted.__metadata__[0]))
            wanted = wanted.__origin__
        if not issubclass(given_type, wanted):
            raise BadNote(f"its {name} has the wrong type")
    return _Handler(method, bounded)
