"""Text for people: made safe for a terminal, and laid out."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tracereel._util.wording import counted, file_size, printable


def say(line: str = "") -> None:
    """One line on stderr. If that is closed, there is nobody to tell."""
    if sys.stderr:
        with suppress(OSError):
            print(printable(line), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"tracereel: warning: {text}")


def say_written(path: str) -> None:
    from tracereel._util.files import size_on_disk

    size = size_on_disk(path)  # A pipe has none.
    say(f"Wrote {path} ({file_size(size)})." if size else f"Wrote {path}.")


def say_after_table(line: str) -> None:
    sys.stdout.flush()  # The two may share a log.
    say(line)


def say_cut(rows: int) -> None:
    say_after_table(f"The table stops at {counted(rows, 'row')}; --top 0 shows all.")


def table_lines(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]
) -> list[str]:
    """Aligned columns. Nothing is fitted to the screen, so the result is the same in a pipe."""
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    # One very long name should not push every row's last column away.
    columns = (list(map(_width, column)) for column in zip(*cells, strict=True))
    widths = [min(max(column), max(60, min(column[1:], default=0))) for column in columns]
    lines = []
    for row in cells:
        padded = []
        for cell, width, right in zip(row, widths, numeric, strict=True):
            space = " " * (width - _width(cell))
            padded.append(space + cell if right else cell + space)
        lines.append("  ".join(padded).rstrip())
    return lines


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
