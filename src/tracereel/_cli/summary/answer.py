"""The findings and the hottest own functions of a finished recording."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tracereel._cli.findings import finding_lines
from tracereel._util import muted_words
from tracereel._util.wording import counted, duration, location, shortened, table_lines

if TYPE_CHECKING:
    from tracereel import Trace
    from tracereel._analysis.explain.digest import Digest
    from tracereel._model.rows import Row

_MOST_FINDINGS = 3
# Beyond the fewest, a row is left out if its share would read as 0.0%.
_FEWEST_ROWS, _MOST_ROWS = 5, 10
_PARTLY_SAMPLED = (
    "Times from samples alone (~) are estimates. They have no counts, and add to a total only what"
    " is in self and libraries."
)


def answer_lines(trace: "Trace") -> list[str]:
    digest = trace._digest(_MOST_FINDINGS, _MOST_ROWS)
    lines = list(finding_lines(digest.findings))
    if digest.more_findings:
        lines += [f"`tracereel explain` has {counted(digest.more_findings, 'more finding')}.", ""]
    if digest.standing_by:
        lines += [*digest.standing_by, ""]
    if digest.hottest or digest.import_ns:
        lines += [*_table(digest), *_other_time(digest)]
        if digest.has_muted:
            lines.append(muted_words.explanation(digest.has_samples))
        if any(row["partly_sampled"] for row in digest.hottest):
            lines.append(_PARTLY_SAMPLED)
    return [*lines, ""] if lines and lines[-1] else lines


def _table(digest: "Digest") -> list[str]:
    def time(row: "Row", column: str) -> str:
        text = duration(row[column])
        if row["partly_sampled"]:
            return muted_words.muted_time(text if row[column] else "-", is_estimate=True)
        is_divided = row["calls_muted"] and digest.has_samples and column != "total_ns"
        is_inexact = row["muted"] or is_divided
        return muted_words.muted_time(text, digest.has_samples) if is_inexact else text

    def count(row: "Row") -> str:
        if row["muted"] or (row["partly_sampled"] and row["count"]):
            return muted_words.partial_count(f"{row['count']:,}")
        return f"{row['count']:,}" if row["count"] else "-"

    header = ["self", "libraries", "share", "total", "count", "name", "where"]
    rows = [
        [
            time(row, "self_ns"),
            time(row, "library_ns") if row["library_ns"] else "-",
            f"{(row['self_ns'] + row['library_ns']) / digest.busy_ns:.1%}",
            time(row, "total_ns"),
            count(row),
            shortened(row["name"]) + (muted_words.MARK if row["muted"] else ""),
            location(row["file"], row["line"]),
        ]
        for number, row in enumerate(digest.hottest)
        if number < _FEWEST_ROWS or 2000 * (row["self_ns"] + row["library_ns"]) >= digest.busy_ns
    ]
    if digest.has_own_code:
        return table_lines(header, rows, [True] * 5 + [False] * 2) if rows else []
    rows = [[row[0], row[2], row[3], row[5]] for row in rows]
    lines = table_lines(["self", "share", "total", "package"], rows, [True] * 3 + [False])
    return ["No own code ran, so these are the packages.", *lines] if rows else []


def _other_time(digest: "Digest") -> Iterator[str]:
    def listed(times: dict[str, int]) -> str:
        large = (item for item in times.items() if 100 * item[1] >= digest.busy_ns)
        return ", and ".join(f"{duration(time_ns)} {words}" for words, time_ns in large)

    busy = {"in imports": digest.import_ns, "in libraries outside own code": digest.outside_ns}
    if rest := listed(busy):
        yield f"The shares are of {duration(digest.busy_ns)} of busy time, which has {rest}."
    if rest := listed({"idle": digest.idle_ns, "waiting for each other": digest.waiting_ns}):
        yield f"Apart from the busy time, threads spent {rest}."
