"""What a trace holds and lacks, as `tracereel info` tells it."""

from typing import TypedDict

from tracereel._analysis.public_tables import name_zones
from tracereel._model.metadata import Metadata
from tracereel._model.rows import Row
from tracereel._model.schemas import ACTIVITY_TABLES, SCHEMAS
from tracereel._model.source import Source, only_unfinished


class Overview(TypedDict):
    """`info --format json` prints it as it is."""

    file: str
    format: str
    version: str
    start_ns: int | None
    end_ns: int | None
    metadata: Metadata
    rows: dict[str, int]
    tracks: list[Row]
    stalled_ns: int
    losses: list[Row]
    unfinished: list[Row]
    #: For `requests`, `queries` and `http_calls`, the rows that never ended.
    unfinished_context: dict[str, list[Row]]


def overview(source: Source) -> Overview:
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
        "stalled_ns": stalled_ns(source),
        "losses": source.table("losses").to_pylist(),
        "unfinished": unfinished,
        "unfinished_context": {name: _unfinished_rows(source, name) for name in ACTIVITY_TABLES},
    }


def stalled_ns(source: Source) -> int:
    """How long the program waited for the collector."""
    return sum(filter(None, source.table("stalls")["dur_ns"].to_pylist()))


def recorded_losses(source: Source) -> list[Row]:
    """The gaps that the recording has. Damage to the file is left out: it has its own warning."""
    return [row for batch in source.read("losses", None) for row in batch.to_pylist()]


def _unfinished_rows(source: Source, table: str) -> list[Row]:
    """The oldest first."""
    rows = [row for batch in source.batches(table) for row in only_unfinished(batch).to_pylist()]
    return sorted(rows, key=lambda row: row["start_ns"])


def _unfinished(source: Source) -> list[Row]:
    """The zones that never ended: by track, outermost first."""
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
