"""The statements and outgoing HTTP calls of an episode, beside those of the usual ones."""

import statistics
from collections.abc import Sequence

import numpy as np

from tracereel._analysis.explain.context import Activity, Columns
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._model.columns import NumpyArray
from tracereel._util.wording import duration, how_often, location


def activity_line(
    evidence: Evidence, slow: Episode, usual: Sequence[Episode], extra_ns: int
) -> str | None:
    """A sentence on the statement or call that accounts for a third of the extra time, if any."""
    found: list[tuple[int, str]] = []
    for activity in evidence.context.activities:
        table = activity.within(slow.start_ns, slow.end_ns + 1)
        groups = table.groups("name", slow.rows_of(evidence, table))
        usual_runs = [_runs_of(evidence, activity, episode) for episode in usual if groups]
        for rows in groups:
            lengths = [durs[names == table["name"][rows[0]]] for names, durs in usual_runs]
            found.append(_compared(evidence, activity, table, rows, lengths))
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


def _runs_of(
    evidence: Evidence, activity: Activity, episode: Episode
) -> tuple[NumpyArray, NumpyArray]:
    """The names' numbers, and the lengths."""
    table = activity.within(episode.start_ns, episode.end_ns + 1)
    rows = episode.rows_of(evidence, table)
    return table["name"][rows], table["dur_ns"][rows]


def _compared(
    evidence: Evidence,
    activity: Activity,
    table: Columns,
    rows: NumpyArray,
    usual: list[NumpyArray],
) -> tuple[int, str]:
    """`usual` has the lengths of the same statement or call in each usual episode."""
    name = activity.short(table.value("name", rows[0]))
    row, where = from_where(table, rows)
    functions = evidence.functions
    if where and functions.are_muted.any():  # No path of calls may name a muted function.
        key = functions.at_line(table.value("file", row), table.value("line", row) or 0)
        if key is not None and functions.is_muted(key):
            where += f" in {functions.name(key)}"
    usual_count = statistics.median_low([len(other) for other in usual] or [0])
    if len(rows) >= max(3, 2 * usual_count):
        usually = f" Usually {how_often(usual_count)}." if usual else ""
        line = f"It {activity.verb} {name} {len(rows):,} times{where}.{usually}"
        return int(table.end_ns[rows].max() - table["start_ns"][rows[0]]), line
    total_ns = int(table["dur_ns"][rows].sum())
    usual_ns = statistics.median_low([int(other.sum()) for other in usual] or [0])
    usually = f" Usually {duration(usual_ns)}." if usual_count else ""
    return total_ns - usual_ns, f"{name} took {duration(total_ns)}{where}.{usually}"
