"""One row of statistics for each site."""

from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out import sums
from tracereel._analysis.muting.callers import CallersOfMuted
from tracereel._analysis.ranking import Ranking, sorted_rows
from tracereel._analysis.stats import waiting
from tracereel._analysis.stats._site_totals import COLUMNS, SiteTotals
from tracereel._columnar.keys import SiteKeys
from tracereel._errors import UsageError
from tracereel._model.columns import ArrayOf, NumpyArray, to_arrow
from tracereel._model.rows import FEW_BATCHES
from tracereel._model.source import Source
from tracereel._util.parallel import prefetch

_SORTABLE = COLUMNS + waiting.COLUMNS
#: These are unknown where calls were left out, and the own-code view shows only some of them.
_OF_ONE_CALL = ("min_ns", "max_ns", "std_ns", "p50_ns", "p99_ns")

#: Columns by their name, each with a row for every key.
Numbers = dict[str, ArrayOf[np.int64]]


class Subtotals(NamedTuple):
    """One trace's share of the statistics, small enough to send."""

    keys: SiteKeys
    totals: tuple[bytes, bytes]
    waiting: Numbers
    callers_of_muted: NumpyArray


def site_stats(sources: Sequence[Source], ranking: Ranking) -> pa.Table:
    keys, column = SiteKeys(ranking.by), ranking.sort_column("self", _SORTABLE)
    callers = CallersOfMuted(sources, keys)
    totals, waits = _totals(sources, keys, ranking.counts_recursion_once, callers)
    numbers = columns_of(totals, keys, ranking.counts_recursion_once) | waits
    return ranked_table(sources[0].name, keys, numbers, ranking, column, callers.finish())


def summed_site_stats(name: str, traces: Iterable[Subtotals], ranking: Ranking) -> pa.Table:
    """`site_stats` from each trace's `subtotals`. An error begins with `name`."""
    keys, column = SiteKeys(ranking.by), ranking.sort_column("self", _SORTABLE)
    totals, waits = SiteTotals(), Numbers()
    callers_of_muted = np.zeros(0, np.int64)
    for trace in traces:
        new_keys = keys.absorb(trace.keys)
        totals.merge(trace.totals, new_keys)
        callers_of_muted = np.union1d(callers_of_muted, new_keys[trace.callers_of_muted])
        for wait, times in trace.waiting.items():
            is_known, added = times != waiting.UNKNOWN, _padded(waits.get(wait), len(keys))
            rows = new_keys[is_known]
            added[rows] = np.maximum(0, added[rows]) + times[is_known]
            waits[wait] = added
    waits = {wait: _padded(added, len(keys)) for wait, added in waits.items()}
    numbers = columns_of(totals, keys, ranking.counts_recursion_once) | waits
    return ranked_table(name, keys, numbers, ranking, column, callers_of_muted)


def site_numbers(
    sources: Sequence[Source], keys: SiteKeys, counts_recursion_once: bool = False
) -> Numbers:
    totals, waits = _totals(sources, keys, counts_recursion_once)
    return columns_of(totals, keys, counts_recursion_once) | waits


def subtotals(source: Source, by: str, counts_recursion_once: bool = False) -> Subtotals:
    keys = SiteKeys(by)
    callers = CallersOfMuted([source], keys)
    totals, waits = _totals([source], keys, counts_recursion_once, callers)
    return Subtotals(keys, totals.exported(), waits, callers.finish())


def _totals(
    sources: Sequence[Source],
    keys: SiteKeys,
    counts_recursion_once: bool,
    callers: CallersOfMuted | None = None,
) -> tuple[SiteTotals, Numbers]:
    totals = SiteTotals()
    for zones in prefetch(keys.zones(sources), after=FEW_BATCHES + 1):
        totals.add(zones)
        if callers:
            callers.add(zones)
    if left_out := sums.keyed(sources, keys):
        sums.add_zones(totals, left_out)
        return totals, {}  # Only the kept detail has switches.
    # A pass of its own, since a format may keep its switches behind its zones.
    if with_switches := [source for source in sources if source.has_switches()]:
        return totals, waiting.cpu_times(with_switches, keys, counts_recursion_once)
    return totals, {}


def columns_of(totals: SiteTotals, keys: Sized, counts_recursion_once: bool = False) -> Numbers:
    table = np.zeros((len(COLUMNS), len(keys)), np.int64)
    totals.fill(len(keys), table)
    numbers = dict(zip(COLUMNS, table, strict=True))
    if counts_recursion_once:
        numbers["total_ns"] = numbers["outer_ns"]
    return numbers


def _padded(times: ArrayOf[np.int64] | None, count: int) -> ArrayOf[np.int64]:
    padded = np.full(count, waiting.UNKNOWN, np.int64)
    if times is not None:
        padded[: len(times)] = times
    return padded


def ranked_table(
    trace_name: str,
    keys: SiteKeys,
    numbers: Numbers,
    ranking: Ranking,
    column: str,
    callers_of_muted: NumpyArray,
) -> pa.Table:
    """From columns with a row for every key: the wanted keys that have zones, in order.

    `callers_of_muted` are the keys whose self time depends on muted functions.
    """
    if column in waiting.COLUMNS and column not in numbers:
        raise UsageError(f"{trace_name}: it has no context switches; record with --switches")
    (rows,) = np.nonzero(keys.matching(ranking.pattern) & have_zones(numbers))
    columns = keys.columns(rows) | {name: values[rows] for name, values in numbers.items()}
    rows = rows[sorted_rows(columns, column)[: ranking.top or None]]
    figures = {name: _column(name, values[rows]) for name, values in numbers.items()}
    if "p50_ns" in numbers:  # Folded totals have sampled time in a sum with the counted calls'.
        is_mixed = keys.are_muted() & (numbers["p50_ns"] == waiting.UNKNOWN)
        if is_mixed.any():
            figures["mean_ns"] = to_arrow(numbers["mean_ns"][rows], ~is_mixed[rows])
    figures["muted"] = to_arrow(keys.are_muted()[rows])
    if keys.are_muted().any():
        figures["calls_muted"] = to_arrow(np.isin(rows, callers_of_muted))
    return pa.table(keys.columns(rows) | figures)


def have_zones(numbers: Numbers) -> ArrayOf[np.bool_]:
    """For each key. A muted function may have time from samples, and no recorded call."""
    return (numbers["count"] + numbers["unfinished"] > 0) | (numbers["total_ns"] > 0)


def _column(name: str, values: ArrayOf[np.int64]) -> pa.Array:
    if name in waiting.COLUMNS or name in _OF_ONE_CALL:
        return to_arrow(values, values != waiting.UNKNOWN)
    return to_arrow(values)
