"""SQL over a trace. Tables are streamed to DuckDB, as often as a query scans them."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import duckdb
import pyarrow as pa

from tracereel._analysis.public_tables import named_batches, zone_namer
from tracereel._columnar.database import BatchStream, connect, interruptibly
from tracereel._columnar.joined import JoinedSource
from tracereel._errors import UsageError
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.schemas import CONTEXT_TABLES, SCHEMAS
from tracereel._model.source import Source
from tracereel._model.values import repeated

Parameters = Sequence[Any] | Mapping[str, Any] | None

# Arrow would get their raw bytes, or wrap their upper half round.
_OPAQUE = ("uhugeint", "bignum", "bit", "variant")


def streams_of(source: Source) -> dict[str, BatchStream]:
    """The tables of a query, by name."""
    streams = {
        table: _with_trace_column(source, table)
        if isinstance(source, JoinedSource)
        else BatchStream(schema, functools.partial(named_batches, source, table))
        for table, schema in SCHEMAS.items()
    }
    # Other tools' events may have such names, and matter more than an empty table.
    for table in set(map(str.lower, source.event_schemas())).intersection(CONTEXT_TABLES):
        if not source.row_count(table):
            del streams[table]
    for name, schema in source.event_schemas().items():
        # DuckDB's names ignore case. One that is taken gets a prefix.
        table = name or "event:"
        while table.lower() in map(str.lower, streams):
            table = f"event:{table}"
        streams[table] = BatchStream(schema, functools.partial(_typed_events, source, name))
    return streams


@contextmanager
def _run_query(
    source: Source, query: str, parameters: Parameters = None
) -> Iterator[pa.RecordBatchReader]:
    def results(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        try:
            yield from reader
        except (OSError, pa.ArrowException) as error:
            raise duckdb.Error(str(error)) from error

    with connect(streams_of(source)) as database:
        try:
            if not (statements := database.extract_statements(query)):
                raise UsageError("the query is empty; try: select * from zones limit 10")
            relation = database.sql(query, params=parameters)
            if relation is not None and _is_receipt(statements[-1], relation):
                relation.fetchall()
                relation = None
            if relation is None:
                yield pa.table({}).to_reader()
                return
            reader = _opaque_as_text(relation).to_arrow_reader(BATCH_ROWS)
            yield pa.RecordBatchReader.from_batches(reader.schema, results(reader))
        except (duckdb.Error, UnicodeError) as error:
            cause = " ".join(str(error).partition("\n\nLINE ")[0].split())
            raise UsageError(f"{source.name}: the query failed: {cause}") from error


def _is_receipt(statement: duckdb.Statement, relation: duckdb.DuckDBPyRelation) -> bool:
    """Whether it is what DuckDB, from 2.0 on, answers to statements such as COPY and SET."""
    is_query = statement.type == duckdb.StatementType.SELECT
    return not is_query and relation.columns in (["Success"], ["Count"])


def _opaque_as_text(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    def is_opaque(kind: Any) -> bool:
        inner = kind.children if kind.id in ("list", "array", "struct", "map", "union") else ()
        return kind.id in _OPAQUE or any(is_opaque(x) for _, x in inner if hasattr(x, "id"))

    if not any(map(is_opaque, relation.types)):
        return relation
    columns = []
    for number, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True), 1):
        cast, escaped = "::varchar" if is_opaque(kind) else "", name.replace('"', '""')
        columns.append(f'#{number}{cast} as "{escaped}"')
    return relation.project(", ".join(columns))


def refuse_copy(query: str) -> None:
    """Refuse a COPY in a query that is to run on each of several traces."""
    with suppress(duckdb.Error, UnicodeError):  # Running it gives the error.
        if any(s.type == duckdb.StatementType.COPY for s in duckdb.extract_statements(query)):
            raise UsageError("each trace's COPY would replace the last; leave out --by-trace")


def _with_trace_column(source: JoinedSource, table: str) -> BatchStream:
    def batches() -> Iterator[pa.RecordBatch]:
        with_names = zone_namer(source) if table == "zones" else lambda batch: batch
        for label, batch in source.labelled(table, None):
            yield with_names(batch).append_column("trace", repeated(label, len(batch)))

    return BatchStream(SCHEMAS[table].append(pa.field("trace", pa.string())), batches)


def _typed_events(source: Source, name: str) -> Iterator[pa.RecordBatch]:
    return (batch for _, batch in source.event_batches([name]))


def query_table(source: Source, query: str, parameters: Parameters = None) -> pa.Table:
    def read() -> pa.Table:
        with _run_query(source, query, parameters) as reader:
            return reader.read_all()

    table = interruptibly(read)
    # DuckDB sums integers in 128 bits, which Arrow can only carry as decimals.
    for index, field in enumerate(table.schema):
        if field.type == pa.decimal128(38, 0):
            with suppress(pa.ArrowInvalid):
                table = table.set_column(index, field.name, table.column(index).cast(pa.int64()))
    return table


@contextmanager
def query_batches(
    source: Source, query: str
) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """A result in bounded memory. Ctrl-C interrupts the wait for each batch."""

    def batches() -> Iterator[pa.RecordBatch]:
        while (batch := interruptibly(lambda: next(reader, None))) is not None:
            yield batch

    with ExitStack() as stack:
        reader = interruptibly(lambda: stack.enter_context(_run_query(source, query)))
        yield reader.schema, batches()
