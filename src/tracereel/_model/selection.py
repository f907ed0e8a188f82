"""A trace cut down to a time range, to some tracks or to its longer zones."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa

from tracereel._errors import UsageError
from tracereel._model._clipping import Clipper
from tracereel._model.columns import NumpyArray, filter_rows, take, to_arrow, to_numpy, zone_columns
from tracereel._model.rows import TOTALS_TABLES, TimeRange, join_ranges
from tracereel._model.samples import cut_to_range
from tracereel._model.schemas import CONTEXT_TABLES, SCHEMAS, UNTIMED_TABLES, with_columns
from tracereel._model.source import (
    EARLIEST,
    LATEST,
    TIME_RANGE_TABLES,
    Source,
    UnreadZones,
    ZonePreview,
    time_range_of_batch,
    time_range_of_tables,
    times_of,
)
from tracereel._model.wrapper import SourceWrapper
from tracereel._util.units import parse_duration

Time = int | str | None
Threads = int | str | Iterable[int | str] | None


class NoSuchThreadError(UsageError):
    """No thread of a trace matches. Work on many traces skips that trace."""


def select(
    source: Source,
    since: Time = None,
    until: Time = None,
    thread: Threads = None,
    min_duration: Time = None,
) -> Source:
    """The part of a trace that a user's options choose, or the trace itself if there are none.

    `since` and `until` are as for `resolve_time`. `thread` takes names, patterns and tids.
    """
    if since is None and until is None and thread is None and min_duration is None:
        return source
    shortest_ns = min(LATEST, parse_duration(min_duration or 0))
    window, tracks = _resolve_window(source, since, until), _find_tracks(source, thread)
    return Selection(source, window, tracks, shortest_ns)


def resolve_time(time: int | str, whole: TimeRange) -> int:
    """A user's time on the trace's clock. It counts from the start, or if negative from the end."""
    if isinstance(time, str) and time.startswith("-"):
        return max(EARLIEST, whole[1] - parse_duration(time[1:]))
    return min(LATEST, whole[0] + parse_duration(time))


def _resolve_window(source: Source, since: Time, until: Time) -> TimeRange | None:
    if since is None and until is None:
        return None
    whole = source.time_range() or time_range_of_tables(source, CONTEXT_TABLES) or (0, 0)
    low = EARLIEST if since is None else resolve_time(since, whole)
    high = LATEST if until is None else resolve_time(until, whole)
    if low > high:
        raise UsageError(
            f"{source.name}: the range is empty: since ({since}) is later than until ({until}),"
            f" in a trace of {(whole[1] - whole[0]) / 1e9:.9g}s"
        )
    return low, high


def _find_tracks(source: Source, thread: Threads) -> list[int] | None:
    if thread is None:
        return None
    tracks = source.table("tracks").to_pylist()
    chosen = []
    for wanted in map(str, [thread] if isinstance(thread, int | str) else thread):
        found = [t["id"] for t in tracks if wanted in (t["name"], str(t["tid"]))]
        found = found or [t["id"] for t in tracks if fnmatchcase(t["name"] or "", wanted)]
        if not found:
            known = list(dict.fromkeys(repr(t["name"]) for t in tracks))
            names = ", ".join(known if len(known) <= 8 else [*known[:8], "..."])
            raise NoSuchThreadError(
                f"{source.name}: no thread matches {wanted!r}; it has {names or 'none'}"
            )
        chosen += found
    return chosen


class Selection(SourceWrapper):
    """The rows that touch a time range and are on some tracks. Zones and samples are cut to it."""

    def __init__(
        self,
        source: Source,
        window: TimeRange | None,
        tracks: list[int] | None,
        shortest_ns: int = 0,
    ) -> None:
        super().__init__(source, SCHEMAS.keys() - UNTIMED_TABLES)
        self._window, self._tracks, self._shortest_ns = window, tracks, shortest_ns

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table in TOTALS_TABLES:  # They cannot be cut, so a part has only the kept detail.
            return iter(())
        batches = self._source.batches(table, _overlap(self._window, window))
        if table == "requests" and self._tracks is not None:
            return self._select_requests(batches)
        if table == "samples" and self._window:
            return self._select_samples(batches, self._window)
        return self._select_zones(batches) if table == "zones" else self._select_rows(batches)

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        if self._window:  # `batches` can skip what lies outside it.
            return self.batches("zones")
        return self._select_zones(self._source.zone_times())

    def zone_preview(self) -> ZonePreview:
        """No batch is independent: a clipped zone's self time depends on all earlier ones."""
        low, high = self._window or (EARLIEST, LATEST)
        unread, others = self._source.zone_preview()
        selected: list[UnreadZones] = [
            ((max(start, low), min(end, high)), rows, functools.partial(self._read_alone, read))
            for (start, end), rows, read in unread
            if start < high and end >= low
        ]
        return ZonePreview(selected, self._zones_among(others))

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._source.event_schemas()

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        for name, batch in self._source.event_batches(names, self._window):
            # Only the time counts, since an event's fields may have any names.
            if len(kept := filter_rows(batch, self._is_selected(batch.select(["ts_ns"])))):
                yield name, kept

    def time_range(self) -> TimeRange | None:
        """Sampled blocks count only if there is nothing else: they may live through the run."""
        others = time_range_of_tables(self, {*TIME_RANGE_TABLES} - {"allocations"})
        batches = self.batches("allocations")
        if others:
            batches = (filter_rows(b, to_numpy(b["weight_bytes"].is_null())) for b in batches)
        return join_ranges([others, *map(time_range_of_batch, batches)])

    def has_switches(self) -> bool:
        return self._source.has_switches()  # They were recorded, even if none is selected.

    def verify(self) -> None:
        """Reading finds the damage within the selection, and the rest need not be scanned."""

    def _select_rows(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return filter(len, (filter_rows(batch, self._is_selected(batch)) for batch in batches))

    def _select_requests(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Those that began on the tracks, and those that the tracks did work for."""
        served = [np.unique(to_numpy(work["request"])) for work in self.batches("request_work")]
        ids = np.concatenate([np.zeros(0, np.int64), *served])
        for batch in batches:
            is_selected = self._is_selected(batch) | np.isin(to_numpy(batch["id"]), ids)
            if is_selected.any():
                yield filter_rows(batch, is_selected)

    def _select_samples(
        self, batches: Iterator[pa.RecordBatch], window: TimeRange
    ) -> Iterator[pa.RecordBatch]:
        on_tracks = (filter_rows(batch, self._is_on_tracks(batch)) for batch in batches)
        return filter(len, (cut_to_range(batch, window) for batch in on_tracks))

    def _select_zones(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if self._shortest_ns:
            batches = map(self._long_zones, batches)
        batches = self._select_rows(batches)
        return _clip(batches, self._window) if self._window else batches

    def _long_zones(self, zones: pa.RecordBatch) -> pa.RecordBatch:
        # A parent is no shorter than its children, so none is left without one.
        return take(zones, np.flatnonzero(to_numpy(zones["dur_ns"]) >= self._shortest_ns))

    def _is_selected(self, batch: pa.RecordBatch) -> NumpyArray:
        is_selected = self._is_on_tracks(batch)
        if self._window:
            low, high = self._window
            start, end = times_of(batch)
            is_selected &= (start < high) & ((end > low) | (start >= low))
        return is_selected

    def _is_on_tracks(self, batch: pa.RecordBatch) -> NumpyArray:
        if self._tracks is None or "track" not in batch.schema.names:
            return np.ones(len(batch), np.bool_)
        # A row without a track concerns them all.
        return np.isin(to_numpy(batch.column("track"), -1), [-1, *self._tracks])

    def _read_alone(self, read: Callable[[], pa.RecordBatch]) -> pa.RecordBatch:
        batch = read()
        return next(self._zones_among([batch]), batch.slice(0, 0))

    def _zones_among(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """What this selection, of whichever subclass, would give if there were no other zones."""
        twin = copy.copy(self)
        twin._source = _GivenZones(batches)
        return twin.batches("zones")


def start_of_part(source: Source) -> int:
    """Where the time range begins that it was cut to. Rows that began earlier may reach into it."""
    start_ns = EARLIEST
    while isinstance(source, SourceWrapper):
        if isinstance(source, Selection) and source._window:
            start_ns = max(start_ns, source._window[0])
        source = source._source
    return start_ns


class _GivenZones(Source):
    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        super().__init__("")
        self._batches = batches

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        return iter(self._batches)


def _overlap(one: TimeRange | None, other: TimeRange | None) -> TimeRange | None:
    if one is None or other is None:
        return one or other
    return max(one[0], other[0]), min(one[1], other[1])


def _clip(batches: Iterator[pa.RecordBatch], window: TimeRange) -> Iterator[pa.RecordBatch]:
    """Cut the zones that cross an edge of the window, and correct their self times."""
    clipper = Clipper(*window)
    for batch in batches:
        old = zone_columns(batch)
        times = {name: getattr(old, name).copy() for name in ("start_ns", "dur_ns", "self_ns")}
        clipper.clip(old._replace(**times))
        yield with_columns(batch, **{name: to_arrow(values) for name, values in times.items()})
