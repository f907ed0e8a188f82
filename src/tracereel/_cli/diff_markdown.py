"""A comparison as Markdown, for a pull request."""

import re
from collections.abc import Sequence

from tracereel._util.wording import printable

_LONGEST = 200


def print_markdown(
    verdict: str, summary: list[str], rows: Sequence[list[str]], notes: list[str]
) -> None:
    if verdict:
        print(f"**{verdict}**\n")
    print(" ".join(summary).replace("->", "→"))
    if rows:
        print("\n| Change | Name | Self | Total | Count | Where |\n|---|---|--:|--:|--:|---|")
    for change, *numbers, name, where in rows:
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        cells = [f"{value} ({percent})" if percent else value for value, percent in pairs]
        cells = [cell.replace("->", "→") for cell in cells]
        change = change.replace("REGRESSION", "**regression**")
        print(f"| {' | '.join([change, as_code(name), *cells, as_code(where)])} |")
    for note in notes:
        print(f"\n{note}")


def as_code(text: str) -> str:
    """The text as inline code, where neither HTML nor a mention has a meaning."""
    text = printable(text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…")
    # Some renderers take the backslash before an escaped bar for its escape.
    text = text.replace("\\|", "\\ |").replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{fence}{space}{text}{space}{fence}" if text.strip() else ""
