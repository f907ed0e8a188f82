"""Keeping to the model's limits, for readers whose files can hold any value in any column."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._model.arrays import to_arrow, to_numpy
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row

_TIMES, _LENGTHS = ("ts_ns", "start_ns", "end_ns"), ("dur_ns", "wait_ns")
_NEEDED_BY_ZONES = ("track", "site", "start_ns", "dur_ns", "self_ns", "depth", "finished")


def sound_rows(
    table: str,
    batches: Iterable[pa.RecordBatch],
    report_damage: Callable[[list[Row]], None],
    counts: Mapping[str, int] | None = None,
) -> Iterator[pa.RecordBatch]:
    """Without the rows that break the limits.

    `counts` has the numbers of tracks and sites, unless the reader has made the ids itself.
    """
    if table == "events":  # Raw ones keep any time, and match their tables of fields row for row.
        yield from batches
        return
    for number, batch in enumerate(batches):
        is_sound = _are_sound(table, batch, counts or {})
        if count := len(batch) - int(np.count_nonzero(is_sound)):
            what = f"{count:,} {table} in batch {number:,}"
            reason = f"{what} lack a value or a definition, or have one out of range"
            report_damage([{"count": count, "reason": reason}])
        yield batch.filter(to_arrow(is_sound)) if count else batch


def is_event_schema(schema: pa.Schema) -> bool:
    names = schema.names
    return names[:1] == ["ts_ns"] and schema.types[0] == pa.int64() and len({*names}) == len(names)


def _are_sound(table: str, batch: pa.RecordBatch, counts: Mapping[str, int]) -> Any:
    names = batch.schema.names
    is_sound = np.ones(len(batch), np.bool_)

    def require(values: Any, least: Any, limit: Any) -> None:
        is_sound[:] &= (values >= least) & (values < limit)

    def column(name: str) -> Any:
        return to_numpy(batch.column(name), 0) if name in names else np.int64(0)

    for name in set(names) & set(_LENGTHS):
        require(column(name), 0, 2**63 - 1)
    for name in set(names) & set(_TIMES):
        require(column(name), column("wait_ns") + 1 - TIME_LIMIT, TIME_LIMIT - column("dur_ns"))
    if "depth" in names:
        require(column("depth"), 0, 2**31 - 1)
    for name in _needed(table, names):
        if batch.column(name).null_count:
            is_sound &= to_numpy(batch.column(name).is_valid())
    if counts and table == "zones":  # Other tables make sense without their definitions.
        require(column("track"), 0, counts["tracks"])
        require(column("site"), 0, counts["sites"])
    return is_sound


def _needed(table: str, names: list[str]) -> list[str]:
    if table == "zones":  # Those that are not nested yet have no depth, and may have no length.
        return list(_NEEDED_BY_ZONES[: None if "depth" in names else 3])
    return names if table in ("lifts", "span_ends") else []
