"""For a format that has no flag for muted functions: a trace in which their names say so."""

from collections.abc import Iterator

import pyarrow as pa

from tracereel._model.rows import TimeRange
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.source import Source
from tracereel._model.wrapper import SourceWrapper
from tracereel._util.muted_words import mark_for


class MarkedNames(SourceWrapper):
    def __init__(self, source: Source) -> None:
        super().__init__(source, ["sites"])

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        for batch in self._source.batches(table):
            sites = [
                site | {"name": (site["name"] or "") + mark_for(site["name"])}
                if site["muted"]
                else site
                for site in batch.to_pylist()
            ]
            yield batch_from_rows(SCHEMAS[table], sites)
