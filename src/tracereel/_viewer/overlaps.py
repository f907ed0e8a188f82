"""Giving zones that overlap without nesting rows of their own."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tracereel._model.arrays import to_arrow, to_numpy
from tracereel._model.lanes import SHAPE, Lanes
from tracereel._model.tables import SCHEMAS, batch_from_arrays


def spread_out(zones: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same zones, with the row to draw them on as their depth. A track's lanes are stacked."""
    with closing(Lanes(map(_with_length, zones))) as lanes:
        next_row = 0
        for lane in lanes.lanes:
            first_row = next_row = next_row if lane.number else 0
            for edges in lanes.edges(lane):
                if begins := edges.filter(edges.column("begins")):
                    rows = to_numpy(begins.column("depth")) + np.int32(first_row)
                    next_row = max(next_row, int(rows.max()) + 1)
                    carried = [name for name in SCHEMAS["zones"].names if name not in SHAPE]
                    yield batch_from_arrays(
                        SCHEMAS["zones"],
                        track=to_arrow(np.full(len(begins), lane.track, np.int32)),
                        start_ns=begins.column("ts_ns"),
                        dur_ns=begins.column("length"),
                        depth=to_arrow(rows),
                        **{name: begins.column(name) for name in carried},
                    )


def _with_length(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.append_column("length", batch.column("dur_ns"))
