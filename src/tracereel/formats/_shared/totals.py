"""The paths of calls, for the formats that hold only their totals."""

import warnings
from typing import NamedTuple

import numpy as np

from tracereel._columnar.call_paths import call_paths
from tracereel._columnar.keys import FunctionKeys, SiteKeys
from tracereel._columnar.sampled_calls import check_profile_table, has_only_samples, sampled_paths
from tracereel._errors import TraceWarning, UsageError
from tracereel._model.columns import ArrayOf
from tracereel._model.schemas import ANNOTATION_TABLES, DEFINITION_TABLES, SCHEMAS
from tracereel._model.source import Source
from tracereel._model.wrapper import unwrapped
from tracereel.formats._shared.omissions import rows_called, rows_to_mention


class Totals(NamedTuple):
    #: "zones" or "samples".
    of: str
    keys: SiteKeys
    #: As `call_paths` gives them. Each sample counts as a finished call.
    paths: ArrayOf[np.int64]


def totals_of(source: Source, of: str | None, by: str) -> Totals:
    """Without `of`, those of zones, unless the trace has only samples."""
    check_profile_table(of)
    if of != "samples":
        keys = SiteKeys(by, own_names=False)
        paths = call_paths([source], keys)
        if of or len(paths) or not has_only_samples(source):
            return Totals("zones", keys, paths)
    if not unwrapped(source).row_count("samples"):
        advice = "`tracereel record` takes them by default"
        raise UsageError(f"{source.name}: it has no samples to write; {advice}")
    keys = FunctionKeys(by)
    paths = sampled_paths([source], keys)
    paths[:, -1] = 0  # Where calls have `unfinished`, these have their waits.
    return Totals("samples", keys, paths)


def warn_of_the_rest(source: Source, of: str, path: str) -> None:
    """Zones are not mentioned beside samples, since only a choice leaves them out."""
    unmentioned = {*DEFINITION_TABLES, *ANNOTATION_TABLES, "zones", of}
    counts = {t: rows_to_mention(source, t) for t in SCHEMAS if t not in unmentioned}
    left_out = ", ".join(f"{count:,} {rows_called(t)}" for t, count in counts.items() if count)
    if left_out:
        text = f"{path}: the format holds only the totals of {of}; left out: {left_out}"
        warnings.warn(text, TraceWarning, stacklevel=2)
