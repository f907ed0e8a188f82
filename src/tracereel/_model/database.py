"""A DuckDB connection, set up the same way for sorting and for users' queries."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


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
            yield database
