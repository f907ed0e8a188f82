"""`tracereel.diff`."""

from typing import Any

from tracereel._analysis.diff.comparison import Comparison
from tracereel._analysis.many.discovery import Paths
from tracereel._api.traces import open_many
from tracereel._model.selection import Threads, Time


def diff(
    old: Paths,
    new: Paths,
    *,
    fail_above: float | str | None = None,
    noise_floor: Time = None,
    on: str = "time",
    relative: bool = False,
    by: str = "site",
    match: str | None = None,
    since: Time = None,
    until: Time = None,
    thread: Threads = None,
    strict: bool = False,
    **options: Any,
) -> Comparison:
    """Compare two traces, or two sets of repeated runs, as `tracereel diff` does.

    `noise_floor` is a time, or a share of the old run such as "5%". `options` are `open_many`'s.
    """
    sides = open_many(old, strict=strict, **options), open_many(new, strict=strict, **options)
    selection = {"since": since, "until": until, "thread": thread}
    return Comparison(sides, fail_above, noise_floor, on, relative, by, match, selection)
