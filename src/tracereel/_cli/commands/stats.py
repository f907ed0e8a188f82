"""`tracereel stats`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import tracereel
from tracereel._cli import options
from tracereel._cli.figures import figure, print_figures
from tracereel._cli.kept import Scope, scope_with_totals
from tracereel._cli.parsing import Argument
from tracereel._cli.part import describe_part, refuse_part_of_one_trace
from tracereel._cli.reading import open_one_or_many, split_off_name
from tracereel._cli.sample_table import print_samples
from tracereel._cli.terminal import say, say_after_table, say_cut
from tracereel._errors import UsageError
from tracereel._util import muted_words
from tracereel._util.wording import counted, location, short_statement

if TYPE_CHECKING:
    import pyarrow as pa

    from tracereel._model.rows import Row

_TREE_ROWS = 60
#: What `--keep-slow` leaves out and adds up.
_OF_TOTALS = (None, "zones", "requests", "queries", "http_calls")
_TIMES = ("self_ns", "total_ns", "on_cpu_ns", "off_cpu_ns")
_USUAL_COLUMNS = (*_TIMES, "count", "mean_ns", "p50_ns", "p99_ns", "max_ns")
_CONTEXT = ("requests", "queries", "http_calls", "imports")
_CONTEXT_COLUMNS = (
    "total_ns",
    "count",
    "mean_ns",
    "p50_ns",
    "p99_ns",
    "max_ns",
    "errors",
    "mean_queries",
    "max_queries",
)
_BY_TRACE_COLUMNS = ("self_ns", "total_ns", "span_ns", "count", "mean_ns", "max_ns")

ARGUMENTS = (
    Argument(
        "traces",
        "TRACE",
        "Traces of any formats, folders of them, or patterns. With --of lines, a function's NAME"
        " may follow, to show its source with the time beside each line.",
        nargs="+",
        usage="TRACE... [NAME]",
    ),
    options.choice(
        "--of",
        "zones|lines|waits|requests|queries|http_calls|imports|frames|locks|allocations|memory"
        "|samples",
        "The default is zones, or samples if there are only those.",
    ),
    Argument("--tree", None, "The call tree."),
    Argument("--callees", "NAME", "The call tree from this function down; --of lines, its source."),
    Argument("--callers", "NAME", "Who calls this function."),
    options.choice("--by", "site|name", "One row for each site (the default), or for each name."),
    Argument("--by-trace", None, "One row for each trace. Without it, several are added up."),
    Argument("--sort", "COLUMN", "self, total, outer, count, mean, max, p99, name and so on."),
    options.MATCH,
    options.TOP,
    options.FORMAT,
    *options.PART,
    *options.WORKERS,
    *options.READING,
)


def stats(
    traces: list[str],
    of: str | None = None,
    tree: bool = False,
    callers: str | None = None,
    callees: str | None = None,
    by_trace: bool = False,
    top: int | None = None,
    output: str = "table",
    **given: Any,
) -> None:
    from tracereel._cli.rows import print_arrow, row_limit

    if of in ("lines", "waits", "locks", "allocations", "memory") and not tree and callers is None:
        name = callees
        if of == "lines" and name is None:
            traces, name = split_off_name(traces)
        if of == "lines" or name is None:
            _report_on_samples(traces, of, name, by_trace, top, output, given)
            return
    is_tree = tree or callees is not None
    is_of_calls = is_tree or callers is not None
    if [is_tree, callers is not None, by_trace].count(True) > 1:
        raise UsageError(
            "--tree or --callees, --callers and --by-trace are different reports; choose one"
        )
    if of not in (None, "zones", "samples") and is_of_calls:
        reports = "--tree, --callees and --callers"
        raise UsageError(f"{reports} are reports of zones or samples, not of {of}")
    limit = row_limit(top, output, _TREE_ROWS if is_tree else options.TABLE_ROWS)
    # A call that is stuck has no time yet, so its row comes last, and is the first to be cut.
    counts_unfinished = output == "table" and of in (None, "zones")
    counts_unfinished &= not is_of_calls and not by_trace
    opening, choices = options.split_opening(given)
    has_totals = of in _OF_TOTALS and (not is_tree or "mine" in choices or "exclude" in choices)
    opening["scope"] = scope_with_totals(choices) if has_totals else Scope.DETAIL
    if of not in _OF_TOTALS:
        opening["scope"] = Scope.NONE_LEFT_OUT
    choices["top"] = None if counts_unfinished else limit
    if by_trace:
        choices["by_trace"] = True
    with ExitStack() as stack:
        opened = stack.enter_context(_open(traces, opening, choices))
        opened._is_for_people = output == "table"
        if not is_of_calls:
            table = opened.stats(of=of, **choices)
        else:
            if not isinstance(opened, tracereel.Trace):
                opened = stack.enter_context(opened._together(choices))
                opened._is_for_people = output == "table"
            table = _calls(opened, callers, callees, of=of, **choices)
        of = of or ("samples" if "wait_ns" in table.column_names else "zones")
        has_unfinished = counts_unfinished and of == "zones"
        unfinished = sum(table["unfinished"].to_pylist()) if has_unfinished else 0
        has_estimates = _has_estimates(opened, table)
        table = table.slice(0, limit) if counts_unfinished else table
        if output != "table":
            print_arrow(output, table)
        elif len(table):
            _print_report(table, of, by_trace, given.get("sort", ""), bool(has_estimates))
        if has_estimates is not None and len(table) and (output == "table" or not has_estimates):
            say_after_table(muted_words.explanation(has_estimates))
        if output == "table" and "accuracy" in table.column_names:
            _mention_guessed_callers(table)
        is_explained = of == "samples" and _say_what_samples_lack(opened, choices)
        if output == "table" and not len(table) and not is_explained:
            which = f"that match {given['match']!r}" if "match" in given else "to report on"
            say(f"There are no {of} {which}.")
        if top is None and len(table) == limit:
            say_cut(len(table))
        if unfinished:
            zones = counted(unfinished, "unfinished zone")
            say_after_table(f"The times leave out {zones}; those of --tree do not.")


def _mention_guessed_callers(table: "pa.Table") -> None:
    if "estimated" in table["accuracy"].to_pylist():
        say_after_table(muted_words.GUESSED_CALLERS)


def _has_estimates(opened: "tracereel.Trace | tracereel.Traces", table: "pa.Table") -> bool | None:
    """Whether samples tell the time of muted functions. None if no muting changed the table."""
    if "muted" not in table.column_names:
        return None
    # Their callers' self times change even where they have no row themselves.
    is_affected = isinstance(opened, tracereel.Trace) and opened._has_muted_sites()
    if not is_affected and not any(table["muted"].to_pylist()):
        return None
    return not any(notes.why_none for notes in opened._sampling_notes() if notes.has_muted_sites)


@contextmanager
def _open(
    traces: list[str], opening: dict[str, Any], choices: dict[str, Any]
) -> Iterator["tracereel.Trace | tracereel.Traces"]:
    with open_one_or_many(traces, as_many="by_trace" in choices, **opening) as opened:
        if isinstance(opened, tracereel.Trace):
            opened._part_listener = describe_part
        else:
            refuse_part_of_one_trace(choices)
        yield opened


def _report_on_samples(
    traces: list[str],
    of: str,
    name: str | None,
    by_trace: bool,
    top: int | None,
    output: str,
    given: dict[str, Any],
) -> None:
    from tracereel._cli import memory_report, sampled_reports
    from tracereel._cli.rows import row_limit

    if name is not None and by_trace:
        raise UsageError("a function's source and --by-trace are different reports; choose one")
    form = sampled_reports.Form(output, row_limit(top, output, options.TABLE_ROWS), top is not None)
    opening, choices = options.split_opening(given)
    opening["scope"] = Scope.NONE_LEFT_OUT
    if by_trace:
        choices["by_trace"] = True
    with ExitStack() as stack:
        opened = stack.enter_context(_open(traces, opening, choices))
        if name is not None and not isinstance(opened, tracereel.Trace):
            opened = stack.enter_context(opened._together(choices))
        if of == "lines":
            sampled_reports.report_lines(opened, name, form, **choices)
        elif of == "waits":
            sampled_reports.report_waits(opened, form, **choices)
        elif of == "locks":
            sampled_reports.report_locks(opened, form, **choices)
        else:
            memory_report.report_memory(opened, of, form, **choices)


def _say_what_samples_lack(
    opened: "tracereel.Trace | tracereel.Traces", choices: dict[str, Any]
) -> bool:
    from tracereel._cli.sampled_reports import say_what_is_missing

    return say_what_is_missing(opened._sampling_notes(), choices)


def _calls(
    trace: "tracereel.Trace", callers: str | None, callees: str | None, **choices: Any
) -> "pa.Table":
    if callers is not None:
        return trace.callers(callers, **choices)
    return trace.tree(**choices) if callees is None else trace.callees(callees, **choices)


def _print_report(
    table: "pa.Table", of: str, by_trace: bool, sort: str, has_estimates: bool
) -> None:
    if of in _CONTEXT:
        _print_context(table, of, by_trace, sort)
    elif of == "samples":
        print_samples(table)
    elif of != "zones":
        labels = ("trace", "name") if by_trace else ("name",)
        numbers = [name for name in table.column_names if name not in (*labels, "file", "line")]
        _print_table(table.to_pylist(), numbers, labels)
    elif by_trace:
        _print_table(table.to_pylist(), _BY_TRACE_COLUMNS, ("trace", "hottest"), has_estimates)
    else:
        _print_stats(table, sort, has_estimates)


def _print_context(table: "pa.Table", of: str, by_trace: bool, sort: str) -> None:
    rows, labels = table.to_pylist(), ["trace", "name"] if by_trace else ["name"]
    wanted = [*_CONTEXT_COLUMNS, sort, f"{sort}_ns"]
    if any(row["unfinished"] for row in rows):
        wanted.append("unfinished")
    numbers = {*table.column_names} - {"trace", "name", "file", "line"}
    if of == "queries":
        for row in rows:
            row["name"] = short_statement(row["name"])
            row["where"] = location(row.pop("file"), row.pop("line"))
        if any(row["where"] for row in rows):
            labels.insert(-1, "where")  # A statement is too long to have a column after it.
    _print_table(rows, [name for name in dict.fromkeys(wanted) if name in numbers], labels)


def _print_stats(table: "pa.Table", sort: str, has_estimates: bool) -> None:
    """Print a table of sites or calls, with the usual columns and the one it is sorted by."""
    names = [name for name in _USUAL_COLUMNS if name in table.column_names]
    if "mean_ns" not in names:
        names[:2] = names[1::-1]  # A report of calls has the total before the self time.
    names += [
        name for name in (sort, f"{sort}_ns") if name.endswith("_ns") and name in table.column_names
    ]
    if any(table["unfinished"].to_pylist()):
        names.append("unfinished")
    rows = [
        row | {"mark": muted_words.mark_for(row["name"])} if row["muted"] else row
        for row in table.to_pylist()
    ]
    _print_table(rows, list(dict.fromkeys(names)), has_estimates=has_estimates)


def _print_table(
    rows: Sequence["Row"],
    numbers: Sequence[str],
    labels: Sequence[str] = ("name",),
    has_estimates: bool = False,
) -> None:
    def cell(row: "Row", name: str) -> str:
        has_no_time = name.endswith("_ns") and not (row[name] or row["count"])
        text = figure(name, None if has_no_time else row[name])
        accuracy = row.get("accuracy", "partial" if row.get("muted") else "exact")
        is_time = name in (*_TIMES, "outer_ns")
        if accuracy == "partial" and name == "count":
            return muted_words.partial_count(text)
        if accuracy == "partial" and is_time:
            return muted_words.muted_time(text, has_estimates)
        if accuracy == "estimated" and (is_time or name == "count"):
            return muted_words.muted_time(text, is_estimate=True)
        if name == "self_ns" and has_estimates and row.get("calls_muted"):
            return muted_words.muted_time(text, is_estimate=True)
        return text

    figures = [(name.removesuffix("_ns"), [cell(row, name) for row in rows]) for name in numbers]
    print_figures(figures, rows, labels)
