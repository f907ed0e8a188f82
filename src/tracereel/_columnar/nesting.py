"""Nesting zones that come in any order, and working out their self times."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np
import pyarrow as pa

from tracereel._columnar._nesting import Nester
from tracereel._columnar.sorter import Sorter
from tracereel._model.columns import (
    ZONE_TEXTS,
    NumpyArray,
    appended,
    new_zone_columns,
    to_arrow,
    to_numpy,
    zone_batch,
)
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.schemas import make_schema

#: Zones that have not been nested. One that never ended has a null `dur_ns`.
UNNESTED_ZONES = make_schema(
    "track:i32 site:i32 name:str start_ns:i64 dur_ns:i64 text:str args:str"
)


def nest(
    unnested: Iterable[pa.RecordBatch], track_ends: Mapping[int, int]
) -> Iterator[pa.RecordBatch]:
    """Turn UNNESTED_ZONES of any order into the zones of a Source.

    A zone's parent is the innermost one that holds all of it. Of two equal zones, the first to
    arrive is the parent. A zone that never ended lasts until its track's time in `track_ends`.
    """
    with closing(Sorter(UNNESTED_ZONES, "start_ns")) as sorter:
        for batch in unnested:
            sorter.add(batch)
        sorter.flush()
        yield from nest_sorted(sorter.batches(), track_ends)


def nest_sorted(
    by_start: Iterable[pa.RecordBatch], track_ends: Mapping[int, int]
) -> Iterator[pa.RecordBatch]:
    """Like `nest`, for zones that a Sorter has already sorted by their start.

    They may have a column `finished`, which is false for those whose length is a lower bound.
    """
    nester, still_open = Nester(), None
    for batch in by_start:
        batch = _with_ends(batch, track_ends)
        first = len(still_open) if still_open else 0
        rows = pa.concat_batches([still_open, batch]) if first else batch
        closed, still_open = _nest_rows(nester, rows, _parents_first(batch) + first)
        yield from (closed.slice(row, BATCH_ROWS) for row in range(0, len(closed), BATCH_ROWS))
    if still_open:
        yield _nest_rows(nester, still_open, np.empty(0, np.int64))[0]


def _with_ends(batch: pa.RecordBatch, track_ends: Mapping[int, int]) -> pa.RecordBatch:
    """Add the column `finished`, and give a length to the zones that never ended."""
    columns = dict(zip(batch.column_names, batch.columns, strict=True))
    lengths = columns.get("dur_ns", pa.nulls(len(batch), pa.int64()))
    finished = np.ones(len(batch), np.bool_)
    if lengths.null_count:
        finished, dur_ns = to_numpy(lengths.is_valid()), to_numpy(lengths, 0).copy()
        tracks, starts = (to_numpy(columns[name])[~finished] for name in ("track", "start_ns"))
        pairs = zip(tracks.tolist(), starts.tolist(), strict=True)
        dur_ns[~finished] = [min(max(0, track_ends.get(t, s) - s), 2**63 - 1) for t, s in pairs]
        lengths = to_arrow(dur_ns)
    if "finished" in columns:
        finished = finished & to_numpy(columns["finished"])
    return pa.record_batch(columns | {"dur_ns": lengths, "finished": to_arrow(finished.view("i1"))})


def _parents_first(batch: pa.RecordBatch) -> NumpyArray:
    """The rows' numbers, sorted by track. Of zones that start together, the longest is first."""
    track, start, dur, finished = (
        to_numpy(batch.column(name)) for name in ("track", "start_ns", "dur_ns", "finished")
    )
    order = np.arange(len(batch))
    if (track[1:] < track[:-1]).any():
        # NumPy sorts 16 bits by radix.
        order = np.argsort(track.astype("u2") if track.max() < 2**16 else track, kind="stable")
        track, start = track[order], start[order]
    ties_with_next = (start[1:] == start[:-1]) & (track[1:] == track[:-1])
    tied = np.flatnonzero(appended(ties_with_next, False) | appended(False, ties_with_next))
    rows = order[tied]
    order[tied] = rows[np.lexsort((finished[rows], -dur[rows], start[tied], track[tied]))]
    return order


def _nest_rows(
    nester: Nester, rows: pa.RecordBatch, new: NumpyArray
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Nest the rows numbered in `new`, or with none end all that are open.

    Returns the zones that can have no more children, and the rows that are still open.
    """
    order, zones = np.empty(len(rows), np.int64), new_zone_columns(len(rows))
    inputs = [to_numpy(rows.column(n)) for n in ("track", "site", "start_ns", "dur_ns", "finished")]
    count = nester.nest(inputs, new, zones, order)
    closed = to_arrow(order[:count])
    texts = {n: rows.column(n).take(closed) for n in ZONE_TEXTS if n in rows.column_names}
    return zone_batch(zones.take(slice(0, count)), texts), rows.take(to_arrow(order[count:]))
