"""One row of statistics for each site."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._analysis.ranking import check_top, ranking, sort_column
from tracereel._analysis.stats import waiting
from tracereel._analysis.stats._site_totals import COLUMNS, SiteTotals
from tracereel._columnar.keys import SiteKeys, compile_match
from tracereel._errors import UsageError
from tracereel._model.columns import to_arrow
from tracereel._model.source import Source
from tracereel._util.parallel import prefetch

Numbers = dict[str, npt.NDArray[np.int64]]


class Subtotals(NamedTuple):
    """One trace's share of the statistics, small enough to send."""

    keys: SiteKeys
    totals: tuple[bytes, bytes]
    waiting: Numbers


def site_stats(
    sources: Sequence[Source], by: str, match: str | None, sort: str, top: int | None
) -> pa.Table:
    keys, rank = SiteKeys(by), ranker(match, sort, top)
    return rank(sources[0].name, keys, site_numbers(sources, keys))


def ranker(
    match: str | None, sort: str, top: int | None
) -> Callable[[str, SiteKeys, Numbers], pa.Table]:
    """The options are checked now, before the long part."""
    pattern, column = compile_match(match), sort_column(sort, COLUMNS + waiting.COLUMNS)
    check_top(top)

    def rank(name: str, keys: SiteKeys, numbers: Numbers) -> pa.Table:
        if column in waiting.COLUMNS and column not in numbers:
            raise UsageError(f"{name}: it has no context switches; record with --switches")
        return ranked_table(keys, numbers, keys.matching(pattern), column, top)

    return rank


def site_numbers(sources: Sequence[Source], keys: SiteKeys) -> Numbers:
    """Each column has a row for every key."""
    totals, waits = _totals(sources, keys)
    return columns_of(totals, keys) | waits


def subtotals(source: Source, by: str) -> Subtotals:
    keys = SiteKeys(by)
    totals, waits = _totals([source], keys)
    return Subtotals(keys, totals.exported(), waits)


def added_up(parts: Iterable[Subtotals], keys: SiteKeys) -> Numbers:
    totals, waits = SiteTotals(), dict[str, Any]()
    for part in parts:
        new_keys = keys.absorb(part.keys)
        totals.merge(part.totals, new_keys)
        for name, times in part.waiting.items():
            is_known, sums = times != waiting.UNKNOWN, _padded(waits.get(name, []), len(keys))
            rows = new_keys[is_known]
            sums[rows] = np.maximum(0, sums[rows]) + times[is_known]
            waits[name] = sums
    return columns_of(totals, keys) | {
        name: _padded(sums, len(keys)) for name, sums in waits.items()
    }


def _totals(sources: Sequence[Source], keys: SiteKeys) -> tuple[SiteTotals, Numbers]:
    totals = SiteTotals()
    for zones in prefetch(keys.zones(sources)):
        totals.add(zones)
    # A pass of its own, since a format may keep its switches behind its zones.
    with_switches = [source for source in sources if source.has_switches()]
    return totals, waiting.columns(with_switches, keys) if with_switches else {}


def columns_of(totals: SiteTotals, keys: SiteKeys) -> Numbers:
    table = np.zeros((len(COLUMNS), len(keys)), np.int64)
    totals.fill(len(keys), table)
    return dict(zip(COLUMNS, table, strict=True))


def _padded(times: Any, count: int) -> npt.NDArray[np.int64]:
    return np.append(np.array(times, np.int64), np.full(count - len(times), waiting.UNKNOWN))


def ranked_table(
    keys: SiteKeys,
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
