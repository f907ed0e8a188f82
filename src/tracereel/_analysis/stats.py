"""One row of statistics for each site."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._analysis import waiting
from tracereel._analysis._site_totals import COLUMNS, SiteTotals
from tracereel._analysis.ranking import check_top, ranking, sort_column
from tracereel._errors import UsageError
from tracereel._model.arrays import to_arrow
from tracereel._model.keys import Keys, compile_match
from tracereel._model.source import Source


def site_stats(
    sources: Sequence[Source], by: str, match: str | None, sort: str, top: int | None
) -> pa.Table:
    keys, pattern = Keys(by), compile_match(match)
    column = sort_column(sort, COLUMNS + waiting.COLUMNS)
    check_top(top)
    totals = SiteTotals()
    for zones in keys.zones(sources):
        totals.add(zones)
    table = np.zeros((len(COLUMNS), len(keys)), np.int64)
    totals.fill(len(keys), table)
    numbers = dict(zip(COLUMNS, table, strict=True))
    # A pass of its own, since a format may keep its switches behind its zones.
    if with_switches := [source for source in sources if source.has_switches()]:
        numbers |= waiting.columns(with_switches, keys)
    elif column in waiting.COLUMNS:
        raise UsageError(f"{sources[0].name}: it has no context switches; record with --switches")
    return ranked_table(keys, numbers, keys.matching(pattern), column, top)


def ranked_table(
    keys: Keys,
    numbers: Mapping[str, npt.NDArray[Any]],
    wanted: npt.NDArray[np.bool_],
    sort: str,
    top: int | None,
) -> pa.Table:
    """From columns with a row for every key: the wanted keys that have zones, in order."""
    rows = np.flatnonzero(wanted & (numbers["count"] + numbers["unfinished"] > 0))
    columns = keys.columns(rows) | {name: values[rows] for name, values in numbers.items()}
    rows = rows[ranking(columns, sort)[: top or None]]
    return pa.table(keys.columns(rows) | {n: _column(n, v[rows]) for n, v in numbers.items()})


def _column(name: str, values: npt.NDArray[Any]) -> Any:
    if name in waiting.COLUMNS:
        return pa.array(values, mask=values == waiting.UNKNOWN)
    return to_arrow(values)
