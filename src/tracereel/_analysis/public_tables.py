"""A Source's tables as users see them: every zone has a name."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from tracereel._model.source import Source
from tracereel._model.tables import with_columns


def public_batches(source: Source, table: str) -> Iterator[pa.RecordBatch]:
    batches = source.batches(table)
    return name_zones(source, batches) if table == "zones" else batches


def name_zones(source: Source, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield from map(zone_namer(source), batches)


def zone_namer(source: Source) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    import pyarrow.compute as pc

    site_names: Any = source.zone_sites()["name"].combine_chunks()

    def named(batch: pa.RecordBatch) -> pa.RecordBatch:
        names = site_names.take(batch.column("site"))
        if batch.column("name").null_count < len(batch):
            names = pc.coalesce(batch.column("name"), names)
        return with_columns(batch, name=names)

    return named
