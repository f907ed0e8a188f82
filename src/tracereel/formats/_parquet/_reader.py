"""A folder of Parquet as a Source. Files are open only while they are read."""

import functools
import heapq
import os
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracereel._columnar.joined import JoinedSource, Member
from tracereel._columnar.nesting import UNNESTED_ZONES, nest
from tracereel._errors import FormatError
from tracereel._model.columns import to_numpy
from tracereel._model.rows import BATCH_ROWS, TOTALS_TABLES, TimeRange
from tracereel._model.schemas import (
    CONTEXT_TABLES,
    DEFINITION_TABLES,
    SCHEMAS,
    conform,
    nulls,
    with_columns,
)
from tracereel._model.source import Source
from tracereel._model.validation import is_event_schema, valid_rows
from tracereel._model.values import fill_null, scalar_of, whole_column
from tracereel._util import parallel, progress
from tracereel.formats._parquet import MANIFEST, VERSION, file_name, is_dataset
from tracereel.formats._parquet.manifest import Entry, read_manifest

_READ_ERRORS = (pa.ArrowException, OSError, ValueError)


def open_source(path: str, name: str, strict: bool) -> Source:
    if not is_dataset(path):
        raise FormatError(
            f"{name}: one Parquet file is no trace; give the folder that has {MANIFEST}"
        )
    traces = [ParquetSource(path, name, strict, entry) for entry in read_manifest(path, name)]
    if traces[0].entry.label is None:
        return traces[0]
    joined = JoinedSource(name, [Member(trace, str(trace.entry.label)) for trace in traces], strict)
    joined.format, joined.version = ParquetSource.format, ParquetSource.version
    return joined


class ParquetSource(Source):
    """One of the folder's traces."""

    format, version = "parquet", str(VERSION)

    def __init__(self, folder: str, name: str, strict: bool, entry: Entry) -> None:
        super().__init__(name, strict)
        self.entry, self.metadata = entry, entry.metadata
        self._folder, self._file_name = os.path.abspath(folder), file_name(entry.number)

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table not in self.entry.rows:
            return iter(())
        if table in DEFINITION_TABLES:
            return (batch for batch in self._definitions[table].to_batches())
        batches = self._batches(table, SCHEMAS[table], None if table == "losses" else window)
        if table not in ("zones", *CONTEXT_TABLES, *TOTALS_TABLES):
            return valid_rows(table, batches, self.report_damage)
        counts = {name: len(rows) for name, rows in self._definitions.items()}
        batches = valid_rows(table, batches, self.report_damage, counts)
        return self._zones(batches) if table == "zones" else batches

    def row_count(self, table: str) -> int:
        if table == "losses" or table not in self.entry.rows or not (footer := self._footer(table)):
            return super().row_count(table)
        return int(footer.num_rows)

    def time_range(self) -> TimeRange | None:
        return self.entry.time_range

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._event_schemas

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        def batches_of(name: str) -> Iterator[tuple[str, pa.RecordBatch]]:
            batches = self._batches(self.entry.events[name], None, window)
            return ((name, batch.cast(self._event_schemas[name])) for batch in batches)

        streams = [batches_of(name) for name in names if name in self._event_schemas]
        return heapq.merge(*streams, key=lambda pair: to_numpy(pair[1].column(0), 0)[0])

    @functools.cached_property
    def _event_schemas(self) -> dict[str, pa.Schema]:
        footers = {name: self._footer(dataset) for name, dataset in self.entry.events.items()}
        schemas = {name: f.schema.to_arrow_schema() for name, f in footers.items() if f}
        return {n: s.remove_metadata() for n, s in schemas.items() if is_event_schema(s)}

    @functools.cached_property
    def _definitions(self) -> dict[str, pa.Table]:
        tables = {}
        for name in DEFINITION_TABLES:
            batches = self._batches(name, SCHEMAS[name], None) if name in self.entry.rows else []
            tables[name] = pa.Table.from_batches(batches, SCHEMAS[name]).sort_by("id")
            ids = tables[name]["id"].to_pylist()
            if len(ids) != self.entry.rows.get(name, 0) or ids != list(range(len(ids))):
                raise FormatError(
                    f"{self.name}: its {name} are not all there, so no row has a meaning"
                )
        return tables

    def _path(self, dataset: str) -> str:
        return os.path.join(self._folder, dataset, self._file_name)

    def _footer(self, dataset: str) -> pq.FileMetaData | None:
        try:
            with open(self._path(dataset), "rb") as file:
                return pq.read_metadata(file)
        except _READ_ERRORS as error:
            self._report(dataset, error)
            return None

    def _report(self, dataset: str, error: Exception, count: int | None = None) -> None:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        reason = f"{dataset}/{self._file_name} is damaged: {cause}"
        self.report_damage([{"count": count, "reason": reason}])

    def _batches(
        self, dataset: str, schema: pa.Schema | None, window: TimeRange | None
    ) -> Iterator[pa.RecordBatch]:
        """The sound row groups that may touch the window. Without a schema, all their columns."""
        if not (footer := self._footer(dataset)):
            return
        groups = [
            n for n in range(footer.num_row_groups) if _may_touch(footer.row_group(n), window)
        ]

        def read(group: int) -> list[pa.RecordBatch] | Exception:
            try:
                with open(self._path(dataset), "rb") as file:
                    parquet = pq.ParquetFile(file, metadata=footer, page_checksum_verification=True)
                    stored = parquet.schema_arrow.names
                    columns = [n for n in schema.names if n in stored] if schema else None
                    rows = parquet.read_row_group(group, columns, use_threads=False)
                rows.validate(full=True)
                return [conform(schema, b) if schema else b for b in rows.to_batches(BATCH_ROWS)]
            except _READ_ERRORS as error:
                return error

        with progress.task(f"Reading {dataset}", len(groups)) as advance:
            for group, found in zip(groups, parallel.prefetch(map(read, groups)), strict=True):
                if isinstance(found, Exception):
                    self._report(dataset, found, footer.row_group(group).num_rows)
                else:
                    yield from filter(len, found)
                advance(1)

    def _zones(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        footer = self._footer("zones")
        site_names = fill_null(whole_column(self._definitions["sites"]["name"]), "")
        zones = (_without_site_names(batch, site_names) for batch in batches)
        if not footer or os.path.getsize(self._path("zones")) == self.entry.zones_bytes:
            return zones
        # Another tool wrote it, in an order of its own.
        _, end_ns = self.time_range() or (0, 0)
        unnested = (
            with_columns(
                z, dur_ns=pc.if_else(z["finished"], z["dur_ns"], scalar_of(None, pa.int64()))
            )
            for z in zones
        )
        ends = dict.fromkeys(range(len(self._definitions["tracks"])), end_ns)
        return nest((conform(UNNESTED_ZONES, batch) for batch in unnested), ends)


def _without_site_names(zones: pa.RecordBatch, site_names: pa.Array) -> pa.RecordBatch:
    """The file has every zone's name, and a Source only those that differ from the site's."""
    differs = pc.not_equal(zones["name"], site_names.take(zones["site"]))
    if not differs.true_count:
        return with_columns(zones, name=nulls(len(zones), pa.string()))
    return with_columns(
        zones, name=pc.if_else(differs, zones["name"], scalar_of(None, pa.string()))
    )


def _may_touch(group: pq.RowGroupMetaData, window: TimeRange | None) -> bool:
    """False only if the row group's statistics put all its rows outside the window."""
    if not window:
        return True
    columns = map(group.column, range(group.num_columns))
    times = (c for c in columns if c.is_stats_set and c.physical_type == "INT64")
    known = {column.path_in_schema: column.statistics for column in times}
    start, length = known.get("start_ns") or known.get("ts_ns"), known.get("dur_ns")
    if not start or not start.has_min_max or "wait_ns" in known:
        return True
    longest = 0
    if "start_ns" in known:
        longest = length.max if length and length.has_min_max else 2**64
    elif (last := known.get("last_ns")) and last.has_min_max:
        longest = max(0, last.max - start.max)
    return bool(start.min < window[1] and start.max + longest >= window[0])
