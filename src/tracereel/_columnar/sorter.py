"""Sorting rows by time, however many: sorted segments wait in a file, and are merged."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.spill_buffer import SpillBuffer, SpilledBatches
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.schemas import conform

# A segment is this much, sorted in memory.
_SEGMENT_BYTES = 24 << 20
# Merging holds up to one block of every segment.
_BLOCKS_PER_SEGMENT = 32
# It gives a batch each time that it has loaded this much.
_ROUND_BYTES = 4 << 20


class _Block(NamedTuple):
    """Consecutive rows of a segment, which are spilled as one batch."""

    first_ns: int
    segment: int
    number: int
    size: int


class Sorter:
    """Sorts rows by the column `time`. Rows of equal time keep their order, and share a batch."""

    def __init__(self, schema: pa.Schema, time: str) -> None:
        self.rows = 0
        self._schema, self._time = schema, time
        self._used_columns = {time}
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._blocks: list[_Block] = []
        self._buffer = SpillBuffer()
        self._spilled = SpilledBatches(self._buffer)

    def add(self, batch: pa.RecordBatch) -> None:
        """Take more rows. The batch may lack columns, which then count as null."""
        names = [n for n in batch.column_names if batch.column(n).null_count < len(batch)]
        if names:
            self._used_columns.update(names)
            self._waiting.append(batch.select(names))
            self._waiting_bytes += self._waiting[-1].nbytes
            self.rows += len(batch)
        if self._waiting_bytes > _SEGMENT_BYTES:
            self.flush()

    def flush(self) -> None:
        """Sort what waits in memory, and spill it as a segment. Call it before `batches`."""
        if not self._waiting:
            return
        segment, rows = len(self._blocks), self._in_order(self._waiting, self._used_schema())
        step = -(-len(rows) * _SEGMENT_BYTES // _BLOCKS_PER_SEGMENT // self._waiting_bytes)
        self._waiting, self._waiting_bytes = [], 0
        for start in range(0, len(rows), step):
            block = rows.slice(start, step)
            first_ns = int(to_numpy(block.column(self._time))[0])
            number, size = len(self._spilled), self._spilled.append(block)
            self._blocks.append(_Block(first_ns, segment, number, size))

    def batches(self, without: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        """The sorted rows. Columns that have only nulls are missing, as are those in `without`."""
        schema = self._used_schema(without)
        loaded: dict[int, list[pa.RecordBatch]] = {}
        size = rows = 0
        for block in sorted(self._blocks):
            if size > _ROUND_BYTES or rows > 2 * BATCH_ROWS:
                size = rows = 0
                if due := self._take_before(block.first_ns, loaded):
                    yield self._in_order(due, schema)
            batch = self._spilled[block.number]
            loaded.setdefault(block.segment, []).append(batch)
            size, rows = size + block.size, rows + len(batch)
        if loaded:
            rest = [batch for segment in sorted(loaded) for batch in loaded[segment]]
            yield self._in_order(rest, schema)

    def close(self) -> None:
        self._buffer.close()

    def _used_schema(self, without: Collection[str] = ()) -> pa.Schema:
        return pa.schema(f for f in self._schema if f.name in self._used_columns - {*without})

    def _take_before(
        self, time_ns: int, loaded: dict[int, list[pa.RecordBatch]]
    ) -> list[pa.RecordBatch]:
        """Remove the rows before this time from `loaded`, and return them."""
        due = []
        for segment in sorted(loaded):
            for batch in loaded.pop(segment):
                cut = int(np.searchsorted(to_numpy(batch.column(self._time)), time_ns))
                if cut:
                    due.append(batch.slice(0, cut))
                if cut < len(batch):
                    loaded.setdefault(segment, []).append(batch.slice(cut))
        return due

    def _in_order(self, batches: list[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
        rows = pa.concat_batches([b if b.schema == schema else conform(schema, b) for b in batches])
        times = to_numpy(rows.column(self._time))
        if (times[1:] >= times[:-1]).all():
            return rows
        return rows.take(to_arrow(np.argsort(times, kind="stable")))
