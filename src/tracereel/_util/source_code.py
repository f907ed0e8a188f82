"""Reading the source files that a trace names. It may name any path, and files change."""

import io
import os
import re
import stat
import tokenize
from typing import NamedTuple

_LARGEST_BYTES = 4 << 20
_LINE_END = re.compile(r"\r\n?|\n")  # Unlike `splitlines`, compilers pass over a form feed.
_DEFINITION = re.compile(r"\s*(?:async\s+)?(?:def|class)\s+(\w+)")


class NoSourceError(Exception):
    """Its text says why, and goes after the file's name."""


class SourceFile(NamedTuple):
    lines: list[str]
    modified_unix_ns: int

    def has_code_at(self, line: int) -> bool:
        return 0 < line <= len(self.lines) and self.lines[line - 1].strip()[:1] not in ("", "#")

    def extent_of(self, function: str, first_line: int) -> range | None:
        """The lines of a Python function, if it still begins at that line."""
        name, to_the_end = function.rpartition(".")[2], range(first_line, len(self.lines) + 1)
        if name.endswith("<module>"):
            return to_the_end
        if not self.has_code_at(first_line):
            return None
        if name.endswith(">"):  # A lambda or a comprehension has no name to look for.
            return to_the_end
        rest = self.lines[first_line - 1 :]
        candidates = rest if rest[0].lstrip().startswith("@") else rest[:1]
        definition = next(filter(None, map(_DEFINITION.match, candidates)), None)
        if not definition or definition[1] != name.rpartition(": ")[2]:
            return None
        import inspect  # `dump` reads sources too, and must start fast.

        try:
            block = inspect.getblock([f"{line}\n" for line in rest])
        except (tokenize.TokenError, SyntaxError):
            return None
        return to_the_end[: len(block)]


def read_source(path: str) -> SourceFile:
    if path.startswith("<"):
        raise NoSourceError("is no file")
    try:
        # Even opening a device or a pipe may block, or have effects.
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            raise NoSourceError("is no regular file")
        if status.st_size > _LARGEST_BYTES:
            raise NoSourceError("is too large for a source file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            data = file.read(status.st_size) or b""  # Those in /proc state a size of 0.
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise NoSourceError("is not on this machine") from None
    except OSError as error:
        raise NoSourceError(f"cannot be read ({error.strerror})") from None
    if b"\0" in data:
        raise NoSourceError("is no text")
    lines = _LINE_END.split(_decoded(data))
    return SourceFile(lines if lines[-1] else lines[:-1], status.st_mtime_ns)


def _decoded(data: bytes) -> str:
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return data.decode(encoding, "replace")
    except (SyntaxError, LookupError, UnicodeError):
        return data.decode("utf-8", "replace")
