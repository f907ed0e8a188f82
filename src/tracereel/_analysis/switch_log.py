"""Adding a log of context switches, as easy_profiler's SystemTap script writes it, to a trace."""

import re
import warnings
from collections.abc import Iterator

import pyarrow as pa

from tracereel._columnar.database import BatchStream, query, stream_of
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._errors import DamageError, FormatError, TraceWarning
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import TimeRange, join_ranges
from tracereel._model.schemas import SCHEMAS, conform
from tracereel._model.selection import Selection
from tracereel._model.source import Source
from tracereel._util.files import file_errors

# The time, the thread that leaves and the one that comes; then perhaps that one's name and pid.
_LINE = re.compile(r"\s*(\d{1,19})\s+(\d{1,18})\s+(\d{1,18})(\s(.*\s)?\d++)?\s*+", re.ASCII)
_NEW_SWITCHES = "from own union all (from logged anti join own using (track, start_ns, dur_ns))"


class WithSwitchLog(Selection):
    def __init__(self, source: Source, path: str) -> None:
        super().__init__(source, None, None)
        self.metadata = source.metadata | {"switches": True}
        self._logged = TraceBuilder(path)
        bad_lines = _read_log(path, source, self._logged)
        if bad_lines:
            more = f", and so are {bad_lines[1] - 1:,} more" if bad_lines[1] > 1 else ""
            text = f"{path}: line {bad_lines[0]} is not TIME FROM_TID TO_TID [NAME PID]{more}"
            if source.is_strict:
                raise DamageError(f"{text}; without strict, the other lines are read")
            warnings.warn(f"{text}; the other lines are read", TraceWarning, stacklevel=2)
        if not self._logged.row_count("switches"):
            text = f"{path}: none of its switches is of the threads and the time of {source.name}"
            warnings.warn(text, TraceWarning, stacklevel=2)
            self.metadata = source.metadata

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table != "switches":
            return super().read(table, window)
        own = BatchStream(SCHEMAS[table], lambda: self._source.batches(table))
        batches = query(_NEW_SWITCHES, own=own, logged=stream_of(self._logged, table))
        return (conform(SCHEMAS[table], batch) for batch in batches)

    def time_range(self) -> TimeRange | None:
        return join_ranges([self._source.time_range(), self._logged.time_range()])


def _read_log(path: str, source: Source, logged: TraceBuilder) -> tuple[int, int] | None:
    """Returns the number of the first bad line, and how many there are."""
    threads = [t for t in source.table("tracks").to_pylist() if t["kind"] == "thread"]
    track_of = {thread["tid"]: thread["id"] for thread in reversed(threads)}
    frequency, begin = (source.metadata.get(key) for key in ("ticks_per_second", "begin_ns"))
    scale = 1e9 / frequency if isinstance(frequency, int) and 0 < frequency < 2**63 else None
    first, last = source.time_range() or (0, 0)
    first = begin if isinstance(begin, int) else first
    left: dict[int, tuple[int, int]] = {}
    good, bad, first_bad = 0, 0, 0
    with file_errors(path, "read"), open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if not (found := _LINE.fullmatch(line)):
                bad += bool(line.strip())
                first_bad = first_bad or number * bad
                continue
            good += 1
            ticks, leaving, coming = map(int, found.group(1, 2, 3))
            time = int(ticks * scale) if scale else ticks
            if coming in left:
                start, successor = left.pop(coming)
                if max(start, first) < time < TIME_LIMIT and start <= last:
                    start = max(start, first)
                    row = track_of[coming], start, time - start, None, None, successor or None
                    logged.add("switches", row)
            if leaving in track_of:
                left[leaving] = time, coming
    if bad and not good:
        raise FormatError(
            f"{path}: not a log of switches in plain UTF-8 text: line {first_bad} is not"
            " TIME FROM_TID TO_TID [NAME PID], and nor is any other"
        )
    return (first_bad, bad) if bad else None
