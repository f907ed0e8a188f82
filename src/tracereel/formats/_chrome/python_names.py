"""The function, file and line that VizTracer and PyTorch put into a Python function's name."""

import functools
import re

from tracereel.formats._shared.trace_events.events import Label

_LONGEST_NAME = 2000
# VizTracer writes `function (file:line)`, and PyTorch `file(line): function`.
_PATTERNS = (
    re.compile(r"(?P<function>.+?) \((?P<file>.+):(?P<line>[0-9]{1,9})\)"),
    re.compile(
        r"(?P<file>(?:[A-Za-z]:\\.*|\S*)\.py|<[^<>]+>)\((?P<line>[0-9]{1,9})\): (?P<function>\S+)"
    ),
)


def with_source_place(label: Label) -> Label:
    return _with_source_place(label) if label.name and len(label.name) < _LONGEST_NAME else label


@functools.lru_cache(4096)
def _with_source_place(label: Label) -> Label:
    for pattern in _PATTERNS:
        if found := pattern.fullmatch(label.name or ""):
            function, file, line = found.group("function", "file", "line")
            return label._replace(function=function, file=file, line=int(line))
    return label
