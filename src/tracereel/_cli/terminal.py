"""Text for people: made safe for a terminal, and laid out."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

# Control characters, those that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LIBRARY = re.compile(r".*/(?:site-packages|dist-packages|lib/python3\.\d+t?)/")
_NAME_ENDS = (70, 27)


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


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


def duration(ns: int) -> str:
    for unit, size in (("s", 10**9), ("ms", 10**6), ("us", 10**3)):
        if abs(ns) >= size * 0.9995:
            value = ns / size
            decimals = 2 if abs(value) < 9.995 else 1 if abs(value) < 99.95 else 0
            return f"{value:,.{decimals}f} {unit}"
    return f"{ns} ns"


def file_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} bytes"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(name: str) -> str:
    """A name without its middle if it is long: that of a C++ template could fill the screen."""
    head, tail = _NAME_ENDS
    return name if len(name) <= head + tail + 3 else f"{name[:head]}...{name[-tail:]}"


def location(file: str | None, line: int | None) -> str:
    """FILE:LINE for a table, without the working folder or the folder of libraries."""
    short = _LIBRARY.sub("", file or "")
    with suppress(OSError):
        short = short.removeprefix(os.getcwd() + os.sep)
    return f"{short}:{line}" if short and line is not None else short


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
