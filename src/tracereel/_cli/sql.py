"""`tracereel sql`."""

import itertools
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import many, reading, traces_of
from tracereel._cli.terminal import say

_TABLE_ROWS = 1000


ARGUMENTS = (
    options.TRACES,
    Argument("query", "QUERY", "DuckDB's SQL. Try: show tables"),
    Argument("--by-trace", None, "Run the query on each trace alone."),
    options.FORMAT,
    *options.WORKERS,
    options.STRICT,
    *options.READING,
)


def sql(traces: list[str], query: str, output: str = "table", **choices: Any) -> None:
    """Over several traces, each table has a column `trace`, and ids are kept apart."""
    with ExitStack() as stack:
        how, workers = options.reader_options(choices), options.worker_options(choices)
        strict = choices.get("strict", False)
        if choices.get("by_trace"):
            _print(
                traces_of(traces, strict, how, workers).sql(query, by_trace=True).to_reader(),
                output,
            )
            return
        several = many(traces, strict, how, workers)
        source = stack.enter_context(
            several._as_one() if several else reading(traces[0], strict, **how)
        )
        _interruptibly(_print_result, source, query, output)


def _interruptibly(function: Callable[..., None], *arguments: Any) -> None:
    from tracereel._model.database import interrupt_all

    with ThreadPoolExecutor(1) as worker:
        printing = worker.submit(function, *arguments)
        try:
            printing.result()
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second one ends us at once.
            while wait([printing], 0.05).not_done:
                interrupt_all()
            raise


def _print_result(source: Any, query: str, output: str) -> None:
    from tracereel._analysis.sql import run_query

    with run_query(source, query) as reader:
        _print(reader, output)


def _print(reader: Any, output: str) -> None:
    import pyarrow as pa

    from tracereel._cli.rows import as_text, print_data, print_table, rows_of

    names, rows = reader.schema.names, rows_of(reader)
    if output != "table":
        print_data(output, names, rows)
        return
    numeric = [
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        for kind in reader.schema.types
    ]
    shown = [list(map(as_text, row)) for row in itertools.islice(rows, _TABLE_ROWS)]
    print_table(names, shown, numeric)
    if next(rows, None):
        say(f"These are the first {_TABLE_ROWS:,} rows; --format csv gives all.")
