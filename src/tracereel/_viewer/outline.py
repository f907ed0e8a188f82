"""What the page lays out before it asks for a picture: lanes, losses and a summary."""

import os
from collections import defaultdict
from contextlib import suppress

import numpy as np

from tracereel._analysis.left_out.coverage import KeptRanges, describe_kept, what_is_kept
from tracereel._model.rows import Row
from tracereel._util.files import size_on_disk
from tracereel._util.ids import Interner
from tracereel._util.wording import counted
from tracereel._viewer.index import Index
from tracereel._viewer.marks import ROW_COLUMNS

_ACTIVITY_BINS = 600
_MOST_LOSSES = 2000
_LONGEST_TEXT = 300
_WHOLE_TRACE = "Whole trace"
_NAMED_ROWS = {"frames": "Frames", "events": "Events"}


def outline(index: Index) -> Row:
    is_built = index.is_built.is_set()
    start, end = index.time_range
    batches = index.zones.batches
    return {
        "name": os.path.basename(os.path.normpath(index.source.name)),
        "format": f"{index.source.format} {index.source.version}".strip(),
        "facts": _facts(index) if is_built else [],
        "origin": str(start),
        "duration": end - start,
        "isBuilt": is_built,
        "zones": sum(batch.rows for batch in batches) if is_built or index.knows_size else None,
        "zonesRead": sum(batch.rows for batch in batches if batch.summary),
        "samples": index.sample_count,
        "arrows": len(index.arrows),
        "lanes": _lanes(index),
        "losses": [_loss(row, start) for row in index.losses[:_MOST_LOSSES]],
        "kept": _kept(index) if is_built else None,
        "lossCount": len(index.losses),
        "activity": _activity(index, start, end),
    }


def cut(text: str | None, most: int = _LONGEST_TEXT) -> str | None:
    """The text, shortened to `most` characters."""
    return text if text is None or len(text) <= most else text[: most - 1] + "…"


def _lanes(index: Index) -> list[Row]:
    """The lanes, grouped by process. Each is a track's strips of marks and zones, or a plot."""
    lanes = []
    strips: dict[int | None, list[Row]] = defaultdict(list)
    for table, marks in index.marks.items():
        for owner, number in marks.owners.copy().items():
            strip = {"layer": table, "track": number, "rows": 1}
            if ROW_COLUMNS[table] == "track":
                strips[owner].append(strip)
            else:
                name = owner or _NAMED_ROWS[table]
                lanes.append(_lane(f"{table}{number}", None, name, table) | {"strips": [strip]})
    for number in np.flatnonzero(index.zones.row_counts).tolist():
        layer = "spread" if number in index.spread_tracks else "zones"
        rows = int(index.layers[layer].row_counts[number])
        strips[number].append({"layer": layer, "track": number, "rows": rows})
    for id_ in sorted(strips, key=lambda id_: -1 if id_ is None else id_):
        track = _track(index, id_)
        name = "Messages" if track is None else track["name"] or f"Track {id_}"
        lane = _lane(f"track{id_}", track, name, (track or {}).get("kind"))
        lanes.append(lane | {"track": id_, "strips": strips[id_]})
    for number, plot in enumerate(index.plots):
        track = _track(index, plot.track)
        least, most = plot.blocks["least"].min(), plot.blocks["most"].max()
        scale = {"number": number, "unit": cut(plot.unit), "least": least, "most": most}
        lane = _lane(f"plot{number}", track, plot.name or "Counter", "counter")
        owner = {"detail": cut(track["name"]) or ""} if track else {"group": "Counters"}
        lanes.append(lane | owner | {"plot": scale})
    # The whole trace's lanes come first, and the other groups as they were first met.
    groups: Interner[str] = Interner()
    return sorted(lanes, key=lambda lane: (lane["group"] != _WHOLE_TRACE, groups[lane["group"]]))


def _track(index: Index, id_: int | None) -> Row | None:
    if id_ is None:
        return None
    if not 0 <= id_ < len(index.tracks):
        return {"name": None}
    track = index.tracks[id_]
    return track | {"process": track["process"] or index.processes.get(track["pid"])}


def _lane(id_: str, track: Row | None, name: str, kind: str | None) -> Row:
    process, pid, tid = ((track or {}).get(key) for key in ("process", "pid", "tid"))
    # A reader makes a negative pid up for a process that has only a name.
    has_pid = pid is not None and (pid > 0 or not process)
    group = f"{cut(process) or 'Process'} {pid}" if has_pid else cut(process)
    return {
        "id": id_,
        "group": group or (_WHOLE_TRACE if track is None else "Tracks"),
        # Where all lanes are such tracks, the page needs no heading for them.
        "isUngrouped": not group and track is not None,
        "name": cut(name),
        "kind": cut(kind) or "",
        "detail": "" if tid is None else str(tid),
        "track": None,
        "strips": [],
        "plot": None,
    }


def _loss(row: Row, origin: int) -> Row:
    start, end = (None if row[n] is None else row[n] - origin for n in ("start_ns", "end_ns"))
    reason = cut(row["reason"]) or ""
    return {"track": row["track"], "start": start, "end": end, "count": row["count"], "why": reason}


def _kept(index: Index) -> Row | None:
    """For a recording of `--keep-slow`: a sentence, and the longest ranges without detail."""
    if not (kept := what_is_kept(index.source)):
        return None
    gaps = KeptRanges(index.source).gaps(whole := index.time_range)
    longest = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_MOST_LOSSES]
    text = f"It has {describe_kept(kept, whole)}."
    if "zones" in kept["left_out"]:
        text += " Only the statistics of the whole trace have the calls of the rest."
    return {
        "text": text,
        "gaps": [{"start": a - whole[0], "end": b - whole[0]} for a, b in longest],
    }


def _activity(index: Index, start: int, end: int) -> list[int]:
    """For the overview: how many zones begin in each bin of time; or marks, if there are none."""
    layers = [index.zones] if index.zones.batches else index.marks.values()
    samples = [(b.rows, s.starts) for layer in layers for b, s in layer.summaries()]
    if not (samples := [(rows, starts) for rows, starts in samples if len(starts)]):
        return []
    starts = np.concatenate([starts for _, starts in samples])
    weights = np.repeat([r / len(s) for r, s in samples], [len(s) for _, s in samples])
    bins = np.clip((starts - start) / max(1, end - start) * _ACTIVITY_BINS, 0, _ACTIVITY_BINS - 1)
    return list(map(round, np.bincount(bins.astype(np.intp), weights, _ACTIVITY_BINS).tolist()))


def _facts(index: Index) -> list[tuple[str, str | None]]:
    metadata = index.source.checked_metadata
    size = None
    with suppress(OSError):  # It may have been removed since.
        size = f"{size_on_disk(index.source.name) / 1e6:,.2f} MB"
    known = {
        "File": index.source.name,
        "Size": size,
        "Program": metadata.command_line,
        "Python": metadata.python,
        "Ended": metadata.ending.how if metadata.ending else None,
    }
    if muted := sum(bool(site["muted"]) for site in index.sites):
        known["Muted"] = f"{counted(muted, 'function')}; the timeline has only some of their calls"
    facts = [(label, cut(text)) for label, text in known.items() if text]
    counts = {name: sum(b.rows for b in marks.batches) for name, marks in index.marks.items()}
    counts["samples"] = index.sample_count
    counts |= {"counters": len(index.plots), "flow arrows": len(index.arrows)}
    return facts + [(name.capitalize(), f"{count:,}") for name, count in counts.items() if count]
