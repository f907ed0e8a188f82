"""Zones from the events that begin and end them. Both are called edges."""

from collections.abc import Callable, Container, Iterator
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import concat
from tracereel._columnar.lookup import hash_combine
from tracereel._columnar.nesting import UNNESTED_ZONES
from tracereel._columnar.pairing import Pairs, Repair, pair
from tracereel._model.columns import (
    ZONE_TEXTS,
    NumpyArray,
    appended,
    numpy_type,
    take,
    to_arrow,
    to_numpy,
    zone_batch,
)
from tracereel._model.rows import ZoneColumns
from tracereel._model.schemas import conform, make_schema, with_columns
from tracereel.formats.ctf._events import EventBatch, Events, Group

_NUMBERS = make_schema("track:i32 site:i32 key:i64 ts_ns:i64 begins:bool scope:i64")
_EDGES = pa.unify_schemas([_NUMBERS, make_schema("name:str text:str args:str")])
# An end that skips begins on its stack shows that their ends were lost.
_REPAIR = Repair(reach=1023, unwinds=True)


class Edges(TypedDict, total=False):
    """The columns of a group's edges. A number that is missing is 0."""

    begins: bool
    #: An end closes a begin with the same key. With ANY_NAME, it closes the innermost.
    key: NumpyArray
    #: For a keyed rule: within what a key is unique, such as a process.
    scope: NumpyArray | int
    track: NumpyArray
    #: Only begins need these.
    site: NumpyArray | int
    name: pa.Array
    text: pa.Array
    args: pa.Array | None


class Rule(NamedTuple):
    """Which events make zones, and how."""

    #: What its ends are called in a row of `losses`.
    description: str
    #: The kinds of event that it is about, and the fields that it needs of each.
    wanted: dict[int, Container[str]]
    #: It is given a group and its times.
    edges_of: Callable[[Group, NumpyArray], Edges]
    #: Edges with the same scope and key pair up across tracks. Else each track is a stack.
    is_keyed: bool = False
    #: For a keyed rule: an end may be stored before a begin that has the same time.
    ends_may_lead: bool = False


class RulePass:
    """One pass over a rule's events. Zones that never end last until `last_time`."""

    def __init__(self, events: Events, rule: Rule, last_time: int) -> None:
        self._events, self._rule, self._last_time = events, rule, last_time
        self.unmatched_ends = 0

    def count_zones(self) -> int:
        if self._rule.is_keyed:
            return sum(map(len, self._keyed_zones()))
        count = still_open = 0
        for _, pairs in self._pairs_by_track():
            count, still_open = count + len(pairs.closed), len(pairs.still_open)
        return count + still_open

    def nested_zones(self) -> Iterator[pa.RecordBatch]:
        """For a rule that is not keyed: zones in a Source's order, which needs no sorting."""
        # For each begin, the time in its children so far.
        covered_of_open = np.zeros(0, np.int64)
        for edges, pairs in self._pairs_by_track():
            covered = np.zeros(len(edges) + 1, np.int64)  # Roots add to the last entry.
            covered[: len(covered_of_open)] = covered_of_open
            if len(pairs.closed):
                ends = pairs.partners[pairs.closed]
                finished = pairs.partners[ends] == pairs.closed
                end_times = to_numpy(edges["ts_ns"])[ends]
                yield _nested(edges, pairs, pairs.closed, end_times, finished, covered)
            covered_of_open = covered[pairs.still_open]
        if len(covered_of_open):
            rows = pairs.still_open
            rows = rows[np.lexsort((-rows, to_numpy(edges["track"])[rows]))]
            finished = np.zeros(len(rows), np.bool_)
            yield _nested(edges, pairs, rows, self._last_time, finished, covered)

    def unnested_zones(self) -> Iterator[pa.RecordBatch]:
        if self._rule.is_keyed:
            yield from self._keyed_zones()
            return
        for zones in self.nested_zones():
            durations = to_arrow(to_numpy(zones["dur_ns"]), to_numpy(zones["finished"]))
            # Of two equal zones, the first to arrive becomes the parent.
            backwards = to_arrow(np.arange(len(zones))[::-1])
            yield conform(UNNESTED_ZONES, with_columns(zones, dur_ns=durations)).take(backwards)

    def _pairs_by_track(self) -> Iterator[tuple[pa.RecordBatch, Pairs]]:
        still_open = _no_edges()
        for batch in self._events.batches(self._rule.wanted):
            edges = concat([still_open, self._edges(batch)])
            tracks, keys, begins = (to_numpy(edges[name]) for name in ("track", "key", "begins"))
            pairs = pair(tracks.astype(np.int64), keys, begins, _REPAIR)
            self.unmatched_ends += len(pairs.unmatched_ends)
            yield edges, pairs
            still_open = take(edges, pairs.still_open)

    def _keyed_zones(self) -> Iterator[pa.RecordBatch]:
        waiting = _no_edges()
        for batch in self._events.batches(self._rule.wanted):
            edges = concat([waiting, self._edges(batch)])
            scopes, keys, times, begins = (
                to_numpy(edges[name]) for name in ("scope", "key", "ts_ns", "begins")
            )
            order = np.lexsort((~begins & self._rule.ends_may_lead, times))
            pairs = pair(hash_combine(scopes, keys)[order], keys[order], begins[order], _REPAIR)
            # An end at the batch's last time waits, since the next batch may have its begin.
            unmatched = order[pairs.unmatched_ends]
            may_match = times[unmatched] >= times.max(initial=0)
            self.unmatched_ends += int((~may_match).sum())
            waiting = take(edges, np.sort(appended(order[pairs.still_open], unmatched[may_match])))
            closed = pairs.closed[np.argsort(order[pairs.closed])]
            begin_rows, end_rows = order[closed], order[pairs.partners[closed]]
            yield _unnested(take(edges, begin_rows), to_arrow(times[end_rows] - times[begin_rows]))
        self.unmatched_ends += waiting["begins"].false_count
        still_open = take(waiting, np.flatnonzero(to_numpy(waiting["begins"])))
        yield _unnested(still_open, pa.nulls(len(still_open), pa.int64()))

    def _edges(self, batch: EventBatch) -> pa.RecordBatch:
        """Put the edges of a batch's groups back into the order of its events."""
        count = len(batch.times)
        numbers = {field.name: np.zeros(count, numpy_type(field.type)) for field in _NUMBERS}
        numbers["ts_ns"] = batch.times
        texts: dict[str, list[tuple[NumpyArray, pa.Array]]] = {}
        for group in batch.groups:
            for name, values in self._rule.edges_of(group, batch.times[group.rows]).items():
                if name in numbers:
                    numbers[name][group.rows] = values
                elif values is not None:
                    texts.setdefault(name, []).append((group.rows, values))
        arrays = {name: to_arrow(values) for name, values in numbers.items()}
        for name, of_groups in texts.items():
            rows, indices = np.concatenate([rows for rows, _ in of_groups]), np.full(count, -1)
            indices[rows] = np.arange(len(rows))
            joined = pa.concat_arrays([values for _, values in of_groups])
            arrays[name] = joined.take(to_arrow(indices, indices >= 0))
        return conform(_EDGES, pa.record_batch(arrays))


def _no_edges() -> pa.RecordBatch:
    return conform(_EDGES, pa.record_batch([]))


def _nested(
    edges: pa.RecordBatch,
    pairs: Pairs,
    rows: NumpyArray,
    end_times: NumpyArray | int,
    finished: NumpyArray,
    covered: NumpyArray,
) -> pa.RecordBatch:
    """The zones of the begins in `rows`. Their durations are added to their parents' `covered`."""
    begins = take(edges.select(["track", "site", "ts_ns", *ZONE_TEXTS]), rows)
    tracks, sites, starts = map(to_numpy, begins.columns[:3])
    durations = np.maximum(0, end_times - starts)
    np.add.at(covered, pairs.parents[rows], durations)
    self_ns = np.maximum(0, durations - covered[rows])
    numbers = tracks, sites, starts, durations, self_ns, pairs.depths[rows], finished
    return zone_batch(ZoneColumns(len(rows), *numbers), {name: begins[name] for name in ZONE_TEXTS})


def _unnested(begins: pa.RecordBatch, durations: pa.Array) -> pa.RecordBatch:
    zones = begins.rename_columns({"ts_ns": "start_ns"}).append_column("dur_ns", durations)
    return conform(UNNESTED_ZONES, zones)
