"""Making outside text fit for tables and terminals."""

import os

TYPE_CHECKING = False  # A traced program loads this module, and `typing` is slow to import.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from os import PathLike

#: The name of the outermost site of a sampled stack that was too deep to be read whole.
OUTER_FRAMES = "(outer frames)"


def path_as_text(path: str) -> str:
    """A file's name need not be UTF-8, and a column's text must."""
    return os.fsencode(path).decode(errors="backslashreplace")


def pattern_texts(
    patterns: "str | PathLike[str] | Iterable[str | PathLike[str]] | None",
) -> list[str]:
    """One pattern or path, or any number of them, as a list."""
    several = [patterns] if isinstance(patterns, str | os.PathLike) else patterns or ()
    return list(map(os.fsdecode, several))
