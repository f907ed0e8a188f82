"""Decoding chunks of samples, which `sample_encoding.py` makes."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import slices_within
from tracereel._model.checks import Malformed
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.limits import is_valid_range
from tracereel._model.schemas import SCHEMAS
from tracereel._model.values import array_of
from tracereel.formats._reel import _zone_codec
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.layout import CONTINUES, Chunk
from tracereel.formats._reel.sample_encoding import (
    MOST_DEPTH,
    MOST_FRAMES,
    MOST_ROWS,
    REASONS,
    TIME_UNIT_NS,
    Section,
)

_BATCH_FRAMES = 1 << 20
_HEADER_WORDS = 6
_LONGEST_INTERVAL_NS = 1 << 42
_ROW_SECTIONS = [*(s for s in Section if Section.HEADER < s < Section.DROPPED), Section.TIMED]
_Columns = dict[str, NumpyArray]


def read_samples(
    file: ChunkFile,
    chunks: list[Chunk],
    wanted: list[Chunk],
    site_count: int,
    on_damage: Callable[[Chunk, Malformed], None],
) -> Iterator[pa.RecordBatch]:
    """The rows of the `wanted` chunks. Earlier ones of their series are read for their stacks."""
    is_wanted = set(wanted).__contains__
    for members in _split_into_series(chunks):
        while members and not is_wanted(members[-1]):
            members.pop()
        series, pending = _Series(site_count), []
        for chunk in members:
            try:
                columns = series.add(chunk, file.payload(chunk))
            except Malformed as error:
                series.is_broken = True
                on_damage(chunk, error)
                continue
            if is_wanted(chunk):
                pending.append(columns)
            if sum(len(columns["track"]) for columns in pending) >= MOST_ROWS:
                yield from series.batches(pending)
                pending = []
        if pending:
            yield from series.batches(pending)


def _split_into_series(chunks: list[Chunk]) -> list[list[Chunk]]:
    found: list[list[Chunk]] = []
    for chunk in chunks:
        if not found or not chunk.flags & CONTINUES:
            found.append([])
        found[-1].append(chunk)
    return found


class _Series:
    def __init__(self, site_count: int) -> None:
        self.is_broken = False
        self._site_count = site_count
        self._id: int | None = None
        self._chunks = 0
        #: A place is its site and its line in one number. All stacks, innermost first, end to end.
        self._places: list[int] = []
        self._ends = [0]
        self._last_stack: list[int] = []
        self._callees: dict[int, list[int]] = defaultdict(list)

    def add(self, chunk: Chunk, payload: bytes) -> _Columns:
        sections = _zone_codec.split_sections(payload)
        header = sections.get(Section.HEADER, b"")[: 8 * _HEADER_WORDS]
        if len(header) < 8 * _HEADER_WORDS or not 0 < chunk.rows <= MOST_ROWS:
            raise Malformed("it has no header, or claims more samples than a chunk may hold")
        id_, position, interval_ns, *sizes = np.frombuffer(header, "<u8").tolist()
        self._id = id_ if self._id is None else self._id
        if self.is_broken or id_ != self._id or position != self._chunks:
            raise Malformed("its stacks were in a chunk that is lost")
        if not is_valid_range((chunk.start_ns, chunk.end_ns)) or interval_ns > _LONGEST_INTERVAL_NS:
            raise Malformed("its times are out of range")
        self._chunks += 1
        known = len(self._ends) - 1
        self._add_stacks(sections, *sizes)
        values = {section: _numbers(sections, section, chunk.rows) for section in _ROW_SECTIONS}
        is_new = values[Section.STACK] == 0
        defined = known + np.cumsum(is_new)
        stacks = np.where(is_new, defined, values[Section.STACK]) - 1
        if defined[-1] != len(self._ends) - 1 or (stacks >= defined).any():
            raise Malformed("it refers to a stack that is not defined")
        return self._columns(chunk, values, interval_ns) | {"stack": stacks}

    def batches(self, pieces: list[_Columns]) -> Iterator[pa.RecordBatch]:
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        places, ends = np.array(self._places, np.int64), np.array(self._ends, np.int32)
        sites, lines = (
            pa.ListArray.from_arrays(to_arrow(ends), to_arrow(half.astype(np.int32)))
            for half in (places >> 32, places)
        )
        for rows in slices_within(np.diff(ends)[columns["stack"]] + 16, _BATCH_FRAMES):
            yield _batch({name: column[rows] for name, column in columns.items()}, sites, lines)

    def _add_stacks(
        self, sections: dict[int, memoryview], stacks: int, choice_count: int, new_count: int
    ) -> None:
        if stacks > MOST_ROWS or max(choice_count, new_count) > MOST_FRAMES:
            raise Malformed("it claims more stacks than a chunk may hold")
        dropped, added = (_numbers(sections, s, stacks) for s in (Section.DROPPED, Section.ADDED))
        choices = _numbers(sections, Section.CHOICE, choice_count)
        sites, lines = (
            _numbers(sections, s, new_count) for s in (Section.NEW_SITE, Section.NEW_LINE)
        )
        depths = len(self._last_stack) + np.cumsum(added - dropped)
        if added.sum() != choice_count or np.count_nonzero(choices == 0) != new_count:
            raise Malformed("its stacks do not add up")
        if (depths < added).any() or (depths > MOST_DEPTH).any():
            raise Malformed("a stack is too deep, or drops frames that it lacks")
        if len(self._places) + len(self._ends) + depths.sum() > MOST_FRAMES + MOST_ROWS:
            raise Malformed("its series has more frames than one may have")
        if (sites >= self._site_count).any() or (lines >= 2**31).any():
            raise Malformed("it refers to a site that is not defined")
        new_places, choices_left = iter((sites << 32 | lines).tolist()), iter(choices.tolist())
        stack = self._last_stack
        for kept, count in zip((depths - added).tolist(), added.tolist(), strict=True):
            del stack[kept:]
            for _ in range(count):
                callees, choice = self._callees[stack[-1] if stack else -1], next(choices_left)
                if not choice:
                    callees.append(next(new_places))
                elif choice > len(callees):
                    raise Malformed("it refers to a call that is not defined")
                stack.append(callees[choice - 1])
            self._places += reversed(stack)
            self._ends.append(len(self._places))

    def _columns(
        self, chunk: Chunk, values: dict[Section, NumpyArray], interval_ns: int
    ) -> _Columns:
        tracks = _sums(values[Section.TRACK_CHANGE])
        starts = _sums(values[Section.TIME_CHANGE])
        ends, counts = starts + values[Section.LENGTH], values[Section.MORE_SAMPLES] + 1
        intervals = counts + values[Section.MORE_INTERVALS]
        if starts.min() < 0 or int(ends.max()) * TIME_UNIT_NS > chunk.end_ns - chunk.start_ns:
            raise Malformed("a sample lies outside its stated times")
        numbers = [tracks, values[Section.HOLDER_TRACK], values[Section.HOLDER_LINE]]
        if any(column.min() < 0 or column.max() >= 2**31 for column in numbers):
            raise Malformed("a track or a line is out of range")
        if int(intervals.max()) * interval_ns >= 2**62:
            raise Malformed("a weight is out of range")
        if values[Section.HOLDER_SITE].max() > self._site_count:
            raise Malformed("it refers to a site that is not defined")
        return {
            "track": tracks,
            "ts_ns": chunk.start_ns + starts * TIME_UNIT_NS,
            "last_ns": chunk.start_ns + ends * TIME_UNIT_NS,
            "count": counts,
            "weight_ns": intervals * interval_ns,
            "reason": np.minimum(values[Section.REASON], len(REASONS) - 1),
            "lock": values[Section.LOCK],
            "holder_track": values[Section.HOLDER_TRACK] - 1,
            "holder_site": values[Section.HOLDER_SITE] - 1,
            "holder_line": values[Section.HOLDER_LINE],
            "timed": values[Section.TIMED] > 0,
        }


def _batch(columns: _Columns, sites: pa.Array, lines: pa.Array) -> pa.RecordBatch:
    stacks, reasons = to_arrow(columns["stack"]), columns["reason"]
    has_site = columns["holder_site"] >= 0
    arrays = {
        **{name: to_arrow(columns[name]) for name in ("ts_ns", "last_ns", "count", "weight_ns")},
        "track": to_arrow(columns["track"].astype(np.int32)),
        "stack": sites.take(stacks),
        "lines": lines.take(stacks),
        "waiting": to_arrow(reasons > 0),
        "reason": array_of(REASONS, pa.string()).take(to_arrow(reasons, reasons > 0)),
        "lock": to_arrow(columns["lock"], columns["lock"] > 0),
        "holder_track": to_arrow(
            columns["holder_track"].astype(np.int32), columns["holder_track"] >= 0
        ),
        "holder_site": to_arrow(columns["holder_site"].astype(np.int32), has_site),
        "holder_line": to_arrow(columns["holder_line"].astype(np.int32), has_site),
        "timed": to_arrow(columns["timed"], reasons == REASONS.index("lock")),
    }
    schema = SCHEMAS["samples"]
    return pa.RecordBatch.from_arrays([arrays[name] for name in schema.names], schema=schema)


def _numbers(sections: dict[int, memoryview], section: Section, count: int) -> NumpyArray:
    """Each is below 2^40, so that no sum of a chunk's numbers can overflow."""
    planes = np.frombuffer(sections.get(section, b""), np.uint8)
    width, rest = divmod(len(planes), count) if count else (0, len(planes))
    if rest or width > 5:
        raise Malformed(f"its section {section.value} has the wrong size")
    numbers = np.zeros((count, 8), np.uint8)
    numbers[:, :width] = planes.reshape(width, count).T
    return numbers.view("<i8").ravel()


def _sums(changes: NumpyArray) -> NumpyArray:
    return np.cumsum(changes >> 1 ^ -(changes & 1))
