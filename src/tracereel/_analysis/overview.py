"""The facts that `tracereel info` shows."""

from typing import Any

from tracereel._analysis.public_tables import name_zones
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import Source


def overview(source: Source) -> dict[str, Any]:
    source.verify()
    start_ns, end_ns = source.time_range() or (None, None)
    unfinished = _unfinished(source)
    return {
        "file": source.name,
        "format": source.format,
        "version": source.version,
        "start_ns": start_ns,
        "end_ns": end_ns,
        "metadata": source.metadata,
        "rows": {table: source.row_count(table) for table in SCHEMAS},
        "tracks": source.table("tracks").to_pylist(),
        "stalled_ns": sum(filter(None, source.table("stalls")["dur_ns"].to_pylist())),
        "losses": source.table("losses").to_pylist(),
        "unfinished": unfinished,
    }


def _unfinished(source: Source) -> list[Row]:
    """By track, outermost first."""
    batches = [batch for batch in source.unfinished_zones() if len(batch)]
    if not batches:
        return []
    sites = source.table("sites").to_pylist()
    zones = [
        {name: zone[name] for name in ("track", "depth", "name", "start_ns", "dur_ns", "text")}
        | {name: sites[zone["site"]][name] for name in ("file", "line")}
        for batch in name_zones(source, batches)
        for zone in batch.to_pylist()
    ]
    return sorted(zones, key=lambda zone: (zone["track"], zone["start_ns"], zone["depth"]))
