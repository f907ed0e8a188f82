"""A comparison as the data of its page."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.values import whole_column
from tracereel._util.ids import Interner
from tracereel._util.muted_words import MARK
from tracereel._viewer import flames
from tracereel._viewer.outline import cut

if TYPE_CHECKING:
    from tracereel._analysis.diff.comparison import Comparison
    from tracereel._analysis.diff.outline import Group

_TIMES = ("old_total_ns", "new_total_ns", "old_self_ns", "new_self_ns", "noise_ns")
_SHOWN = [
    "change",
    "regression",
    "role",
    *(f"{side}_{name}" for side in ("old", "new") for name in ("self_ns", "outer_ns", "count")),
]
_MOST_RUNS_NAMED = 3
#: For so many rows of the table of sites, the page has one cause, and one row under each cause.
_ROWS_PER_CAUSE = 20


class Differences:
    def __init__(self, comparison: "Comparison") -> None:
        self._comparison = comparison
        self._paths = comparison.call_paths()
        self._groups, _ = comparison._groups()

    def largest(self, rows: int, boxes: int) -> Row:
        """The page's data, with at most so many rows in its table and boxes in its flame graph."""
        found, most = self._comparison, max(1, rows // _ROWS_PER_CAUSE)
        # The table begins with the causes, however little their own rows changed.
        is_cause = np.array([role == "cause" for role in found.table["role"].to_pylist()])
        cause_rows = [row or 0 for row in found.table["cause_row"].to_pylist()]
        ranks = np.where(is_cause, cause_rows, len(self._groups))
        shown = found.table.take(to_arrow(np.argsort(ranks, kind="stable")[:rows]))
        return {
            "runs": [_named(found.old_runs), _named(found.new_runs)],
            "of": found.of,
            "times": [found.old_ns, found.new_ns],
            "calls": found._call_counts if found.on == "count" else None,
            "idle": found._idle_ns,
            "pace": found.pace,
            "floor": found.noise_floor_ns,
            "failAbove": found.fail_above,
            "failed": found.failed,
            "verdict": found._verdict.describe(),
            "incomplete": _named(found.incomplete),
            "regressions": sum(found.table["regression"].to_pylist()),
            "changes": Counter(found.table["change"].to_pylist()),
            "rows": list(map(_with_site, shown.to_pylist())),
            "causes": [_cause(group, most) for group in self._groups[:most]],
            "causeCount": len(self._groups),
            "regressionCauses": sum(group.is_regression for group in self._groups),
        } | self._flame(boxes)

    def _flame(self, most: int) -> Row:
        """The widest boxes. Each has its parent, its name's number, its larger total and _TIMES."""
        paths = self._paths
        parents, *times = (to_numpy(whole_column(paths[name])) for name in ("parent", *_TIMES))
        numbers = np.column_stack([np.maximum(times[0], times[1]), *times])
        boxes = flames.top_down(parents, np.arange(len(paths)), numbers, most)
        numbered = Interner[str | None]()
        names = paths["name"].take(to_arrow(boxes[:, 1])).to_pylist()
        table = self._comparison.table
        muted = set(table["name"].filter(table["muted"]).to_pylist())
        boxes[:, 1] = [numbered[f"{cut(n)}{MARK}" if n in muted else cut(n)] for n in names]
        return {"boxes": boxes.tolist(), "names": list(numbered)}


def _named(runs: list[str]) -> str:
    named, more = cut(", ".join(runs[:_MOST_RUNS_NAMED])), len(runs) - _MOST_RUNS_NAMED
    return f"{named} and {more:,} more" if more > 0 else f"{named}"


def _cause(group: "Group", most_folded: int) -> Row:
    parts = {"callee": group.callees, "caller": group.callers, "waiting site": group.waiters}
    return {
        "text": group.cause.describe(),
        "isRise": group.cause.change > 0,
        "regression": group.is_regression,
        "folded": [
            {"noun": noun, "count": len(rows), "rows": list(map(_with_site, rows[:most_folded]))}
            for noun, rows in parts.items()
            if rows
        ],
    }


def _with_site(row: Row) -> Row:
    site = {"name": cut(row["name"]), "file": cut(row["file"]), "line": row["line"], "color": None}
    if row["muted"]:
        site |= {"name": f"{site['name']}{MARK}", "muted": True}
    return {"site": site, "cause": cut(row["cause"])} | {name: row[name] for name in _SHOWN}
