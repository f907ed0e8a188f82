"""Counters: counter events, and the values that other events carry along."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import counter_columns
from tracereel._columnar.lookup import map_pairs, rows_by, take_texts
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.schemas import SCHEMAS, batch_from_arrays
from tracereel.formats._perfetto import fields
from tracereel.formats._perfetto.fields import Event
from tracereel.formats._perfetto.sequences import EventBlock
from tracereel.formats._perfetto.tracks import Series, Tracks

# For each type of value: its field in a counter's event, in other events, and that of their tracks.
_KINDS = (
    (np.int64, Event.INTEGER, Event.EXTRA_INTEGER, Event.EXTRA_INTEGER_TRACK),
    (np.float64, Event.DOUBLE, Event.EXTRA_DOUBLE, Event.EXTRA_DOUBLE_TRACK),
)


def counter_batches(
    block: EventBlock, uuids: NumpyArray, tracks: Tracks
) -> Iterator[pa.RecordBatch]:
    """Rows of `counters`. `uuids` are those of the events' tracks."""
    for rows, counters, values in _values(block, uuids):
        all_series, indices = list[Series](), np.empty(len(rows), np.int64)
        for group in rows_by(block.state_ids[rows], counters):
            uuid = int(counters[group[0]])
            indices[group], series = len(all_series), tracks.series(uuid)
            all_series.append(series)
            with np.errstate(all="ignore"):  # Infinity is a value too.
                values[group] *= series.multiplier
                if series.is_incremental:
                    totals = block.state(rows[group[0]]).totals
                    values[group] = np.cumsum(values[group]) + totals[uuid]
                    totals[uuid] = values[group[-1]].item()
        track = np.array([series.track for series in all_series], np.int32)[indices]
        texts = {
            key: take_texts([getattr(series, key) for series in all_series], indices)
            for key in ("name", "unit", "kind")
        }
        columns = {"track": to_arrow(track, track >= 0), "ts_ns": to_arrow(block.times[rows])}
        yield batch_from_arrays(SCHEMAS["counters"], **columns, **texts, **counter_columns(values))


def _values(block: EventBlock, uuids: NumpyArray) -> Iterator[tuple[NumpyArray, ...]]:
    """For each type: rows of the block in order, the uuids of their counters, and the values."""
    events = block.events
    if not events.counts.keys() & {number for kind in _KINDS for number in kind[1:]}:
        return
    is_counter = events.integers(Event.TYPE) == fields.COUNTER
    for kind, number, extra, of_tracks in _KINDS:
        rows = np.flatnonzero(is_counter & events.has(number))
        found = [rows, uuids[rows], events.integers(number)[rows]]
        rows, values = events.repeated(extra, kind is np.float64)
        if len(rows):
            more = rows, _extra_uuids(block, of_tracks, rows), values
            found = list(map(np.concatenate, zip(found, more, strict=True)))
            order = np.argsort(found[0], kind="stable")
            found = [column[order] for column in found]
        if len(found[0]):
            yield found[0], found[1], found[2].view(kind)


def _extra_uuids(block: EventBlock, field: int, rows: NumpyArray) -> NumpyArray:
    """The counter of each carried value, as its event lists them, or else its sequence does."""
    lists, listings = block.events.distinct(field)

    def counter(key: int, position: int) -> int:
        state, listing = block.states[key >> 32], listings[key & 0xFFFFFFFF]
        listed = (listing if listing.fields else state.event_defaults).integers(field)
        return listed[position] if position < len(listed) else 0

    positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
    indices, found = map_pairs(block.state_ids[rows] << 32 | lists[rows], positions, counter)
    return np.array(found, np.uint64).view(np.int64)[indices]
