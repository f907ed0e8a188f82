"""`tracereel sql`."""

import itertools
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import many, reading, traces_of
from tracereel._cli.signals import unwind_once
from tracereel._cli.terminal import say_cut

_TABLE_ROWS = 1000


ARGUMENTS = (
    options.TRACES,
    Argument("query", "QUERY", "DuckDB's SQL. Try: show tables"),
    Argument("--by-trace", None, "Run the query on each trace alone."),
    options.TOP,
    options.FORMAT,
    *options.WORKERS,
    options.STRICT,
    *options.READING,
)


def sql(
    traces: list[str], query: str, top: int | None = None, output: str = "table", **choices: Any
) -> None:
    """Over several traces, each table has a column `trace`, and ids are kept apart."""
    from tracereel._analysis.ranking import check_top
    from tracereel._analysis.sql import run_query
    from tracereel._columnar.database import interruptibly

    check_top(top)
    with ExitStack() as stack:
        how, workers = options.reader_options(choices), options.worker_options(choices)
        strict = choices.get("strict", False)
        if choices.get("by_trace"):
            table = traces_of(traces, strict, how, workers).sql(query, by_trace=True)
            _print(table.schema, table.to_batches(), top, output)
            return
        several = many(traces, strict, how, workers)
        source = stack.enter_context(
            several._as_one() if several else reading(traces[0], strict, **how)
        )
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, unwind_once)
        reader = interruptibly(lambda: stack.enter_context(run_query(source, query)))
        _print(reader.schema, _fetched(reader), top, output)


def _fetched(reader: Any) -> Iterator[Any]:
    """Printing stays on this thread, since no signal would end another's wait for a full pipe."""
    from tracereel._columnar.database import interruptibly

    while (batch := interruptibly(lambda: next(reader, None))) is not None:
        yield batch


def _print(schema: Any, batches: Iterable[Any], top: int | None, output: str) -> None:
    import pyarrow as pa

    from tracereel._cli.rows import as_text, print_data, print_table, rows_of

    names, rows = schema.names, rows_of(batches)
    if output != "table":
        print_data(output, names, itertools.islice(rows, top or None))
        return
    numeric = [
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        for kind in schema.types
    ]
    limit = _TABLE_ROWS if top is None else top or None
    shown = [list(map(as_text, row)) for row in itertools.islice(rows, limit)]
    print_table(names, shown, numeric)
    if top is None and next(rows, None):
        say_cut(_TABLE_ROWS)
