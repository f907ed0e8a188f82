"""`tracereel stats`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tracereel._cli import options
from tracereel._cli.figures import figure, print_figures
from tracereel._cli.parsing import Argument
from tracereel._cli.part import chosen_part, refuse_slowest
from tracereel._cli.reading import many, reading, traces_of
from tracereel._cli.terminal import counted, say, say_after_table, say_cut
from tracereel._errors import UsageError

_TREE_ROWS = 60
_USUAL_COLUMNS = (
    "self_ns",
    "total_ns",
    "on_cpu_ns",
    "off_cpu_ns",
    "count",
    "mean_ns",
    "p50_ns",
    "p99_ns",
    "max_ns",
)
_BY_TRACE_COLUMNS = ("self_ns", "total_ns", "span_ns", "count", "mean_ns", "max_ns")

ARGUMENTS = (
    options.TRACES,
    options.choice("--of", "zones|frames|locks|allocations|samples", "The default is zones."),
    Argument("--tree", None, "The call tree."),
    Argument("--callees", "NAME", "The call tree from this function down."),
    Argument("--callers", "NAME", "Who calls this function."),
    options.choice("--by", "site|name", "One row for each site (the default), or for each name."),
    Argument("--by-trace", None, "One row for each trace. Without it, several are added up."),
    Argument("--sort", "COLUMN", "self, total, outer, count, mean, max, p99, name and so on."),
    options.MATCH,
    options.TOP,
    options.FORMAT,
    *options.PART,
    *options.WORKERS,
    options.STRICT,
    *options.READING,
)


def stats(
    traces: list[str],
    of: str = "zones",
    sort: str | None = None,
    top: int | None = None,
    match: str | None = None,
    by: str = "site",
    tree: bool = False,
    callers: str | None = None,
    callees: str | None = None,
    by_trace: bool = False,
    output: str = "table",
    strict: bool = False,
    **selection: Any,
) -> None:
    from tracereel._analysis.many.trace_set import open_all
    from tracereel._analysis.ranking import check_top
    from tracereel._analysis.stats import calls
    from tracereel._analysis.stats.site_stats import site_stats
    from tracereel._analysis.stats.table_stats import table_stats
    from tracereel._cli.rows import print_arrow

    is_tree = tree or callees is not None
    is_of_calls = is_tree or callers is not None
    if is_tree + (callers is not None) + by_trace > 1:
        raise UsageError(
            "--tree or --callees, --callers and --by-trace are different reports; choose one"
        )
    if of != "zones" and is_of_calls:
        raise UsageError(f"--tree, --callees and --callers are reports of zones, not of {of}")
    zone_sort = sort or ("total" if is_of_calls else "self")
    is_cut = top is None and output == "table"
    limit = (_TREE_ROWS if is_tree else options.TABLE_ROWS) if is_cut else top
    check_top(top)
    # A call that is stuck has no time yet, so its row comes last, and is the first to be cut.
    tells_unfinished = output == "table" and of == "zones" and not is_of_calls and not by_trace
    wanted = None if tells_unfinished else limit
    how = options.reader_options(selection), options.worker_options(selection)
    several = (traces_of if by_trace else many)(traces, strict, *how)
    with ExitStack() as stack:
        if not several:
            source = stack.enter_context(reading(traces[0], strict, **how[0]))
            sources = [chosen_part(source, selection)]
        else:
            refuse_slowest(selection)
            if is_of_calls:
                sources = stack.enter_context(open_all(several, "a report of calls", selection))
        if is_tree:
            table = calls.call_tree(sources, by, match, zone_sort, limit, callees)
        elif callers is not None:
            table = calls.callers(sources, callers, by, match, zone_sort, limit)
        elif several:
            table = several.stats(
                by_trace=by_trace, of=of, by=by, sort=sort, top=wanted, match=match, **selection
            )
        elif of != "zones":
            table = table_stats(sources, of, by, match, sort, limit)
        else:
            table = site_stats(sources, by, match, zone_sort, wanted)
        unfinished = sum(table["unfinished"].to_pylist()) if tells_unfinished else 0
        table = table.slice(0, limit or None) if tells_unfinished else table
        if output != "table":
            print_arrow(output, table)
        elif len(table):
            _print_report(table, of, by_trace, zone_sort)
        else:
            say(
                f"There are no {of} {'to report on' if match is None else f'that match {match!r}'}."
            )
        if is_cut and len(table) == limit:
            say_cut(len(table))
        if unfinished:
            zones = counted(unfinished, "unfinished zone")
            say_after_table(f"The times leave out {zones}; those of --tree do not.")


def _print_report(table: Any, of: str, by_trace: bool, sort: str) -> None:
    if of != "zones":
        labels = ("trace", "name") if by_trace else ("name",)
        numbers = [name for name in table.column_names if name not in (*labels, "file", "line")]
        _print_table(table.to_pylist(), numbers, labels)
    elif by_trace:
        _print_table(table.to_pylist(), _BY_TRACE_COLUMNS, ("trace", "hottest"))
    else:
        print_stats(table, sort)


def print_stats(table: Any, sort: str) -> None:
    _print_table(table.to_pylist(), _columns_to_show(table, sort))


def _columns_to_show(table: Any, sort: str) -> list[str]:
    names = [name for name in _USUAL_COLUMNS if name in table.column_names]
    if "depth" in table.column_names or "mean_ns" not in names:
        names[:2] = names[1::-1]
    names += [
        name for name in (sort, f"{sort}_ns") if name.endswith("_ns") and name in table.column_names
    ]
    if any(table["unfinished"].to_pylist()):
        names.append("unfinished")
    return list(dict.fromkeys(names))


def _print_table(
    rows: Sequence[dict[str, Any]], numbers: Sequence[str], labels: Sequence[str] = ("name",)
) -> None:
    def cell(row: dict[str, Any], name: str) -> str:
        has_no_time = name.endswith("_ns") and not (row[name] or row["count"])
        return figure(name, None if has_no_time else row[name])

    figures = [(name.removesuffix("_ns"), [cell(row, name) for row in rows]) for name in numbers]
    print_figures(figures, rows, labels)
