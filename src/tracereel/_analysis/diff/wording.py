"""Names and places, short enough for a sentence."""

import os
from collections.abc import Callable

from tracereel._model.rows import Row

#: Makes a name or a path safe for where the words go.
Quote = Callable[[str], str]

_HEAD, _TAIL = 35, 22


def shortened(name: str) -> str:
    """Without its middle, since a qualified name has its function at the end."""
    return name if len(name) <= _HEAD + _TAIL + 3 else f"{name[:_HEAD]}...{name[-_TAIL:]}"


def file_and_line(place: Row) -> str:
    line = f":{place['line']}" if place["line"] else ""
    return f" ({shortened(os.path.basename(place['file']))}{line})" if place["file"] else ""


def named(place: Row) -> str:
    return shortened(place["name"]) + file_and_line(place)
