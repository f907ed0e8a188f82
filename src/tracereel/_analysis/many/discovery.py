"""The traces that some files, folders and patterns stand for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from tracereel._errors import FileError, UsageError
from tracereel._util.files import file_errors
from tracereel.formats import _registry

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find_traces(given: Paths) -> list[str]:
    words = list(map(os.fsdecode, [given] if isinstance(given, str | os.PathLike) else given))
    if not words:
        raise UsageError("no trace was given")
    return [trace for word in words for trace in _traces_of(word)]


def stands_for_traces(word: str) -> bool:
    """Whether it names a trace, or a folder with one right in it, or is a pattern for such."""

    def is_trace(path: str) -> bool:
        if not os.access(path, os.R_OK):
            return False
        return _registry.is_one_trace(path) if os.path.isdir(path) else _registry.is_trace(path)

    paths = [word] if os.path.lexists(word) else glob.glob(word, recursive=True)
    inside = (entry for path in paths for entry in glob.iglob(f"{glob.escape(path)}/*"))
    return any(map(is_trace, paths)) or any(map(is_trace, inside))


def _traces_of(word: str) -> list[str]:
    if os.path.lexists(word) or glob.escape(word) == word:
        with file_errors(word, "read"):
            os.stat(word)
        return list(_traces_within(word, ())) or [word]  # Opening it will say what it lacks.
    paths = sorted(glob.glob(word, recursive=True), key=_natural_order)
    if not paths:
        raise FileError(f"{word}: cannot read: there is no such file, and it matches none")
    # `**` gives a folder and also what is in it.
    found = dict.fromkeys(os.path.normpath(t) for path in paths for t in _traces_within(path, ()))
    return [path for path in found if not any(folder in found for folder in _parent_folders(path))]


def _traces_within(path: str, entered: tuple[str, ...]) -> Iterator[str]:
    """`entered` has the folders on the way here, so that a circle of links ends."""
    if not os.path.isdir(path) or not os.access(path, os.R_OK) or _registry.is_one_trace(path):
        yield path
    elif (real := os.path.realpath(path)) not in entered:
        for name in sorted(os.listdir(path), key=_natural_order):
            if not name.startswith("."):
                yield from _traces_within(os.path.join(path, name), (*entered, real))


def _parent_folders(path: str) -> Iterator[str]:
    while path != (path := os.path.dirname(path)):
        yield path


def _natural_order(name: str) -> list[str | int]:
    """A key for sorting, by which rank2 comes before rank10."""
    return [int(piece) if n % 2 else piece for n, piece in enumerate(re.split("([0-9]+)", name))]
