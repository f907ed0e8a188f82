"""Self-contained pages: the report of one trace, and the comparison of two."""

import base64
import html
import os
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from tracereel._analysis.ranking import Ranking
from tracereel._analysis.stats.line_stats import line_stats
from tracereel._errors import UsageError
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._util.files import atomic_file, refuse_to_replace
from tracereel._viewer.differences import Differences
from tracereel._viewer.index import Index
from tracereel._viewer.indexed_source import source_for_totals
from tracereel._viewer.outline import cut, outline
from tracereel._viewer.pages import page
from tracereel._viewer.sampled_flames import SampledFlameGraphs
from tracereel._viewer.totals import FlameGraphs, Statistics
from tracereel._viewer.viewport import pack_viewport
from tracereel.formats._registry import is_trace

if TYPE_CHECKING:
    from tracereel._analysis.diff.comparison import Comparison

_MOST_BYTES = 3_000_000
_MOST_IN_NOTEBOOK = 1_500_000
# At full size. A page that is too large has less of each, until it fits.
_ROWS, _BOXES, _PIXELS, _LANES, _DEPTH, _LOSSES = 2000, 6000, 1600, 400, 160, 200
_LINES = 200
_FEW_ZONES = 20_000
_SHRINKING = 0.7


def write_report(
    source: Source, path: str | os.PathLike[str], part: str = "", estimated: Source | None = None
) -> None:
    """Write a trace's report. `part` says in words which part of its trace the source is."""
    path = os.fsdecode(path)
    _refuse_to_replace_trace(path)
    with atomic_file(path) as file:
        file.write(_report(source, _MOST_BYTES, part, estimated).encode())


def write_comparison(comparison: "Comparison", path: str | os.PathLike[str]) -> None:
    path = os.fsdecode(path)
    for run in comparison.old_runs + comparison.new_runs:
        refuse_to_replace(path, run)
    _refuse_to_replace_trace(path)
    with atomic_file(path) as file:
        differences = Differences(comparison)

        def at_scale(scale: float) -> str:
            data = differences.largest(_scaled(_ROWS, scale), _scaled(_BOXES, scale))
            return page("comparison", "Comparison · tracereel", data)

        file.write(_shrink_to_fit(at_scale, _MOST_BYTES).encode())


def _refuse_to_replace_trace(path: str) -> None:
    if not path.lower().endswith((".html", ".htm")) and is_trace(path):
        raise UsageError(f"{path}: it is a trace, which a page would replace; pick another name")


def notebook_html(source: Source, estimated: Source | None = None) -> str:
    """The report in a frame of its own, where it can neither see nor restyle the notebook."""
    document = html.escape(_report(source, _MOST_IN_NOTEBOOK, "", estimated))
    style = "width: 100%; height: 720px; border: 0; resize: vertical"
    return (
        f'<iframe title="tracereel report" sandbox="allow-scripts" style="{style}"'
        f' srcdoc="{document}"></iframe>'
    )


def _report(
    source: Source, most_bytes: int, part: str = "", estimated: Source | None = None
) -> str:
    with closing(Index(source, estimated)) as index:
        index.build(is_watched=False)
        indexed = source_for_totals(index, lambda: None)
        whole = outline(index)
        statistics, graphs = Statistics(index, indexed), FlameGraphs(index, indexed)
        sampled = _Samples(indexed) if index.sample_count else None

        def at_scale(scale: float) -> str:
            data = _timeline(index, whole, scale) | {
                "part": part,
                "statistics": statistics.top(_scaled(_ROWS, scale)),
                "flames": graphs.widest(_scaled(_BOXES, scale)),
                "sampled": sampled and sampled.at_scale(scale),
            }
            return page("report", f"{whole['name']} · tracereel", data)

        return _shrink_to_fit(at_scale, most_bytes)


class _Samples:
    def __init__(self, source: Source) -> None:
        self._graphs = SampledFlameGraphs(source)
        rows = line_stats([source], Ranking()).to_pylist()
        self._lines = [row for row in rows if row["self_ns"] > row["idle_ns"]]
        self._lines.sort(key=lambda row: row["idle_ns"] - row["self_ns"])

    def at_scale(self, scale: float) -> Row:
        boxes = _scaled(_BOXES, scale / 2)
        return {
            "samples": self._graphs.widest(boxes, with_waits=True),
            "running": self._graphs.widest(boxes, with_waits=False),
            "lines": list(map(_hot_line, self._lines[: _scaled(_LINES, scale)])),
            "lineCount": len(self._lines),
        }


def _hot_line(row: Row) -> Row:
    site = {"name": cut(row["name"]), "file": cut(row["file"]), "line": row["line"], "color": None}
    times = {"running": row["running_ns"], "waiting": row["wait_ns"] - row["idle_ns"]}
    reason = None if row["idle_ns"] else row["reason"]  # It may be that of the idle time.
    return {"site": site, "reason": cut(reason)} | times


def _timeline(index: Index, whole: Row, scale: float) -> Row:
    """One picture of the whole trace. As `scale` falls it loses pixels, and only later lanes."""
    lanes, depth = (_scaled(most, min(1, 4 * scale)) for most in (_LANES, _DEPTH))
    shown = [
        lane | {"strips": [s | {"rows": min(s["rows"], depth)} for s in lane["strips"]]}
        for lane in whole["lanes"][:lanes]
    ]
    strips: dict[str, list[tuple[int, int, int]]] = {}
    for strip in (strip for lane in shown for strip in lane["strips"]):
        strips.setdefault(strip["layer"], []).append((strip["track"], 0, strip["rows"]))
    plots = [lane["plot"]["number"] for lane in shown if lane["plot"]]
    pixels = _PIXELS * (4 if whole["zones"] < _FEW_ZONES else 1)
    drawn = pack_viewport(index, 0, whole["duration"], _scaled(pixels, scale), strips, plots)
    return {
        "outline": whole | {"lanes": shown, "losses": whole["losses"][: _scaled(_LOSSES, scale)]},
        "picture": base64.b64encode(drawn).decode(),
        "lanesLeftOut": len(whole["lanes"]) - len(shown),
        "deepestRow": depth if shown != whole["lanes"][:lanes] else None,
    }


def _shrink_to_fit(page_at: Callable[[float], str], most_bytes: int) -> str:
    """The page at the first scale, from 1 down, at which it is small enough."""
    scale = 1.0
    while len(text := page_at(scale)) > most_bytes:
        scale *= min(_SHRINKING, (most_bytes / len(text)) ** 0.5)
    return text


def _scaled(amount: int, scale: float) -> int:
    return max(1, round(amount * scale))
