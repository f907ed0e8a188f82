"""Which track an event is on: the one that it names, its sequence's, or that of its old fields."""

from typing import Any

import numpy as np

from tracereel._columnar.lookup import is_in
from tracereel.formats._perfetto import fields as numbers
from tracereel.formats._perfetto.fields import Event, Legacy
from tracereel.formats._perfetto.sequences import State, rows_by
from tracereel.formats._perfetto.tracks import Tracks
from tracereel.formats._shared.protobuf.decoding import Messages


def track_uuids(
    events: Messages, legacy: Messages, own: Any, states: list[State], tracks: Tracks
) -> Any:
    """0 is the global track."""
    defaults = [(state.event_defaults.signed(Event.TRACK), state.thread) for state in states]
    default, thread = np.array(defaults, np.int64).T
    is_named = events.has(Event.TRACK)
    uuids = np.where(is_named, events.integers(Event.TRACK), default[own])
    if (is_free := uuids == 0).any():
        is_on_thread = is_free & ~(is_named & events.has(Event.TYPE))
        uuids[is_on_thread] = thread[own[is_on_thread]]
    if not legacy.counts:
        return uuids

    moved = np.flatnonzero(is_free & legacy.has(Legacy.PID, Legacy.TID))
    pids, tids = legacy.integers(Legacy.PID)[moved], legacy.integers(Legacy.TID)[moved]
    for rows in rows_by(own[moved], pids, tids):
        first = rows[0]
        pid = int(pids[first]) or tracks.pid(int(thread[own[moved[first]]]))
        uuids[moved[rows]] = tracks.uuid_of(pid, int(tids[first]) or None)

    scope = legacy.integers(Legacy.INSTANT_SCOPE)
    scope *= is_in(legacy.integers(Legacy.PHASE).astype(np.uint8), b"iI")
    uuids[scope == numbers.GLOBAL_SCOPE] = 0
    wide = np.flatnonzero(scope == numbers.PROCESS_SCOPE)
    for rows in rows_by(uuids[wide]):
        uuids[wide[rows]] = tracks.uuid_of(tracks.pid(int(uuids[wide[rows[0]]])), None)
    return uuids
