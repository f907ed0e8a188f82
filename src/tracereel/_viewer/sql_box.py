"""The page's SQL: one query that only reads the trace, and ends when nobody waits for it."""

from concurrent.futures import ThreadPoolExecutor, wait

import duckdb
import pyarrow as pa

from tracereel._analysis.sql import streams_of
from tracereel._columnar.database import connect
from tracereel._errors import UsageError
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._viewer.indexed_source import Abandoned, Check
from tracereel._viewer.outline import cut

_MOST_ROWS = 1000
_LONGEST_CELL = 2000
_MEMORY_MB = 2000
_SETTINGS: dict[str, str | bool] = {
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "temp_directory": "",  # DuckDB would let a query read and write there.
}
_RESTRICTIONS = (
    "set enable_external_access = false",
    "set disabled_filesystems = 'LocalFileSystem'",
    "set lock_configuration = true",
)


def run_sql(source: Source, query: str, check: Check) -> Row:
    """The first rows of a query's result. Cells are text, which keeps large integers exact."""
    with (
        connect(streams_of(source), _MEMORY_MB, **_SETTINGS) as database,
        ThreadPoolExecutor(1, "tracereel-sql") as worker,
    ):
        for restriction in _RESTRICTIONS:
            database.execute(restriction)
        running = worker.submit(_result, database, query)
        try:
            while wait([running], 0.05).not_done:
                check()
        except Abandoned:
            while wait([running], 0.02).not_done:
                database.interrupt()
            raise
        try:
            return running.result()
        except (duckdb.Error, UnicodeError, OSError, pa.ArrowException) as error:
            raise UsageError(str(error).partition("\n\nLINE ")[0]) from error


def _result(database: duckdb.DuckDBPyConnection, query: str) -> Row:
    statements = database.extract_statements(query)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise UsageError("this box runs one SELECT at a time; `tracereel sql` runs any statement")
    relation = database.sql(_without_semicolons(query)).limit(_MOST_ROWS + 1)
    numeric = [_is_number(str(kind)) for kind in relation.types]
    cells = (f"left(#{n + 1}::varchar, {_LONGEST_CELL + 1})" for n in range(len(numeric)))
    rows = relation.project(", ".join(cells)).fetchall()
    return {
        "columns": relation.columns,
        "numeric": numeric,
        "rows": [[cut(cell, _LONGEST_CELL) for cell in row] for row in rows[:_MOST_ROWS]],
        "isCut": len(rows) > _MOST_ROWS,
    }


def _without_semicolons(query: str) -> str:
    """The query with spaces for semicolons: DuckDB wraps it, and misses one before a comment."""
    text = bytearray(query.encode())
    for offset, _ in duckdb.tokenize(query):
        if text[offset : offset + 1] == b";":
            text[offset] = ord(" ")
    return text.decode()


def _is_number(kind: str) -> bool:
    return kind.endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or kind.startswith("DECIMAL")
