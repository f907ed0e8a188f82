"""A .reel file as a Source."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import slices_within
from tracereel._columnar.nesting import UNNESTED_ZONES, nest
from tracereel._model.checks import Malformed
from tracereel._model.limits import is_valid_range
from tracereel._model.rows import BATCH_ROWS, FEW_BATCHES, Row, TimeRange, join_ranges
from tracereel._model.schemas import (
    CONTEXT_TABLES,
    DEFINITION_TABLES,
    SCHEMAS,
    batch_from_rows,
    make_schema,
)
from tracereel._model.source import EARLIEST, LATEST, Source, UnreadZones, only_unfinished
from tracereel._model.validation import valid_rows
from tracereel._util import progress
from tracereel._util.parallel import parallel_map
from tracereel.formats._reel import replay
from tracereel.formats._reel.batches import event_name, from_arrow, from_json, from_stacks
from tracereel.formats._reel.chunk_file import TAIL_IS_MISSING, ChunkFile, describe_damage
from tracereel.formats._reel.layout import HAS_UNFINISHED, TYPED_EVENTS, Chunk, Kind
from tracereel.formats._reel.lifts import LIFTS, Lifts
from tracereel.formats._reel.replay import OpenZones
from tracereel.formats._reel.running_rows import BEGIN_COLUMNS
from tracereel.formats._reel.samples import read_samples
from tracereel.formats._reel.zones import decode_zones

# A larger file is verified when a whole table of zones is first read, and not for a time range.
_VERIFY_AT_ONCE_BYTES = 64 << 20
_JOINED_ROWS = 4096
_MEMORY_TABLES = ("allocations", "stacks")
_TABLE_KINDS = (Kind.ROWS, Kind.ARROW, Kind.ZONES, Kind.SAMPLES, Kind.STACKS)
#: The tables that only this format has.
_INTERNAL_SCHEMAS = {
    "spans": UNNESTED_ZONES,
    "span_ends": make_schema("track:i32 ts_ns:i64"),
    "lifts": LIFTS,
}


def open_source(path: str, name: str, strict: bool) -> Source:
    return ReelSource(path, name, strict)


class ReelSource(Source):
    format = "reel"

    def __init__(self, path: str, name: str, strict: bool, size: int = 0) -> None:
        """A `size` reads only that much of a recording in progress, as ChunkFile describes."""
        super().__init__(name, strict)
        self.path = path
        self._file = ChunkFile(path, name, size)
        self.version = str(self._file.version)
        self.is_being_written = self._file.is_being_written
        self._scan_faults: list[Row] = []
        if strict or not self._file.is_finished or self._file.size <= _VERIFY_AT_ONCE_BYTES:
            self._scan_faults = self._file.scan()
        self.metadata = replay.read_metadata(self._file, self._report_chunk)
        self._report_scan()
        self._definitions = {
            table: replay.read_definitions(self._file, self._file.chunks, table, self._report_chunk)
            for table in DEFINITION_TABLES
        }
        self._id_counts = [len(self._definitions[table]) for table in DEFINITION_TABLES]
        # If definitions may be lost, zones with an unknown id get a placeholder, and are kept.
        self._has_placeholders = self._may_have_lost_definitions()
        if self._has_placeholders:
            for rows in self._definitions.values():
                rows.append(replay.placeholder(len(rows)))

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table in DEFINITION_TABLES:
            yield batch_from_rows(SCHEMAS[table], self._definitions[table])
            return
        if table == "zones" and window is None:
            self.verify()
        chunks = _within(self._chunks_of(table), None if table == "losses" else window)
        if table == "zones":
            yield from self._decode_all(chunks, self._lifts)
            yield from self.remaining_zones()
        elif table == "samples":
            yield from self._sound_rows(table, self._read_samples(chunks))
        else:
            has_small_chunks = table in (*CONTEXT_TABLES, "allocations")
            read = self._decode_together if has_small_chunks else self._decode_all
            yield from self._sound_rows(table, read(chunks))
            if running := self._unended_rows(table):
                yield from self._sound_rows(table, [batch_from_rows(SCHEMAS[table], running)])

    def row_count(self, table: str) -> int:
        if table in (*DEFINITION_TABLES, "losses"):
            return super().row_count(table)
        count = sum(chunk.rows for chunk in self._chunks_of(table))
        if table == "zones":
            count += sum(chunk.rows for chunk in self._chunks_of("spans"))
            count += len(list(self._open_zones))
        return count + len(self._unended_rows(table))

    def time_range(self) -> TimeRange | None:
        ignored = ("losses", *CONTEXT_TABLES)
        stated = [chunk.time_range for chunk in self._file.chunks if chunk.table not in ignored]
        ranges = [times for times in stated if times and is_valid_range(times)]
        ranges += [(zone.start_ns, self._open_zones.time_ns) for zone in self._open_zones]
        return join_ranges(ranges)

    def event_schemas(self) -> dict[str, pa.Schema]:
        return dict(sorted(self._typed_events.values(), key=lambda pair: pair[0]))

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        wanted = set(names)
        tables = {table for table, (name, _) in self._typed_events.items() if name in wanted}
        chunks = [c for c in self._file.chunks if c.table in tables and c.kind == Kind.ARROW]
        schemas = self.event_schemas()
        for batch in self._decode_all(_within(chunks, window)):
            name = event_name(batch.schema)
            if name in wanted and batch.schema == schemas[name]:
                yield name, batch.replace_schema_metadata()
            else:
                self.report_damage([{"reason": f"the fields of the event {name!r} change midway"}])

    def unfinished_zones(self) -> Iterator[pa.RecordBatch]:
        chunks = [chunk for chunk in self._chunks_of("zones") if chunk.flags & HAS_UNFINISHED]
        yield from map(only_unfinished, self._decode_all(chunks, self._lifts))
        yield from map(only_unfinished, self.remaining_zones())

    def independent_zones(self) -> Iterator[UnreadZones]:
        """Groups of chunks, each with about a batch of zones."""
        chunks, lifts = self._chunks_of("zones"), self._lifts
        for indices in slices_within(np.array([chunk.rows for chunk in chunks]), BATCH_ROWS):
            group = chunks[indices]
            time_range = join_ranges((chunk.start_ns, chunk.end_ns) for chunk in group) or (0, 0)
            rows = sum(chunk.rows for chunk in group)
            yield time_range, rows, functools.partial(self._read_group, group, lifts)

    def verify(self) -> None:
        if not self._file.is_scanned:
            self._scan_faults = self._file.scan()
            self._report_scan()

    def close(self) -> None:
        self._file.close()
        super().close()

    def _report_scan(self) -> None:
        advice = ""
        if self.is_being_written:
            advice = "what it holds so far is read"
        elif {"reason": TAIL_IS_MISSING} in self._scan_faults:
            advice = "copy the two together, or read the original"
        elif not self._file.is_finished and self.checked_metadata.is_unfinished_recording:
            advice = "the rest is read, and `tracereel recover` may find more"
        self.report_damage(self._scan_faults, advice)

    def _report_chunk(self, chunk: Chunk, error: Malformed) -> None:
        self.report_damage([describe_damage(chunk, str(error))])

    def _may_have_lost_definitions(self) -> bool:
        """Definitions come before their use, and twice, so a finished file may lose one chunk."""
        chunks = self._file.chunks
        missing = chunks[-1].number + 1 - len(chunks) if chunks else 0
        missing += len(self.damage) - len(self._scan_faults)
        return missing > (1 if self._file.is_finished else 0)

    def _chunks_of(self, table: str) -> list[Chunk]:
        return [c for c in self._file.chunks if c.table == table and c.kind in _TABLE_KINDS]

    def _decode_all(
        self, chunks: list[Chunk], lifts: Lifts | None = None
    ) -> Iterator[pa.RecordBatch]:
        if not chunks:
            return
        with progress.task(f"Reading {chunks[0].table}", sum(c.rows for c in chunks)) as advance:
            # Parsing JSON holds the GIL, so threads would only get in each other's way.
            is_serial = chunks[0].kind == Kind.ROWS or len(chunks) <= FEW_BATCHES
            mapper = map if is_serial else parallel_map
            for chunk, result in zip(chunks, mapper(self._try_decode, chunks), strict=True):
                if isinstance(result, Malformed):
                    self._report_chunk(chunk, result)
                else:
                    yield lifts.apply(result, chunk) if lifts else result
                advance(chunk.rows)

    def _read_samples(self, chunks: list[Chunk]) -> Iterator[pa.RecordBatch]:
        """A recording has chunks of samples, and a converted trace has plain rows."""
        yield from self._decode_all([chunk for chunk in chunks if chunk.kind != Kind.SAMPLES])
        series = [chunk for chunk in self._chunks_of("samples") if chunk.kind == Kind.SAMPLES]
        yield from read_samples(self._file, series, chunks, self._id_counts[1], self._report_chunk)

    def _decode_together(self, chunks: list[Chunk]) -> Iterator[pa.RecordBatch]:
        """A service writes a few rows in every round, and each batch has a fixed cost."""
        for indices in slices_within(np.array([chunk.rows for chunk in chunks]), _JOINED_ROWS):
            try:
                batch = self._decode_as_one(chunks[indices])
            except Malformed:
                yield from self._decode_all(chunks[indices])  # It finds and reports the chunk.
            else:
                yield batch

    def _decode_as_one(self, chunks: list[Chunk]) -> pa.RecordBatch:
        if any(chunk.kind != Kind.ROWS for chunk in chunks):
            raise Malformed("it is no JSON")
        schema = SCHEMAS[chunks[0].table]
        joined: dict[str, list[object]] = {name: [] for name in schema.names}
        for chunk in chunks:
            columns = self._file.columns(chunk)
            if len(next(iter(columns.values()), ())) != chunk.rows:
                raise Malformed("it does not hold its stated number of rows")
            for name, values in joined.items():
                values += columns.get(name) or [None] * chunk.rows
        return from_json(schema, joined)

    def _read_group(self, chunks: list[Chunk], lifts: Lifts) -> pa.RecordBatch:
        batches = []
        for chunk in chunks:
            if isinstance(result := self._try_decode(chunk), Malformed):
                self._report_chunk(chunk, result)
            else:
                batches.append(lifts.apply(result, chunk))
        if len(batches) == 1:
            return batches[0]
        return pa.concat_batches(batches or [batch_from_rows(SCHEMAS["zones"], [])])

    def _try_decode(self, chunk: Chunk) -> pa.RecordBatch | Malformed:
        try:
            batch = self._decode(chunk)
            if len(batch) != chunk.rows:
                raise Malformed("it does not hold its stated number of rows")
            return batch
        except Malformed as error:
            return error

    def _decode(self, chunk: Chunk) -> pa.RecordBatch:
        if (chunk.kind == Kind.ZONES) != (chunk.table == "zones") or chunk.kind == Kind.SAMPLES:
            raise Malformed("its kind does not suit its table")
        if chunk.kind == Kind.ZONES:
            if not is_valid_range((chunk.start_ns, chunk.end_ns)):
                raise Malformed("its times are out of range")
            payload = self._file.payload(chunk)
            batch, has_unknown_ids = decode_zones(payload, chunk, *self._id_counts)
            if has_unknown_ids and not self._has_placeholders:
                raise Malformed("it refers to a track or site that is not defined")
            return batch
        if chunk.kind == Kind.STACKS and chunk.table == "stacks":
            return from_stacks(self._file.payload(chunk), chunk.rows)
        schema = _INTERNAL_SCHEMAS.get(chunk.table) or SCHEMAS.get(chunk.table)
        if schema and chunk.kind == Kind.ROWS:
            return from_json(schema, self._file.columns(chunk))
        return from_arrow(schema, self._file.payload(chunk))

    @functools.cached_property
    def _typed_events(self) -> dict[str, tuple[str, pa.Schema]]:
        """For each table of raw events, their name and schema, from its first sound chunk."""
        found = {}
        for chunk in self._file.chunks:
            has_events = chunk.table.startswith(TYPED_EVENTS) and chunk.kind == Kind.ARROW
            if has_events and chunk.table not in found:
                for batch in self._decode_all([chunk]):
                    found[chunk.table] = event_name(batch.schema), batch.schema.remove_metadata()
        return found

    @functools.cached_property
    def _lifts(self) -> Lifts:
        return Lifts(self._sound_rows("lifts", self._decode_all(self._chunks_of("lifts"))))

    @functools.cached_property
    def _open_zones(self) -> OpenZones:
        """The zones still running at the last checkpoint. A finished file has those in chunks."""
        zones = OpenZones()
        chunks = [] if self._file.is_finished else self._file.chunks
        for checkpoint in replay.read_checkpoints(self._file, chunks, self._report_chunk):
            try:
                if checkpoint is None:
                    zones = OpenZones()
                else:
                    zones.apply(checkpoint)
            except Malformed as error:
                self.report_damage([{"reason": f"a checkpoint is malformed ({error})"}])
                zones = OpenZones()
        return zones

    def remaining_zones(self) -> Iterator[pa.RecordBatch]:
        """The zones that were still running, and the spans, which are nested as they are read."""
        if running := list(self._running_rows()):
            yield from self._sound_rows("zones", [batch_from_rows(SCHEMAS["zones"], running)])
        if self._chunks_of("spans") or self._open_zones.spans:
            _, end_ns = self.time_range() or (0, 0)
            track_ends = dict.fromkeys(range(len(self._definitions["tracks"])), end_ns)
            ends = self._decode_all(self._chunks_of("span_ends"))
            for batch in self._sound_rows("span_ends", ends):
                track_ends.update(zip(*batch.to_pydict().values(), strict=True))
            yield from nest(filter(len, self._sound_rows("zones", self._spans())), track_ends)

    def _running_rows(self) -> Iterator[Row]:
        for track, stack in self._open_zones.stacks.items():
            inner_ns = 0
            for depth, zone in reversed(list(enumerate(stack))):
                dur_ns = max(0, self._open_zones.time_ns - zone.start_ns)
                self_ns = max(0, dur_ns - zone.covered_ns - inner_ns)
                times = {"dur_ns": dur_ns, "self_ns": self_ns, "depth": depth, "finished": False}
                yield {"track": track, **zone._asdict(), **times}
                inner_ns = dur_ns

    def _unended_rows(self, table: str) -> list[Row]:
        if table in _MEMORY_TABLES:
            return self._open_zones.allocations.unfinished(table, self._open_zones.time_ns)
        if table not in BEGIN_COLUMNS:
            return []
        return self._open_zones.rows.unfinished(table, self._open_zones.time_ns)

    def _spans(self) -> Iterator[pa.RecordBatch]:
        running = [
            {"track": track, **zone._asdict()}
            for track, zones in self._open_zones.spans.items()
            for zone in zones
        ]
        yield from self._decode_all(self._chunks_of("spans"))
        yield batch_from_rows(UNNESTED_ZONES, running)

    def _sound_rows(
        self, table: str, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        counts = {name: len(rows) for name, rows in self._definitions.items()}
        return valid_rows(table, batches, self.report_damage, counts)


def _within(chunks: list[Chunk], window: TimeRange | None) -> list[Chunk]:
    low, high = window or (EARLIEST, LATEST)
    return [c for c in chunks if not c.time_range or (c.start_ns < high and c.end_ns >= low)]
