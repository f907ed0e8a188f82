"""One capture, cut out of the recording's file, as a Source."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, filter_rows, to_arrow, to_numpy
from tracereel._model.rows import TimeRange, join_ranges
from tracereel._model.schemas import SCHEMAS, UNTIMED_TABLES, with_columns
from tracereel._model.source import LATEST, TIME_RANGE_TABLES, Source, time_range_of_batch, times_of
from tracereel._model.wrapper import SourceWrapper

_TRACK_COLUMNS = ("track", "free_track", "holder_track")
_TIMED_TABLES = SCHEMAS.keys() - UNTIMED_TABLES


class CapturedSource(SourceWrapper):
    """The rows that end at `since_ns` or later, each whole, and the tracks that they are on.

    The file also has the tracks of earlier captures, so these get new ids. If `since_ns` is None,
    there has been no capture, and there are no rows.
    """

    def __init__(self, recording: Source, since_ns: int | None) -> None:
        super().__init__(recording, ["tracks", *_TIMED_TABLES])
        self._since_ns = since_ns
        self.metadata = dict(recording.metadata)

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "tracks":
            old_ids, _ = self._survey
            for batch in self._source.table(table).take(to_arrow(old_ids)).to_batches():
                ids = np.searchsorted(old_ids, to_numpy(batch.column("id")))
                yield with_columns(batch, id=to_arrow(ids.astype(np.int32)))
        else:
            yield from map(self._with_new_tracks, self._rows(table))

    def time_range(self) -> TimeRange | None:
        return self._survey[1]

    def _rows(self, table: str) -> Iterator[pa.RecordBatch]:
        if self._since_ns is None:
            return
        for batch in self._source.batches(table, (self._since_ns, LATEST)):
            if len(kept := filter_rows(batch, times_of(batch)[1] >= self._since_ns)):
                yield kept

    @functools.cached_property
    def _survey(self) -> tuple[NumpyArray, TimeRange | None]:
        """The old ids of the tracks in use, in order; and the time that the rows cover."""
        # The last element takes the rows that have no track.
        is_used = np.zeros(self._source.row_count("tracks") + 1, np.bool_)
        time_ranges = []
        for table in _TIMED_TABLES:
            for batch in self._rows(table):
                if table in TIME_RANGE_TABLES:
                    time_ranges.append(time_range_of_batch(batch))
                for name in _track_columns(batch):
                    is_used[np.minimum(to_numpy(batch.column(name), -1), len(is_used) - 1)] = True
        return np.flatnonzero(is_used[:-1]), join_ranges(time_ranges)

    def _with_new_tracks(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {}
        old_ids, _ = self._survey
        for name in _track_columns(batch):
            old = to_numpy(batch.column(name), -1)
            new = np.searchsorted(old_ids, old).astype(np.int32)
            columns[name] = to_arrow(new, (old >= 0) & (new < len(old_ids)))
        return with_columns(batch, **columns)


def _track_columns(batch: pa.RecordBatch) -> list[str]:
    return [name for name in _TRACK_COLUMNS if name in batch.schema.names]
