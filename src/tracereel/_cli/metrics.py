"""`tracereel metrics`."""

from collections.abc import Sequence
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import reading
from tracereel._cli.terminal import counted, duration, file_size, say

_TABLE_ROWS = 30
_TABLE_METRICS = 8
_TEXTS = ("name", "track")

ARGUMENTS = (
    options.TRACE,
    options.choice(
        "--by", "name|site|run", "One row per name (the default), per place, or per zone."
    ),
    Argument("--samples", None, "List each zone's samples, and those outside all zones."),
    Argument(
        "--metric", "NAME", "Only this counter: a name or a pattern. Repeatable.", action="append"
    ),
    options.MATCH,
    options.TOP,
    options.THREAD,
    options.SINCE,
    options.UNTIL,
    options.FORMAT,
    options.STRICT,
    *options.READING,
)


def metrics(
    trace: str,
    metric: Sequence[str] = (),
    top: int | None = None,
    output: str = "table",
    strict: bool = False,
    **choices: Any,
) -> None:
    from tracereel._analysis.trace import Trace
    from tracereel._cli.rows import print_data, rows_of

    is_cut = top is None and output == "table"
    with reading(trace, strict, **options.reader_options(choices)) as source:
        table = Trace(source).metrics(metric=metric, top=_TABLE_ROWS if is_cut else top, **choices)
    counters = [field for field in table.schema if field.metadata]
    if output != "table":
        print_data(output, table.column_names, rows_of(table.to_batches(4096)))
    else:
        _print_table(table, counters if metric else counters[:_TABLE_METRICS])
        if is_cut and len(table) == _TABLE_ROWS:
            say(f"These are the first {counted(len(table), 'row')}; --top 0 shows all.")
        if not metric and len(counters) > _TABLE_METRICS:
            say(f"It has {len(counters):,} counters; choose with --metric, or use --format csv.")
    if not counters:
        say(f"{trace} has no counters; `tracereel record --metrics` samples some.")


def _print_table(table: Any, counters: list[Any]) -> None:
    from tracereel._cli.rows import print_table

    def cell(field: Any, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or "-"
        if field.name in ("total_ns", "dur_ns") and not field.metadata:
            return duration(value)
        if field.metadata == {b"unit": b"bytes"} and 0 <= value < 2**63:
            return file_size(round(value))
        return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"

    def title(field: Any) -> str:
        unit = field.metadata[b"unit"].decode() if field.metadata else ""
        return f"{field.name}[{unit}]" if unit not in ("", "bytes") else str(field.name)

    own = [f for f in table.schema if not f.metadata and f.name not in ("file", "line", *_TEXTS)]
    texts = [table.field(name) for name in reversed(_TEXTS) if name in table.column_names]
    fields = own + counters + texts
    rows = [[cell(field, row[field.name]) for field in fields] for row in table.to_pylist()]
    print_table(list(map(title, fields)), rows, [field not in texts for field in fields])
