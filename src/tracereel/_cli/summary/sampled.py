"""The summary of a budget's recording that is too long to read again, from its samples alone."""

from typing import TYPE_CHECKING

from tracereel._analysis.own_code.roles import IDLE_NAME, WAIT
from tracereel._analysis.part import own_code_of
from tracereel._analysis.ranking import Ranking
from tracereel._analysis.stats.sample_stats import sample_stats
from tracereel._util import muted_words
from tracereel._util.wording import duration, location, shortened, table_lines

if TYPE_CHECKING:
    from tracereel import Trace

_MOST_ROWS = 10


def sampled_lines(trace: "Trace") -> list[str] | None:
    """The collector's totals would have the muted functions' time in their callers' rows."""
    view = own_code_of(trace._source, {})
    rows = sample_stats([view], Ranking(sort="self_ns")).to_pylist()
    sites = view.table("sites").to_pylist()
    waits = {IDLE_NAME, *(site["name"] for site in sites if site["category"] == WAIT)}
    muted = {(site["name"], site["file"], site["line"]) for site in sites if site["muted"]}
    busy = [row for row in rows if row["self_ns"] and row["name"] not in waits]
    if not busy:
        return None
    busy_ns = sum(row["self_ns"] for row in busy)
    cells = [
        (
            f"~{duration(row['self_ns'])}",
            f"{row['self_ns'] / busy_ns:.1%}",
            f"~{duration(row['total_ns'])}",
            shortened(row["name"])
            + (muted_words.MARK if (row["name"], row["file"], row["line"]) in muted else ""),
            location(row["file"], row["line"]),
        )
        for row in busy[:_MOST_ROWS]
    ]
    return [
        *table_lines(("self", "share", "total", "name", "where"), cells, [True] * 3 + [False] * 2),
        "These times are from samples alone, and findings are left out, so as not to keep you"
        " waiting.",
        "",
    ]
