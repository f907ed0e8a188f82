"""Which track an event is on: the one that it names, its sequence's, or that of its old fields."""

import numpy as np

from tracereel._columnar.lookup import is_in, rows_by
from tracereel._model.columns import NumpyArray
from tracereel.formats._perfetto import fields
from tracereel.formats._perfetto.fields import Event, Legacy
from tracereel.formats._perfetto.sequences import EventBlock
from tracereel.formats._perfetto.tracks import Tracks


def track_uuids(block: EventBlock, tracks: Tracks) -> NumpyArray:
    """The uuid of each event's track. 0 is the global track."""
    events, legacy, _, state_ids, states = block
    defaults = [(state.event_defaults.signed(Event.TRACK), state.thread) for state in states]
    default, thread = np.array(defaults, np.int64).T
    is_named = events.has(Event.TRACK)
    uuids = np.where(is_named, events.integers(Event.TRACK), default[state_ids])
    if (has_no_track := uuids == 0).any():
        is_on_thread = has_no_track & ~(is_named & events.has(Event.TYPE))
        uuids[is_on_thread] = thread[state_ids[is_on_thread]]
    if not legacy.counts:
        return uuids

    moved = np.flatnonzero(has_no_track & legacy.has(Legacy.PID, Legacy.TID))
    pids, tids = legacy.integers(Legacy.PID)[moved], legacy.integers(Legacy.TID)[moved]
    for rows in rows_by(state_ids[moved], pids, tids):
        first = rows[0]
        pid = int(pids[first]) or tracks.pid(block.state(moved[first]).thread)
        uuids[moved[rows]] = tracks.uuid_of(pid, int(tids[first]) or None)

    scope = legacy.integers(Legacy.INSTANT_SCOPE)
    scope[~is_in(legacy.integers(Legacy.PHASE).astype(np.uint8), b"iI")] = 0
    uuids[scope == fields.GLOBAL_SCOPE] = 0
    of_process = np.flatnonzero(scope == fields.PROCESS_SCOPE)
    for rows in rows_by(uuids[of_process]):
        uuids[of_process[rows]] = tracks.uuid_of(tracks.pid(int(uuids[of_process[rows[0]]])), None)
    return uuids
