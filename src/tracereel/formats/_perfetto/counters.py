"""Counters: events of their own, and values that other events carry along."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._model.arrays import counter_columns, to_arrow
from tracereel._model.tables import SCHEMAS, batch_from_arrays
from tracereel.formats._events.arrays import mapped_pairs
from tracereel.formats._perfetto import numbers
from tracereel.formats._perfetto.messages import Messages
from tracereel.formats._perfetto.numbers import Event
from tracereel.formats._perfetto.sequences import State, rows_by
from tracereel.formats._perfetto.tracks import Series, Tracks

_EXTRAS = (
    (Event.EXTRA_INTEGER, Event.EXTRA_INTEGER_TRACK, np.int64),
    (Event.EXTRA_DOUBLE, Event.EXTRA_DOUBLE_TRACK, np.float64),
)


def counter_batches(
    events: Messages, times: Any, uuids: Any, own: Any, states: list[State], tracks: Tracks
) -> Iterator[pa.RecordBatch]:
    for rows, counters, values in filter(
        lambda part: len(part[0]), _values(events, uuids, own, states)
    ):
        values, series, places = values.copy(), list[Series](), np.empty(len(rows), np.int64)
        for group in rows_by(own[rows], counters):
            uuid = int(counters[group[0]])
            places[group], one = len(series), tracks.series(uuid)
            series.append(one)
            values[group] *= one.multiplier
            if one.is_incremental:
                totals = states[own[rows[group[0]]]].totals
                values[group] = np.cumsum(values[group]) + totals[uuid]
                totals[uuid] = values[group[-1]].item()
        track = np.array([one.track for one in series], np.int32)[places]
        texts = {
            key: pa.array([getattr(one, key) for one in series], pa.string()).take(to_arrow(places))
            for key in ("name", "unit", "kind")
        }
        columns = {"track": to_arrow(track, track >= 0), "ts_ns": to_arrow(times[rows])}
        yield batch_from_arrays(SCHEMAS["counters"], **columns, **texts, **counter_columns(values))


def _values(
    events: Messages, uuids: Any, own: Any, states: list[State]
) -> Iterator[tuple[Any, ...]]:
    """Rows of `events`, the uuids of their counters, and the values."""
    is_counter, is_double = events.integers(Event.TYPE) == numbers.COUNTER, events.has(Event.DOUBLE)
    for number, kind, is_wanted in (
        (Event.INTEGER, np.int64, ~is_double),
        (Event.DOUBLE, np.float64, is_double),
    ):
        rows = np.flatnonzero(is_counter & is_wanted)
        yield rows, uuids[rows], events.integers(number)[rows].view(kind)
    for number, of_tracks, kind in _EXTRAS:
        rows, values = events.repeated(number, kind is np.float64)
        if not len(rows):
            continue
        lists, listings = events.distinct(of_tracks)
        positions = np.arange(len(rows)) - np.searchsorted(rows, rows)

        def counter(
            key: int, position: int, listings: Any = listings, field: int = of_tracks
        ) -> int:
            state, listing = states[key >> 32], listings[key & 0xFFFFFFFF]
            listed = (listing if listing.fields else state.event_defaults).integers(field)
            return listed[position] if position < len(listed) else 0

        places, found = mapped_pairs(own[rows] << 32 | lists[rows], positions, counter)
        yield rows, np.array(found, np.uint64).view(np.int64)[places], values.view(kind)
