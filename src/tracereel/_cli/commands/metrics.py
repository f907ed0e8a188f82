"""`tracereel metrics`."""

from collections.abc import Sequence
from typing import Any

from tracereel._cli import options
from tracereel._cli.figures import figure, print_figures
from tracereel._cli.parsing import Argument
from tracereel._cli.part import chosen_part
from tracereel._cli.reading import reading
from tracereel._cli.terminal import file_size, say, say_cut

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
    options.STRICT,
    *options.READING,
)


def metrics(
    trace: str,
    by: str = "name",
    samples: bool = False,
    metric: Sequence[str] = (),
    sort: str | None = None,
    match: str | None = None,
    top: int | None = None,
    output: str = "table",
    strict: bool = False,
    **selection: Any,
) -> None:
    from tracereel._analysis.metrics.zone_metrics import zone_metrics
    from tracereel._cli.rows import print_arrow

    is_cut = top is None and output == "table"
    limit = options.TABLE_ROWS if is_cut else top
    with reading(trace, strict, **options.reader_options(selection)) as source:
        part = chosen_part(source, selection)
        table = zone_metrics(source, part, by, samples, metric, match, sort, limit)
    counters = [field for field in table.schema if field.metadata]
    if output != "table":
        print_arrow(output, table)
    elif len(table):
        _print_table(table, counters if metric else counters[:_TABLE_METRICS], sort)
        if is_cut and len(table) == limit:
            say_cut(len(table))
        if not metric and len(counters) > _TABLE_METRICS:
            say(f"It has {len(counters):,} counters; choose with --metric, or use --format csv.")
    if not counters:
        advice = "; `tracereel record --metrics` samples some" * (source.format == "reel")
        say(f"{trace} has no counters{advice}.")
    elif not len(table) and not samples:
        say("There are no zones to report on; --samples lists the samples.")


def _print_table(table: Any, counters: list[Any], sort: str | None) -> None:
    own = table.select([n for n, field in enumerate(table.schema) if not field.metadata])
    figures = []
    for name in own.column_names:
        if name in _MOMENTS:
            figures.append((name, [figure("", value) for value in own[name].to_pylist()]))
        elif name not in _NOT_NUMBERS:
            cells = [figure(name, value) for value in own[name].to_pylist()]
            figures.append((name.removesuffix("_ns"), cells))
    for field, column in zip(table.schema, table.columns, strict=True):
        if field.metadata and (field in counters or field.name == sort):
            unit = field.metadata[b"unit"].decode()
            title = field.name if unit in ("", "bytes") else f"{field.name}[{unit}]"
            figures.append((title, [_reading(value, unit) for value in column.to_pylist()]))
    labels = [name for name in ("track", "name") if name in own.column_names]
    print_figures(figures, own.to_pylist(), labels)


def _reading(value: float | None, unit: str) -> str:
    if value is not None and unit == "bytes" and 0 <= value < 2**63:
        return file_size(round(value))
    return f"{value:.6g}" if isinstance(value, float) else figure("", value)
