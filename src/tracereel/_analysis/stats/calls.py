"""The call tree, and who calls a function. Times here include what unfinished zones had run."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out import sums as left_out
from tracereel._analysis.muting import accuracy
from tracereel._analysis.muting.callers import CallersOfMuted
from tracereel._analysis.names import no_such, site_names, zone_names
from tracereel._analysis.ranking import Ranking, sorted_rows
from tracereel._analysis.stats.site_stats import ranked_table
from tracereel._columnar._calls import SUMS, Callers
from tracereel._columnar.call_paths import call_paths, depth_first, each_path
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import ArrayOf, NumpyArray, appended, to_arrow
from tracereel._model.source import Source
from tracereel._model.values import array_of
from tracereel._util.ids import Interner

NO_CALLER = "(no caller)"


def call_tree(sources: Sequence[Source], ranking: Ranking, root: str | None = None) -> pa.Table:
    """A row for each path of calls, parents first. With `root`, the paths begin at that name."""
    keys, column = SiteKeys(ranking.by), ranking.sort_column("total", SUMS)
    nodes = call_paths(sources, keys)
    # Paths that were left out lack the calls inside libraries, so only that view can have them.
    own_views = (source for source in sources if source.is_own_code_view)
    nodes = left_out.with_paths(nodes, left_out.keyed(own_views, keys))
    roots = None if root is None else _existing_names(sources, root, keys)
    return tree_table(nodes, keys, SUMS, ranking, column, roots)


def tree_table(
    nodes: ArrayOf[np.int64],
    keys: SiteKeys,
    sum_names: Sequence[str],
    ranking: Ranking,
    column: str,
    roots: set[str] | None,
) -> pa.Table:
    """The wanted paths, with siblings sorted by `column`. `sum_names` name their last columns."""
    has_muted = "count" in sum_names and keys.are_muted().any()  # Samples are always whole.
    is_guessed = np.zeros(len(keys), np.bool_)
    if has_muted:
        is_guessed = accuracy.are_called_by_muted(nodes[:, 0], nodes[:, 1], keys)
    if roots is not None:
        is_root = [name in roots for name in keys.names]
        nodes = _from_roots(nodes, is_root)
        is_guessed &= ~np.array(is_root, np.bool_)  # A root has its calls from every caller.
    parents, node_keys, depths, *sums = nodes.T
    numbers = dict(zip(sum_names, sums, strict=True))

    rows = np.arange(len(nodes))
    if pattern := ranking.pattern:
        rows = _with_ancestors(np.flatnonzero(keys.matching(pattern)[node_keys]), parents)
    if top := ranking.top:
        # A parent is no shorter than its child and comes before it, so it is kept too.
        longest = rows[np.argsort(-numbers["total_ns"][rows], kind="stable")[:top]]
        rows = _with_ancestors(longest, parents)
    shown = {name: values[rows] for name, values in numbers.items()}
    if column not in shown:
        shown = keys.columns(node_keys[rows])
    rows = depth_first(rows[sorted_rows(shown, column)], parents)
    if "count" in numbers:
        numbers["muted"] = keys.are_muted()[node_keys]
    columns = {"depth": to_arrow(depths[rows])} | keys.columns(node_keys[rows])
    columns |= {name: to_arrow(values[rows]) for name, values in numbers.items()}
    if has_muted:
        columns["calls_muted"] = to_arrow(np.isin(rows, parents[numbers["muted"]]))
        columns["accuracy"] = accuracy.in_words(
            accuracy.of_paths(parents, node_keys, is_guessed, keys)[rows]
        )
    return pa.table(columns)


def callers(sources: Sequence[Source], ranking: Ranking, name: str) -> pa.Table:
    """A row for each caller, with the calls that it made to `name` and their times."""
    keys, column = SiteKeys(ranking.by), ranking.sort_column("total", SUMS)
    wanted = zone_names(sources, name)
    is_wanted = np.zeros(0, np.bool_)
    totals, callers_of_muted = Callers(), CallersOfMuted(sources, keys)
    for zones in keys.zones(sources):
        if new := [known in wanted for known in keys.names[len(is_wanted) :]]:
            is_wanted = appended(is_wanted, new)
        totals.add(zones, is_wanted.take(zones.site))
        callers_of_muted.add(zones)
    more_calls = left_out.with_calls(np.zeros((0, 6), np.int64), left_out.keyed(sources, keys))
    _existing_names(sources, name, keys)
    is_wanted = np.array([known in wanted for known in keys.names], np.bool_)
    table = np.empty((len(keys) + 1, len(SUMS)), np.int64)
    totals.fill(len(keys), table)
    if ranking.counts_recursion_once and totals.has_recursion:
        nodes = call_paths(sources, keys)
        parents, node_keys, _, _, total_ns, *_ = nodes.T
        rows, times = outermost_calls(nodes, is_wanted.tolist()), table[:, SUMS.index("total_ns")]
        times[:] = 0
        np.add.at(times, appended(node_keys, -1)[parents[rows]] + 1, total_ns[rows])
    more_calls = more_calls[is_wanted[more_calls[:, 1]]]
    np.add.at(table[:, :3], more_calls[:, 0] + 1, more_calls[:, 2:5])
    # Each row's self time is that of the wanted function.
    calls_muted = is_wanted[callers_of_muted.finish()].any()
    keys.add_label(NO_CALLER)  # Its row is the first of `table`, and its key the last.
    numbers = dict(zip(SUMS, np.roll(table, -1, axis=0).T, strict=True))
    marked = np.arange(len(keys) if calls_muted else 0)
    found = ranked_table(sources[0].name, keys, numbers, ranking, column, marked)
    if not keys.are_muted().any():
        return found
    is_caller = np.count_nonzero(np.roll(table, -1, axis=0), axis=1) > 0
    word = accuracy.of_callers(appended(is_wanted, False), is_caller, keys)
    return found.append_column("accuracy", array_of([word] * len(found), pa.string()))


def outermost_calls(nodes: ArrayOf[np.int64], is_wanted: Sequence[bool]) -> NumpyArray:
    """The rows of the wanted paths that lie inside no other such path with the same caller."""
    rows = []
    stack: list[tuple[int, frozenset[int]]] = []  # A path's key, and the callers counted in it.
    for row, path in enumerate(each_path(nodes)):
        del stack[path.depth :]
        caller, counted = stack[-1] if stack else (-1, frozenset())
        if is_wanted[path.key] and caller not in counted:
            rows.append(row)
            counted |= {caller}
        stack.append((path.key, counted))
    return np.array(rows, np.int64)


def _existing_names(sources: Sequence[Source], name: str, keys: SiteKeys) -> set[str]:
    """The names that `name` stands for. It is an error if the traces have none of them."""
    wanted, known = zone_names(sources, name), [*keys.names, *site_names(sources)]
    if wanted.isdisjoint(known):
        raise no_such(sources[0], "zone", name, known)
    return wanted


def _from_roots(nodes: ArrayOf[np.int64], is_root: Sequence[bool]) -> ArrayOf[np.int64]:
    """The subtrees of the outermost nodes with those keys, added up whoever called them."""
    new_rows = [-1] * len(nodes)
    paths = Interner[tuple[int, int]]()
    heads: list[tuple[int, int, int]] = []  # Each new path's parent, key and depth.
    for row, path in enumerate(each_path(nodes)):
        parent = new_rows[path.parent] if path.parent >= 0 else -1
        if parent >= 0 or is_root[path.key]:
            new_rows[row] = paths[parent, path.key]
            if len(heads) < len(paths):
                heads.append((parent, path.key, heads[parent][2] + 1 if parent >= 0 else 0))
    targets, sums = np.array(new_rows, np.int64), np.zeros((len(heads), len(SUMS)), np.int64)
    np.add.at(sums, targets[targets >= 0], nodes[targets >= 0, -len(SUMS) :])
    return np.hstack([np.array(heads, np.int64).reshape(-1, 3), sums])


def _with_ancestors(rows: NumpyArray, parents: NumpyArray) -> NumpyArray:
    kept = np.zeros(len(parents), np.bool_)
    while len(rows):
        kept[rows] = True
        rows = np.unique(parents[rows])
        rows = rows[(rows >= 0) & ~kept[rows]]
    return np.flatnonzero(kept)
