"""Samples as profiles of threads, which viewers show, and as notes, which tracereel reads back.

A profile has only moments and stacks. So a wait is a frame on top of its stack, and the note beside
each chunk of a profile has the exact rows. A note defines the stacks that no earlier one has.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import rebatch, split_by
from tracereel._errors import FormatError
from tracereel._model.columns import NumpyArray, appended, filter_rows, to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.samples import is_at_a_switch, stacks_of
from tracereel._model.schemas import SCHEMAS, batch_from_columns, with_columns
from tracereel._model.source import Source, times_of
from tracereel._model.validation import valid_rows
from tracereel._model.values import array_of
from tracereel._util.ids import Interner
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats._shared.sample_moments import single_samples
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.importer import EventImporter

_BATCH_BYTES = 8 << 20
_SAMPLES_PER_CHUNK = 5000
_STACK_COLUMNS = ("stack", "lines")

_StackKey = tuple[bytes, bytes | None, str | None]


class Frame(NamedTuple):
    name: str
    file: str = ""
    #: Its function's first line, and the one that was running. Either is 0 if unknown.
    first_line: int = 0
    line: int = 0


class ProfileChunk(NamedTuple):
    """Some samples of one track, by time."""

    track: int
    #: Its distinct stacks, each outermost first, by a number that is the same in all chunks.
    stacks: dict[int, tuple[Frame, ...]]
    #: By sample: the position of its stack in `stacks`, and its moment.
    stack_indices: NumpyArray
    ts_ns: NumpyArray
    note: Row


def profile_chunks(source: Source, omissions: Omissions) -> Iterator[ProfileChunk]:
    chunks = None
    for batch in rebatch(source.batches("samples"), _BATCH_BYTES):
        chunks = chunks or _Chunks(source)
        tracks, times = to_numpy(batch["track"], -1), to_numpy(batch["ts_ns"], 0)
        is_placed = (tracks >= 0) & (tracks < len(chunks.tracks))
        is_placed &= to_numpy(batch["ts_ns"].is_valid())
        omissions.left_out("samples without a thread or a time", np.sum(~is_placed))
        is_switch = is_at_a_switch(batch)
        omissions.left_out("samples at context switches", np.sum(is_placed & is_switch))
        order = np.lexsort((times, tracks))
        batch = batch.take(to_arrow(order[(is_placed & ~is_switch)[order]]))
        for track, of_track in split_by(batch, "track"):
            for samples in single_samples(of_track, _SAMPLES_PER_CHUNK):
                yield chunks.make(track, *samples)


class _Chunks:
    def __init__(self, source: Source) -> None:
        self.tracks: list[Row] = source.table("tracks").to_pylist()
        self._sites: list[Row] = source.table("sites").to_pylist()
        self._frame = functools.cache(self._make_frame)
        #: A stack is known by its sites, its lines if it has any, and the reason for waiting.
        self._numbers = Interner[_StackKey](on_new=self._add_stack)
        self._stacks: list[tuple[Frame, ...]] = []
        self._new_stacks: dict[int, tuple[list[int], list[int] | None]] = {}

    def make(
        self, track: int, batch: pa.RecordBatch, rows: NumpyArray, ts_ns: NumpyArray
    ) -> ProfileChunk:
        numbers = [self._numbers[key] for key in self._keys(batch)]
        others = (name for name in batch.column_names if name not in _STACK_COLUMNS)
        columns = {name: batch[name].to_pylist() for name in others if _has_values(batch[name])}
        new_stacks, self._new_stacks = self._new_stacks, {}
        sites = {*columns.get("holder_site", ())}.union(*(new for new, _ in new_stacks.values()))
        note = {
            "tracks": _rows_of(self.tracks, {track, *columns.get("holder_track", ())}),
            "sites": _rows_of(self._sites, sites),
            "stacks": new_stacks,
            "stack_numbers": numbers,
            "rows": columns,
        }
        distinct, indices = np.unique(numbers, return_inverse=True)
        stacks = {number: self._stacks[number] for number in distinct.tolist()}
        return ProfileChunk(track, stacks, indices[rows], ts_ns, note)

    def _keys(self, batch: pa.RecordBatch) -> Iterator[_StackKey]:
        stacks = stacks_of(batch).among(len(self._sites))
        sites, lines = stacks.sites.tobytes(), stacks.lines.tobytes()
        edges = itertools.pairwise((4 * stacks.offsets).tolist())
        states = zip(
            batch["lines"].is_valid().to_pylist(), batch["reason"].to_pylist(), strict=True
        )
        for (start, stop), (has_lines, reason) in zip(edges, states, strict=True):
            yield sites[start:stop], lines[start:stop] if has_lines else None, reason

    def _add_stack(self, key: _StackKey, number: int) -> None:
        sites, reason = np.frombuffer(key[0], np.int32).tolist(), key[2]
        lines = None if key[1] is None else np.frombuffer(key[1], np.int32).tolist()
        self._new_stacks[number] = sites, lines
        frames = list(map(self._frame, sites, lines or itertools.repeat(0)))[::-1]
        if reason:
            frames.append(Frame(f"(waiting: {reason})"))
        self._stacks.append(tuple(frames) or (Frame("(no frame)"),))

    def _make_frame(self, number: int, line: int) -> Frame:
        site = self._sites[number]
        first_line = site["line"] or 0
        return Frame(site["name"] or "", site["file"] or "", first_line, line or first_line)


def _has_values(column: pa.Array) -> bool:
    return bool(column.null_count < len(column))


def _rows_of(table: list[Row], ids: set[int | None]) -> list[Row]:
    known = sorted(id_ for id_ in ids if id_ is not None and 0 <= id_ < len(table))
    return [{k: v for k, v in table[id_].items() if v is not None} for id_ in known]


class NoteReader:
    """Adds the samples of notes to a trace. `site_of` finds a stored row of `sites` there."""

    def __init__(self, trace: EventImporter, site_of: Callable[[Row], int]) -> None:
        self._trace, self._site_of = trace, site_of
        #: By its number, as a text: a stack's sites and lines.
        self._stacks: dict[str, tuple[list[int | None], Any]] = {}

    def add(self, note: Any) -> None:
        trace = self._trace
        tracks = self._new_ids(note, "tracks", trace.roundtrip_track)
        sites = self._new_ids(note, "sites", self._site_of)
        try:
            stored = self._rows(note, sites)
        except (LookupError, TypeError, ValueError, OverflowError, pa.ArrowException) as error:
            raise FormatError(f"{trace.name}: the samples in its notes are malformed") from error
        is_whole = to_numpy(stored["ts_ns"].is_valid()) & to_numpy(stored["stack"].is_valid())
        if not is_whole.all():
            trace.report_damage([{"reason": "some samples have lost their stack or their time"}])
        renumbered = {
            name: array_of(map(ids.get, stored[name].to_pylist()), pa.int32())
            for name, ids in (("track", tracks), ("holder_track", tracks), ("holder_site", sites))
        }
        samples = filter_rows(with_columns(stored, **renumbered), is_whole)
        for batch in valid_rows("samples", [samples], trace.report_damage):
            trace.extend_time_range(appended(*times_of(batch)))
            trace.store("samples", batch)

    def _new_ids(self, note: Any, table: str, id_of: Callable[[Row], int]) -> dict[Any, int]:
        stored = roundtrip.member(note, table, list)
        rows = (roundtrip.checked_row(self._trace.name, table, row) for row in stored)
        return {row["id"]: id_of(row) for row in rows if row.get("id") is not None}

    def _rows(self, note: Any, sites: dict[Any, int]) -> pa.RecordBatch:
        for number, (stack, lines) in roundtrip.member(note, "stacks", dict).items():
            self._stacks[number] = [sites[site] for site in stack], lines
        stacks = [self._stacks.get(str(number), (None, None)) for number in note["stack_numbers"]]
        columns = {"stack": [stack for stack, _ in stacks], "lines": [lines for _, lines in stacks]}
        batch = batch_from_columns(SCHEMAS["samples"], note["rows"] | columns)
        batch.validate()
        return batch
