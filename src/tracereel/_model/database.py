"""A DuckDB connection, set up the same way for sorting and for users' queries."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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
            **settings,
        }
        with duckdb.connect(config=config) as database:
            database.execute("set enable_progress_bar = false")
            with _interruptible(database):
                yield database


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
