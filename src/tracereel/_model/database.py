"""A DuckDB connection, set up the same way for sorting and for users' queries."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tracereel._model.parallel import is_on_one_core
from tracereel._model.rows import BATCH_ROWS

_WORKING_MEMORY = "256MB"
_connections: set[Any] = set()


@contextmanager
def connect(**settings: Any) -> Iterator[Any]:
    import duckdb

    with tempfile.TemporaryDirectory(prefix="tracereel-") as spill:
        config = {
            "temp_directory": spill,
            "autoinstall_known_extensions": False,
            # Else a table's name is also looked up among our own local variables.
            "python_enable_replacements": False,
            **({"threads": 1} if is_on_one_core() else {}),
            **settings,
        }
        with duckdb.connect(config=config) as database:
            database.execute("set enable_progress_bar = false")
            with _interruptible(database):
                yield database


def query(sql: str, **tables: Any) -> Iterator[Any]:
    """The result's batches. `tables` are BatchStreams; what does not fit in memory is spilled."""
    with connect(memory_limit=_WORKING_MEMORY) as database, raising_our_errors(tables.values()):
        for name, table in tables.items():
            database.register(name, table)
        yield from database.sql(sql).to_arrow_reader(BATCH_ROWS)


@contextmanager
def raising_our_errors(streams: Iterable[Any]) -> Iterator[None]:
    """DuckDB passes on only the text of an error in a stream."""
    try:
        yield
    except Exception:
        for stream in streams:
            if stream.failure:
                raise stream.failure from None
        raise


@contextmanager
def _interruptible(database: Any) -> Iterator[None]:
    _connections.add(database)
    try:
        yield
    finally:
        _connections.remove(database)


def interrupt_all() -> None:
    """From another thread. While DuckDB streams a result, it does not look for Ctrl-C itself."""
    for database in list(_connections):
        database.interrupt()
