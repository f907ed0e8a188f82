"""The model's rows as the records of a .prof file, each with its length before it."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tracereel._columnar.arrays import split_by
from tracereel._columnar.binaries import as_binaries, join_binaries, offsets_and_data
from tracereel._columnar.database import BatchStream, query, stream_of
from tracereel._model.checks import Malformed, parse_object
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.source import LATEST, Source
from tracereel._model.values import array_of, fill_null, repeated, scalar_of
from tracereel.formats._easy_profiler import layout
from tracereel.formats._easy_profiler.layout import Descriptors
from tracereel.formats._easy_profiler.points import NUMBER_TYPES, STRING, VALUE_FIELDS
from tracereel.formats._shared.omissions import Omissions

NO_TRACK = -1

_HEAD = [("length", "<u2"), ("begin", "<u8"), ("end", "<u8"), ("descriptor", "<u4")]
_POINTS = pa.schema([("track", pa.int64()), ("ts_ns", pa.int64()), ("record", pa.large_binary())])
_NUL = scalar_of(b"\0", pa.large_binary())


def _pack_records(
    begins: npt.ArrayLike, ends: npt.ArrayLike, descriptors: npt.ArrayLike, rest: pa.Array
) -> pa.Array:
    heads = np.empty(len(rest), _HEAD)
    heads["length"] = heads.itemsize - 2 + np.diff(offsets_and_data(rest)[0])
    heads["begin"], heads["end"], heads["descriptor"] = begins, ends, descriptors
    return join_binaries(as_binaries(heads), rest)


def _pack_values(types: npt.ArrayLike, payloads: pa.Array, series: NumpyArray) -> pa.Array:
    """What follows the heads in the records of values."""
    fields = np.zeros(len(payloads), VALUE_FIELDS)
    fields["size"], fields["type"] = np.diff(offsets_and_data(payloads)[0]), types
    fields["is_array"], fields["id"] = fields["type"] == STRING, series
    return join_binaries(as_binaries(fields), payloads)


def _parse_args(args: str | None) -> dict[str, Any]:
    """A file may hold any text as args. Any but a JSON object counts as empty."""
    try:
        return parse_object(args or "{}")
    except Malformed:
        return {}


def _parse_color(text: object) -> int:
    if isinstance(text, str) and re.fullmatch("#[0-9a-fA-F]+", text):
        return int(text[1:], 16) & 0xFFFFFF
    return layout.DEFAULT_COLOR


class SortedPoints:
    """The records of events and values, by track and time."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._batches = (piece for batch in batches for piece in split_by(batch, "track"))
        self._next = next(self._batches, None)

    def next_track(self) -> int | None:
        return self._next[0] if self._next else None

    def take(self, track: int, until: int, wanted: bool = True) -> tuple[NumpyArray, pa.Array]:
        """The times and records of a track's next points, up to and including `until`.

        With LATEST it gives one batch at a time, so that memory stays bounded.
        """
        pieces = []
        while wanted and self._next and self._next[0] == track:
            batch = self._next[1]
            count = int(np.searchsorted(to_numpy(batch.column("ts_ns")), until, "right"))
            pieces.append(batch.slice(0, count))
            self._next = (
                (track, batch.slice(count)) if count < len(batch) else next(self._batches, None)
            )
            if count < len(batch) or until == LATEST:
                break
        if not pieces:
            return np.zeros(0, np.int64), array_of([], pa.large_binary())
        taken = pa.concat_batches(pieces)
        return to_numpy(taken.column("ts_ns")), taken.column("record").cast(pa.large_binary())


class Encoder:
    def __init__(
        self, source: Source, descriptors: Descriptors, omissions: Omissions, origin: int
    ) -> None:
        self._source, self._descriptors = source, descriptors
        self._omissions, self._origin = omissions, origin
        self._sites = source.zone_sites().to_pylist()
        self._descriptor_of = np.full(len(self._sites), -1, np.int32)
        self._track_count = source.row_count("tracks")

    def block_descriptors(self, zones: pa.RecordBatch) -> NumpyArray:
        sites = to_numpy(zones.column("site"))
        for site in np.unique(sites[self._descriptor_of[sites] < 0]).tolist():
            self._descriptor_of[site] = self._descriptors.id_of(layout.BLOCK, self._sites[site])
        return self._descriptor_of.take(sites)

    def blocks(self, ends: pa.RecordBatch) -> pa.Array:
        times, lengths, descriptors = (to_numpy(ends[n]) for n in ("ts_ns", "length", "descriptor"))
        times, names = times - self._origin, self._strings(ends.column("name"))
        return _pack_records(times - lengths, times, descriptors, names)

    def event(self, time: int, name: str) -> pa.Array:
        return _pack_records(
            time, time, self._descriptors.message, self._strings(array_of([name], pa.string()))
        )

    def switches(self) -> Iterator[tuple[int, pa.Array]]:
        if not self._source.row_count("switches"):
            return
        sql = "from t where start_ns is not null order by track, start_ns"
        for batch in query(sql, t=stream_of(self._source, "switches")):
            starts = to_numpy(batch.column("start_ns")) - self._origin
            rows = np.zeros(len(batch), [*_HEAD[:3], ("next_tid", "<i8"), ("name", "u1")])
            rows["length"], rows["begin"] = rows.itemsize - 2, starts
            rows["end"] = np.maximum(1, starts + to_numpy(batch.column("dur_ns"), 0))
            rows["next_tid"] = to_numpy(batch.column("next_tid"), 0)
            records = pa.record_batch({"track": self._tracks(batch), "record": as_binaries(rows)})
            for track, piece in split_by(records, "track"):
                yield track, piece.column("record")

    def points(self) -> SortedPoints:
        if not self._source.row_count("instants") + self._source.row_count("counters"):
            return SortedPoints(iter(()))
        stream = BatchStream(_POINTS, self._unsorted_points)
        return SortedPoints(query("from t order by track, ts_ns", t=stream))

    def bookmarks(self) -> list[bytes]:
        found = []
        for batch in self._source.batches("instants"):
            for mark in batch.filter(
                pc.equal(batch.column("level"), scalar_of(layout.BOOKMARK))
            ).to_pylist():
                color = _parse_color(_parse_args(mark["args"]).get("color"))
                time = max(0, (mark["ts_ns"] or 0) - self._origin)
                head = layout.BOOKMARK_HEAD.pack(time, color | 0xFF000000)
                found.append((time, layout.to_record(head + layout.to_string(mark["name"]))))
        return [record for _, record in sorted(found)]

    def _unsorted_points(self) -> Iterator[pa.RecordBatch]:
        for batch in self._source.batches("counters"):
            yield self._counters(batch)
        for batch in self._source.batches("instants"):
            levels = fill_null(batch.column("level"), "")
            is_text = pc.equal(levels, scalar_of(layout.TEXT_VALUE))
            yield self._text_values(batch.filter(is_text))
            events = batch.filter(
                pc.invert(pc.or_(is_text, pc.equal(levels, scalar_of(layout.BOOKMARK))))
            )
            self._omissions.left_out("args of instants", len(events) - events["args"].null_count)
            messages = np.full(len(events), self._descriptors.message)
            yield self._points(events, messages, self._strings(events.column("name")))

    def _counters(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        bits = to_numpy(batch.column("value"), 0).view(np.uint64)
        types = np.full(len(batch), NUMBER_TYPES.index("f8"))
        for name, kind in (("int_value", "i8"), ("uint_value", "u8")):
            is_exact = to_numpy(batch.column(name).is_valid())
            bits = np.where(is_exact, to_numpy(batch.column(name), 0).view(np.uint64), bits)
            types[is_exact] = NUMBER_TYPES.index(kind)
        descriptors = self._value_descriptors(batch)
        return self._points(batch, descriptors, _pack_values(types, as_binaries(bits), descriptors))

    def _text_values(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        texts = batch.column("args").to_pylist()
        for row, args in enumerate(texts):
            if "value" in (members := _parse_args(args)):
                texts[row] = str(members["value"]).encode(errors="replace").decode()
        descriptors = self._value_descriptors(batch)
        payloads = self._strings(array_of(texts, pa.string()))
        return self._points(batch, descriptors, _pack_values(STRING, payloads, descriptors))

    def _value_descriptors(self, batch: pa.RecordBatch) -> NumpyArray:
        names = fill_null(batch.column("name"), "").dictionary_encode()
        sites = [{"name": name} for name in names.dictionary.to_pylist()]
        ids = [self._descriptors.id_of(layout.VALUE, site) for site in sites]
        return np.array(ids, np.int64).take(to_numpy(names.indices))

    def _points(
        self, batch: pa.RecordBatch, descriptors: NumpyArray, rest: pa.Array
    ) -> pa.RecordBatch:
        times = to_numpy(batch.column("ts_ns"), 0)
        records = _pack_records(times - self._origin, times - self._origin, descriptors, rest)
        is_on = np.array(self._descriptors.statuses)[descriptors] & layout.IS_ON > 0
        points = pa.record_batch([self._tracks(batch), to_arrow(times), records], schema=_POINTS)
        return points.filter(to_arrow(is_on & to_numpy(batch.column("ts_ns").is_valid())))

    def _tracks(self, batch: pa.RecordBatch) -> pa.Array:
        tracks = to_numpy(batch.column("track"), NO_TRACK).astype(np.int64)
        return to_arrow(np.where((tracks >= 0) & (tracks < self._track_count), tracks, NO_TRACK))

    def _strings(self, column: pa.Array) -> pa.Array:
        """Texts as the file has them: not too long, and each ended by its only NUL."""
        if column.null_count == len(column):
            return repeated(b"\0", len(column), pa.large_binary())
        texts = fill_null(column, "")
        is_odd = pc.or_(
            pc.greater(pc.binary_length(texts), scalar_of(layout.LONGEST_STRING)),
            pc.match_substring(texts, "\0"),
        )
        if count := is_odd.true_count:
            self._omissions.left_out("ends of very long names, or NULs in names", count)
            return array_of(map(layout.to_string, texts.to_pylist()), pa.large_binary())
        return join_binaries(texts.cast(pa.large_string()).cast(pa.large_binary()), _NUL)
