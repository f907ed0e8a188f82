"""A DuckDB connection, set up the same way for sorting and for users' queries."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from tracereel._errors import TraceError
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import Source
from tracereel._util.parallel import core_count, is_on_one_core

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection
from tracereel._util.scratch import users_temporary_folder

_WORKING_MB = 256
# With less, DuckDB runs out of memory where it could spill.
_MB_PER_THREAD = 125
_connections: set["DuckDBPyConnection"] = set()
_Result = TypeVar("_Result")


class BatchStream:
    """A table that DuckDB can scan any number of times, each time as a fresh stream."""

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        self._schema = schema
        self._batches = batches
        self.failure: BaseException | None = None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._schema, self._scan())
        return reader.__arrow_c_stream__(requested_schema)

    def _scan(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches()
        # DuckDB would pass on only its text, and a bug of ours would seem a fault of the query.
        except (Exception, KeyboardInterrupt) as error:
            self.failure = error
            raise


def stream_of(source: Source, table: str) -> BatchStream:
    return BatchStream(SCHEMAS[table], lambda: source.batches(table))


@contextmanager
def connect(
    tables: Mapping[str, BatchStream], memory_mb: int | None = None, **settings: str | int
) -> Iterator[Any]:
    """A database that has these tables. An error in reading one comes out as it was raised."""
    import duckdb

    if memory_mb:
        settings["memory_limit"] = f"{memory_mb}MB"
        settings["threads"] = min(core_count(), memory_mb // _MB_PER_THREAD)
    if is_on_one_core():
        settings["threads"] = 1
    with tempfile.TemporaryDirectory(prefix="tracereel-") as spill_folder:
        config: dict[str, Any] = {
            "temp_directory": spill_folder,
            "autoinstall_known_extensions": False,
            # Else a table's name is also looked up among our own local variables.
            "python_enable_replacements": False,
            **settings,
        }
        with duckdb.connect(config=config) as database:
            database.execute("set enable_progress_bar = false")
            _connections.add(database)
            try:
                with _raising_our_errors(tables.values()):
                    for name, table in tables.items():
                        database.register(name, table)
                    yield database
            finally:
                _connections.remove(database)
                database.interrupt()  # Closing would wait for a query that was abandoned.


def query(sql: str, **tables: BatchStream) -> Iterator[pa.RecordBatch]:
    """The batches of one of our own queries. What does not fit in memory is spilled."""
    import duckdb

    with connect(tables, _WORKING_MB) as database:
        try:
            yield from database.sql(sql).to_arrow_reader(BATCH_ROWS)
        # Once the result streams, Arrow raises DuckDB's errors as its own.
        except (duckdb.OperationalError, OSError) as error:
            folder, cause = users_temporary_folder(), str(error).partition("\n")[0]
            raise TraceError(f"{folder}: cannot sort in temporary files: {cause}") from error


@contextmanager
def _raising_our_errors(streams: Iterable[BatchStream]) -> Iterator[None]:
    """Undo DuckDB's wrapping: it keeps only the text of a stream's error, and renames a Ctrl-C."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
            raise error.__cause__ or KeyboardInterrupt from None
        for stream in streams:
            if stream.failure:
                raise stream.failure from None
        raise


def interruptibly(work: Callable[[], _Result]) -> _Result:
    """Call `work` so that Ctrl-C stops its queries.

    DuckDB does not look for Ctrl-C while it streams or does a task, so `work` gets its own thread.
    """
    if is_on_one_core():
        return work()
    with ThreadPoolExecutor(1, "tracereel-query") as worker:
        worker.submit(lambda: None).result()  # So Ctrl-C cannot come while its thread starts.
        try:
            outcome = worker.submit(work)
            while not outcome.done():
                wait([outcome], 0.05)  # A signal that another thread took does not end a wait.
            return outcome.result()
        except KeyboardInterrupt:
            after_work = worker.submit(lambda: None)
            while not after_work.done():
                with suppress(KeyboardInterrupt):  # Leaving now would wait for the whole query.
                    for database in list(_connections):
                        database.interrupt()
                    wait([after_work], 0.05)
            raise
