"""The keywords that choose a part of a trace. `--help` reads them, so NumPy stays out of here.

One that is declared here is a keyword of the methods, and a flag of the commands, that take its
set. `part_of` gives it its effect.
"""

from collections.abc import Iterable
from os import PathLike
from typing import Annotated, TypedDict

from tracereel._util.option import Option

_Time = int | str | None
_Patterns = str | PathLike[str] | Iterable[str | PathLike[str]] | None


class TimeOptions(TypedDict, total=False):
    since: Annotated[_Time, Option("TIME", "From 1.5s after the start, say, or -10s from the end.")]
    until: Annotated[_Time, Option("TIME", "Up to such a time.")]


class OwnCodeOptions(TypedDict, total=False):
    """Each of these also turns `mine` on."""

    include: Annotated[
        _Patterns, Option("PATTERN", "Count this module or path as own code.", is_repeatable=True)
    ]
    exclude: Annotated[
        _Patterns, Option("PATTERN", "Count this module or path as a library.", is_repeatable=True)
    ]


class MineOptions(TypedDict, total=False):
    mine: Annotated[bool | None, Option(None, "Own code, with each call of a library as one zone.")]


class ThreadOptions(TimeOptions, total=False):
    thread: Annotated[
        int | str | Iterable[int | str] | None,
        Option("NAME", "Only this thread: a name, a pattern or a tid.", is_repeatable=True),
    ]


class SelectionOptions(ThreadOptions, MineOptions, OwnCodeOptions):
    """Those that also apply to each of many traces."""


class PartOptions(SelectionOptions, total=False):
    slowest: Annotated[
        str | None, Option("NAME", "Only the longest zone, frame or request so named.")
    ]
    during: Annotated[
        str | None, Option("NAME", "What all threads did during the longest of this name.")
    ]


class ExplainOptions(ThreadOptions, OwnCodeOptions):
    """`explain` always looks at own code, and needs the usual calls beside the slowest."""


class DurationOptions(TypedDict, total=False):
    """Those that apply only where a trace is written."""

    min_duration: Annotated[_Time, Option("TIME", "No zones shorter than this, such as 10us.")]


class Part(PartOptions, DurationOptions):
    """All of them, as they are handed on inside."""
