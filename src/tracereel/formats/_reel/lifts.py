"""Correcting the depth of zones whose parent became a span after they had been stored."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tracereel._model.columns import to_arrow, to_numpy, zone_columns
from tracereel._model.schemas import make_schema, with_columns
from tracereel.formats._reel.layout import Chunk

#: Within this time range, the track's zones below `depth` move up by one level.
LIFTS = make_schema("track:i32 start_ns:i64 end_ns:i64 depth:i32")


class Lifts:
    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        pieces = [np.zeros((len(LIFTS), 0), np.int64)]
        pieces += [np.array([to_numpy(column) for column in batch.columns]) for batch in batches]
        self._lifts = np.concatenate(pieces, axis=1)

    def apply(self, batch: pa.RecordBatch, chunk: Chunk) -> pa.RecordBatch:
        _, starts, ends, _ = self._lifts
        lifts = self._lifts[:, (starts <= chunk.end_ns) & (ends >= chunk.start_ns)]
        if not lifts.size:
            return batch
        zones = zone_columns(batch)
        depths, zone_ends = zones.depth.copy(), zones.start_ns + zones.dur_ns
        for track, start_ns, end_ns, depth in lifts.T.tolist():
            is_inside = (zones.start_ns >= start_ns) & (zone_ends <= end_ns)
            depths -= (zones.track == track) & is_inside & (depths > max(depth, 0))
        return with_columns(batch, depth=to_arrow(depths))
