"""The part of a trace that a report is about, which may be its slowest call or frame."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pyarrow as pa

from tracereel._analysis.names import names_matching, no_such, site_names, zone_names
from tracereel._analysis.part_options import OwnCodeOptions, Part
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray, take, to_arrow, to_numpy, zone_columns
from tracereel._model.rows import ESTIMATED, TimeRange
from tracereel._model.schemas import with_columns
from tracereel._model.selection import Selection, resolve_time, select
from tracereel._model.source import Source
from tracereel._model.values import array_of
from tracereel._util.text import pattern_texts

if TYPE_CHECKING:
    from tracereel._analysis.own_code.view import OwnCode


class Slowest(NamedTuple):
    """The zone, frame or request that `slowest` or `during` found."""

    name: str
    start_ns: int
    dur_ns: int
    track: int | None = None  # A frame has none.
    depth: int = 0
    #: The `id` of a request.
    request: int | None = None
    #: That of a zone.
    site: int = -1

    @property
    def window(self) -> TimeRange:
        # A window excludes its end, so one of no length would hold nothing.
        return self.start_ns, self.start_ns + max(1, self.dur_ns)


#: It is told of a trace, of the part that has been chosen from it, and of what that found.
PartListener = Callable[[Source, Part, Slowest | None], object]


def part_of(source: Source, part: Part, listener: PartListener | None = None) -> Source:
    """`select`, and then the `slowest` zone of a name alone, or all that ran `during` it."""
    since, until = part.get("since"), part.get("until")
    slowest, during = part.get("slowest"), part.get("during")
    if slowest is not None and during is not None:
        raise UsageError("slowest and during are different parts; choose one")
    if part.get("mine") or part.get("include") or part.get("exclude"):
        source = own_code_of(source, part)
    selected = select(source, since, until, part.get("thread"), part.get("min_duration"))
    found = None
    if slowest is not None:
        found = _find_slowest(selected, slowest)
    elif during is not None:
        found = _find_slowest(select(source, since, until), during)
    if listener:
        listener(source, part, found)
    if found is None:
        return selected
    if slowest is not None and found.request is not None:
        from tracereel._analysis.one_request import OneRequest

        return OneRequest(selected, found.request, found.window)
    if slowest is None or found.track is None:
        return Selection(selected, found.window, None)
    return _OneZone(selected, found.track, found)


def own_code_of(source: Source, part: Part) -> "OwnCode":
    from tracereel._analysis.own_code.view import OwnCode

    return OwnCode(source, pattern_texts(part.get("include")), pattern_texts(part.get("exclude")))


def part_in(options: Mapping[str, object]) -> Part:
    """Those of a method's keywords that choose a part, in the order of their declaration."""
    given = {name: options[name] for name in Part.__annotations__ if options.get(name) is not None}
    if isinstance(threads := given.get("thread"), Iterable) and not isinstance(threads, str):
        given["thread"] = list(threads)  # It is read for each trace, and may be sent to a worker.
    for name in OwnCodeOptions.__annotations__:
        if patterns := pattern_texts(given.pop(name, None)):  # type: ignore[arg-type]
            given[name] = patterns
    if not given.get("mine"):
        given.pop("mine", None)
    return cast(Part, given)


def in_words(part: Part) -> str:
    """Such as "since 1s; thread main, worker"."""
    clauses = []
    for name, value in part.items():
        text = ", ".join(map(str, value)) if isinstance(value, list) else value
        clauses.append("own code" if name == "mine" else f"{name} {text}")
    return "; ".join(clauses)


def check_times(part: Part) -> None:
    """Refuse a time that makes sense in no trace, before any is opened."""
    for time in (part.get("since"), part.get("until"), part.get("min_duration")):
        resolve_time(time or 0, (0, 0))


def _find_slowest(source: Source, wanted: str) -> Slowest:
    for candidates in (_long_zones, _long_frames, _long_requests):
        if found := max(candidates(source, wanted), key=_rank, default=None):
            return found
    sites = site_names([source])
    if zone_names([source], wanted) & set(sites):
        muted = (site["name"] for site in source.zone_sites().to_pylist() if site["muted"])
        if zone_names([source], wanted).intersection(muted):
            raise UsageError(
                f"{source.name}: {wanted!r} was muted, and this part has no recorded call of it;"
                " choose its caller, or record without --budget"
            )
        raise UsageError(f"{source.name}: no zone in this part of it is named {wanted!r}")
    batches = (batch for table in ("frames", "requests") for batch in source.batches(table))
    others = (name for batch in batches for name in _distinct(batch["name"]))
    what = "zone, frame or request" if source.row_count("requests") else "zone or frame"
    raise no_such(source, what, wanted, [*others, *sites])


def _rank(found: Slowest) -> tuple[int, int, int]:
    """The longest wins, and of equals the first and outermost."""
    return found.dur_ns, -found.start_ns, -found.depth


def _long_zones(source: Source, wanted: str) -> Iterator[Slowest]:
    """The longest zone of that name in each batch."""
    names, sites = zone_names([source], wanted), source.zone_sites()["name"].to_pylist()
    is_wanted = np.array([name in names for name in sites], np.bool_)
    for batch in source.zone_times():
        zones = zone_columns(batch)
        rows = np.flatnonzero(is_wanted[zones.site] | _is_named(batch["name"], wanted))
        rows = rows[zones.finished[rows] != ESTIMATED]
        if len(rows):
            rows = rows[zones.dur_ns[rows] == zones.dur_ns[rows].max()]
            row = rows[np.lexsort((zones.depth[rows], zones.start_ns[rows]))[0]]
            numbers = (zones.start_ns, zones.dur_ns, zones.track, zones.depth)
            name = batch["name"][row].as_py() or sites[zones.site[row]]
            start_ns, dur_ns, track, depth = (int(column[row]) for column in numbers)
            yield Slowest(name, start_ns, dur_ns, track, depth, site=int(zones.site[row]))


def _long_frames(source: Source, wanted: str) -> Iterator[Slowest]:
    for batch in map(pa.RecordBatch.drop_null, source.batches("frames")):
        if len(rows := np.flatnonzero(_is_named(batch["name"], wanted))):
            row = rows[np.argmax(to_numpy(batch["dur_ns"])[rows])]
            yield Slowest(*(batch[name][row].as_py() for name in ("name", "start_ns", "dur_ns")))


def _long_requests(source: Source, wanted: str) -> Iterator[Slowest]:
    """A request is named by its method, and its route or its path."""
    for batch in source.batches("requests"):
        is_wanted = _is_named(batch["name"], wanted) | _is_named(batch["text"], wanted)
        if len(rows := np.flatnonzero(is_wanted)):
            [row] = batch.slice(rows[np.argmax(to_numpy(batch["dur_ns"])[rows])], 1).to_pylist()
            times = row["start_ns"], row["dur_ns"]
            yield Slowest(row["text"] or row["name"], *times, row["track"], request=row["id"])


def _distinct(names: pa.Array) -> list[str]:
    return [] if names.null_count == len(names) else list(names.drop_null().unique().to_pylist())


def _is_named(names: pa.Array, wanted: str) -> NumpyArray:
    if not (found := names_matching(wanted, _distinct(names))):
        return np.zeros(len(names), np.bool_)
    import pyarrow.compute as pc

    return to_numpy(pc.is_in(names, array_of(found, names.type)))


class _OneZone(Selection):
    """A zone, as the root of its zones and samples, and its track's other rows of that time."""

    def __init__(self, source: Source, track: int, root: Slowest) -> None:
        super().__init__(source, root.window, [track])
        self._track, self._root = track, root

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "samples":
            from tracereel._analysis.rooting import CallRoot

            root = CallRoot(self._source, self._root.site)
            return filter(len, map(root.apply, super().read_changed(table, window)))
        if table != "zones":
            return super().read_changed(table, window)
        return filter(len, map(self._inside, self._source.batches(table, self._root.window)))

    def _inside(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        zones, root = zone_columns(batch), self._root
        ends_in_time = zones.start_ns + zones.dur_ns <= root.start_ns + root.dur_ns
        is_within = (zones.track == self._track) & (zones.start_ns >= root.start_ns) & ends_in_time
        is_root = (zones.depth == root.depth) & (zones.dur_ns == root.dur_ns)
        rows = np.flatnonzero(is_within & (is_root | (zones.depth > root.depth)))
        depths = zones.depth[rows] - np.int32(root.depth)
        return with_columns(take(batch, rows), depth=to_arrow(depths))
