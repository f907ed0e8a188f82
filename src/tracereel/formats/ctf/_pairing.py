"""Zones from the events that begin and end them."""

from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.nesting import UNNESTED_ZONES
from tracereel._model.columns import (
    ZONE_TEXTS,
    new_zone_columns,
    numpy_type,
    to_arrow,
    to_numpy,
    zone_batch,
)
from tracereel._model.schemas import conform, make_schema, with_columns
from tracereel.formats.ctf._events import Events, Group, Numbers, Piece
from tracereel.formats.ctf._pairer import StackPairer

#: The key of an end that closes the innermost zone, whatever it is.
ANY_KEY = -1

_NUMBERS = make_schema("track:i32 site:i32 key:i64 ts_ns:i64 begins:bool scope:i64")
_HALVES = pa.unify_schemas([_NUMBERS, make_schema("name:str text:str args:str")])


class Rule(NamedTuple):
    description: str
    #: The kinds of event that it is about, and the fields that it needs of each.
    wanted: dict[int, Container[str]]
    #: A group's `track`, `key` and `begins`; its `scope`; and for begins `site` and any texts.
    describe: Callable[[Group, Numbers], dict[str, Any]]
    #: Halves with the same scope and key pair up across tracks. Else they do on a track's stack.
    is_keyed: bool = False
    #: For a keyed rule: an end may be stored before a begin that has the same time.
    ends_may_lead: bool = False


class Pairing:
    """One pass. It counts the ends that have no begin."""

    def __init__(self, events: Events, rule: Rule, last_time: int) -> None:
        self._events, self._rule, self._last_time = events, rule, last_time
        self.unmatched_ends = 0

    def nested(self) -> Iterator[pa.RecordBatch]:
        """For a rule that is not keyed: zones in a Source's order."""
        pairer = StackPairer()
        still_open = conform(_HALVES, pa.record_batch([]))
        for halves, is_last in self._halves():
            rows = pa.concat_batches([still_open, halves])
            columns, begin_rows = new_zone_columns(len(rows)), np.empty(len(rows), np.int64)
            inputs = [to_numpy(column) for column in rows.columns[:5]]
            count = pairer.add(inputs, columns, begin_rows, self._last_time if is_last else None)
            texts = {
                name: rows.column(name).take(to_arrow(begin_rows[:count]))
                for name in ZONE_TEXTS
                if rows.column(name).null_count < len(rows)
            }
            if count:
                yield zone_batch(columns.part(slice(0, count)), texts)
            still_open = rows.take(to_arrow(begin_rows[count : count + pairer.open_count]))
            self.unmatched_ends = pairer.unmatched_ends

    def loose(self) -> Iterator[pa.RecordBatch]:
        if self._rule.is_keyed:
            yield from self._keyed()
            return
        for zones in self.nested():
            lengths = to_arrow(to_numpy(zones.column("dur_ns")), to_numpy(zones.column("finished")))
            # Of two equal zones, the first to arrive becomes the parent.
            backwards = to_arrow(np.arange(len(zones))[::-1])
            yield conform(UNNESTED_ZONES, with_columns(zones, dur_ns=lengths)).take(backwards)

    def _keyed(self) -> Iterator[pa.RecordBatch]:
        waiting = conform(_HALVES, pa.record_batch([]))
        for halves, is_last in self._halves():
            rows = pa.concat_batches([waiting, halves])
            scope, key, time, begins = (
                to_numpy(rows.column(name)) for name in ("scope", "key", "ts_ns", "begins")
            )
            order = np.lexsort((~begins & self._rule.ends_may_lead, time, key, scope))
            # A begin and its end are neighbours among the halves at their level of nesting.
            level = np.empty(len(rows), np.int64)
            level[order] = np.cumsum(np.where(begins[order], 1, -1)) + ~begins[order]
            order = order[np.argsort(level[order], kind="stable")]
            first, second = order[:-1], order[1:]
            is_pair = (scope[first] == scope[second]) & (key[first] == key[second])
            is_pair &= (level[first] == level[second]) & begins[first] & ~begins[second]
            first, second = first[is_pair], second[is_pair]
            is_left = np.ones(len(rows), np.bool_)
            is_left[first] = is_left[second] = False
            is_stray = is_left & ~begins & (is_last | (time < time.max(initial=0)))
            self.unmatched_ends += int(is_stray.sum())
            waiting = rows.filter(to_arrow(is_left & ~is_stray))
            by_begin = np.argsort(first)
            lengths = (time[second] - time[first])[by_begin]
            yield _loose(rows.take(to_arrow(first[by_begin])), to_arrow(lengths))
        yield _loose(waiting, pa.nulls(len(waiting), pa.int64()))

    def _halves(self) -> Iterator[tuple[pa.RecordBatch, bool]]:
        for piece in self._events.pieces(self._rule.wanted):
            yield self._in_order(piece), False
        yield conform(_HALVES, pa.record_batch([])), True

    def _in_order(self, piece: Piece) -> pa.RecordBatch:
        count = len(piece.times)
        numbers = {f.name: np.zeros(count, numpy_type(f.type)) for f in _NUMBERS}
        numbers["ts_ns"] = piece.times
        texts: dict[str, list[tuple[Numbers, Any]]] = {}
        for group in piece.groups:
            for name, values in self._rule.describe(group, piece.times[group.rows]).items():
                if name in numbers:
                    numbers[name][group.rows] = values
                elif values is not None:
                    texts.setdefault(name, []).append((group.rows, values))
        arrays = {name: to_arrow(values) for name, values in numbers.items()}
        for name, parts in texts.items():
            rows, places = np.concatenate([rows for rows, _ in parts]), np.full(count, -1)
            places[rows] = np.arange(len(rows))
            values = pa.concat_arrays([values for _, values in parts])
            arrays[name] = values.take(to_arrow(places, places >= 0))
        return conform(_HALVES, pa.record_batch(arrays))


def _loose(begins: pa.RecordBatch, lengths: Any) -> pa.RecordBatch:
    zones = begins.rename_columns({"ts_ns": "start_ns"}).append_column("dur_ns", lengths)
    return conform(UNNESTED_ZONES, zones)
