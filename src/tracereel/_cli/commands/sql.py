"""`tracereel sql`."""

import itertools
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import tracereel
from tracereel._cli import options
from tracereel._cli.kept import Scope
from tracereel._cli.parsing import Argument
from tracereel._cli.reading import for_many_traces, open_one_or_many
from tracereel._cli.signals import end_on_signals, interrupt_once
from tracereel._cli.terminal import say_after_table, say_cut

if TYPE_CHECKING:
    import pyarrow as pa

_TABLE_ROWS = 1000

ARGUMENTS = (
    options.TRACES,
    Argument("query", "QUERY", "DuckDB's SQL. Try: show tables"),
    Argument("--by-trace", None, "Run the query on each trace alone."),
    options.TOP,
    options.FORMAT,
    *options.WORKERS,
    *options.READING,
)


def sql(
    traces: list[str],
    query: str,
    by_trace: bool = False,
    top: int | None = None,
    output: str = "table",
    **opening: Any,
) -> None:
    """Over several traces, each table has a column `trace`, and ids are kept apart."""
    from tracereel._cli.rows import row_limit

    limit = row_limit(top, output, _TABLE_ROWS)
    if "left_out_" in query.lower():  # Its author knows what is where.
        opening["scope"] = Scope.NONE_LEFT_OUT
    if by_trace:
        table = tracereel.open_many(traces, **for_many_traces(opening)).sql(query, by_trace=True)
        _print(table.schema, table.to_batches(), output, limit, top is None)
        return
    with ExitStack() as stack:
        opened = stack.enter_context(open_one_or_many(traces, **opening))
        if not isinstance(opened, tracereel.Trace):
            opened = stack.enter_context(opened._as_one())
        running = opened._sql_batches(query)
        interrupt_once()  # Only as it unwinds does DuckDB remove the half-written file of a COPY.
        schema, batches = stack.enter_context(running)
        end_on_signals()
        # Printing stays on this thread, since no signal would end another's wait for a full pipe.
        _print(schema, batches, output, limit, top is None)
        if "zones" in query.lower() and "muted" not in query.lower() and opened._has_muted_sites():
            say_after_table(
                "`zones` has only some calls of the `sites` that are `muted`, and the time of the"
                " others in their callers' `self_ns`. `tracereel stats` estimates it."
            )


def _print(
    schema: "pa.Schema",
    batches: Iterable["pa.RecordBatch"],
    output: str,
    limit: int | None,
    mentions_cut: bool,
) -> None:
    import pyarrow as pa

    from tracereel._cli.rows import as_text, print_data, print_table, rows_of

    names, rows = schema.names, rows_of(batches)
    if output != "table":
        print_data(output, names, itertools.islice(rows, limit))
        return
    numeric = [
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        for kind in schema.types
    ]
    shown = [list(map(as_text, row)) for row in itertools.islice(rows, limit)]
    print_table(names, shown, numeric)
    if mentions_cut and next(rows, None):
        say_cut(_TABLE_ROWS)
