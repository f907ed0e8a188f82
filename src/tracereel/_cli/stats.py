"""`tracereel stats`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import many, reading, traces_of
from tracereel._cli.terminal import counted, duration, file_size, location, say
from tracereel._errors import UsageError

_TABLE_ROWS = 30
_TREE_ROWS = 60
_DEEPEST_INDENT = 30
_PLACE = ("name", "file", "line")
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
    Argument("--by-trace", None, "One row for each trace. Without it, several are added up."),
    options.choice("--of", "zones|frames|locks|allocations|samples", "The default is zones."),
    Argument("--sort", "COLUMN", "self, total, outer, count, mean, max, p99, name and so on."),
    options.TOP,
    options.THREAD,
    options.SINCE,
    options.UNTIL,
    options.MATCH,
    options.choice("--by", "site|name", "One row per source location (the default), or per name."),
    Argument("--tree", None, "Print the call tree."),
    Argument("--callers", "NAME", "Print who calls this function."),
    options.FORMAT,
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
    by_trace: bool = False,
    output: str = "table",
    strict: bool = False,
    **selection: Any,
) -> None:
    from tracereel._analysis import calls
    from tracereel._analysis.stats import site_stats
    from tracereel._analysis.table_stats import table_stats
    from tracereel._cli.rows import print_data, rows_of
    from tracereel._model.selection import select

    is_of_calls = tree or callers is not None
    if tree + (callers is not None) + by_trace > 1:
        raise UsageError("--tree, --callers and --by-trace are different reports; choose one")
    if of != "zones" and is_of_calls:
        raise UsageError(f"--tree and --callers are reports of zones, not of {of}")
    zone_sort = sort or ("total" if is_of_calls else "self")
    is_cut = top is None and output == "table"
    limit = (_TREE_ROWS if tree else _TABLE_ROWS) if is_cut else top
    how = options.reader_options(selection), options.worker_options(selection)
    several = (traces_of if by_trace else many)(traces, strict, *how)
    with ExitStack() as stack:
        if not several:
            sources = [
                select(stack.enter_context(reading(traces[0], strict, **how[0])), **selection)
            ]
        elif is_of_calls:
            sources = stack.enter_context(several._all_open("a report of calls", selection))
        if tree:
            table = calls.call_tree(sources, by, match, zone_sort, limit)
        elif callers is not None:
            table = calls.callers(sources, callers, by, match, zone_sort, limit)
        elif several:
            choices: dict[str, Any] = {
                "of": of,
                "by": by,
                "sort": sort,
                "top": limit,
                "match": match,
            }
            table = several.stats(by_trace=by_trace, **choices, **selection)
        elif of != "zones":
            table = table_stats(sources, of, by, match, sort, limit)
        else:
            table = site_stats(sources, by, match, zone_sort, limit)
        if output != "table":
            print_data(output, table.column_names, rows_of(table.to_batches(4096)))
            return
        if of == "zones" and by_trace:
            _print_table(table.to_pylist(), _BY_TRACE_COLUMNS, ("trace", "hottest"))
        elif of == "zones":
            print_stats(table, zone_sort)
        elif len(table):
            numbers = [name for name in table.column_names if name not in ("trace", *_PLACE)]
            _print_table(table.to_pylist(), numbers, ("trace", "name") if by_trace else ("name",))
        else:
            say(f"There are no {of} to report on.")
        if is_cut and len(table) == limit:
            say(f"These are the top {counted(len(table), 'row')}; --top 0 shows all.")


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
    from tracereel._cli.rows import print_table

    def number(row: dict[str, Any], name: str) -> str:
        value = row[name]
        if value is None or (name.endswith("_ns") and not (value or row["count"])):
            return "-"
        if name.endswith("_percent"):
            return f"{value:.1f}%"
        if name.endswith("_bytes"):
            return file_size(value)
        return duration(value) if name.endswith("_ns") else f"{value:,}"

    def cells(row: dict[str, Any]) -> list[str]:
        depth = row.get("depth", 0)
        indent = "  " * min(depth, _DEEPEST_INDENT) + f"[{depth}] " * (depth > _DEEPEST_INDENT)
        texts = [f"{indent}{row[name] or ''}" for name in labels]
        return [
            *(number(row, n) for n in numbers),
            *texts,
            location(row.get("file"), row.get("line")),
        ]

    has_places = not rows or "file" in rows[0]
    print_table(
        [*(name.removesuffix("_ns") for name in numbers), *labels, "where" * has_places],
        list(map(cells, rows)),
        [True] * len(numbers) + [False] * (len(labels) + 1),
    )
