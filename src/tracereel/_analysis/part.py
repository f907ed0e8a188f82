"""The part of a trace that a report is about, which may be its slowest call or frame."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.names import named, no_such, site_names, zone_names
from tracereel._errors import UsageError
from tracereel._model.columns import take, to_arrow, to_numpy, zone_columns
from tracereel._model.rows import TimeRange
from tracereel._model.schemas import with_columns
from tracereel._model.selection import Selection, Threads, Time, select
from tracereel._model.source import Source


class Slowest(NamedTuple):
    name: str
    start_ns: int
    dur_ns: int
    track: int | None = None  # A frame has none.
    depth: int = 0

    @property
    def window(self) -> TimeRange:
        # A window excludes its end, so one of no length would hold nothing.
        return self.start_ns, self.start_ns + max(1, self.dur_ns)


def part_of(
    source: Source,
    since: Time = None,
    until: Time = None,
    thread: Threads = None,
    slowest: str | None = None,
    during: str | None = None,
    min_duration: Time = None,
    on_found: Callable[[Slowest], object] = lambda found: None,
) -> Source:
    """`select`, and then the `slowest` zone of a name alone, or all that ran `during` it."""
    if slowest is not None and during is not None:
        raise UsageError("slowest and during are different parts; choose one")
    part = select(source, since, until, thread, min_duration)
    if slowest is not None:
        found = _find(part, slowest)
    elif during is not None:
        found = _find(select(source, since, until), during)
    else:
        return part
    on_found(found)
    if slowest is None or found.track is None:
        return Selection(part, found.window, None)
    return _OneZone(part, found.track, found)


def _find(source: Source, wanted: str) -> Slowest:
    for candidates in (_long_zones, _long_frames):
        if found := max(candidates(source, wanted), key=_rank, default=None):
            return found
    sites = site_names([source])
    if zone_names([source], wanted) & set(sites):
        raise UsageError(f"{source.name}: no zone in this part of it is named {wanted!r}")
    frames = (name for batch in source.batches("frames") for name in _distinct(batch["name"]))
    raise no_such(source, "zone or frame", wanted, [*frames, *sites])


def _rank(found: Slowest) -> tuple[int, int, int]:
    """Of equals, the first and outermost."""
    return found.dur_ns, -found.start_ns, -found.depth


def _long_zones(source: Source, wanted: str) -> Iterator[Slowest]:
    """The longest of each batch."""
    names, sites = zone_names([source], wanted), source.zone_sites()["name"].to_pylist()
    is_wanted = np.array([name in names for name in sites], np.bool_)
    for batch in source.zone_times():
        zones, own = zone_columns(batch), batch["name"]
        rows = np.flatnonzero(is_wanted[zones.site] | _is_named(own, wanted))
        if len(rows):
            rows = rows[zones.dur_ns[rows] == zones.dur_ns[rows].max()]
            row = rows[np.lexsort((zones.depth[rows], zones.start_ns[rows]))[0]]
            numbers = (zones.start_ns, zones.dur_ns, zones.track, zones.depth)
            name = own[row].as_py() or sites[zones.site[row]]
            yield Slowest(name, *(int(column[row]) for column in numbers))


def _long_frames(source: Source, wanted: str) -> Iterator[Slowest]:
    for batch in map(pa.RecordBatch.drop_null, source.batches("frames")):
        if len(rows := np.flatnonzero(_is_named(batch["name"], wanted))):
            row = rows[np.argmax(to_numpy(batch["dur_ns"])[rows])]
            yield Slowest(*(batch[name][row].as_py() for name in ("name", "start_ns", "dur_ns")))


def _distinct(names: pa.Array) -> list[str]:
    return [] if names.null_count == len(names) else list(names.drop_null().unique().to_pylist())


def _is_named(names: pa.Array, wanted: str) -> np.ndarray:
    if not (found := named(wanted, _distinct(names))):
        return np.zeros(len(names), np.bool_)
    import pyarrow.compute as pc

    return to_numpy(pc.is_in(names, pa.array(found, names.type)))


class _OneZone(Selection):
    """A zone, as the root of those inside it, and its track's other rows of that time."""

    def __init__(self, source: Source, track: int, root: Slowest) -> None:
        super().__init__(source, root.window, [track])
        self._track, self._root = track, root

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table != "zones":
            return super().read(table, window)
        return filter(len, map(self._inside, self._source.batches(table, self._root.window)))

    def _inside(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        zones, root = zone_columns(batch), self._root
        is_within = (zones.start_ns >= root.start_ns) & (
            zones.start_ns + zones.dur_ns <= root.start_ns + root.dur_ns
        )
        is_root = (zones.depth == root.depth) & (zones.dur_ns == root.dur_ns)
        rows = np.flatnonzero(
            (zones.track == self._track) & is_within & (is_root | (zones.depth > root.depth))
        )
        depths = zones.depth[rows] - np.int32(root.depth)
        return with_columns(take(batch, rows), depth=to_arrow(depths))
