"""A comparison as Markdown, for a pull request."""

from tracereel._cli.diff_lines import Layout, SiteLine
from tracereel._cli.markdown import as_code
from tracereel._util import muted_words

_FOLDED = "↳"


def print_markdown(verdict: str, summary: list[str], layout: Layout) -> None:
    if verdict:
        print(f"**{verdict}**\n")
    print(" ".join(summary).replace("->", "→"))
    if layout.blocks:
        titles = [name.title() for name in layout.measures]
        print(f"\n| Change | Name | {' | '.join(titles)} | Where | Cause |")
        print(f"|---|---|{'--:|' * len(titles)}---|---|")
    for block in layout.blocks:
        for line in block:
            if isinstance(line, SiteLine):
                cells = _cells(line)
            else:
                words = line if line is block[0] else f"{_FOLDED} {line}"
                cells = [*[""] * (3 + len(layout.measures)), words]
            print(f"| {' | '.join(cells)} |")
    for note in layout.notes:
        print(f"\n{note}")


def _cells(line: SiteLine) -> list[str]:
    change = line.change
    if line.is_regression:
        is_implied = change in ("slower", "more calls")
        change = "**regression**" if is_implied else f"{change}, **regression**"
    figures = [f"{value} ({percent})" if percent else value for value, percent in line.figures]
    figures = [figure.replace("->", "→") for figure in figures]
    why = f"{_FOLDED} the same cause" if line.is_folded else line.why
    name = as_code(line.name) + (muted_words.MARK if line.is_muted else "")
    return [change, name, *figures, as_code(line.where), why]
