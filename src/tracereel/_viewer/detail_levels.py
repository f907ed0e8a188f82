"""A batch of rows that can be read again, and its summary at a few levels of detail.

At each level, time is cut into cells of 2**shift ns, and short zones in one cell are one item.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.spill_buffer import ByteRange
from tracereel._model.columns import ArrayOf, NumpyArray, to_arrow
from tracereel._model.rows import TimeRange, ZoneColumns
from tracereel._viewer._cells import Cells, survey
from tracereel._viewer.index_store import IndexStore, Reader

#: A zone, or all the short zones that start in one cell of a row. page/picture.js reads it too.
#: `piece` and `row` address the zone that stands for the item: its batch's number, and its row.
ITEM = np.dtype(
    [(name, "<i8") for name in ("start", "end")]
    + [(name, "<i4") for name in ("track", "depth", "site", "piece", "row")]
    + [("count", "<u4"), ("weight", "<f4"), ("unfinished", "<u4")]
)
LONGEST_LABEL = 120

# The finest level has about this many items, within these bounds on its number of cells.
_FINEST_ITEMS = 6000
_FINEST_CELLS = (64, 1024)
_LEVEL_STEP = 2
_MOST_BYTES_IN_MEMORY = 8 << 10
# A summary keeps the labels of the zones that are this many cells long.
_LABELLED_CELLS = 16
# The first batches keep more of their starts, since they may be all that the trace has.
_FEW_BATCHES = 16

#: A row's own name and its text.
Label = tuple[str | None, str | None]


class Level(NamedTuple):
    shift: int
    items: bytes | ByteRange

    def read(self, store: IndexStore) -> bytes:
        return self.items if isinstance(self.items, bytes) else store.get(self.items)


class Summary(NamedTuple):
    """Enough of a batch to draw it from afar, and to tell whether it must be read."""

    #: Finest first.
    levels: list[Level]
    #: From its lowest track to its highest.
    tracks: range
    sites: ArrayOf[np.int32]
    site_counts: ArrayOf[np.uint32]
    #: Evenly picked starts, for the overview strip.
    starts: ArrayOf[np.int64]
    has_texts: bool
    #: Those of its longest zones, by row.
    labels: dict[int, Label]

    def site_weights(self) -> ArrayOf[np.float32]:
        return _site_weights(self.sites, self.site_counts)

    def may_have(self, tracks: list[int]) -> bool:
        """Whether the batch may have rows on any of these tracks, which must be sorted."""
        return bisect_left(tracks, self.tracks.start) < bisect_left(tracks, self.tracks.stop)

    def level_for(self, shift: int) -> Level:
        """The coarsest level with cells of at most 2**shift ns, or else the finest."""
        for level in reversed(self.levels):
            if level.shift <= shift:
                break
        return level


@dataclass(eq=False)
class IndexedBatch:
    """Where a batch lies in time and how to read it. Its summary may come later."""

    #: Negative for a batch of a preview.
    number: int
    time_range: TimeRange
    rows: int
    read: Reader
    summary: Summary | None = None

    def touches(self, window: TimeRange | None) -> bool:
        start, end = self.time_range
        return not window or (start <= window[1] and end >= window[0])


def summarise(
    number: int, batch: pa.RecordBatch, zones: ZoneColumns, store: IndexStore
) -> tuple[Summary, ArrayOf[np.int32]]:
    """The batch's summary, and for each track: its id, its rows, and whether zones overlap."""
    counted, first_end, last_end, rows = survey(zones)
    counts = np.frombuffer(counted, np.uint32)
    sites = np.flatnonzero(counts).astype(np.int32)
    # Measured between ends, since a few parents may have begun long before all the rest.
    length = max(0, last_end - first_end)
    cell_count = min(max(_FINEST_ITEMS // max(1, rows), _FINEST_CELLS[0]), _FINEST_CELLS[1])
    shift = (length // cell_count).bit_length()
    cells = Cells(shift)
    cells.add_zones(zones, number, _site_weights(sites, counts[sites]))
    shapes = np.frombuffer(cells.shapes(), np.int32).reshape(-1, 3)
    texts = [batch.column(name) for name in ("name", "text", "args") if name in batch.column_names]
    has_texts = any(column.null_count < len(batch) for column in texts)
    finest = cells.items()
    labels = _long_labels(batch, finest, shift) if has_texts else {}
    stride = zones.rows // (8192 if abs(number) < _FEW_BATCHES else 256) + 1
    summary = Summary(
        _levels(finest, shift, length, store),
        range(shapes[0, 0], shapes[-1, 0] + 1) if len(shapes) else range(0),
        sites,
        counts[sites],
        zones.start_ns[::stride].copy(),
        has_texts,
        labels,
    )
    return summary, shapes


def labels_of(batch: pa.RecordBatch, rows: NumpyArray) -> list[Label]:
    def column(name: str) -> Sequence[str | None]:
        if name not in batch.column_names:
            return [None] * len(rows)
        texts = batch.column(name).take(to_arrow(rows)).to_pylist()
        return [text and text[:LONGEST_LABEL] for text in texts]

    return list(zip(column("name"), column("text"), strict=True))


def _site_weights(sites: NumpyArray, counts: NumpyArray) -> ArrayOf[np.float32]:
    """The rarer a site, the more it weighs, so that a crowd does not hide its one short zone."""
    weights = np.zeros(sites[-1] + 1 if len(sites) else 0, np.float32)
    weights[sites] = 1 / counts
    return weights


def _levels(items: bytes, shift: int, length: int, store: IndexStore) -> list[Level]:
    """The finest level, and each coarser one that is small enough to be worth keeping."""

    def level() -> Level:
        return Level(shift, store.put(items) if len(items) > _MOST_BYTES_IN_MEMORY else items)

    levels, size = [level()], len(items)
    while length >> shift:
        shift += _LEVEL_STEP
        cells = Cells(shift)
        cells.add_items(items)
        items = cells.items()
        if len(items) < 0.7 * size:
            levels.append(level())
            size = len(items)
    return levels


def _long_labels(batch: pa.RecordBatch, data: bytes, shift: int) -> dict[int, Label]:
    items = np.frombuffer(data, ITEM)
    rows = items["row"][(items["end"] - items["start"]) >> shift >= _LABELLED_CELLS]
    return dict(zip(rows.tolist(), labels_of(batch, rows), strict=True))
