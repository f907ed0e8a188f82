"""Whether a trace's zones are only some of the program's calls."""

from tracereel._model.source import Source


def has_muted_sites(source: Source) -> bool:
    return any(source.zone_sites()["muted"].to_pylist())


def lacks_calls(source: Source) -> bool:
    """Through `--budget` or `--keep-slow`."""
    return source.checked_metadata.keeps_slow or has_muted_sites(source)
