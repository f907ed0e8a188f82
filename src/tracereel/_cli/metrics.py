"""`tracereel metrics`."""

from collections.abc import Sequence
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import reading
from tracereel._cli.terminal import counted, duration, file_size, say

_TABLE_ROWS = 30
_TABLE_METRICS = 8
_NOT_NUMBERS = ("name", "track", "file", "line")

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
        _print_table(table, None if metric else _TABLE_METRICS)
        if is_cut and len(table) == _TABLE_ROWS:
            say(f"These are the first {counted(len(table), 'row')}; --top 0 shows all.")
        if not metric and len(counters) > _TABLE_METRICS:
            say(f"It has {len(counters):,} counters; choose with --metric, or use --format csv.")
    if not counters:
        advice = "; `tracereel record --metrics` samples some" * (source.format == "reel")
        say(f"{trace} has no counters{advice}.")
    elif not len(table) and not choices.get("samples"):
        say("There are no zones to report on; --samples lists the samples.")


def _print_table(table: Any, most_counters: int | None) -> None:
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

    fields = list(table.schema)
    own = [n for n, f in enumerate(fields) if not f.metadata and f.name not in _NOT_NUMBERS]
    own += [n for n, field in enumerate(fields) if field.metadata][:most_counters]
    texts = [n for n in (1, 0) if fields[n].name in ("name", "track") and not fields[n].metadata]
    columns = [[cell(fields[n], value) for value in table[n].to_pylist()] for n in own + texts]
    titles = [title(fields[n]) for n in own + texts]
    print_table(titles, zip(*columns, strict=True), [True] * len(own) + [False] * len(texts))
