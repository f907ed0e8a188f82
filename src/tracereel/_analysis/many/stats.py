"""`stats --by-trace`: a row for each trace, to find the one that lags."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tracereel._analysis.ranking import check_top, sort_column
from tracereel._analysis.stats.site_stats import site_numbers
from tracereel._analysis.stats.table_stats import table_stats
from tracereel._columnar.keys import SiteKeys, compile_match
from tracereel._model.schemas import batch_from_rows, make_schema
from tracereel._model.source import Source

_SUMS = ("count", "total_ns", "self_ns", "unfinished")
_ROW = make_schema(
    "span_ns:i64 count:i64 total_ns:i64 self_ns:i64 mean_ns:i64 min_ns:i64 max_ns:i64"
    " unfinished:i64 hottest:str hottest_ns:i64"
)


def row(by: str, match: str | None, source: Source) -> pa.Table:
    keys = SiteKeys(by)
    numbers = site_numbers([source], keys)
    is_wanted = keys.matching(compile_match(match))
    start, end = source.time_range() or (0, 0)
    found: dict[str, object] = {"span_ns": end - start}
    sums = {name: int(numbers[name][is_wanted].sum()) for name in _SUMS}
    if len(seen := np.flatnonzero(is_wanted & (numbers["count"] > 0))):
        hottest = seen[np.argmax(numbers["self_ns"][seen])]
        found |= {"min_ns": numbers["min_ns"][seen].min(), "max_ns": numbers["max_ns"][seen].max()}
        found |= {"hottest": keys.names[hottest], "hottest_ns": numbers["self_ns"][hottest]}
        found["mean_ns"] = sums["total_ns"] // sums["count"]
    return pa.table(batch_from_rows(_ROW, [found | sums]))


def other_stats(
    of: str, by: str, match: str | None, sort: str | None, top: int | None, source: Source
) -> pa.Table:
    return table_stats([source], of, by, match, sort, top)


def ranker(match: str | None, sort: str, top: int | None) -> Callable[[pa.Table], pa.Table]:
    numbers = [field.name for field in _ROW if field.type == pa.int64()]
    column = sort_column(sort, numbers, ["trace"])
    compile_match(match)
    check_top(top)

    def rank(rows: pa.Table) -> pa.Table:
        # The traces come in the order of their names.
        rows = rows if column == "trace" else rows.sort_by([(column, "descending")])
        return rows.slice(0, top or None)

    return rank
