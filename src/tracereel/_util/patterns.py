"""Turning `--include` and `--exclude` into shell patterns for modules and for paths."""

import glob
import os
from collections.abc import Iterable

from tracereel._errors import UsageError

Patterns = tuple[tuple[bytes, ...], tuple[bytes, ...]]


def compile_patterns(texts: Iterable[str]) -> Patterns | None:
    """The patterns for modules' names, and those for files' paths. None if there are no texts."""
    modules, paths = [], []
    for text in texts:
        if not text.strip() or "\0" in text:
            raise UsageError(f"{text!r} is neither a module nor a path")
        if os.sep not in text:
            modules += [text, f"{text}.*"]
        if os.path.lexists(text) or not _could_be_module(text):
            paths += [pattern for base in _path_patterns(text) for pattern in (base, f"{base}/*")]
    if not modules and not paths:
        return None
    return tuple(map(os.fsencode, modules)), tuple(map(os.fsencode, paths))


def _could_be_module(text: str) -> bool:
    bare = text.translate(str.maketrans("*?[]!.", "______"))
    return bare.isidentifier() and not text.endswith(".py") and bool(text.strip("."))


def _path_patterns(text: str) -> list[str]:
    text = os.path.expanduser(text)
    if os.path.lexists(text):
        found = (os.path.abspath(text), os.path.realpath(text))
        return [glob.escape(path).rstrip(os.sep) for path in found]
    pattern = os.path.normpath(text)
    if os.path.isabs(pattern):
        return [pattern]
    return [pattern, f"*/{pattern}", os.path.normpath(f"{glob.escape(os.getcwd())}/{pattern}")]
