"""A trace that is put together row by row, in any order."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tracereel._columnar.nesting import UNNESTED_ZONES, nest
from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._model.rows import BATCH_ROWS, TimeRange
from tracereel._model.schemas import SCHEMAS, batch_from_columns
from tracereel._model.source import Source


class TraceBuilder(Source):
    """Rows wait in temporary files, so memory does not grow with the trace."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.track_ends: dict[int, int] = {}
        self._schemas = SCHEMAS | {"zones": UNNESTED_ZONES}
        self._rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in SCHEMAS}
        self._places: dict[str, list[ByteRange]] = {table: [] for table in SCHEMAS}
        self._spool = SpillBuffer()

    def add(self, table: str, row: tuple[Any, ...]) -> None:
        self._rows[table].append(row)
        if len(self._rows[table]) == BATCH_ROWS:
            self._spill(table)

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        batches = self._stored(table)
        return nest(batches, self.track_ends) if table == "zones" else batches

    def close(self) -> None:
        self._spool.close()

    def _waiting(self, table: str) -> pa.RecordBatch:
        schema = self._schemas[table]
        columns = zip(*self._rows[table], strict=True)
        return batch_from_columns(schema, dict(zip(schema.names, columns, strict=False)))

    def _spill(self, table: str) -> None:
        self._places[table].append(self._spool.add_batch(self._waiting(table)))
        self._rows[table] = []

    def _stored(self, table: str) -> Iterator[pa.RecordBatch]:
        for place in self._places[table]:
            yield self._spool.batch(place, self._schemas[table])
        if self._rows[table]:
            yield self._waiting(table)
