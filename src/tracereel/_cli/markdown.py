"""Users' text in Markdown, where neither HTML nor a mention in it has a meaning."""

import re
from collections.abc import Iterable

from tracereel._util.wording import printable

_LONGEST = 200


def as_code(text: str) -> str:
    """The text as inline code."""
    text = printable(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…")
    # Some renderers take the backslash before an escaped bar for its escape.
    text = text.replace("\\|", "\\ |").replace("|", "\\|")
    fence = _fence_around(text, 1)
    space = " " if "`" in text else ""
    return f"{fence}{space}{text}{space}{fence}" if text.strip() else ""


def code_block(lines: Iterable[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = _fence_around(text, 3)
    return f"{fence}\n{text}\n{fence}"


def _fence_around(text: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))
