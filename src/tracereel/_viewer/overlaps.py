"""Giving separate rows on the screen to zones that overlap without nesting."""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from tracereel._columnar.sorter import Sorter
from tracereel._model.columns import to_arrow, zone_columns
from tracereel._model.schemas import SCHEMAS, conform, with_columns
from tracereel._viewer._stacker import Stacker


def spread_out(zones: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same zones, sorted by their start, with the row to draw them on as their depth."""
    stacker = Stacker()
    with closing(Sorter(SCHEMAS["zones"], "start_ns")) as sorter:
        for batch in zones:
            sorter.add(batch)
        sorter.flush()
        for batch in sorter.batches():
            batch = conform(SCHEMAS["zones"], batch)
            old = zone_columns(batch)
            batch = batch.take(to_arrow(np.lexsort((old.depth, -old.dur_ns, old.start_ns))))
            rows = np.empty(len(batch), np.int32)
            stacker.assign_rows(zone_columns(batch)._replace(depth=rows))
            yield with_columns(batch, depth=to_arrow(rows))
