"""`stats --of samples`: a row for each sampled function, their call tree, and their callers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tracereel._analysis.names import function_names
from tracereel._analysis.ranking import Ranking, sorted_rows
from tracereel._analysis.stats._site_totals import SiteTotals
from tracereel._analysis.stats.calls import NO_CALLER, outermost_calls, tree_table
from tracereel._analysis.stats.site_stats import columns_of
from tracereel._columnar.keys import FunctionKeys
from tracereel._columnar.sampled_calls import SUMS, has_only_samples, sampled_paths, stretches
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.source import Source

_COUNTS = ("self", "total", "self_percent", "total_percent")
_TIMES = ("self_ns", "total_ns", "wait_ns")


def samples_stand_in(sources: Sequence[Source], is_for_people: bool) -> bool:
    """Whether a report that names no table is of samples, for want of zones.

    A recording may lack zones by chance, and a program that reads its report expects their columns.
    """
    if not is_for_people and any(source.checked_metadata.python for source in sources):
        return False
    return all(map(has_only_samples, sources))


def sample_stats(sources: Sequence[Source], ranking: Ranking) -> pa.Table:
    """Counts and percentages are of the samples that ran. Times include waits."""
    column = ranking.sort or "self"
    if column not in _COUNTS:  # Here, "self" does not stand for "self_ns".
        column = ranking.sort_column("self", _COUNTS + _TIMES)
    keys, totals, running = FunctionKeys(ranking.by), [SiteTotals() for _ in range(3)], 0
    for found in stretches(sources, keys, only_sums=True):
        amounts = found.counts * ~found.is_waiting, found.weights_ns
        for sums, each in zip(totals, (*amounts, amounts[1] * found.is_waiting), strict=True):
            sums.add(found.zones(each))
        running += int(amounts[0].sum())
    counts, times, waits = (columns_of(sums, keys, counts_recursion_once=True) for sums in totals)
    numbers: dict[str, NumpyArray] = {"self": counts["self_ns"], "total": counts["total_ns"]}
    numbers |= {f"{name}_percent": 100 * numbers[name] / max(1, running) for name in numbers}
    numbers |= {name: times[name] for name in ("self_ns", "total_ns")}
    numbers["wait_ns"] = waits["total_ns"]
    rows = np.flatnonzero(keys.matching(ranking.pattern))
    for tie_breaker in ("file", "name"):
        rows = rows[sorted_rows(keys.columns(rows), tie_breaker)]
    if column == "self":  # Among those that never ran, the longest waits come first.
        rows = rows[np.argsort(-numbers["self_ns"][rows], kind="stable")]
    return _ranked(keys, numbers, rows, ranking, column)


def sample_tree(sources: Sequence[Source], ranking: Ranking, root: str | None = None) -> pa.Table:
    keys, column = FunctionKeys(ranking.by), ranking.sort_column("total", SUMS)
    paths = sampled_paths(sources, keys)
    roots = None if root is None else function_names(sources, root)
    return tree_table(paths, keys, SUMS, ranking, column, roots)


def sample_callers(sources: Sequence[Source], ranking: Ranking, name: str) -> pa.Table:
    """However deep a recursion is, a sample counts once for each caller."""
    keys, column = FunctionKeys(ranking.by), ranking.sort_column("total", SUMS)
    paths = sampled_paths(sources, keys)
    wanted = function_names(sources, name)
    is_wanted = np.array([known in wanted for known in keys.names], np.bool_)
    parents, path_keys, _, *sums = paths.T
    caller_keys = np.where(parents < 0, keys.add_label(NO_CALLER), path_keys[parents])
    outermost = outermost_calls(paths, is_wanted.tolist())
    numbers = {each: np.zeros(len(keys), np.int64) for each in SUMS}
    for each, values in zip(SUMS, sums, strict=True):
        counted = np.flatnonzero(is_wanted[path_keys]) if each == "self_ns" else outermost
        np.add.at(numbers[each], caller_keys[counted], values[counted])
    rows = np.flatnonzero(keys.matching(ranking.pattern) & (numbers["samples"] > 0))
    return _ranked(keys, dict(numbers), rows, ranking, column)


def _ranked(
    keys: FunctionKeys,
    numbers: dict[str, NumpyArray],
    rows: NumpyArray,
    ranking: Ranking,
    column: str,
) -> pa.Table:
    values = {column: numbers[column][rows]} if column in numbers else keys.columns(rows)
    rows = rows[sorted_rows(values, column)[: ranking.top or None]]
    return pa.table(keys.columns(rows) | {n: to_arrow(v[rows]) for n, v in numbers.items()})
