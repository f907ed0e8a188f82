"""What a command says of the part of a trace that its options choose."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tracereel._analysis.part_options import Part, PartOptions, SelectionOptions
from tracereel._cli.terminal import say
from tracereel._errors import UsageError
from tracereel._util import muted_words
from tracereel._util.wording import duration, shortened

if TYPE_CHECKING:
    from tracereel._analysis.part import Slowest
    from tracereel._model.source import Source


def describe_part(source: "Source", part: Part, slowest: "Slowest | None") -> None:
    """Say where the slowest zone lies, and whether the trace ends before the part begins."""
    from tracereel._model.selection import resolve_time

    if slowest:
        origin, _ = source.time_range() or (0, 0)
        start, end = (f"{(ns - origin) / 1e9:.6f}s" for ns in slowest.window)
        where = ""
        if slowest.track is not None:
            track = source.table("tracks").slice(slowest.track, 1).to_pylist()[0]
            tid = f" (tid {track['tid']})" if track["tid"] else ""
            where = f" on {track['name']}{tid}"
        name, length = shortened(slowest.name or ""), duration(slowest.dur_ns)
        if slowest.site >= 0 and source.zone_sites()["muted"][slowest.site].as_py():
            name = f"recorded call of {name}{muted_words.MARK}"
        say(f"The slowest {name} took {length}{where}: --since {start} --until {end}")
    since = part.get("since")
    if since and (times := source.time_range()) and resolve_time(since, times) > times[1]:
        say(f"{source.name} lasts {duration(times[1] - times[0])}, and so ends before --since.")


def refuse_part_of_one_trace(given: Mapping[str, object]) -> None:
    """Refuse `--slowest` and its like, for work that reads several traces apart."""
    for name in PartOptions.__annotations__:
        if name in given and name not in SelectionOptions.__annotations__:
            raise UsageError(f"--{name} looks in one trace; name one, or `merge` them first")
