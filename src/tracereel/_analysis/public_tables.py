"""A Source's tables as users see them: every zone has a name."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from tracereel._columnar.arrays import slices_within
from tracereel._model.columns import to_numpy
from tracereel._model.schemas import with_columns
from tracereel._model.source import Source
from tracereel._model.values import whole_column

_MOST_NAME_BYTES = 16 << 20


def named_batches(source: Source, table: str) -> Iterator[pa.RecordBatch]:
    batches = source.batches(table)
    return name_zones(source, batches) if table == "zones" else batches


def name_zones(source: Source, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Fill in the zones' names. Each row gets a copy, so long names make for short batches."""
    import pyarrow.compute as pc

    with_names = zone_namer(source)
    sizes = to_numpy(pc.binary_length(whole_column(source.zone_sites()["name"])), 0).astype("i8")
    longest = int(sizes.max(initial=0))
    for batch in batches:
        if longest * len(batch) <= _MOST_NAME_BYTES:
            yield with_names(batch)
        else:
            slices = slices_within(sizes[to_numpy(batch["site"])], _MOST_NAME_BYTES)
            yield from (with_names(batch[rows]) for rows in slices)


def zone_namer(source: Source) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    import pyarrow.compute as pc

    site_names = whole_column(source.zone_sites()["name"])

    def with_names(batch: pa.RecordBatch) -> pa.RecordBatch:
        names = site_names.take(batch.column("site"))
        if batch.column("name").null_count < len(batch):
            names = pc.coalesce(batch.column("name"), names)
        return with_columns(batch, name=names)

    return with_names
