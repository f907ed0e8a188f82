"""The function, file and line that VizTracer and PyTorch put into a Python function's name."""

import functools
import re

from tracereel.formats._shared.trace_events.importer import Label

_LONGEST = 2000
_PLACED_NAMES = (
    re.compile(r"(?P<function>.+?) \((?P<file>.+):(?P<line>[0-9]{1,9})\)"),
    re.compile(
        r"(?P<file>(?:[A-Za-z]:\\.*|\S*)\.py|<[^<>]+>)\((?P<line>[0-9]{1,9})\): (?P<function>\S+)"
    ),
)


def placed(label: Label) -> Label:
    return _placed(label) if label.name and len(label.name) < _LONGEST else label


@functools.lru_cache(4096)
def _placed(label: Label) -> Label:
    for pattern in _PLACED_NAMES:
        if found := pattern.fullmatch(label.name or ""):
            function, file, line = found.group("function", "file", "line")
            return label._replace(function=function, file=file, line=int(line))
    return label
