"""`tracereel diff`."""

from collections.abc import Callable
from typing import Any

import tracereel
from tracereel._cli import options
from tracereel._cli.diff_lines import Layout
from tracereel._cli.diff_markdown import print_markdown
from tracereel._cli.diff_table import print_layout
from tracereel._cli.kept import Scope, scope_with_totals
from tracereel._cli.markdown import as_code
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import for_many_traces
from tracereel._cli.terminal import say, say_written
from tracereel._util.files import refuse_to_replace
from tracereel._util.wording import counted, duration, printable

ARGUMENTS = (
    Argument("old", "OLD", "A trace, or a folder or pattern of repeated runs."),
    Argument("new", "NEW", "Likewise."),
    options.choice("--of", "zones|samples", "The default is zones, unless there are only samples."),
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
    options.choice("--on", "time|self|total|count", "What is judged; time is self or total."),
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
    from tracereel._cli.rows import print_arrow, row_limit

    if html:  # Before the long work, and also for the traces that will prove unreadable.
        for path in tracereel.open_many([old, new]).paths:
            refuse_to_replace(html, path)
    limit = row_limit(top, output, options.TABLE_ROWS)
    scope = Scope.NONE_LEFT_OUT if given.get("of") == "samples" else scope_with_totals(given)
    found = tracereel.diff(old, new, **for_many_traces(given | {"scope": scope}))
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
    if output == "markdown":
        layout = Layout(found, limit, as_code)
        print_markdown(found._verdict.describe(as_code), _summary(found, as_code), layout)
    else:
        layout = Layout(found, limit, printable)
        print_layout(layout)
        print("\n".join(layout.notes + conclusion))
    return found.failed


def _summary(found: "tracereel.Comparison", quote: Callable[[str], str] = printable) -> list[str]:
    is_by_count, runs = found.on == "count", len(found.old_runs) + len(found.new_runs)
    if is_by_count:
        old, new = found._call_counts
        which = ", but for muted ones" if any(found.table["muted"].to_pylist()) else ""
        lines = [f"Calls in all{which}: {_from_to(old, new, '{:,}'.format)}."]
    else:
        lines = [f"Time in all {found.of}: {_from_to(found.old_ns, found.new_ns, duration)}."]
    if max(found._idle_ns) > found.noise_floor_ns and not is_by_count:
        lines.append(f"Idle time is left out: {' -> '.join(map(duration, found._idle_ns))}.")
    if found.pace != 1 and not is_by_count:
        lines.append(f"The typical site took {found.pace:.2f} times as long, which is taken out.")
    if runs > 2:
        sides = f"{len(found.old_runs):,} old and {counted(len(found.new_runs), 'new run')}"
        lines.append(f"These are the medians of {sides}.")
    if not is_by_count:
        floor = f"under the noise floor of {duration(found.noise_floor_ns)}"
        spread = ", or within the runs' spread," if runs > 2 else ""
        if found.of == "samples":
            spread = f"{spread[:-1]}, or within the chance of sampling,"
        lines.append(f"Changes in time {floor}{spread} are ignored.")
    elif runs > 2:
        lines.append("Changes within the runs' spread are ignored.")
    if found.incomplete:
        first, *others = found.incomplete
        more = f" and {len(others):,} more" if others else ""
        lines.append(f"Cut short, incomplete or unreadable: {quote(first)}{more}.")
    return lines


def _from_to(old: int, new: int, text: Callable[[int], str]) -> str:
    change = f" ({100 * (new / old - 1):+,.1f}%)" if old else ""
    return f"{text(old)} -> {text(new)}{change}"
