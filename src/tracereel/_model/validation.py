"""Keeping to the model's limits, for readers whose files can hold any value in any column."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import TOTALS_TABLES, Row
from tracereel._model.schemas import CONTEXT_TABLES

#: Each column's least value, and one more than its greatest.
_Bounds = Mapping[str, tuple[int, int]]
_BOUNDS: _Bounds = {
    **dict.fromkeys(("ts_ns", "start_ns", "end_ns", "last_ns"), (1 - TIME_LIMIT, TIME_LIMIT)),
    **dict.fromkeys(("dur_ns", "wait_ns", "weight_ns"), (0, 2**63 - 1)),
    "depth": (0, 2**31 - 1),
}
_NEEDED_BY_UNNESTED_ZONES = ["track", "site", "start_ns"]
_NEEDED_BY_ZONES = [*_NEEDED_BY_UNNESTED_ZONES, "dur_ns", "self_ns", "depth", "finished"]
_NEEDED_BY_TOTALS = ("site", "depth", "kind", "start_ns", "dur_ns", "count")
_NEEDED_BY_CONTEXT = ("id", "track", "name", "start_ns", "dur_ns", "finished")


def valid_rows(
    table: str,
    batches: Iterable[pa.RecordBatch],
    report_damage: Callable[[list[Row]], None],
    counts: Mapping[str, int] | None = None,
) -> Iterator[pa.RecordBatch]:
    """The batches without the rows that break the limits, which are reported as damage.

    `counts` has the numbers of tracks and sites. Only zones, context and totals are checked
    against them, since other rows still make sense without their definitions.
    """
    bounds = dict(_BOUNDS)
    if table == "events":  # None may be dropped: they match their typed fields row for row.
        bounds = {}
    elif table == "zones" and counts:
        bounds |= {"track": (0, counts["tracks"]), "site": (0, counts["sites"])}
    elif table in CONTEXT_TABLES and counts:
        bounds |= {"track": (0, counts["tracks"])}
    elif table in TOTALS_TABLES:
        bounds |= {"count": (0, 2**48)}
        bounds |= dict.fromkeys(("site", "caller"), (0, counts["sites"])) if counts else {}
    for number, batch in enumerate(batches):
        if len(batch) and (faults := list(_faults(table, batch, bounds))):
            is_invalid = np.logical_or.reduce(faults)
            if count := int(np.count_nonzero(is_invalid)):
                what = f"{count:,} {table} in batch {number:,}"
                reason = f"{what} lack a value or a definition, or have one out of range"
                report_damage([{"count": count, "reason": reason}])
                batch = batch.filter(to_arrow(~is_invalid))
        yield batch


def is_event_schema(schema: pa.Schema) -> bool:
    names = schema.names
    return names[:1] == ["ts_ns"] and schema.types[0] == pa.int64() and len({*names}) == len(names)


def _faults(table: str, batch: pa.RecordBatch, bounds: _Bounds) -> Iterator[NumpyArray]:
    """A mask of rows for each rule that is broken. A valid batch costs only a `min` and a `max`."""
    names = batch.schema.names
    for name in _needed_columns(table, names):
        if batch.column(name).null_count:
            yield to_numpy(batch.column(name).is_null())
    values = {name: to_numpy(batch.column(name), 0) for name in bounds if name in names}
    least = {name: int(column.min()) for name, column in values.items()}
    most = {name: int(column.max()) for name, column in values.items()}
    for name, column in values.items():
        low, high = bounds[name]
        if least[name] < low or most[name] >= high:
            yield (column < low) | (column >= high)
    if "dur_ns" in values and most["start_ns"] + most["dur_ns"] >= TIME_LIMIT:
        yield values["start_ns"] >= TIME_LIMIT - values["dur_ns"]
    if "wait_ns" in values and least["start_ns"] - most["wait_ns"] <= -TIME_LIMIT:
        yield values["start_ns"] <= values["wait_ns"] - TIME_LIMIT


def _needed_columns(table: str, names: list[str]) -> list[str]:
    """The columns that may have no nulls."""
    if table == "zones":
        return _NEEDED_BY_ZONES if "depth" in names else _NEEDED_BY_UNNESTED_ZONES
    if table in CONTEXT_TABLES:
        needed = [name for name in names if name in _NEEDED_BY_CONTEXT]
        return [*needed, "request"] if table == "request_work" else needed
    if table in TOTALS_TABLES:
        return [name for name in names if name in _NEEDED_BY_TOTALS]
    return names if table in ("lifts", "span_ends", "kept_ranges") else []
