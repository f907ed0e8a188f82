"""Making zones of begins and ends."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar._pairer import pair
from tracereel._columnar.lookup import map_pairs
from tracereel._model.columns import ZONE_TEXTS, take, to_arrow, to_numpy
from tracereel._model.schemas import make_schema, with_columns

#: Those with one `key` form a stack. An end closes the innermost begin with its `name_hash`, or
#: else the innermost. An asynchronous begin has a `group` of lanes, and others a `track`.
EDGES = make_schema(
    "ts_ns:i64 key:u64 begins:bool name_hash:i64 track:i32 group:i32 lane:i32 site:i32"
    " name:str text:str args:str thread_ns:i64"
)
NONE = -1
_IS_END = -2
_OF_ENDS = ("ts_ns", "track", "args", "thread_ns")


class Pairing:
    def __init__(self, lane_track: Callable[[int, int], int]) -> None:
        self.lone_ends = 0
        #: Ends whose thread time cannot be compared with their begin's.
        self.lone_thread_times = 0
        self._lane_track = lane_track

    def zones(self, by_time: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Loose zones, from the batches of a Sorter."""
        still_open = None
        for batch in by_time:
            rows = pa.concat_batches([still_open, batch]) if still_open else batch
            begins, lanes = to_numpy(rows.column("begins")), to_numpy(rows.column("lane")).copy()
            ends = np.where(begins, np.int64(NONE), _IS_END)
            keys, names, groups = (to_numpy(rows[name]) for name in ("key", "name_hash", "group"))
            pair(len(rows), keys, names, groups, lanes, ends)
            rows = with_columns(rows, lane=to_arrow(lanes))
            closed = np.flatnonzero(ends >= 0)
            of_ends = [name for name in _OF_ENDS if name in rows.column_names]
            self.lone_ends += len(rows) - int(begins.sum()) - len(closed)
            yield self._zones(take(rows, closed), take(rows.select(of_ends), ends[closed]))
            still_open = take(rows, np.flatnonzero(ends == NONE))
        if still_open:
            yield self._zones(still_open, None)

    def _zones(self, begins: pa.RecordBatch, ends: pa.RecordBatch | None) -> pa.RecordBatch:
        track, group, lane = (to_numpy(begins.column(n)) for n in ("track", "group", "lane"))
        if (is_async := group != NONE).any():
            numbers, found = map_pairs(group[is_async], lane[is_async], self._lane_track)
            track = track.copy()
            track[is_async] = np.array(found)[numbers]
        columns = {name: begins.column(name) for name in ZONE_TEXTS if name in begins.column_names}
        columns |= {"track": to_arrow(track), "site": begins["site"], "start_ns": begins["ts_ns"]}
        if ends is not None:
            columns["dur_ns"] = to_arrow(to_numpy(ends["ts_ns"]) - to_numpy(begins["ts_ns"]))
            if "args" in columns and ends["args"].null_count < len(ends):
                columns["args"] = _both_args(columns["args"], ends["args"])
        if "thread_ns" in begins.column_names:
            columns["thread_ns"] = begins["thread_ns"]
            if ends is not None:
                columns["thread_dur_ns"] = self._thread_lengths(begins, ends)
        return pa.record_batch(columns)

    def _thread_lengths(self, begins: pa.RecordBatch, ends: pa.RecordBatch) -> Any:
        """An asynchronous zone may end on another thread, which has another clock."""
        first, last = begins["thread_ns"], ends["thread_ns"]
        is_known = to_numpy(begins["track"]) == to_numpy(ends["track"])
        is_known &= to_numpy(first.is_valid()) & to_numpy(last.is_valid())
        self.lone_thread_times += len(last) - last.null_count - int(is_known.sum())
        return to_arrow(to_numpy(last, 0) - to_numpy(first, 0), is_known)


def _both_args(first: Any, second: Any) -> Any:
    import pyarrow.compute as pc

    both = pc.and_(first.is_valid(), second.is_valid())
    pairs = zip(first.filter(both).to_pylist(), second.filter(both).to_pylist(), strict=True)
    merged = pa.array((_merged_text(*texts) for texts in pairs), pa.string())
    return pc.replace_with_mask(pc.coalesce(first, second), both, merged)


def _merged_text(first: str, second: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(_merged(json.loads(first), json.loads(second)), separators=(",", ":"))
    return f"{first[:-1]},{second[1:]}"


def _merged(first: Any, second: Any) -> Any:
    if not isinstance(first, dict) or not isinstance(second, dict):
        return second
    return first | {key: _merged(first.get(key), value) for key, value in second.items()}
