"""A comparison as the data of its page."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from tracereel._model.columns import to_numpy
from tracereel._model.rows import Row
from tracereel._util.ids import Interner
from tracereel._viewer import flames
from tracereel._viewer.outline import cut

if TYPE_CHECKING:
    from tracereel._analysis.diff.comparison import Comparison

_TIMES = ("old_total_ns", "new_total_ns", "old_self_ns", "new_self_ns")
_MOST_RUNS_NAMED = 3


class Differences:
    def __init__(self, comparison: "Comparison") -> None:
        self._comparison = comparison
        self._paths = comparison.call_paths()

    def largest(self, rows: int, boxes: int) -> Row:
        """The page's data, with at most so many rows in its table and boxes in its flame graph."""
        found = self._comparison
        return {
            "runs": [_named(found.old_runs), _named(found.new_runs)],
            "times": [found.old_ns, found.new_ns],
            "pace": found.pace,
            "floor": found.noise_floor_ns,
            "failAbove": found.fail_above,
            "failed": found.failed,
            "verdict": found._verdict.describe(),
            "incomplete": _named(found.incomplete),
            "regressions": sum(found.table["regression"].to_pylist()),
            "changes": Counter(found.table["change"].to_pylist()),
            "rows": list(map(_with_site, found.table.slice(0, rows).to_pylist())),
        } | self._flame(boxes)

    def _flame(self, most: int) -> Row:
        """The widest boxes. Each has its parent, its name's number, its larger total and _TIMES."""
        paths = self._paths
        parents, *times = (to_numpy(paths[name].combine_chunks()) for name in ("parent", *_TIMES))
        numbers = np.column_stack([np.maximum(times[0], times[1]), *times])
        boxes = flames.top_down(parents, np.arange(len(paths)), numbers, most)
        numbered = Interner[str | None]()
        names = paths["name"].take(boxes[:, 1]).to_pylist()
        boxes[:, 1] = [numbered[cut(name)] for name in names]
        return {"boxes": boxes.tolist(), "names": list(numbered)}


def _named(runs: list[str]) -> str:
    named, more = cut(", ".join(runs[:_MOST_RUNS_NAMED])), len(runs) - _MOST_RUNS_NAMED
    return f"{named} and {more:,} more" if more > 0 else f"{named}"


def _with_site(row: Row) -> Row:
    site = {name: cut(row.pop(name)) for name in ("name", "file")}
    return {"site": site | {"line": row.pop("line"), "color": None}} | row
