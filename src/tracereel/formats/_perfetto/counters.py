"""Counters: events of their state_ids, and values that other events carry along."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import counter_columns
from tracereel._columnar.lookup import map_pairs, rows_by, take_texts
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.schemas import SCHEMAS, batch_from_arrays
from tracereel.formats._perfetto import fields
from tracereel.formats._perfetto.fields import Event
from tracereel.formats._perfetto.sequences import State
from tracereel.formats._perfetto.tracks import Series, Tracks
from tracereel.formats._shared.protobuf.decoding import Messages

# For each type of value: its field in a counter's event, in other events, and that of their tracks.
_KINDS = (
    (np.int64, Event.INTEGER, Event.EXTRA_INTEGER, Event.EXTRA_INTEGER_TRACK),
    (np.float64, Event.DOUBLE, Event.EXTRA_DOUBLE, Event.EXTRA_DOUBLE_TRACK),
)


def counter_batches(
    events: Messages,
    times: NumpyArray,
    uuids: NumpyArray,
    state_ids: NumpyArray,
    states: list[State],
    tracks: Tracks,
) -> Iterator[pa.RecordBatch]:
    for rows, counters, values in _values(events, uuids, state_ids, states):
        all_series, indices = list[Series](), np.empty(len(rows), np.int64)
        for group in rows_by(state_ids[rows], counters):
            uuid = int(counters[group[0]])
            indices[group], series = len(all_series), tracks.series(uuid)
            all_series.append(series)
            with np.errstate(all="ignore"):  # Infinity is a value too.
                values[group] *= series.multiplier
                if series.is_incremental:
                    totals = states[state_ids[rows[group[0]]]].totals
                    values[group] = np.cumsum(values[group]) + totals[uuid]
                    totals[uuid] = values[group[-1]].item()
        track = np.array([series.track for series in all_series], np.int32)[indices]
        texts = {
            key: take_texts([getattr(series, key) for series in all_series], indices)
            for key in ("name", "unit", "kind")
        }
        columns = {"track": to_arrow(track, track >= 0), "ts_ns": to_arrow(times[rows])}
        yield batch_from_arrays(SCHEMAS["counters"], **columns, **texts, **counter_columns(values))


def _values(
    events: Messages, uuids: NumpyArray, state_ids: NumpyArray, states: list[State]
) -> Iterator[tuple[NumpyArray, NumpyArray, NumpyArray]]:
    """For each type: rows of `events` in order, the uuids of their counters, and the values."""
    if not events.counts.keys() & {number for kind in _KINDS for number in kind[1:]}:
        return
    is_counter = events.integers(Event.TYPE) == fields.COUNTER
    for kind, number, extra, of_tracks in _KINDS:
        rows = np.flatnonzero(is_counter & events.has(number))
        found = [rows, uuids[rows], events.integers(number)[rows]]
        rows, values = events.repeated(extra, kind is np.float64)
        if len(rows):
            more = rows, _extra_uuids(events, of_tracks, rows, state_ids, states), values
            found = list(map(np.concatenate, zip(found, more, strict=True)))
            order = np.argsort(found[0], kind="stable")
            found = [column[order] for column in found]
        if len(found[0]):
            yield found[0], found[1], found[2].view(kind)


def _extra_uuids(
    events: Messages, field: int, rows: NumpyArray, state_ids: NumpyArray, states: list[State]
) -> NumpyArray:
    """The counter of each carried value, as its event lists them, or else its sequence does."""
    lists, listings = events.distinct(field)

    def counter(key: int, position: int) -> int:
        state, listing = states[key >> 32], listings[key & 0xFFFFFFFF]
        listed = (listing if listing.fields else state.event_defaults).integers(field)
        return listed[position] if position < len(listed) else 0

    positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
    indices, found = map_pairs(state_ids[rows] << 32 | lists[rows], positions, counter)
    return np.array(found, np.uint64).view(np.int64)[indices]
