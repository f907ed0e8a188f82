"""An index as a Source, for statistics and SQL. Reading stops if the page gives its request up."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._errors import TraceError
from tracereel._model.rows import TimeRange
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.source import Source
from tracereel._model.wrapper import SourceWrapper
from tracereel._util.parallel import parallel_map
from tracereel._viewer.index import Index

#: Raises Abandoned once nobody waits for the answer.
Check = Callable[[], None]


class Abandoned(TraceError):
    """The page has stopped waiting."""


def wait_until_built(index: Index, check: Check) -> None:
    while not index.is_built.wait(0.05):
        check()


def source_for_totals(index: Index, check: Check) -> Source:
    indexed = IndexedSource(index, check)
    return _Checked(index.estimated, check) if index.estimated else indexed


class _Checked(SourceWrapper):
    def __init__(self, source: Source, check: Check) -> None:
        super().__init__(source, ["zones"])
        self._check = check

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        for batch in self._source.batches(table, window):
            self._check()
            yield batch


class IndexedSource(SourceWrapper):
    """The indexed trace, whose largest tables are read from the index and not from its file."""

    def __init__(self, index: Index, check: Check, sites: Iterable[int] | None = None) -> None:
        """With `sites`, batches of zones that have none of them are left out."""
        wait_until_built(index, check)
        super().__init__(index.source, ["tracks", "zones", "switches"])
        self._index, self._check = index, check
        self._sites = None if sites is None else np.array(list(sites))

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "tracks":
            return iter([batch_from_rows(SCHEMAS[table], self._index.tracks)])
        wanted = [
            indexed
            for indexed, summary in self._index.layers[table].summaries(window)
            if self._sites is None or np.isin(summary.sites, self._sites).any()
        ]
        return parallel_map(lambda indexed: indexed.read(), wanted)

    def batches(self, table: str, window: TimeRange | None = None) -> Iterator[pa.RecordBatch]:
        for batch in super().batches(table, window):
            self._check()
            yield batch

    def zone_sites(self) -> pa.Table:
        return self._source.zone_sites()  # The same rows as `Index.sites`.
