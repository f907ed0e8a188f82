"""A comparison as a table, for a terminal."""

from collections.abc import Iterator

from tracereel._cli.diff_lines import Layout, Line, SiteLine
from tracereel._util import muted_words
from tracereel._util.wording import shortened, table_lines

_INDENT = "  "


def print_layout(layout: Layout) -> None:
    if not layout.blocks:
        return
    header = [
        "change",
        *(title for name in layout.measures for title in (name, "")),
        "name",
        "where",
    ]
    rows = [cells for block in layout.blocks for cells in _rows(block)]
    is_numeric = [False, *[True] * (len(header) - 3), False, False]
    aligned = iter(table_lines(header, rows, is_numeric))
    print(next(aligned))
    for block in layout.blocks:
        for line in block:
            if isinstance(line, SiteLine):
                print(next(aligned))
            if words := line.why if isinstance(line, SiteLine) else line:
                print(_INDENT + words)
        print()


def _rows(block: list[Line]) -> Iterator[list[str]]:
    is_marked = False
    for line in block:
        if isinstance(line, str):
            continue
        change = line.change
        if line.is_regression:
            # One cause is one regression, however many sites it takes along.
            mark = "regression" if is_marked and line.is_folded else "REGRESSION"
            change = mark if change in ("slower", "more calls") else f"{change}, {mark}"
            is_marked = True
        indent = _INDENT if line.is_folded else ""
        figures = [cell for figure in line.figures for cell in figure]
        name = indent + shortened(line.name) + (muted_words.MARK if line.is_muted else "")
        yield [indent + change, *figures, name, line.where]
