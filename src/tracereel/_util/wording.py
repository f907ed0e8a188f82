"""Numbers, names and places as people read them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

# Control characters, those that reorder or break a line, and lone surrogates.
_UNSAFE = "[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_LIBRARY = re.compile(r".*/(?:site-packages|dist-packages|lib/python3\.\d+t?)/")
_NAME_ENDS = (70, 27)
_LONGEST_KEPT_LIST = 20
#: For each word of SQL that a list of columns follows, the words that end the list.
_LIST_ENDS = {"SELECT": ("FROM",), "SET": ("WHERE", "FROM", "RETURNING")}


def printable(text: str) -> str:
    if text.isprintable():  # Most runs then never compile the pattern, which takes long.
        return text
    return re.sub(_UNSAFE, lambda found: ascii(found[0])[1:-1], text)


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


def how_often(count: int) -> str:
    return {0: "never", 1: "once", 2: "twice"}.get(count, f"{count:,} times")


def shortened(name: str) -> str:
    """A name without its middle if it is long: that of a C++ template could fill the screen."""
    head, tail = _NAME_ENDS
    return name if len(name) <= head + tail + 3 else f"{name[:head]}...{name[-tail:]}"


def cut_short(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def short_statement(statement: str) -> str:
    """A masked SQL statement without its long lists of columns, which hide what it is about."""
    pieces, position = [], 0
    for start, end in sorted(_column_lists(statement)):
        if start >= position and len(statement[start:end].strip()) > _LONGEST_KEPT_LIST:
            is_bracketed = statement[start - 1] == "(" and statement[end : end + 1] == ")"
            pieces += [statement[position:start], "..." if is_bracketed else " ... "]
            position = end
    return shortened("".join(pieces) + statement[position:])


def _column_lists(statement: str) -> Iterator[tuple[int, int]]:
    """Where each list begins and ends: those of SELECT and SET, and the two of an INSERT."""
    is_insert = statement[:6].upper() == "INSERT"
    brackets: list[int] = []
    open_lists: dict[int, tuple[int, tuple[str, ...]]] = {}  # By the depth of brackets.
    for found in re.finditer(r'"[^"]*"|`[^`]*`|[()]|[\w.]+', statement):
        word, depth = found[0].upper(), len(brackets)
        if word == "(":
            brackets.append(found.end())
        elif word == ")" and brackets:
            start = brackets.pop()
            open_lists.pop(depth, None)
            if is_insert and depth == 1:
                yield start, found.start()
        elif depth in open_lists and word in open_lists[depth][1]:
            yield open_lists.pop(depth)[0], found.start()
        elif word in _LIST_ENDS:
            open_lists[depth] = found.end(), _LIST_ENDS[word]
            is_insert = False


def is_library_file(file: str | None) -> bool:
    """By its path alone, which is enough for a hint."""
    return bool(_LIBRARY.match(file or ""))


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
