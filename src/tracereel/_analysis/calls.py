"""The call tree, and who calls a function. Times here include what unfinished zones had run."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._analysis.ranking import check_top, ranking, sort_column
from tracereel._analysis.stats import ranked_table
from tracereel._errors import UsageError
from tracereel._model._calls import SUMS, Callers
from tracereel._model.arrays import to_arrow
from tracereel._model.call_paths import call_paths
from tracereel._model.keys import Keys, compile_match
from tracereel._model.source import Source

NO_CALLER = "(no caller)"


def call_tree(
    sources: Iterable[Source], by: str, match: str | None, sort: str, top: int | None
) -> pa.Table:
    """A row for each path of calls, parents before their children."""
    keys, pattern, column = Keys(by), compile_match(match), sort_column(sort, SUMS)
    check_top(top)
    nodes = call_paths(sources, keys)
    parents, node_keys, depths, *sums = nodes.T
    numbers = dict(zip(SUMS, sums, strict=True))

    rows = np.arange(len(nodes))
    if pattern:
        rows = _with_ancestors(np.flatnonzero(keys.matching(pattern)[node_keys]), parents)
    if top:
        # A parent is no shorter than its child and comes before it, so it is kept too.
        longest = rows[np.argsort(-numbers["total_ns"][rows], kind="stable")[:top]]
        rows = _with_ancestors(longest, parents)
    shown = {name: values[rows] for name, values in numbers.items()}
    if column not in shown:
        shown = keys.columns(node_keys[rows])
    rows = _depth_first(rows[ranking(shown, column)], parents)
    return pa.table(
        {"depth": to_arrow(depths[rows])}
        | keys.columns(node_keys[rows])
        | {name: to_arrow(values[rows]) for name, values in numbers.items()}
    )


def callers(
    sources: Sequence[Source], name: str, by: str, match: str | None, sort: str, top: int | None
) -> pa.Table:
    """A row for each caller, with the calls that it made to `name` and their times."""
    keys, pattern, column = Keys(by), compile_match(match), sort_column(sort, SUMS)
    check_top(top)
    names = {site for s in sources for site in s.table("sites")["name"].to_pylist() if site}
    # A method may be given without its class.
    wanted = {name} if name in names else {name, *(n for n in names if n.endswith(f".{name}"))}
    is_wanted = np.zeros(0, np.bool_)
    totals = Callers()
    for zones in keys.zones(sources):
        new = [known in wanted for known in keys.names[len(is_wanted) :]]
        is_wanted = np.append(is_wanted, new) if new else is_wanted
        totals.add(zones, is_wanted.take(zones.site))
    if not wanted & {*names, *keys.names}:
        raise UsageError(f"{sources[0].name}: nothing is named {name!r}; `stats` lists the names")
    table = np.empty((len(keys) + 1, len(SUMS)), np.int64)
    totals.fill(len(keys), table)
    keys.add_label(NO_CALLER)
    numbers = dict(zip(SUMS, np.roll(table, -1, axis=0).T, strict=True))
    return ranked_table(keys, numbers, keys.matching(pattern), column, top)


def _with_ancestors(rows: npt.NDArray[Any], parents: npt.NDArray[Any]) -> npt.NDArray[Any]:
    kept = np.zeros(len(parents), np.bool_)
    while len(rows):
        kept[rows] = True
        rows = np.unique(parents[rows])
        rows = rows[(rows >= 0) & ~kept[rows]]
    return np.flatnonzero(kept)


def _depth_first(ranked: npt.NDArray[Any], parents: npt.NDArray[Any]) -> npt.NDArray[Any]:
    children: dict[int, list[int]] = {}
    for row, parent in zip(ranked[::-1].tolist(), parents[ranked[::-1]].tolist(), strict=True):
        children.setdefault(parent, []).append(row)
    order = []
    waiting = children.get(-1, [])
    while waiting:
        order.append(waiting.pop())
        waiting += children.get(order[-1], ())
    return np.array(order, np.int64)
