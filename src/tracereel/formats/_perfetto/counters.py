"""Counters: events of their own, and values that other events carry along."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import counter_columns
from tracereel._columnar.lookup import map_pairs
from tracereel._model.columns import to_arrow
from tracereel._model.schemas import SCHEMAS, batch_from_arrays
from tracereel.formats._perfetto import fields as numbers
from tracereel.formats._perfetto.fields import Event
from tracereel.formats._perfetto.sequences import State, rows_by
from tracereel.formats._perfetto.tracks import Series, Tracks
from tracereel.formats._shared.protobuf.decoding import Messages

_KINDS = (
    (np.int64, Event.INTEGER, Event.EXTRA_INTEGER, Event.EXTRA_INTEGER_TRACK),
    (np.float64, Event.DOUBLE, Event.EXTRA_DOUBLE, Event.EXTRA_DOUBLE_TRACK),
)


def counter_batches(
    events: Messages, times: Any, uuids: Any, own: Any, states: list[State], tracks: Tracks
) -> Iterator[pa.RecordBatch]:
    for rows, counters, values in _values(events, uuids, own, states):
        series, places = list[Series](), np.empty(len(rows), np.int64)
        for group in rows_by(own[rows], counters):
            uuid = int(counters[group[0]])
            places[group], one = len(series), tracks.series(uuid)
            series.append(one)
            with np.errstate(all="ignore"):  # Infinity is a value too.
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
    """For each type: rows of `events` in order, the uuids of their counters, and the values."""
    if not events.counts.keys() & {number for kind in _KINDS for number in kind[1:]}:
        return
    is_counter = events.integers(Event.TYPE) == numbers.COUNTER
    for kind, number, extra, of_tracks in _KINDS:
        rows = np.flatnonzero(is_counter & events.has(number))
        found = [rows, uuids[rows], events.integers(number)[rows]]
        rows, values = events.repeated(extra, kind is np.float64)
        if len(rows):
            more = rows, _extra_uuids(events, of_tracks, rows, own, states), values
            found = list(map(np.concatenate, zip(found, more, strict=True)))
            order = np.argsort(found[0], kind="stable")
            found = [column[order] for column in found]
        if len(found[0]):
            yield found[0], found[1], found[2].view(kind)


def _extra_uuids(events: Messages, field: int, rows: Any, own: Any, states: list[State]) -> Any:
    """The event lists them in the order of its values, or else its sequence's defaults do."""
    lists, listings = events.distinct(field)

    def counter(key: int, position: int) -> int:
        state, listing = states[key >> 32], listings[key & 0xFFFFFFFF]
        listed = (listing if listing.fields else state.event_defaults).integers(field)
        return listed[position] if position < len(listed) else 0

    positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
    places, found = map_pairs(own[rows] << 32 | lists[rows], positions, counter)
    return np.array(found, np.uint64).view(np.int64)[places]
