"""What one screen shows of a trace, packed for the page. page/picture.js unpacks it."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tracereel._model.rows import Row, TimeRange
from tracereel._viewer.detail_levels import LONGEST_LABEL, Label
from tracereel._viewer.index import Index
from tracereel._viewer.outline import cut

_MOST_PIXELS = 8192
# And at most twice that. The page draws no box that is thinner than three.
_LEAST_CELL_PIXELS = 1.3
_MOST_ARROWS = 400
_LABELLED_PIXELS = 32
_MOST_LABELLED_MARKS = 300

#: A track, its first row, and one past its last.
Rows = Sequence[int]


def picture(
    index: Index,
    start: float,
    end: float,
    width: int,
    strips: Mapping[str, Sequence[Rows]],
    plots: Sequence[int] = (),
) -> bytes:
    """The length of a header, that header in JSON, and the arrays that it describes."""
    window, origin = index.window(start, end), index.origin
    pixel = max(1, window[1] - window[0]) / min(max(width, 1), _MOST_PIXELS)
    shift = min(62, max(0, math.ceil(math.log2(pixel * _LEAST_CELL_PIXELS))))
    header: Row = {"layers": [], "plots": [], "sites": {}}
    arrays = []
    for name, wanted in strips.items():
        items = index.layers[name].picture(window, shift, _wanted_rows(index, name, wanted))
        labels = _labels(index, name, items, pixel)
        header["layers"].append({"name": name, "count": len(items), "labels": labels})
        arrays.append(_from_origin(items, origin, "start", "end"))
        if name not in index.marks:
            header["sites"] |= site_looks(index, np.flatnonzero(np.bincount(items["site"])))
    for number in plots:
        steps = index.plots[number].steps(index.shelf, window, shift)
        header["plots"].append({"number": number, "count": len(steps)})
        arrays.append(_from_origin(steps, origin, "time"))
    header["arrows"] = arrows_from_origin(index.arrows.within(window, _MOST_ARROWS), origin)
    header["unread"] = [(a - origin, b - origin) for a, b in _unread(index, window)]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(a.tobytes() for a in arrays)])


def site_looks(index: Index, ids: Iterable[Any]) -> dict[int, tuple[str, int | None]]:
    """Each one's name, and its colour if it has one."""
    sites = {id_: index.sites[id_] for id_ in map(int, ids)}
    return {i: (cut(s["name"], LONGEST_LABEL) or "", s["color"]) for i, s in sites.items()}


def arrows_from_origin(arrows: npt.NDArray[Any], origin: int) -> Any:
    return (arrows - np.array([0, origin, 0, origin])).tolist()


def _wanted_rows(index: Index, layer: str, strips: Sequence[Rows]) -> npt.NDArray[np.int32]:
    wanted = np.zeros((len(index.layers[layer].row_counts), 2), np.int32)
    for track, first, last in strips:
        if 0 <= track < len(wanted):
            wanted[track] = first, last
    return wanted


def _labels(index: Index, layer: str, items: npt.NDArray[Any], pixel: float) -> dict[int, Label]:
    has_room = items["end"] - items["start"] >= _LABELLED_PIXELS * pixel
    has_room |= layer in ("instants", "events") and len(items) <= _MOST_LABELLED_MARKS
    chosen = np.flatnonzero(has_room & (items["count"] == 1))
    labels = index.layers[layer].labels(items[chosen])
    return {int(chosen[position]): label for position, label in labels.items()}


def _from_origin(rows: npt.NDArray[Any], origin: int, *times: str) -> npt.NDArray[Any]:
    """A copy in which these fields are doubles."""
    words = rows.view(np.int64).reshape(len(rows), rows.itemsize // 8).copy()
    words[:, : len(times)] = (words[:, : len(times)] - origin).astype(np.float64).view(np.int64)
    return words


def _unread(index: Index, window: TimeRange) -> list[TimeRange]:
    """Where the index still lacks zones. They are stored as they end, so after the piece before."""
    spans: list[TimeRange] = []
    reach = window[0]
    for piece in [] if index.is_built.is_set() else index.zones.pieces[:]:
        start, end = piece.span
        if piece.summary is None and piece.touches(window):
            start = max(start, reach) if reach < end else start
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
        reach = end
    return spans
