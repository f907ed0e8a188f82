"""A comparison as Markdown, for a pull request."""

import re
from collections.abc import Sequence

from tracereel._cli.terminal import printable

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
        cells = [
            value.replace("->", "→") + f" ({percent})" * bool(percent) for value, percent in pairs
        ]
        change = change.replace("REGRESSION", "**regression**")
        print(f"| {' | '.join([change, as_code(name), *cells, as_code(where)])} |")
    for note in notes:
        print(f"\n{note}")


def as_code(text: str) -> str:
    """In a code span, neither HTML nor a mention has a meaning."""
    text = printable(text[:_LONGEST] + "…" * (len(text) > _LONGEST))
    # Some renderers take the backslash before an escaped bar for its escape.
    text = re.sub(r"(\\*)\|", lambda found: found[1] + " " * bool(found[1]) + "\\|", text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " * ("`" in text)
    return f"{fence}{space}{text}{space}{fence}" if text.strip() else ""
