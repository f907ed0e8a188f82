"""All about one zone or mark, and finding the zone that a row of results means."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from tracereel._model.rows import Row, TimeRange
from tracereel._model.source import times_of
from tracereel._viewer.index import Index
from tracereel._viewer.outline import cut
from tracereel._viewer.viewport import arrows_from_origin

_LONGEST_TEXT = 20_000
_MOST_ARROWS = 50
_CONTEXT_LINES = (1, 6)
_LARGEST_SOURCE = 4 << 20
# A trace may name any path, so nothing but source code is ever opened.
_SOURCE_SUFFIXES = "py pyx pyi c cc cpp cxx h hh hpp cu hip rs go js ts lua zig"
_SHOWN_ELSEWHERE = ("track", "site", "name", "text", "args", "depth", "finished", "stack")


def details(index: Index, layer: str, piece: int, row: int) -> Row:
    batch = index.layers[layer].batch(piece).slice(row, 1)
    (values,), zone = batch.to_pylist(), index.layers[layer].as_zones(batch)
    start, end = (int(times[0]) for times in times_of(batch))
    origin, is_zone = index.origin, layer not in index.marks
    site = site_details(index, values["site"]) if is_zone else None
    arrows = index.arrows.of_zone(values["track"] if is_zone else -1, (start, end), _MOST_ARROWS)
    fields = {k: str(v) for k, v in values.items() if k not in _SHOWN_ELSEWHERE and v is not None}
    if values.get("stack"):
        known = index.source.table("sites")["name"]
        # In a damaged file, a frame's site may be missing.
        names = (
            known[n].as_py() if n is not None and 0 <= n < len(known) else None
            for n in values["stack"]
        )
        values["text"] = "\n".join(name or "?" for name in names)
    return {
        "layer": layer,
        "piece": piece,
        "row": row,
        "track": int(zone.track[0]),
        "depth": int(zone.depth[0]),
        "start": start - origin,
        "end": end - origin,
        "self": values.get("self_ns"),
        "finished": values.get("finished") is not False,
        "name": cut(
            values.get("name") or (index.sites[site["id"]]["name"] if site else None), _LONGEST_TEXT
        ),
        "text": cut(values.get("text"), _LONGEST_TEXT),
        "args": cut(values.get("args"), _LONGEST_TEXT),
        "fields": fields,
        "site": site,
        "code": _source_lines(site["file"], site["line"]) if site else [],
        "arrows": arrows_from_origin(arrows, origin),
    }


def site_details(index: Index, id_: int) -> Row:
    site = index.sites[id_]
    texts = {name: cut(site[name]) for name in ("name", "file", "category")}
    return {"id": id_, "line": site["line"], "color": site["color"]} | texts


def locate(
    index: Index, span: TimeRange, track: int | None = None, site: int | None = None
) -> Row | None:
    """The zone that holds the span and fits it best."""
    best: tuple[Any, ...] | None = None
    spread = np.array(sorted(index.spread_tracks), np.int32)
    for name in ("zones", "spread"):
        layer = index.layers[name]
        pieces = [
            piece
            for piece, summary in layer.summaries((span[1], span[0]))
            if (track is None or track in summary.tracks)
            and (site is None or site in summary.sites)
        ]
        for piece, batch in zip(pieces, layer.batches(pieces), strict=True):
            zones = layer.as_zones(batch)
            rows = np.flatnonzero(
                (zones.start_ns <= span[0]) & (zones.start_ns + zones.dur_ns >= span[1])
            )
            for column, wanted in ((zones.track, track), (zones.site, site)):
                rows = rows if wanted is None else rows[column[rows] == wanted]
            rows = rows[np.isin(zones.track[rows], spread) == (name == "spread")]
            if len(rows):
                row = int(rows[np.lexsort((zones.dur_ns[rows], ~zones.start_ns[rows]))[0]])
                fit = (-int(zones.start_ns[row]), int(zones.dur_ns[row]), name, piece.number, row)
                best = min(best or fit, fit)
    return details(index, *best[2:]) if best else None


def locate_mark(index: Index, span: TimeRange, track: int | None) -> Row | None:
    """The first mark with just these times."""
    for name, marks in index.marks.items():
        for piece, _ in marks.summaries(span) if track is None or track in marks.owners else ():
            zones = marks.as_zones(marks.batch(piece.number))
            is_it = (zones.start_ns == span[0]) & (zones.dur_ns == span[1] - span[0])
            is_it &= track is None or zones.track == marks.owners[track]
            if is_it.any():
                return details(index, name, piece.number, int(is_it.argmax()))
    return None


def _source_lines(file: str | None, line: int | None) -> list[tuple[int, str | None]]:
    if file and line and file.rpartition(".")[2] in _SOURCE_SUFFIXES.split():
        with suppress(OSError, ValueError):
            if os.path.isfile(file) and os.path.getsize(file) <= _LARGEST_SOURCE:
                with open(file, encoding="utf-8", errors="replace") as source:
                    lines = list(enumerate(source, 1))
                before, after = _CONTEXT_LINES
                shown = lines[max(0, line - 1 - before) : max(0, line + after)]
                return [(number, cut(text.rstrip())) for number, text in shown]
    return []
