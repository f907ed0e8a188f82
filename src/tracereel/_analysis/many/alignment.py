"""The moment that several traces have in common, on each one's clock."""

import warnings
from collections.abc import Iterable

from tracereel._analysis.public_tables import named_batches
from tracereel._errors import TraceWarning, UsageError
from tracereel._model.source import Source
from tracereel._model.values import scalar_of
from tracereel._util.text import path_as_text

# A time that lies between 2001 and 2096 if it counts from 1970 is taken to do so.
_UNIX_TIMES = range(10**18, 4 * 10**18)


def default_alignment(sources: Iterable[Source]) -> str:
    for source in sources:
        if unix_offset(source) is None and source.time_range():
            text = f"{source.name}: it does not know its date, so the traces' starts are aligned"
            warnings.warn(text, TraceWarning, stacklevel=2)
            return "start"
    return "wall"


def unix_offset(source: Source) -> int | None:
    """What to add to a time of the trace to count it from 1970, if that is known."""
    if stated := source.checked_metadata.unix_offset_ns:
        return stated
    start, _ = source.time_range() or (0, 0)
    return 0 if start in _UNIX_TIMES else None


def zero_of(source: Source, align: str) -> int | None:
    """The time, on its own clock, that all the traces are to have in common."""
    if not (time_range := source.time_range()):
        return None
    if align in ("none", "start", "starts"):
        return 0 if align == "none" else time_range[0]
    if align != "wall":
        return _time_of_mark(source, align.removeprefix("mark:"))
    if (offset_ns := unix_offset(source)) is None:
        raise UsageError(f"{source.name}: it does not know its date; align by start or by a mark")
    return -offset_ns


def _time_of_mark(source: Source, name: str) -> int:
    import pyarrow.compute as pc

    for table, column in (("instants", "ts_ns"), ("zones", "start_ns"), ("events", "ts_ns")):
        batches = named_batches(source, table)
        firsts = (
            pc.min(b[column].filter(pc.equal(b["name"], scalar_of(path_as_text(name))))).as_py()
            for b in batches
        )
        if times := [time for time in firsts if time is not None]:
            return int(min(times))
    raise UsageError(
        f"{source.name}: it has no mark, zone or event named {name!r};"
        " align by wall, start, none, or a name that every trace has"
    )
