"""The statements and outgoing HTTP calls of an episode, beside those of the usual ones."""

import statistics
from collections.abc import Sequence

import numpy as np

from tracereel._analysis.explain.context import Columns
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._model.columns import NumpyArray
from tracereel._util.wording import duration, how_often, location, short_statement, shortened


def activity_line(
    evidence: Evidence, slow: Episode, usual: Sequence[Episode], extra_ns: int
) -> str | None:
    """A sentence on the statement or call that accounts for a third of the extra time, if any."""
    found: list[tuple[int, str]] = []
    for table in (evidence.context.queries, evidence.context.http_calls):
        usual_rows = [episode.rows_of(evidence, table) for episode in usual]
        for rows in table.groups("name", slow.rows_of(evidence, table)):
            same = [other[table["name"][other] == table["name"][rows[0]]] for other in usual_rows]
            found.append(_compared(evidence, table, rows, same))
    at_stake_ns, line = max(found, default=(0, None))
    return line if 3 * at_stake_ns >= extra_ns else None


def from_where(table: Columns, rows: NumpyArray) -> tuple[int, str]:
    """One of the rows from the line that ran most of them, and words such as ", from app.py:3"."""
    places = table["file"][rows].astype(np.int64) << 32 | table["line"][rows] & 0xFFFFFFFF
    _, firsts, counts = np.unique(places, return_index=True, return_counts=True)
    row = int(rows[firsts[counts.argmax()]])
    where = location(table.value("file", row), table.value("line", row))
    mostly = "" if counts.max() == len(rows) else "mostly "
    return row, f", {mostly}from {where}" if where else ""


def _compared(
    evidence: Evidence, table: Columns, rows: NumpyArray, usual: list[NumpyArray]
) -> tuple[int, str]:
    is_query = table is evidence.context.queries
    name = (short_statement if is_query else shortened)(table.value("name", rows[0]))
    _, where = from_where(table, rows)
    usual_count = statistics.median_low([len(other) for other in usual] or [0])
    if len(rows) >= max(3, 2 * usual_count):
        usually = f" Usually {how_often(usual_count)}." if usual else ""
        line = f"It {'ran' if is_query else 'called'} {name} {len(rows):,} times{where}.{usually}"
        return int(table.end_ns[rows].max() - table["start_ns"][rows[0]]), line
    total_ns = int(table["dur_ns"][rows].sum())
    usual_ns = statistics.median_low([int(table["dur_ns"][other].sum()) for other in usual] or [0])
    usually = f" Usually {duration(usual_ns)}." if usual_count else ""
    return total_ns - usual_ns, f"{name} took {duration(total_ns)}{where}.{usually}"
