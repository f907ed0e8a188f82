"""A trace that is put together row by row, in any order."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tracereel._columnar.nesting import UNNESTED_ZONES, nest
from tracereel._columnar.spill_buffer import SpillBuffer, SpilledBatches
from tracereel._model.rows import BATCH_ROWS, TimeRange
from tracereel._model.schemas import SCHEMAS, batch_from_columns
from tracereel._model.source import Source


class TraceBuilder(Source):
    """A Source of the rows that were added. They are spilled, so memory does not grow."""

    def __init__(self, name: str, format: str = "", strict: bool = False) -> None:
        super().__init__(name, strict)
        self.format = format or self.format
        #: By track, when its unfinished zones end.
        self.track_ends: dict[int, int] = {}
        self._schemas = SCHEMAS | {"zones": UNNESTED_ZONES}
        self._rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in SCHEMAS}
        self._buffer = SpillBuffer()
        self._spilled = {table: SpilledBatches(self._buffer) for table in SCHEMAS}

    def add(self, table: str, row: tuple[Any, ...]) -> None:
        """Add the values of a table's first columns. Those of `zones` are of UNNESTED_ZONES."""
        self._rows[table].append(row)
        if len(self._rows[table]) == BATCH_ROWS:
            self._spilled[table].append(self._waiting_batch(table))
            self._rows[table] = []

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        batches = self._stored(table)
        return nest(batches, self.track_ends) if table == "zones" else batches

    def close(self) -> None:
        self._buffer.close()

    def _waiting_batch(self, table: str) -> pa.RecordBatch:
        schema = self._schemas[table]
        columns = zip(*self._rows[table], strict=True)
        return batch_from_columns(schema, dict(zip(schema.names, columns, strict=False)))

    def _stored(self, table: str) -> Iterator[pa.RecordBatch]:
        yield from self._spilled[table]
        if self._rows[table]:
            yield self._waiting_batch(table)
