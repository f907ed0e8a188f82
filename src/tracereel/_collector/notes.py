"""Checking a note against the parameters of the method that takes it.

A field of the wrong type would spoil its whole chunk. With every field checked first, whatever a
method raises is a bug of ours.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from tracereel._collector._drain import BadNote

Ticks = Annotated[int, range(2**64)]
Count = Annotated[int, range(2**62)]
Id = Annotated[int, range(2**32)]
Int32 = Annotated[int, range(-(2**31), 2**31)]


class _Handler(NamedTuple):
    method: Callable[..., None]
    #: For each bounded field: its index in the note, its name, its least value and its limit.
    bounded: list[tuple[int, str, int, int]]


class NoteHandlers(dict[tuple[Any, ...], _Handler]):
    """For a note's kind and its other fields' types: the method `on_KIND`, if they suit it."""

    def __init__(self, stream: type) -> None:
        self._stream = stream

    def __missing__(self, signature: tuple[Any, ...]) -> _Handler:
        handler = self[signature] = _handler_for_types(self._stream, *signature)
        return handler


handlers_of: Callable[[type], NoteHandlers] = functools.cache(NoteHandlers)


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
            bounds = wanted.__metadata__[0]
            bounded.append((index, name, bounds.start, bounds.stop))
            wanted = wanted.__origin__
        if not issubclass(given_type, wanted):
            raise BadNote(f"its {name} has the wrong type")
    return _Handler(method, bounded)
