"""Statistics of many traces: added up, or with a row for each trace, to find the one that lags."""

import warnings
from functools import partial

import numpy as np
import pyarrow as pa

from tracereel._analysis.many.trace_set import TraceSet, open_all, rows_by_trace, run_on_each
from tracereel._analysis.part_options import Part
from tracereel._analysis.ranking import Ranking
from tracereel._analysis.stats.sample_stats import samples_stand_in
from tracereel._analysis.stats.site_stats import site_numbers, subtotals, summed_site_stats
from tracereel._analysis.stats.table_stats import table_stats
from tracereel._columnar.keys import SiteKeys
from tracereel._errors import TraceWarning
from tracereel._model.schemas import batch_from_rows, make_schema
from tracereel._model.source import Source
from tracereel._model.values import table_of

_SUMS = ("count", "total_ns", "self_ns", "unfinished")
_ROW = make_schema(
    "span_ns:i64 count:i64 total_ns:i64 self_ns:i64 mean_ns:i64 min_ns:i64 max_ns:i64"
    " unfinished:i64 hottest:str hottest_ns:i64 muted:bool"
)


def summed_stats(traces: TraceSet, part: Part, of: str, ranking: Ranking) -> pa.Table:
    if of != "zones":
        with open_all(traces, f"stats of {of}", part) as sources:
            return table_stats(sources, of, ranking)
    job = partial(subtotals, by=ranking.by, counts_recursion_once=ranking.counts_recursion_once)
    results = run_on_each(traces, job, part, estimates=True)
    return summed_site_stats(traces.paths[0], (result for _, result in results), ranking)


def stats_by_trace(traces: TraceSet, part: Part, of: str, ranking: Ranking) -> pa.Table:
    if of != "zones":
        return rows_by_trace(traces, partial(_table_stats_of_one, of, ranking), part)
    numbers = [field.name for field in _ROW if field.type == pa.int64()]
    column = ranking.sort_column("self", numbers, ["trace"])
    rows = rows_by_trace(traces, partial(_row_of_zones, ranking), part, estimates=True)
    if column != "trace":  # They come in the order of their names.
        rows = rows.sort_by([(column, "descending")])
    return ranking.top_rows(rows)


def have_only_samples(traces: TraceSet, of_zones: pa.Table, is_for_people: bool) -> bool:
    """Whether samples stand in for zones in all the traces, whose report of zones is given."""
    if any(any(of_zones[name].to_pylist()) for name in ("count", "unfinished")):
        return False
    with warnings.catch_warnings(action="ignore", category=TraceWarning):  # They were just given.
        job = partial(_samples_stand_in, is_for_people)
        return all(stand_in for _, stand_in in run_on_each(traces, job, {}))


def _samples_stand_in(is_for_people: bool, source: Source) -> bool:
    return samples_stand_in([source], is_for_people)


def _table_stats_of_one(of: str, ranking: Ranking, source: Source) -> pa.Table:
    return table_stats([source], of, ranking)


def _row_of_zones(ranking: Ranking, source: Source) -> pa.Table:
    keys = SiteKeys(ranking.by)
    numbers = site_numbers([source], keys, ranking.counts_recursion_once)
    is_wanted = keys.matching(ranking.pattern)
    start, end = source.time_range() or (0, 0)
    row: dict[str, object] = {"span_ns": end - start}
    sums = {name: int(numbers[name][is_wanted].sum()) for name in _SUMS}
    row["muted"] = bool((keys.are_muted() & is_wanted).any())
    if len(
        timed := np.flatnonzero(is_wanted & ((numbers["count"] > 0) | (numbers["self_ns"] > 0)))
    ):
        hottest = timed[np.argmax(numbers["self_ns"][timed])]
        row |= {"hottest": keys.names[hottest], "hottest_ns": numbers["self_ns"][hottest]}
    if len(seen := np.flatnonzero(is_wanted & (numbers["count"] > 0))):
        shortest_ns, longest_ns = numbers["min_ns"][seen].min(), numbers["max_ns"][seen].max()
        if shortest_ns >= 0:  # Else some are unknown.
            row |= {"min_ns": shortest_ns, "max_ns": longest_ns}
        sum_ns = sums["total_ns"]
        if ranking.counts_recursion_once or row["muted"]:  # The mean is that of every counted call.
            sum_ns = int((numbers["mean_ns"] * numbers["count"])[seen].sum())
        row["mean_ns"] = sum_ns // sums["count"]
    return table_of(batch_from_rows(_ROW, [row | sums]))
