"""What a trace holds and lacks, as `tracereel info` tells it."""

import itertools
from typing import TypedDict

from tracereel._analysis.left_out.coverage import Kept, slow_requests, what_is_kept
from tracereel._analysis.public_tables import name_zones
from tracereel._model.earlier_calls import began_earlier, still_running, which_began_earlier
from tracereel._model.metadata import Metadata
from tracereel._model.missing_calls import has_muted_sites
from tracereel._model.rows import Row
from tracereel._model.schemas import ACTIVITY_TABLES, SCHEMAS
from tracereel._model.source import Source, only_unfinished

#: A thread whose last sample is older than so many intervals had ended.
_RECENT_INTERVALS = 2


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
    #: How many zones were already running when their capture began.
    earlier_calls: int
    #: Of the threads that were still running, where it fits their running zones.
    last_samples: list[Row]
    #: For `requests`, `queries` and `http_calls`, the rows that never ended.
    unfinished_context: dict[str, list[Row]]
    #: None unless it was recorded with `--keep-slow` or `--keep-of`.
    kept: Kept | None
    #: The rows of `requests` that reached the time of `--keep-slow`, the longest first.
    slow_requests: list[Row]
    #: The `name`, `file` and `line` of each function that a budget muted.
    muted: list[Row]


def overview(source: Source) -> Overview:
    source.verify()
    start_ns, end_ns = source.time_range() or (None, None)
    unfinished = _unfinished(source)
    last_samples = _add_last_lines(source, unfinished, end_ns or 0)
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
        "unfinished": [{k: v for k, v in zone.items() if k != "site"} for zone in unfinished],
        "earlier_calls": _count_earlier_calls(source),
        "last_samples": last_samples,
        "unfinished_context": {name: _unfinished_rows(source, name) for name in ACTIVITY_TABLES},
        "kept": what_is_kept(source),
        "slow_requests": slow_requests(source),
        "muted": _muted_functions(source),
    }


def _muted_functions(source: Source) -> list[Row]:
    if not has_muted_sites(source):
        return []
    sites = source.zone_sites().to_pylist()
    places = dict.fromkeys((s["name"], s["file"], s["line"]) for s in sites if s["muted"])
    return [dict(zip(("name", "file", "line"), place, strict=True)) for place in places]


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


def _count_earlier_calls(source: Source) -> int:
    batches = source.unfinished_zones() if source.checked_metadata.python else ()
    return sum(int(which_began_earlier(batch).sum()) for batch in batches)


def _unfinished(source: Source) -> list[Row]:
    """The zones that never ended: by track, outermost first."""
    batches = [batch for batch in still_running(source) if len(batch)]
    if not batches:
        return []
    sites = source.table("sites").to_pylist()
    zones = [
        {name: zone[name] for name in ("track", "depth", "name", "start_ns", "dur_ns", "text")}
        | {"site": zone["site"], "last_line": None, "began_earlier": began_earlier(zone)}
        | {name: sites[zone["site"]][name] for name in ("file", "line")}
        for batch in name_zones(source, batches)
        for zone in batch.to_pylist()
    ]
    return sorted(zones, key=lambda zone: (zone["track"], zone["start_ns"], zone["depth"]))


def _add_last_lines(source: Source, unfinished: list[Row], end_ns: int) -> list[Row]:
    """Give the running zones their `last_line`. Returns the samples that show threads' ends."""
    metadata = source.checked_metadata
    has_died = not metadata.ending.is_clean if metadata.ending else metadata.is_unfinished_recording
    if not (unfinished or has_died):
        return []
    from tracereel._analysis.last_samples import LastSamples

    ends = (zone["start_ns"] + zone["dur_ns"] for zone in unfinished)
    last, is_shown = LastSamples(source, min(ends, default=end_ns)), {}
    if has_died and metadata.sampling:  # Calls that began before the recording have no zones.
        within_ns = _RECENT_INTERVALS * (metadata.sampling.interval_ns or 0)
        is_shown = dict.fromkeys(last.tracks_seen_near_the_end(within_ns), True)
    for track, group in itertools.groupby(unfinished, lambda zone: zone["track"]):
        lines, is_shown[track] = last.lines_of(zones := list(group))
        for zone, line in zip(zones, lines, strict=True):
            zone["last_line"] = line
    return [last.describe(track) for track in sorted(is_shown) if is_shown[track]]
