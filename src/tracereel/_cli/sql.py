"""`tracereel sql`."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import reading
from tracereel._cli.terminal import say

_TABLE_ROWS = 1000


ARGUMENTS = (
    options.TRACE,
    Argument("query", "QUERY", "DuckDB's SQL. Try: show tables"),
    options.FORMAT,
    options.STRICT,
    *options.READING,
)


def sql(trace: str, query: str, output: str = "table", strict: bool = False, **how: Any) -> None:
    from tracereel._model.database import interrupt_all

    with ThreadPoolExecutor(1) as worker:
        printing = worker.submit(_print_result, trace, query, output, strict, how)
        try:
            printing.result()
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second one ends us at once.
            while wait([printing], 0.05).not_done:
                interrupt_all()
            raise


def _print_result(trace: str, query: str, output: str, strict: bool, how: dict[str, Any]) -> None:
    import pyarrow as pa

    from tracereel._analysis.sql import run_query
    from tracereel._cli.rows import as_text, print_data, print_table, rows_of

    with reading(trace, strict, **how) as source, run_query(source, query) as reader:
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
