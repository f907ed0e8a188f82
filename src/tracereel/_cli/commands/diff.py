"""`tracereel diff`."""

from collections.abc import Callable
from typing import Any

import tracereel
from tracereel._cli import options
from tracereel._cli.diff_markdown import as_code, print_markdown
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import for_many_traces
from tracereel._cli.terminal import say, say_written
from tracereel._model.rows import Row
from tracereel._util.files import refuse_to_replace
from tracereel._util.wording import counted, duration, location, printable, shortened

_HEADER = ("change", "self", "", "total", "", "count", "", "name", "where")

ARGUMENTS = (
    Argument("old", "OLD", "A trace, or a folder or pattern of repeated runs."),
    Argument("new", "NEW", "Likewise."),
    Argument(
        "--fail-above",
        "PERCENT",
        "Exit with 1 if anything became slower by more than this, or a new run hung or was killed.",
    ),
    Argument(
        "--noise-floor",
        "TIME|PERCENT",
        "Smaller changes do not count: a time such as 5ms, or a share of the old run such as 5%%."
        " The default is 2%%, and at least 1ms.",
    ),
    options.choice("--on", "time|self|total|count", "What --fail-above judges; time is either."),
    Argument("--relative", None, "For a machine whose speed varies: ignore what all sites share."),
    options.choice("--by", "site|name", "Match by name and file (the default), or by name alone."),
    options.MATCH,
    options.TOP,
    *options.SELECTION,
    options.choice(
        "--format", "table|markdown|csv|json", "CSV and JSON hold every row.", dest="output"
    ),
    Argument("--html", "FILE", "Also write a page, with a differential flame graph."),
    *options.WORKERS,
    *options.READING,
)


def diff(
    old: str,
    new: str,
    top: int | None = None,
    output: str = "table",
    html: str | None = None,
    **given: Any,
) -> int:
    from tracereel._cli.rows import print_arrow, print_table, row_limit

    if html:  # Before the long work, and also for the traces that will prove unreadable.
        for path in tracereel.open_many([old, new]).paths:
            refuse_to_replace(html, path)
    limit = row_limit(top, output, options.TABLE_ROWS)
    found = tracereel.diff(old, new, **for_many_traces(given))
    if html:
        from tracereel._viewer.report import write_comparison

        write_comparison(found, html)
        say_written(html)
    verdict = found._verdict.describe(printable)
    conclusion = [*_summary(found), verdict] if verdict else _summary(found)
    if output in ("csv", "json"):
        print_arrow(output, found.table.slice(0, limit))
        say(" ".join(conclusion))
        return found.failed
    changed = [row for row in found.table.to_pylist() if row["change"] != "same"]
    shown, notes = list(map(_cells, changed[:limit])), []
    if left_out := len(changed) - len(shown):
        notes.append(f"{counted(left_out, 'smaller change')} not shown; --top 0 shows all.")
    if not changed:
        notes.append("Nothing changed by more than noise.")
    if output == "markdown":
        print_markdown(found._verdict.describe(as_code), _summary(found, as_code), shown, notes)
    else:
        if shown:
            rows = [[*cells, shortened(name), where] for *cells, name, where in shown]
            print_table(_HEADER, rows, [False, *[True] * 6, False, False])
            print()
        print("\n".join(notes + conclusion))
    return found.failed


def _summary(found: "tracereel.Comparison", quote: Callable[[str], str] = printable) -> list[str]:
    change = f" ({100 * (found.new_ns / found.old_ns - 1):+,.1f}%)" if found.old_ns else ""
    lines = [f"Time in all zones: {duration(found.old_ns)} -> {duration(found.new_ns)}{change}."]
    if found.pace != 1:
        lines.append(f"The typical site took {found.pace:.2f} times as long, which is taken out.")
    noise = f"Changes in time under the noise floor of {duration(found.noise_floor_ns)}"
    if len(found.old_runs) + len(found.new_runs) > 2:
        runs = f"{len(found.old_runs):,} old and {counted(len(found.new_runs), 'new run')}"
        lines.append(f"These are the medians of {runs}.")
        noise += ", or within the runs' spread,"
    lines.append(f"{noise} are ignored.")
    if found.incomplete:
        first, *others = found.incomplete
        more = f" and {len(others):,} more" if others else ""
        lines.append(f"Cut short, incomplete or unreadable: {quote(first)}{more}.")
    return lines


def _cells(row: Row) -> list[str]:
    cells = [row["change"]]
    if row["regression"]:
        cells = ["REGRESSION" if row["change"] == "slower" else f"{row['change']}, REGRESSION"]
    for name, text in (("self_ns", duration), ("total_ns", duration), ("count", "{:,}".format)):
        old, new = (text(row[f"{side}_{name}"]) for side in ("old", "new"))
        percent = row[f"{name.removesuffix('_ns')}_percent"]
        if row["change"] in ("new", "gone") or row[f"old_{name}"] == row[f"new_{name}"]:
            cells += [old if row["change"] == "gone" else new, ""]
        else:
            cells += [f"{old} -> {new}", "" if percent is None else f"{percent:+,.1f}%"]
    return [*cells, row["name"], location(row["file"], row["line"])]
