"""The part of a trace that the options choose, with a word on where its slowest zone lies."""

from typing import TYPE_CHECKING, Any

from tracereel._cli.terminal import duration, say, shortened
from tracereel._errors import UsageError

if TYPE_CHECKING:
    from tracereel._analysis.part import Slowest
    from tracereel._model.source import Source


def chosen_part(source: "Source", selection: dict[str, Any]) -> "Source":
    from tracereel._analysis.part import part_of
    from tracereel._model.selection import resolve_time

    def tell(found: "Slowest") -> None:
        origin, _ = source.time_range() or (0, 0)
        since, until = (f"{(ns - origin) / 1e9:.6f}s" for ns in found.window)
        where = ""
        if found.track is not None:
            track = source.table("tracks").slice(found.track, 1).to_pylist()[0]
            where = f" on {track['name']}" + f" (tid {track['tid']})" * bool(track["tid"])
        name, length = shortened(found.name or ""), duration(found.dur_ns)
        say(f"The slowest {name} took {length}{where}: --since {since} --until {until}")

    part = part_of(source, **selection, on_found=tell)
    span = source.time_range() if selection.get("since") else None
    if span and resolve_time(selection["since"], span) > span[1]:
        say(f"{source.name} lasts {duration(span[1] - span[0])}, and so ends before --since.")
    return part


def refuse_slowest(selection: dict[str, Any]) -> None:
    """For work that reads several traces apart."""
    for option in selection.keys() & {"slowest", "during"}:
        raise UsageError(f"--{option} looks in one trace; name one, or `merge` them first")
