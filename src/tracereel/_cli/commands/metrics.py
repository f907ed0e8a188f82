"""`tracereel metrics`."""

from typing import TYPE_CHECKING, Any

from tracereel._cli import options
from tracereel._cli.figures import figure, print_figures
from tracereel._cli.parsing import Argument
from tracereel._cli.part import describe_part
from tracereel._cli.reading import open_trace
from tracereel._cli.terminal import say, say_after_table, say_cut
from tracereel._util import muted_words
from tracereel._util.wording import file_size

if TYPE_CHECKING:
    import pyarrow as pa

_TABLE_METRICS = 8
_NOT_NUMBERS = ("name", "track", "file", "line")
_MOMENTS = ("start_ns", "ts_ns")

ARGUMENTS = (
    options.TRACE,
    options.choice(
        "--by", "name|site|run", "One row for each name (the default), site, or run of a zone."
    ),
    Argument("--samples", None, "List each zone's samples, and those outside all zones."),
    Argument(
        "--metric", "NAME", "Only this counter: a name or a pattern. Repeatable.", action="append"
    ),
    Argument("--sort", "COLUMN", "A counter, or total, count, name and so on."),
    options.MATCH,
    options.TOP,
    options.FORMAT,
    *options.PART,
    *options.READING,
)


def metrics(trace: str, top: int | None = None, output: str = "table", **given: Any) -> None:
    from tracereel._cli.rows import print_arrow, row_limit

    opening, choices = options.split_opening(given)
    limit = row_limit(top, output, options.TABLE_ROWS)
    with open_trace(trace, **opening) as opened:
        opened._part_listener = describe_part
        opened._is_for_people = output == "table"
        table = opened.metrics(top=limit, **choices)
    # Only a counter's column has metadata, which is its unit.
    counters = [field for field in table.schema if field.metadata]
    if output != "table":
        print_arrow(output, table)
    elif len(table):
        shown = counters if "metric" in given else counters[:_TABLE_METRICS]
        _print_table(table, shown, given.get("sort"))
        if top is None and len(table) == limit:
            say_cut(len(table))
        if len(shown) < len(counters):
            say(f"It has {len(counters):,} counters; choose with --metric, or use --format csv.")
    if not counters:
        advice = "; `tracereel record --metrics` samples some" if opened.format == "reel" else ""
        say(f"{trace} has no counters{advice}.")
    elif not len(table) and "samples" not in given:
        say("There are no zones to report on; --samples lists the samples.")


def _print_table(table: "pa.Table", counters: list["pa.Field"], sort: str | None) -> None:
    zones = table.select([n for n, field in enumerate(table.schema) if not field.metadata])
    figures = []
    for name in zones.column_names:
        if name in _MOMENTS:
            figures.append((name, [figure("", value) for value in zones[name].to_pylist()]))
        elif name not in (*_NOT_NUMBERS, "muted"):
            cells = [figure(name, value) for value in zones[name].to_pylist()]
            figures.append((name.removesuffix("_ns"), cells))
    for field, column in zip(table.schema, table.columns, strict=True):
        if field.metadata and (field in counters or field.name == sort):
            unit = field.metadata[b"unit"].decode()
            title = field.name if unit in ("", "bytes") else f"{field.name}[{unit}]"
            figures.append((title, [_counter_value(value, unit) for value in column.to_pylist()]))
    labels = [name for name in ("track", "name") if name in zones.column_names]
    rows = [r | {"mark": muted_words.MARK} if r.get("muted") else r for r in zones.to_pylist()]
    print_figures(figures, rows, labels)
    if any(row.get("muted") for row in rows):
        say_after_table("A muted function's figures are only those of its recorded calls.")


def _counter_value(value: float | None, unit: str) -> str:
    if value is not None and unit == "bytes" and 0 <= value < 2**63:
        return file_size(round(value))
    return f"{value:.6g}" if isinstance(value, float) else figure("", value)
