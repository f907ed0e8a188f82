"""A trace cut down to a time range, to some tracks or to its longer zones."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from tracereel._errors import UsageError
from tracereel._model._clipping import Clipper
from tracereel._model.columns import take, to_arrow, to_numpy, zone_columns
from tracereel._model.rows import TimeRange
from tracereel._model.schemas import UNTIMED_TABLES, with_columns
from tracereel._model.source import EARLIEST, LATEST, Source, times_of
from tracereel._util.units import parse_duration

Time = int | str | None
Threads = int | str | Iterable[int | str] | None


class NoSuchThreadError(UsageError):
    """Among many traces, it is a reason to pass over one."""


def select(
    source: Source,
    since: Time = None,
    until: Time = None,
    thread: Threads = None,
    min_duration: Time = None,
) -> Source:
    """`since` and `until` are each a `moment`. `thread` takes names, patterns and tids."""
    if since is None and until is None and thread is None and min_duration is None:
        return source
    shortest_ns = min(LATEST, parse_duration(min_duration or 0))
    return Selection(source, _window(source, since, until), _tracks(source, thread), shortest_ns)


def resolve_time(time: int | str, span: TimeRange) -> int:
    """A time counts from the start or, with a minus, back from the end."""
    if isinstance(time, str) and time.startswith("-"):
        return max(EARLIEST, span[1] - parse_duration(time[1:]))
    return min(LATEST, span[0] + parse_duration(time))


def _window(source: Source, since: Time, until: Time) -> TimeRange | None:
    if since is None and until is None:
        return None
    span = source.time_range() or (0, 0)
    low = EARLIEST if since is None else resolve_time(since, span)
    high = LATEST if until is None else resolve_time(until, span)
    if low > high:
        raise UsageError(
            f"{source.name}: the range is empty: since ({since}) is later than until ({until}),"
            f" in a trace of {(span[1] - span[0]) / 1e9:.9g}s"
        )
    return low, high


def _tracks(source: Source, thread: Threads) -> list[int] | None:
    if thread is None:
        return None
    tracks = source.table("tracks").to_pylist()
    chosen = []
    for wanted in map(str, [thread] if isinstance(thread, int | str) else thread):
        found = [t["id"] for t in tracks if wanted in (t["name"], str(t["tid"]))]
        found = found or [t["id"] for t in tracks if fnmatchcase(t["name"] or "", wanted)]
        if not found:
            known = list(dict.fromkeys(repr(t["name"]) for t in tracks))
            names = ", ".join(known[:8]) + ", ..." * (len(known) > 8)
            raise NoSuchThreadError(
                f"{source.name}: no thread matches {wanted!r}; it has {names or 'none'}"
            )
        chosen += found
    return chosen


class Selection(Source):
    def __init__(
        self,
        source: Source,
        window: TimeRange | None,
        tracks: list[int] | None,
        shortest_ns: int = 0,
    ) -> None:
        super().__init__(source.name)
        self.format, self.version, self.metadata = source.format, source.version, source.metadata
        self._source, self._window, self._tracks = source, window, tracks
        self._shortest_ns = shortest_ns

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        return self._selected(table, self._source.batches(table, self._window))

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        if self._window:
            return self.batches("zones")
        return self._selected("zones", self._source.zone_times())

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._source.event_schemas()

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        for name, batch in self._source.event_batches(names, self._window):
            if len(kept := self._keep(batch, batch.select(["ts_ns"]))):
                yield name, kept

    def has_switches(self) -> bool:
        return self._source.has_switches()

    def _selected(self, table: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if table in UNTIMED_TABLES:
            return batches
        if table == "zones" and self._shortest_ns:
            batches = map(self._long_zones, batches)
        batches = filter(len, (self._keep(batch, batch) for batch in batches))
        return _clip(batches, self._window) if table == "zones" and self._window else batches

    def _long_zones(self, zones: pa.RecordBatch) -> pa.RecordBatch:
        """A parent is no shorter than its children, so none is left without one."""
        return take(zones, np.flatnonzero(to_numpy(zones["dur_ns"]) >= self._shortest_ns))

    def _keep(self, rows: pa.RecordBatch, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows for which `batch` has a time and a track that are selected."""
        keep = np.ones(len(batch), np.bool_)
        if self._window:
            low, high = self._window
            start, end = times_of(batch)
            keep &= (start < high) & ((end > low) | (start >= low))
        if self._tracks is not None and "track" in batch.schema.names:
            # A row without a track concerns them all.
            keep &= np.isin(to_numpy(batch.column("track"), -1), [-1, *self._tracks])
        return rows if keep.all() else rows.filter(to_arrow(keep))


def _clip(batches: Iterator[pa.RecordBatch], window: TimeRange) -> Iterator[pa.RecordBatch]:
    """A zone that crosses an edge of the window keeps the part inside it."""
    clipper = Clipper(*window)
    for batch in batches:
        old = zone_columns(batch)
        times = {name: getattr(old, name).copy() for name in ("start_ns", "dur_ns", "self_ns")}
        clipper.clip(old._replace(**times))
        yield with_columns(batch, **{name: to_arrow(values) for name, values in times.items()})
