"""One row of statistics for each site."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._analysis._site_totals import COLUMNS, SiteTotals
from tracereel._analysis.keys import Keys, compile_match
from tracereel._analysis.ranking import check_top, ranking, sort_column
from tracereel._model.arrays import to_arrow
from tracereel._model.source import Source


def site_stats(
    sources: Iterable[Source], by: str, match: str | None, sort: str, top: int | None
) -> pa.Table:
    keys, pattern, column = Keys(by), compile_match(match), sort_column(sort, COLUMNS)
    check_top(top)
    totals = SiteTotals()
    for zones in keys.zones(sources):
        totals.add(zones)
    table = np.zeros((len(COLUMNS), len(keys)), np.int64)
    totals.fill(len(keys), table)
    return ranked_table(
        keys, dict(zip(COLUMNS, table, strict=True)), keys.matching(pattern), column, top
    )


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
    rows = rows[ranking(columns, sort)[:top]]
    return pa.table(keys.columns(rows) | {name: to_arrow(v[rows]) for name, v in numbers.items()})
