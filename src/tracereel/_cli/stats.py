"""`tracereel stats`."""

import enum
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated, Any

import typer

from tracereel._cli import options
from tracereel._cli.options import OutputFormat
from tracereel._cli.reading import reading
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


class Grouping(enum.StrEnum):
    site = "site"
    name = "name"


class Subject(enum.StrEnum):
    zones = "zones"
    frames = "frames"
    locks = "locks"
    allocations = "allocations"
    samples = "samples"


def stats(
    traces: Annotated[
        list[str], typer.Argument(metavar="TRACE...", help="Several traces are added up.")
    ],
    of: Annotated[
        Subject, typer.Option(help="Frame times, lock waits, memory or samples in place of zones.")
    ] = Subject.zones,
    sort: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN", help="self, total, outer, count, mean, max, p99, name and so on."
        ),
    ] = None,
    top: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only the first N rows; 0 for all.")
    ] = None,
    thread: options.Thread = None,
    since: options.Since = None,
    until: options.Until = None,
    match: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Only names that contain a match.")
    ] = None,
    by: Annotated[
        Grouping, typer.Option(help="One row per source location, or per name.")
    ] = Grouping.site,
    tree: Annotated[bool, typer.Option("--tree", help="Print the call tree.")] = False,
    callers: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print who calls this function.")
    ] = None,
    output: options.Format = OutputFormat.table,
    strict: options.Strict = False,
) -> None:
    """Show calls and times for each function or zone."""
    from tracereel._analysis import calls
    from tracereel._analysis.stats import site_stats
    from tracereel._analysis.table_stats import table_stats
    from tracereel._cli.rows import print_data, rows_of
    from tracereel._model.selection import select

    if tree and callers is not None:
        raise UsageError("--tree and --callers are two different reports; choose one")
    if of != Subject.zones and (tree or callers is not None):
        raise UsageError(f"--tree and --callers are reports of zones, not of {of}")
    zone_sort = sort or ("total" if tree or callers is not None else "self")
    is_cut = top is None and output == OutputFormat.table
    limit = (_TREE_ROWS if tree else _TABLE_ROWS) if is_cut else top
    with ExitStack() as stack:
        opened = (stack.enter_context(reading(path, strict)) for path in traces)
        sources = [select(source, since, until, thread) for source in opened]
        if of != Subject.zones:
            table = table_stats(sources, of, by, match, sort, limit)
        elif tree:
            table = calls.call_tree(sources, by, match, zone_sort, limit)
        elif callers is not None:
            table = calls.callers(sources, callers, by, match, zone_sort, limit)
        else:
            table = site_stats(sources, by, match, zone_sort, limit)
        if output != OutputFormat.table:
            print_data(output, table.column_names, rows_of(table.to_batches(4096)))
            return
        if of == Subject.zones:
            print_stats(table, zone_sort)
        elif len(table):
            _print_table(table.to_pylist(), [n for n in table.column_names if n not in _PLACE])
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


def _print_table(rows: Sequence[dict[str, Any]], numbers: Sequence[str]) -> None:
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

    def label(row: dict[str, Any]) -> str:
        depth = row.get("depth", 0)
        indent = "  " * min(depth, _DEEPEST_INDENT) + f"[{depth}] " * (depth > _DEEPEST_INDENT)
        return f"{indent}{row['name']}"

    has_places = not rows or "file" in rows[0]
    print_table(
        [*(name.removesuffix("_ns") for name in numbers), "name", "where" * has_places],
        [
            [*(number(r, n) for n in numbers), label(r), location(r.get("file"), r.get("line"))]
            for r in rows
        ],
        [True] * len(numbers) + [False, False],
    )
