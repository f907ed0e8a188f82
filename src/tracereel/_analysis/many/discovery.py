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


def _traces_of(word: str) -> list[str]:
    if os.path.lexists(word) or glob.escape(word) == word:
        with file_errors(word, "read"):
            os.stat(word)
        return list(_within(word, ())) or [word]  # Opening it will say what it lacks.
    paths = sorted(glob.glob(word, recursive=True), key=_natural)
    if not paths:
        raise FileError(f"{word}: cannot read: there is no such file, and it matches none")
    # `**` gives a folder and also what is in it.
    found = dict.fromkeys(os.path.normpath(t) for path in paths for t in _within(path, ()))
    return [path for path in found if not any(folder in found for folder in _folders_of(path))]


def _within(path: str, above: tuple[str, ...]) -> Iterator[str]:
    if not os.path.isdir(path) or not os.access(path, os.R_OK) or _registry.is_one_trace(path):
        yield path
    elif (real := os.path.realpath(path)) not in above:
        for name in sorted(os.listdir(path), key=_natural):
            if not name.startswith("."):
                yield from _within(os.path.join(path, name), (*above, real))


def _folders_of(path: str) -> Iterator[str]:
    while path != (path := os.path.dirname(path)):
        yield path


def _natural(name: str) -> list[str | int]:
    """rank2 comes before rank10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split("([0-9]+)", name))]
