"""Samples as profiles of threads, which viewers show, and as notes, which tracereel reads back.

A profile has only moments and stacks. So a wait is a frame on top of its stack, and the note beside
each chunk of a profile has the exact rows.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import rebatch, split_by
from tracereel._errors import FormatError
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS, batch_from_columns, with_columns
from tracereel._model.source import Source, times_of
from tracereel._model.validation import valid_rows
from tracereel._util.ids import Interner
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats._shared.sample_moments import single_samples
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.importer import EventImporter

_BATCH_BYTES = 1 << 20
_SAMPLES_PER_CHUNK = 5000
_STACK_COLUMNS = ("stack", "lines")


class Frame(NamedTuple):
    name: str
    file: str = ""
    #: Its function's first line, and the one that was running. Either is 0 if unknown.
    first_line: int = 0
    line: int = 0


class ProfileChunk(NamedTuple):
    """Some samples of one track, by time."""

    track: int
    #: The distinct stacks, each outermost first.
    stacks: list[tuple[Frame, ...]]
    #: By sample: its index into `stacks`, and its moment.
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
        is_switch = to_numpy(batch["waiting"], False) & to_numpy(batch["weight_ns"].is_null())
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

    def make(
        self, track: int, batch: pa.RecordBatch, rows: NumpyArray, ts_ns: NumpyArray
    ) -> ProfileChunk:
        columns = {n: batch[n].to_pylist() for n in batch.column_names if _has_values(batch[n])}
        nothing = [None] * len(batch)
        stacks, lines, reasons = (columns.get(n, nothing) for n in (*_STACK_COLUMNS, "reason"))
        distinct = Interner[tuple[Any, ...]]()
        indices = [
            distinct[tuple(sites or ()), running and tuple(running), reason]
            for sites, running, reason in zip(stacks, lines, reasons, strict=True)
        ]
        sites = itertools.chain(columns.get("holder_site", ()), *(key[0] for key in distinct))
        note = {
            "tracks": _rows_of(self.tracks, {track, *columns.get("holder_track", ())}),
            "sites": _rows_of(self._sites, set(sites)),
            "stacks": [key[:2] for key in distinct],
            "rows": {n: v for n, v in columns.items() if n not in _STACK_COLUMNS},
            "stack_indices": indices,
        }
        frames = list(itertools.starmap(self._frames, distinct))
        return ProfileChunk(track, frames, np.array(indices)[rows], ts_ns, note)

    def _frames(
        self, sites: tuple[int | None, ...], lines: tuple[int, ...] | None, reason: str | None
    ) -> tuple[Frame, ...]:
        frames = [Frame(f"(waiting: {reason})")] if reason else []
        for number, line in itertools.zip_longest(sites, lines or ()):
            if number is not None and 0 <= number < len(self._sites):
                site = self._sites[number]
                first_line = site["line"] or 0
                place = site["file"] or "", first_line, line or first_line
                frames.append(Frame(site["name"] or "", *place))
        return tuple(reversed(frames)) or (Frame("(no frame)"),)


def _has_values(column: pa.Array) -> bool:
    return bool(column.null_count < len(column))


def _rows_of(table: list[Row], ids: set[int | None]) -> list[Row]:
    known = sorted(id_ for id_ in ids if id_ is not None and 0 <= id_ < len(table))
    return [{k: v for k, v in table[id_].items() if v is not None} for id_ in known]


def read_note(trace: EventImporter, note: Any, site_of: Callable[[Row], int]) -> None:
    """Add the samples of a chunk's note. `site_of` finds a stored row of `sites` in the trace."""

    def new_ids(table: str, id_of: Callable[[Row], int]) -> dict[Any, int]:
        stored = roundtrip.member(note, table, list)
        rows = (roundtrip.checked_row(trace.name, table, row) for row in stored)
        return {row["id"]: id_of(row) for row in rows if row.get("id") is not None}

    tracks, sites = new_ids("tracks", trace.roundtrip_track), new_ids("sites", site_of)
    stored = _stored_rows(trace.name, note)
    renumbered = {
        name: pa.array(map(ids.get, stored[name].to_pylist()), pa.int32())
        for name, ids in (("track", tracks), ("holder_track", tracks), ("holder_site", sites))
    }
    stacks = [list(map(sites.get, stack or ())) for stack in stored["stack"].to_pylist()]
    samples = with_columns(stored, **renumbered, stack=pa.array(stacks, stored["stack"].type))
    for batch in valid_rows("samples", [samples], trace.report_damage):
        trace.extend_time_range(np.append(*times_of(batch)))
        trace.store("samples", batch)


def _stored_rows(file_name: str, note: Any) -> pa.RecordBatch:
    try:
        stacks = [note["stacks"][index] for index in note["stack_indices"]]
        columns = {"stack": [sites for sites, _ in stacks], "lines": [lines for _, lines in stacks]}
        batch = batch_from_columns(SCHEMAS["samples"], note["rows"] | columns)
        batch.validate()
    except (LookupError, TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise FormatError(f"{file_name}: the samples in its notes are malformed") from error
    return batch.filter(batch["ts_ns"].is_valid())
