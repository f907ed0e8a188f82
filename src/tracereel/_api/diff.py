"""`tracereel.diff`."""

from typing import Unpack

from tracereel._analysis.diff.comparison import Comparison
from tracereel._analysis.many.discovery import Paths
from tracereel._analysis.part import part_in
from tracereel._analysis.part_options import SelectionOptions
from tracereel._api.keywords import spell_out_keywords
from tracereel._api.traces import open_many
from tracereel._model.selection import Time
from tracereel._util.option import split_keywords
from tracereel.formats._registry import ReaderOptions


class DiffOptions(SelectionOptions, ReaderOptions, total=False):
    jobs: int | None
    scheduler: str | None


@spell_out_keywords
def diff(
    old: Paths,
    new: Paths,
    *,
    of: str | None = None,
    fail_above: float | str | None = None,
    noise_floor: Time = None,
    on: str = "time",
    relative: bool = False,
    by: str = "site",
    match: str | None = None,
    strict: bool = False,
    **options: Unpack[DiffOptions],
) -> Comparison:
    """Compare two traces, or two sets of repeated runs, as `tracereel diff` does.

    It compares zones or, `of` "samples" or where there are only those, the sampled times.
    `noise_floor` is a time, or a share of the old run such as "5%". `options` are `open_many`'s.
    """
    selection, opening = split_keywords(options, SelectionOptions.__annotations__)
    sides = open_many(old, strict=strict, **opening), open_many(new, strict=strict, **opening)
    part = part_in(selection)
    return Comparison(sides, fail_above, noise_floor, on, relative, by, match, part, of)
