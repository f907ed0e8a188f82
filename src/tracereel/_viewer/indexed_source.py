"""An index as a Source, for statistics and SQL. A request that is given up ends its pass."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._errors import TraceError
from tracereel._model.rows import TimeRange
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.source import Source
from tracereel._util.parallel import parallel_map
from tracereel._viewer.index import Index

#: Raises Abandoned once nobody waits for the answer.
Check = Callable[[], None]


class Abandoned(TraceError):
    """The page has stopped waiting."""


def wait_until_built(index: Index, check: Check) -> None:
    while not index.is_built.wait(0.05):
        check()


class IndexedSource(Source):
    def __init__(self, index: Index, check: Check, sites: Iterable[int] | None = None) -> None:
        """With `sites`, pieces of zones that have none of them are left out."""
        wait_until_built(index, check)
        super().__init__(index.source.name)
        self.metadata = index.source.metadata
        self._index, self._check = index, check
        self._sites = None if sites is None else np.array(list(sites))

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        for batch in self._batches(table, window):
            self._check()
            yield batch

    def zone_sites(self) -> pa.Table:
        return self._index.source.zone_sites()

    def event_schemas(self) -> dict[str, pa.Schema]:
        return self._index.source.event_schemas()

    def event_batches(
        self, names: Iterable[str], window: TimeRange | None = None
    ) -> Iterator[tuple[str, pa.RecordBatch]]:
        return self._index.source.event_batches(names, window)

    def _batches(self, table: str, window: TimeRange | None) -> Iterable[pa.RecordBatch]:
        if table == "tracks":
            return [batch_from_rows(SCHEMAS[table], self._index.tracks)]
        if table not in ("zones", "switches"):
            return self._index.source.batches(table, window)
        pieces = [
            piece
            for piece, summary in self._index.layers[table].summaries(window)
            if self._sites is None or np.isin(summary.sites, self._sites).any()
        ]
        return parallel_map(lambda piece: piece.read(), pieces)
