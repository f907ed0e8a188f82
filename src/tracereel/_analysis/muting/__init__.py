"""Reading a recording in which a budget muted functions."""

from tracereel._model.source import Source


def has_muted_sites(source: Source) -> bool:
    return any(source.zone_sites()["muted"].to_pylist())


def with_estimates(whole: Source) -> Source:
    """The trace with its muted functions' time restored from samples, if it has both."""
    if not has_muted_sites(whole) or not whole.row_count("samples"):
        return whole
    from tracereel._analysis.muting.estimates import Estimates

    return Estimates(whole)
