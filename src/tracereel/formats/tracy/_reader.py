"""A Tracy capture as a Source.

The payload has no index, and what follows the zones is found only by walking them. So the first
pass over the zones is also the survey of the file, and a command that needs no more makes only one.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import pyarrow as pa

from tracereel._columnar.arrays import rebatch
from tracereel._columnar.nesting import nest
from tracereel._model.metadata import Metadata
from tracereel._model.rows import Row, TimeRange, join_ranges
from tracereel._model.schemas import SCHEMAS, UNTIMED_TABLES, batch_from_rows
from tracereel._model.source import Source, only_unfinished, time_range_of_batch
from tracereel._model.validation import valid_rows
from tracereel._util import progress
from tracereel.formats.tracy import _layout, _versions, _zones
from tracereel.formats.tracy._definitions import Locations
from tracereel.formats.tracy._layout import Record
from tracereel.formats.tracy._loops import ZoneTree
from tracereel.formats.tracy._metadata import read_metadata
from tracereel.formats.tracy._parser import Parser, StopParsing
from tracereel.formats.tracy._payload import MappedContainer, Rereader
from tracereel.formats.tracy._strings import Strings
from tracereel.formats.tracy._tables import Tables

# Up to 64 MiB of payload, a file is surveyed as it is opened, and damage is reported at once.
_SURVEY_AT_ONCE_BLOCKS = 1024
_BATCH_BYTES = 8 << 20


def open_source(path: str, name: str, strict: bool) -> Source:
    return TracySource(path, name, strict)


class TracySource(Source):
    format = "tracy"

    def __init__(self, path: str, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self._container = MappedContainer(path, name)
        self._rereader = Rereader(self._container)
        #: The sections before the threads, and their size unless they are damaged.
        self.head: Record = {}
        self._head_size: int | None = None
        parser = Parser(self._container, self._rereader, self._container.blocks())
        with closing(parser), suppress(StopParsing):
            parser.signature()
            _layout.before_threads(parser, self.head)
            self._head_size = parser.cursor.position
        self.file_version = parser.version
        self.version = _versions.format_version(parser.version) or "unknown"
        self._strings = Strings(self.head)
        self._locations = Locations(self.head, self._strings)
        self._rereader.drop_cursor()
        self._surveyed: Tables | None = None
        if strict or not self._container.has_more_blocks_than(_SURVEY_AT_ONCE_BLOCKS):
            self.verify()

    @property
    def tables(self) -> Tables:
        self.verify()
        assert self._surveyed
        return self._surveyed

    @functools.cached_property
    def metadata(self) -> Metadata:
        return read_metadata(self.tables)

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "zones":
            yield from self._all_zones(only_names=False)
        elif hasattr(Tables, table):
            batches = rebatch(getattr(self.tables, table)(), _BATCH_BYTES)
            yield from valid_rows(table, batches, self.report_damage)
        else:
            self.verify()
        self._rereader.drop_cursor()

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        yield from self._all_zones(only_names=True)
        self._rereader.drop_cursor()

    def zone_sites(self) -> pa.Table:
        return pa.Table.from_batches([batch_from_rows(SCHEMAS["sites"], self._locations.sites)])

    def row_count(self, table: str) -> int:
        if table != "zones":
            return super().row_count(table)
        return sum(tree.count for tree in self._trees()) + sum(map(len, self._unnested_gpu_zones()))

    def time_range(self) -> TimeRange | None:
        others = [table for table in SCHEMAS if table not in (*UNTIMED_TABLES, "zones", "losses")]
        ranges: list[TimeRange | None] = [(t.first, t.last) for t in self._trees() if t.count]
        ranges += [time_range_of_batch(batch) for table in others for batch in self.batches(table)]
        return join_ranges([*ranges, *map(time_range_of_batch, self._unnested_gpu_zones())])

    def unfinished_zones(self) -> Iterator[pa.RecordBatch]:
        if any(tree.unfinished for tree in self._trees()):
            return super().unfinished_zones()
        return map(only_unfinished, self._gpu_zones())

    def verify(self) -> None:
        if not self._surveyed:
            for _ in self._walk():
                pass

    def is_undamaged(self) -> bool:
        self.verify()
        return not self.damage

    def awaits_survey(self) -> bool:
        return self._head_size is not None and not self._surveyed

    def survey_and_copy(self, write: Callable[[memoryview], object]) -> None:
        """Survey the file, and give `write` all the payload that follows the head, unchanged."""

        def copying(blocks: Iterator[memoryview]) -> Iterator[memoryview]:
            offset = self._head_size or 0
            for block in blocks:
                write(block[offset:])
                offset = max(0, offset - len(block))
                yield block

        for _ in self._walk(copying):
            pass

    def close(self) -> None:
        self._rereader.drop_cursor()
        self._container.close()
        super().close()

    @functools.cached_property
    def _extras(self) -> _zones.Extras:
        return _zones.Extras(self.head, self._strings, self.file_version)

    def _all_zones(self, only_names: bool) -> Iterator[pa.RecordBatch]:
        for columns, numbers in self._walk():
            yield from self._extras.batches(columns, numbers, only_names)
        yield from self._gpu_zones()

    def _trees(self) -> list[ZoneTree]:
        return [t["walked"] for t in self.tables.capture.get("threads", ()) if "walked" in t]

    def _walk(
        self, through: Callable[[Iterator[memoryview]], Iterator[memoryview]] = iter
    ) -> Iterator[_zones.ZonesAndExtras]:
        """The threads' zones. The first walk goes on to the file's end, and so is the survey."""
        capture: Record = {}
        stop = None
        with (
            progress.task("Reading", self._container.size) as advance,
            closing(
                Parser(self._container, self._rereader, through(self._container.blocks(advance)))
            ) as parser,
        ):
            try:
                parser.signature()
                _layout.before_threads(parser, capture)
                yield from _zones.walk_threads(parser, capture, self._locations.site_of)
                if self._surveyed and through is iter:
                    return
                _layout.after_threads(parser, capture)
            except StopParsing as error:
                stop = error
            fault = parser.fault(stop)
        if not self._surveyed:
            self.report_damage([{"reason": fault}] if fault else _wrong_zone_counts(capture))
            self._surveyed = Tables(self.name, capture, self._strings, self._locations)

    def _unnested_gpu_zones(self) -> Iterator[pa.RecordBatch]:
        for track, timeline in self.tables.all_tracks.gpu_timelines:
            yield from _zones.unnested_gpu_zones(track, timeline, self._locations.site_of)

    def _gpu_zones(self) -> Iterator[pa.RecordBatch]:
        if timelines := self.tables.all_tracks.gpu_timelines:
            ends = {track: _zones.open_gpu_end(t, self.tables.last_time) for track, t in timelines}
            yield from nest(self._unnested_gpu_zones(), ends)


def _wrong_zone_counts(capture: Record) -> list[Row]:
    """Threads with another number of zones than they state.

    The container has no checksums, so this may be the only sign of damage.
    """
    return [
        {
            "track": track,
            "reason": f"thread {t['id']} states {t['zones']:,} zones, and has {found:,}",
        }
        for track, t in enumerate(capture["threads"])
        if t["zones"] not in (0, found := t["walked"].count)
    ]
