"""Giving things numbers: one for each distinct value, or one that nothing else has."""

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Key = TypeVar("_Key", bound=Hashable)


class Interner(dict[_Key, int]):
    """`ids[key]` numbers the keys in the order in which they are first looked up.

    `on_new` is called with each new key and its id, as to add the row that defines it.
    """

    def __init__(self, first: int = 0, on_new: Callable[[_Key, int], object] | None = None) -> None:
        self._first, self._on_new = first, on_new

    def __missing__(self, key: _Key) -> int:
        number = self[key] = self._first + len(self)
        if self._on_new:
            self._on_new(key, number)
        return number


class UniqueIds:
    """Thread and process ids for a format in which each must be given, and no two be the same."""

    def __init__(self, taken: Iterable[int | None] = ()) -> None:
        self._taken = set(taken)

    def claim(self, wanted: int | None, made_up_from: int, step: int = 1) -> int:
        """`wanted` if it is free, and else the first free id from `made_up_from` on."""
        if wanted is None or wanted in self._taken:
            wanted = next(n for n in itertools.count(made_up_from, step) if n not in self._taken)
        self._taken.add(wanted)
        return wanted
