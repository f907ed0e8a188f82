"""Numbers, names and places as people read them."""

import os
import re
from contextlib import suppress

# Control characters, those that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LIBRARY = re.compile(r".*/(?:site-packages|dist-packages|lib/python3\.\d+t?)/")
_NAME_ENDS = (70, 27)


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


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
