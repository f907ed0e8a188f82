"""The base of every Source that is made from one other Source."""

import functools
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from typing import cast, final

import pyarrow as pa

from tracereel._model.metadata import Metadata
from tracereel._model.rows import Row, TimeRange
from tracereel._model.schemas import SCHEMAS
from tracereel._model.series import Series
from tracereel._model.source import TIME_RANGE_TABLES, Source, UnreadZones, ZonePreview


class SourceWrapper(Source):
    """Another source, with the rows of some tables changed.

    A subclass names those tables, and `read_changed` is called for them alone. A shortcut of the
    wrapped source, such as `row_count`, is used only if it depends on none of them. Else it is
    worked out from the changed rows, which is slower, and right.
    """

    def __init__(self, source: Source, changed_tables: Collection[str] = SCHEMAS) -> None:
        super().__init__(source.name, source.is_strict)
        self.format, self.version = source.format, source.version
        self.is_being_written = source.is_being_written
        self.is_own_code_view = source.is_own_code_view
        self.side_files, self.damage = source.side_files, source.damage
        self._source, self._changed_tables = source, frozenset(changed_tables)

    @abstractmethod
    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        """Like `read`, for one of the changed tables."""

    @functools.cached_property
    def metadata(self) -> Metadata:
        return self._source.metadata

    @final
    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table in self._changed_tables:
            return self.read_changed(table, window)
        return self._source.batches(table, window)

    def batches(self, table: str, window: TimeRange | None = None) -> Iterator[pa.RecordBatch]:
        yield from self.read(table, window)  # The wrapped source adds the damage to `losses`.

    def zone_sites(self) -> pa.Table:
        return self._source_for("zones", "sites").zone_sites()

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        return self._source_for("zones").zone_times()

    def independent_zones(self) -> Iterator[UnreadZones]:
        return self._source_for("zones").independent_zones()

    def remaining_zones(self) -> Iterator[pa.RecordBatch]:
        return self._source_for("zones").remaining_zones()

    def zone_preview(self) -> ZonePreview:
        return self._source_for("zones").zone_preview()

    def unfinished_zones(self) -> Iterator[pa.RecordBatch]:
        return self._source_for("zones").unfinished_zones()

    def row_count(self, table: str) -> int:
        return self._source_for(table).row_count(table)

    def time_range(self) -> TimeRange | None:
        return self._source_for(*TIME_RANGE_TABLES).time_range()

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._source_for("events").event_schemas()

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        return self._source_for("events").event_batches(names, window)

    def stored_series(self) -> Series | None:
        return self._source_for("counters").stored_series()

    def has_switches(self) -> bool:
        return self._source_for("switches").has_switches()

    def verify(self) -> None:
        self._source.verify()

    def close(self) -> None:
        self._source.close()
        super().close()

    def report_damage(self, found: list[Row], advice: str = "") -> None:
        self._source.report_damage(found, advice)

    def _source_for(self, *tables: str) -> Source:
        """Whom to ask for a shortcut that depends on these tables."""
        if self._changed_tables.isdisjoint(tables):
            return self._source
        return cast(Source, super())  # Source's defaults, which use no rows but those of `read`.


def unwrapped(source: Source) -> Source:
    """The whole trace that a source is a part or a view of."""
    while isinstance(source, SourceWrapper):
        source = source._source
    return source
