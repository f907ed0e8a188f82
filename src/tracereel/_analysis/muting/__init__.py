"""Reading a recording in which a budget muted functions."""

import warnings

from tracereel._errors import TraceWarning
from tracereel._model.missing_calls import has_muted_sites
from tracereel._model.source import Source
from tracereel._util.wording import counted

#: What recording one call may have added to the times of a trace, on a slow machine.
MOST_CALL_COST_NS = 1000


def with_estimates(whole: Source) -> Source:
    """The trace with its muted functions' time restored from samples, if it has both."""
    if not has_muted_sites(whole) or not whole.row_count("samples"):
        return whole
    from tracereel._analysis.muting.estimates import Estimates

    return Estimates(whole)


def with_marked_names(source: Source) -> Source:
    from tracereel._analysis.muting.marked_names import MarkedNames

    return MarkedNames(source) if has_muted_sites(source) else source


def warn_of_export(source: Source, path: str, has_estimates: bool) -> None:
    """For a format that has no flag for muted functions."""
    if count := source.zone_sites()["muted"].to_pylist().count(True):
        times = (
            "their times are estimated from samples"
            if has_estimates
            else "the time of the others is in their callers' self time"
        )
        muted = f"a budget muted {counted(count, 'function')}, so only some calls are there"
        warnings.warn(f"{path}: {muted}, and {times}", TraceWarning, stacklevel=3)
