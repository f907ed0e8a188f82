"""The details of one zone or mark, and finding the one that a row of SQL results refers to."""

import itertools
from contextlib import suppress

import numpy as np

from tracereel._model.earlier_calls import began_earlier, has_returned
from tracereel._model.rows import Row, TimeRange
from tracereel._model.source import times_of
from tracereel._util.muted_words import MARK
from tracereel._util.source_code import NoSourceError, read_source
from tracereel._util.wording import location
from tracereel._viewer.index import Index
from tracereel._viewer.outline import cut
from tracereel._viewer.viewport import arrows_from_origin

_LONGEST_TEXT = 20_000
_MOST_ARROWS = 50
_LINES_BEFORE, _LINES_AFTER = 1, 6
# A trace may name any path, so nothing but source code is ever opened.
_SOURCE_SUFFIXES = "py pyx pyi c cc cpp cxx h hh hpp cu hip rs go js ts lua zig"
_SHOWN_ELSEWHERE = ("track", "site", "name", "text", "args", "depth", "finished")


def details(index: Index, layer: str, batch_number: int, row: int) -> Row:
    """What the tooltip and the inspector show of one row of a layer."""
    batch = index.layers[layer].read(batch_number).slice(row, 1)
    (values,), zone = batch.to_pylist(), index.layers[layer].as_zones(batch)
    start, end = (int(times[0]) for times in times_of(batch))
    if index.layers[layer].may_be_clipped(batch_number, (start, end)):
        values["self_ns"] = None
    origin, is_zone = index.origin, layer not in index.marks
    site = site_details(index, values["site"]) if is_zone else None
    site_name = index.sites[values["site"]]["name"] if is_zone else None
    arrows = index.arrows.of_zone(values["track"] if is_zone else -1, (start, end), _MOST_ARROWS)
    fields = {k: str(v) for k, v in values.items() if k not in _SHOWN_ELSEWHERE and v is not None}
    if layer == "samples":
        values["text"], fields = _describe_samples(index, values)
    is_finished = values.get("finished") is not False
    return {
        "layer": layer,
        "piece": batch_number,
        "row": row,
        "track": int(zone.track[0]),
        "depth": int(zone.depth[0]),
        "start": start - origin,
        "end": end - origin,
        "self": values.get("self_ns"),
        "finished": is_finished,
        "began_earlier": began_earlier(values),
        "returned": is_finished or has_returned(values),
        "name": cut(values.get("name") or site_name, _LONGEST_TEXT),
        "text": cut(values.get("text"), _LONGEST_TEXT),
        "args": cut(values.get("args"), _LONGEST_TEXT),
        "fields": fields,
        "site": site,
        "code": _source_lines(site["file"], site["line"]) if site else [],
        "arrows": arrows_from_origin(arrows, origin),
    }


def site_details(index: Index, id_: int) -> Row:
    site = index.sites[id_]
    texts: Row = {name: cut(site[name]) for name in ("name", "file", "category")}
    if site["muted"]:
        texts |= {"name": f"{texts['name'] or ''}{MARK}", "muted": True}
    return {"id": id_, "line": site["line"], "color": site["color"]} | texts


def locate(
    index: Index, times: TimeRange, track: int | None = None, site: int | None = None
) -> Row | None:
    """The details of the zone that holds this time range and fits it best."""
    best: tuple[int, int, str, int, int] | None = None
    start, end = times
    spread = np.array(sorted(index.spread_tracks), np.int32)
    for name in ("zones", "spread"):
        layer = index.layers[name]
        # With the window's ends swapped, only batches that hold all of it touch it.
        candidates = [
            indexed
            for indexed, summary in layer.summaries((end, start))
            if (track is None or track in summary.tracks)
            and (site is None or site in summary.sites)
        ]
        for indexed, batch in zip(candidates, layer.read_all(candidates), strict=True):
            zones = layer.as_zones(batch)
            ends = zones.start_ns + zones.dur_ns
            rows = np.flatnonzero((zones.start_ns <= start) & (ends >= end))
            for column, wanted in ((zones.track, track), (zones.site, site)):
                rows = rows if wanted is None else rows[column[rows] == wanted]
            rows = rows[np.isin(zones.track[rows], spread) == (name == "spread")]
            if len(rows):
                row = int(rows[np.lexsort((zones.dur_ns[rows], ~zones.start_ns[rows]))[0]])
                fit = (-int(zones.start_ns[row]), int(zones.dur_ns[row]), name, indexed.number, row)
                best = min(best or fit, fit)
    return details(index, *best[2:]) if best else None


def locate_mark(index: Index, times: TimeRange, track: int | None) -> Row | None:
    """The details of the first mark that has exactly these times."""
    start, end = times
    for name, marks in index.marks.items():
        if track is not None and track not in marks.owners:
            continue
        for indexed, _ in marks.summaries(times):
            zones = marks.as_zones(marks.read(indexed.number))
            matches = (zones.start_ns == start) & (zones.dur_ns == end - start)
            if track is not None:
                matches &= zones.track == marks.owners[track]
            if matches.any():
                return details(index, name, indexed.number, int(matches.argmax()))
    return None


def _describe_samples(index: Index, samples: Row) -> tuple[str, dict[str, str]]:
    """A row's stack as a text, and its other fields."""
    sites = index.source.table("sites")

    def frame(number: int | None, line: int | None) -> str:
        if number is None or not 0 <= number < len(sites):  # The file is damaged.
            return "?"
        (site,) = sites.slice(number, 1).to_pylist()
        where = location(site["file"], line or site["line"])
        return f"{site['name'] or '?'} ({where})" if where else site["name"] or "?"

    holder = []
    if samples["holder_track"] in range(len(index.tracks)):
        holder.append(index.tracks[samples["holder_track"]]["name"] or "?")
    if samples["holder_site"] is not None:
        holder.append(frame(samples["holder_site"], samples["holder_line"]))
    fields = {name: samples[name] for name in ("reason", "count", "weight_ns")}
    fields["holder"] = cut(" in ".join(holder))
    frames = itertools.zip_longest(samples["stack"] or (), samples["lines"] or ())
    text = "\n".join(itertools.starmap(frame, frames))
    return text, {name: str(value) for name, value in fields.items() if value}


def _source_lines(file: str | None, line: int | None) -> list[tuple[int, str | None]]:
    if file and line and file.rpartition(".")[2] in _SOURCE_SUFFIXES.split():
        with suppress(NoSourceError):
            lines = list(enumerate(read_source(file).lines, 1))
            shown = lines[max(0, line - 1 - _LINES_BEFORE) : max(0, line + _LINES_AFTER)]
            return [(number, cut(text.rstrip())) for number, text in shown]
    return []
