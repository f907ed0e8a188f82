"""Sorting rows by time, however many: sorted runs wait in a temporary file, and are merged."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.schemas import conform

_RUN_BYTES = 24 << 20
# Merging holds up to one piece of every run.
_PIECES_PER_RUN = 32
_ROUND_BYTES = 4 << 20


class _Piece(NamedTuple):
    first_ns: int
    run: int
    place: ByteRange
    schema: pa.Schema


class Sorter:
    """Rows of equal time keep their order, and come in one batch."""

    def __init__(self, schema: pa.Schema, time: str) -> None:
        self.rows = 0
        self._schema, self._time = schema, time
        self._filled = {time}
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._pieces: list[_Piece] = []
        self._spool = SpillBuffer()

    def add(self, batch: pa.RecordBatch) -> None:
        """Columns of nulls may be missing."""
        names = [n for n in batch.column_names if batch.column(n).null_count < len(batch)]
        if names:
            self._filled.update(names)
            self._waiting.append(batch.select(names))
            self._waiting_bytes += self._waiting[-1].nbytes
            self.rows += len(batch)
        if self._waiting_bytes > _RUN_BYTES:
            self.flush()

    def flush(self) -> None:
        """Move what waits in memory to the file."""
        if not self._waiting:
            return
        run, rows = len(self._pieces), self._in_order(self._waiting, self._columns())
        step = -(-len(rows) * _RUN_BYTES // _PIECES_PER_RUN // self._waiting_bytes)
        self._waiting, self._waiting_bytes = [], 0
        for start in range(0, len(rows), step):
            piece = rows.slice(start, step)
            first_ns = int(to_numpy(piece.column(self._time))[0])
            self._pieces.append(_Piece(first_ns, run, self._spool.add_batch(piece), rows.schema))

    def batches(self, without: Collection[str] = ()) -> Iterator[pa.RecordBatch]:
        """Columns that have only nulls are missing, and so are those in `without`."""
        schema = self._columns(without)
        loaded: dict[int, list[pa.RecordBatch]] = {}
        size = rows = 0
        for piece in sorted(self._pieces):
            if size > _ROUND_BYTES or rows > 2 * BATCH_ROWS:
                size = rows = 0
                if due := self._take_before(piece.first_ns, loaded):
                    yield self._in_order(due, schema)
            batch = self._spool.batch(piece.place, piece.schema)
            loaded.setdefault(piece.run, []).append(batch)
            size, rows = size + piece.place.size, rows + len(batch)
        if loaded:
            yield self._in_order([batch for run in sorted(loaded) for batch in loaded[run]], schema)

    def close(self) -> None:
        self._spool.close()

    def _columns(self, without: Collection[str] = ()) -> pa.Schema:
        return pa.schema(f for f in self._schema if f.name in self._filled - {*without})

    def _take_before(
        self, time_ns: int, loaded: dict[int, list[pa.RecordBatch]]
    ) -> list[pa.RecordBatch]:
        due = []
        for run in sorted(loaded):
            for batch in loaded.pop(run):
                cut = int(np.searchsorted(to_numpy(batch.column(self._time)), time_ns))
                due += [batch.slice(0, cut)] if cut else []
                if cut < len(batch):
                    loaded.setdefault(run, []).append(batch.slice(cut))
        return due

    def _in_order(self, batches: list[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
        rows = pa.concat_batches([b if b.schema == schema else conform(schema, b) for b in batches])
        times = to_numpy(rows.column(self._time))
        if (times[1:] >= times[:-1]).all():
            return rows
        return rows.take(to_arrow(np.argsort(times, kind="stable")))
