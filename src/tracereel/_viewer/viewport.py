"""What one screen shows of a trace, packed for the page. page/picture.js unpacks it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tracereel._model.columns import ArrayOf, NumpyArray
from tracereel._model.rows import Row, TimeRange
from tracereel._util.muted_words import MARK
from tracereel._viewer.detail_levels import LONGEST_LABEL, Label
from tracereel._viewer.index import Index
from tracereel._viewer.outline import cut

_MOST_PIXELS = 8192
# A cell is from this to twice this wide. The page draws no box thinner than three pixels.
_LEAST_CELL_PIXELS = 1.3
_MOST_ARROWS = 400
_LABELLED_PIXELS = 32
_MOST_LABELLED_MARKS = 300

#: A track, its first row to draw, and one past its last.
Strip = Sequence[int]


def pack_viewport(
    index: Index,
    start: float,
    end: float,
    width: int,
    strips: Mapping[str, Sequence[Strip]],
    plots: Sequence[int] = (),
) -> bytes:
    """The body of the route `picture`: a JSON header's length, that header, and its arrays."""
    window, origin = index.window(start, end), index.origin
    pixel = max(1, window[1] - window[0]) / min(max(width, 1), _MOST_PIXELS)
    shift = min(62, max(0, math.ceil(math.log2(pixel * _LEAST_CELL_PIXELS))))
    header: Row = {"layers": [], "plots": [], "sites": {}}
    arrays = []
    for name, wanted in strips.items():
        items = index.layers[name].items_in(window, shift, _wanted_rows(index, name, wanted))
        labels = _labels(index, name, items, pixel)
        header["layers"].append({"name": name, "count": len(items), "labels": labels})
        arrays.append(_from_origin(items, origin, "start", "end"))
        if name not in index.marks:
            header["sites"] |= names_and_colors(index, np.flatnonzero(np.bincount(items["site"])))
    for number in plots:
        steps = index.plots[number].steps(index.store, window, shift)
        header["plots"].append({"number": number, "count": len(steps)})
        arrays.append(_from_origin(steps, origin, "time"))
    header["arrows"] = arrows_from_origin(index.arrows.within(window, _MOST_ARROWS), origin)
    header["unread"] = [(a - origin, b - origin) for a, b in _unread(index, window)]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(a.tobytes() for a in arrays)])


def names_and_colors(index: Index, ids: Iterable[int]) -> dict[int, tuple[str, int | None]]:
    """For each of these sites, its name, and its colour if it has one."""
    sites = {id_: index.sites[id_] for id_ in map(int, ids)}
    return {id_: (_site_label(site), site["color"]) for id_, site in sites.items()}


def _site_label(site: Row) -> str:
    return (cut(site["name"], LONGEST_LABEL) or "") + (MARK if site["muted"] else "")


def arrows_from_origin(arrows: NumpyArray, origin: int) -> list[list[int]]:
    return list((arrows - np.array([0, origin, 0, origin])).tolist())


def _wanted_rows(index: Index, layer: str, strips: Sequence[Strip]) -> ArrayOf[np.int32]:
    wanted = np.zeros((len(index.layers[layer].row_counts), 2), np.int32)
    for track, first, last in strips:
        if 0 <= track < len(wanted):
            wanted[track] = first, last
    return wanted


def _labels(index: Index, layer: str, items: NumpyArray, pixel: float) -> dict[int, Label]:
    has_room = items["end"] - items["start"] >= _LABELLED_PIXELS * pixel
    if layer in ("instants", "events") and len(items) <= _MOST_LABELLED_MARKS:
        has_room[:] = True  # They have no width, and their labels stand beside them.
    chosen = np.flatnonzero(has_room & (items["count"] == 1))
    labels = index.layers[layer].labels(items[chosen])
    return {int(chosen[position]): label for position, label in labels.items()}


def _from_origin(rows: NumpyArray, origin: int, *times: str) -> NumpyArray:
    """A copy in which the `times`, which must be the first fields, are doubles from `origin`."""
    words = rows.view(np.int64).reshape(len(rows), rows.itemsize // 8).copy()
    words[:, : len(times)] = (words[:, : len(times)] - origin).astype(np.float64).view(np.int64)
    return words


def _unread(index: Index, window: TimeRange) -> list[TimeRange]:
    """The time ranges in which the index still lacks zones."""
    if index.is_built.is_set():
        return []
    unread: list[TimeRange] = []
    previous_end = window[0]
    for indexed in index.zones.batches:
        start, end = indexed.time_range
        if indexed.summary is None and indexed.touches(window):
            # Zones are stored as they end, so most of a batch lies after the one before it.
            if previous_end < end:
                start = max(start, previous_end)
            if unread and unread[-1][1] == start:
                start, _ = unread.pop()
            unread.append((start, end))
        previous_end = end
    return unread
