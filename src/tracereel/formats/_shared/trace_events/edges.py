"""Making zones of the events that begin and end them."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import map_pairs
from tracereel._columnar.pairing import NONE, Repair, pair
from tracereel._model.columns import ZONE_TEXTS, take, to_arrow, to_numpy
from tracereel._model.schemas import make_schema, with_columns
from tracereel.formats._shared.trace_events.args import merge_args

#: Edges with one `key` form a stack. An asynchronous begin has a `group` of lanes, and its zone
#: goes to the track of its `lane`. Other zones stay on their `track`.
EDGES = make_schema(
    "ts_ns:i64 key:u64 begins:bool name_hash:i64 track:i32 group:i32 lane:i32 site:i32"
    " name:str text:str args:str thread_ns:i64"
)
_REPAIR = Repair(reach=256, falls_back_to_innermost=True)
_COLUMNS_OF_ENDS = ("ts_ns", "track", "args", "thread_ns")


class EdgePairing:
    """One pass over the edges. `lane_track` gives the track for a group and a lane."""

    def __init__(self, lane_track: Callable[[int, int], int]) -> None:
        self.unmatched_ends = 0
        #: Ends whose thread time cannot be compared with their begin's.
        self.unused_thread_times = 0
        self._lane_track = lane_track

    def zones(self, edges_by_time: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Unnested zones, from the batches of a Sorter."""
        still_open = None
        for batch in edges_by_time:
            edges = pa.concat_batches([still_open, batch]) if still_open else batch
            keys, names, begins = (to_numpy(edges[n]) for n in ("key", "name_hash", "begins"))
            pairs = pair(keys, names, begins, _REPAIR)
            self.unmatched_ends += len(pairs.unmatched_ends)
            if ((groups := to_numpy(edges["group"])) != NONE).any():
                lanes = to_numpy(edges["lane"]).copy()
                pairs.assign_lanes(groups, lanes)
                edges = with_columns(edges, lane=to_arrow(lanes))
            # Of two equal zones, the one that began first must come first, to be the parent.
            closed = np.flatnonzero(begins & (pairs.partners != NONE))
            ends = edges.select([name for name in _COLUMNS_OF_ENDS if name in edges.column_names])
            yield self._zones(take(edges, closed), take(ends, pairs.partners[closed]))
            still_open = take(edges, pairs.still_open)
        if still_open:
            yield self._zones(still_open, None)

    def _zones(self, begins: pa.RecordBatch, ends: pa.RecordBatch | None) -> pa.RecordBatch:
        track, group, lane = (to_numpy(begins[name]) for name in ("track", "group", "lane"))
        if (is_async := group != NONE).any():
            indices, lane_tracks = map_pairs(group[is_async], lane[is_async], self._lane_track)
            track = track.copy()
            track[is_async] = np.array(lane_tracks)[indices]
        columns = {n: begins[n] for n in (*ZONE_TEXTS, "thread_ns") if n in begins.column_names}
        columns |= {"track": to_arrow(track), "site": begins["site"], "start_ns": begins["ts_ns"]}
        if ends is not None:
            columns["dur_ns"] = to_arrow(to_numpy(ends["ts_ns"]) - to_numpy(begins["ts_ns"]))
            if "args" in columns and ends["args"].null_count < len(ends):
                columns["args"] = merge_args(columns["args"], ends["args"])
            if "thread_ns" in columns:
                columns["thread_dur_ns"] = self._thread_durations(begins, ends)
        return pa.record_batch(columns)

    def _thread_durations(self, begins: pa.RecordBatch, ends: pa.RecordBatch) -> pa.Array:
        first, last = begins["thread_ns"], ends["thread_ns"]
        # An asynchronous zone may end on another thread, which has another clock.
        is_known = to_numpy(begins["track"]) == to_numpy(ends["track"])
        is_known &= to_numpy(first.is_valid()) & to_numpy(last.is_valid())
        self.unused_thread_times += len(last) - last.null_count - int(is_known.sum())
        return to_arrow(to_numpy(last, 0) - to_numpy(first, 0), is_known)
