"""What the page lays out before it asks for a picture: lanes, losses and a summary."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from tracereel._model.metadata import command_line, ending_of, entry
from tracereel._model.rows import Row
from tracereel._util.files import size_on_disk
from tracereel._viewer.index import Index
from tracereel._viewer.marks import ROW_COLUMNS

_ACTIVITY_BINS = 600
_MOST_LOSSES = 2000
_LONGEST_TEXT = 300
_WHOLE_TRACE = "Whole trace"
_NAMED_ROWS = {"frames": "Frames", "events": "Events"}


def outline(index: Index) -> Row:
    is_built = index.is_built.is_set()
    start, end = index.span
    pieces = index.zones.pieces[:]
    return {
        "name": os.path.basename(os.path.normpath(index.source.name)),
        "format": f"{index.source.format} {index.source.version}".strip(),
        "facts": _facts(index) if is_built else [],
        "origin": str(start),
        "duration": end - start,
        "isBuilt": is_built,
        "zones": sum(piece.rows for piece in pieces) if is_built or index.knows_size else None,
        "zonesRead": sum(piece.rows for piece in pieces if piece.summary),
        "arrows": len(index.arrows),
        "lanes": _lanes(index),
        "losses": [_loss(row, start) for row in index.losses[:_MOST_LOSSES]],
        "lossCount": len(index.losses),
        "activity": _activity(index, start, end),
    }


def cut(text: str | None, most: int = _LONGEST_TEXT) -> str | None:
    return text if text is None or len(text) <= most else text[: most - 1] + "…"


def _lanes(index: Index) -> list[Row]:
    """By process. A lane is a track with its strips of marks and zones, or a counter's plot."""
    lanes = []
    strips: dict[int | None, list[Row]] = defaultdict(list)
    for table, marks in index.marks.items():
        for owner, number in marks.owners.items():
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
    groups = {_WHOLE_TRACE: 0}
    return sorted(lanes, key=lambda lane: groups.setdefault(lane["group"], len(groups)))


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


def _activity(index: Index, start: int, end: int) -> list[int]:
    """How many zones begin in each part of the trace; or marks, if it has no zones."""
    layers = [index.zones] if index.zones.pieces else index.marks.values()
    samples = [(p.rows, s.starts) for layer in layers for p, s in layer.summaries()]
    if not (samples := [(rows, starts) for rows, starts in samples if len(starts)]):
        return []
    starts = np.concatenate([starts for _, starts in samples])
    weights = np.repeat([r / len(s) for r, s in samples], [len(s) for _, s in samples])
    bins = np.clip((starts - start) / max(1, end - start) * _ACTIVITY_BINS, 0, _ACTIVITY_BINS - 1)
    return list(map(round, np.bincount(bins.astype(np.intp), weights, _ACTIVITY_BINS).tolist()))


def _facts(index: Index) -> list[tuple[str, Any]]:
    metadata = index.source.metadata
    ending = ending_of(metadata)
    size = None
    with suppress(OSError):  # It may have been removed since.
        size = f"{size_on_disk(index.source.name) / 1e6:,.2f} MB"
    known = {
        "File": index.source.name,
        "Size": size,
        "Program": command_line(metadata),
        "Python": entry(metadata, "python", str),
        "Ended": ending.how if ending else None,
    }
    facts = [(label, cut(text)) for label, text in known.items() if text]
    counts = {name: sum(p.rows for p in marks.pieces) for name, marks in index.marks.items()}
    counts |= {"counters": len(index.plots), "flow arrows": len(index.arrows)}
    return facts + [(name.capitalize(), f"{count:,}") for name, count in counts.items() if count]
