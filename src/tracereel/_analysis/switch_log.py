"""Adding a log of context switches, as easy_profiler's SystemTap script writes it, to a trace."""

import re
import warnings
from collections.abc import Iterator

import pyarrow as pa

from tracereel._columnar.database import query, stream_of
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._errors import DamageError, FormatError, TraceWarning
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import TimeRange, join_ranges
from tracereel._model.schemas import SCHEMAS, conform
from tracereel._model.source import Source
from tracereel._model.wrapper import SourceWrapper
from tracereel._util.files import file_errors

# The time, the thread that leaves and the one that comes; then perhaps that one's name and pid.
_LINE = re.compile(r"\s*(\d{1,19})\s+(\d{1,18})\s+(\d{1,18})(\s(.*\s)?\d++)?\s*+", re.ASCII)
_ALL_SWITCHES = "from old union all (from logged anti join old using (track, start_ns, dur_ns))"


class WithSwitchLog(SourceWrapper):
    """A trace with the log's switches beside those that it has. None is added twice."""

    def __init__(self, source: Source, path: str) -> None:
        super().__init__(source, ["switches"])
        self._logged = TraceBuilder(path)
        first_bad, bad = _read_log(path, source, self._logged)
        if bad:
            more = f", and so are {bad - 1:,} more" if bad > 1 else ""
            text = f"{path}: line {first_bad} is not TIME FROM_TID TO_TID [NAME PID]{more}"
            if source.is_strict:
                raise DamageError(f"{text}; without strict, the other lines are read")
            warnings.warn(f"{text}; the other lines are read", TraceWarning, stacklevel=2)
        if self._logged.row_count("switches"):
            self.metadata = source.metadata | {"switches": True}
        else:
            text = f"{path}: none of its switches is of the threads and the time of {source.name}"
            warnings.warn(text, TraceWarning, stacklevel=2)

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        old, logged = stream_of(self._source, table), stream_of(self._logged, table)
        return (conform(SCHEMAS[table], b) for b in query(_ALL_SWITCHES, old=old, logged=logged))

    def time_range(self) -> TimeRange | None:
        return join_ranges([self._source.time_range(), self._logged.time_range()])


def _read_log(path: str, source: Source, logged: TraceBuilder) -> tuple[int, int]:
    """Add the log's switches to `logged`. Returns the first bad line, and how many are bad."""
    threads = [t for t in source.table("tracks").to_pylist() if t["kind"] == "thread"]
    track_of = {thread["tid"]: thread["id"] for thread in reversed(threads)}
    metadata = source.checked_metadata
    frequency = metadata.ticks_per_second or 0
    ns_per_tick = 1e9 / frequency if frequency > 0 else None
    first, last = source.time_range() or (0, 0)
    first = first if metadata.begin_ns is None else metadata.begin_ns
    # For each thread that is off the CPU: since when, and the thread that took its turn.
    off_cpu: dict[int, tuple[int, int]] = {}
    good, bad, first_bad = 0, 0, 0
    with file_errors(path, "read"), open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if not (found := _LINE.fullmatch(line)):
                if line.strip():
                    bad += 1
                    first_bad = first_bad or number
                continue
            good += 1
            ticks, leaving, coming = map(int, found.group(1, 2, 3))
            time = int(ticks * ns_per_tick) if ns_per_tick else ticks
            if coming in off_cpu:
                start, successor = off_cpu.pop(coming)
                if max(start, first) < time < TIME_LIMIT and start <= last:
                    start = max(start, first)
                    row = track_of[coming], start, time - start, None, None, successor or None
                    logged.add("switches", row)
            if leaving in track_of:
                off_cpu[leaving] = time, coming
    if bad and not good:
        raise FormatError(
            f"{path}: not a log of switches in plain UTF-8 text: line {first_bad} is not"
            " TIME FROM_TID TO_TID [NAME PID], and nor is any other"
        )
    return first_bad, bad
