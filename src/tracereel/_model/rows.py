"""Rows as plain Python values and plain buffers, for code that runs without pyarrow."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

Row = dict[str, Any]
#: A start and an end, in nanoseconds.
TimeRange = tuple[int, int]

#: Zones per batch: about 3 MB of columns.
BATCH_ROWS = 65_536
#: So many are read sooner than threads would have started.
FEW_BATCHES = 8
#: What `--keep-slow` keeps of the rows that it leaves out. Each row is of one period.
ZONE_TOTALS_TABLES = ("left_out_zones", "left_out_calls", "left_out_paths")
TOTALS_TABLES = (*ZONE_TOTALS_TABLES, "left_out_rows")
#: Of a request that runs on and on, `--keep-slow` keeps the detail of this much at least.
KEPT_OF_A_LONG_ONE_NS = 60_000_000_000
#: The values of `samples.reason`. A .reel stores their positions.
WAIT_REASONS = ("gil", "lock", "io", "sleep", "cpu", "other")
#: The `finished` of a zone that stands for a muted function's sampled time, and for no one call.
#: Only analyses make such zones. In a batch, their `finished` is null.
ESTIMATED = 2
#: The `args` of a call that was already running when its capture began, until it returns and after.
#: It is never `finished`, since its length is not known. `--args` may add members.
BEGAN_EARLIER = '{"began_earlier": true, "returned": false}'
BEGAN_EARLIER_AND_RETURNED = '{"began_earlier": true, "returned": true}'
#: What follows "process PID" in the reason of a loss, for the time in which it had no probe.
ONLY_SAMPLES = "has only samples"


class ZoneColumns(NamedTuple):
    """A batch of zones as the native loops take it.

    Each column is a contiguous buffer: a NumPy array, except in the collector, which has no NumPy.
    """

    rows: int
    track: Any  # int32
    site: Any  # int32
    start_ns: Any  # int64
    dur_ns: Any  # int64
    self_ns: Any  # int64
    depth: Any  # int32
    finished: Any  # uint8

    def take(self, rows: slice) -> "ZoneColumns":
        return ZoneColumns(rows.stop - rows.start, *(column[rows] for column in self[1:]))


#: Bytes per value of each column above.
ZONE_COLUMN_SIZES = (4, 4, 8, 8, 8, 4, 1)


def counter_values(value: int | float) -> Row:
    """A counter's value in the columns that hold it exactly."""
    is_integer = isinstance(value, int)
    return {
        "value": float(value),
        "int_value": int(value) if is_integer and -(2**63) <= value < 2**63 else None,
        "uint_value": value if is_integer and 2**63 <= value < 2**64 else None,
    }


def args_json(args: Mapping[str, Any] | None) -> str | None:
    return json.dumps(args, default=_as_json_value) if args else None


def _as_json_value(value: Any) -> Any:
    """NumPy's numbers and arrays become Python's, and anything else becomes text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def join_ranges(time_ranges: Iterable[TimeRange | None]) -> TimeRange | None:
    """The shortest time range that holds all of these, or None if none is known."""
    known = list(filter(None, time_ranges))
    return (min(start for start, _ in known), max(end for _, end in known)) if known else None


def time_range_of_row(row: Row) -> TimeRange | None:
    start = row.get("ts_ns", row.get("start_ns"))
    if start is None:
        return None
    return start, row.get("end_ns") or start + (row.get("dur_ns") or 0)
