"""A batch of rows that can be read again, and its pictures at a few levels of detail."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._columnar.spill_buffer import ByteRange
from tracereel._model.columns import to_arrow
from tracereel._model.rows import TimeRange, ZoneColumns
from tracereel._viewer._cells import Cells, survey
from tracereel._viewer.index_store import IndexStore, Reader

#: A zone, or all the short zones that start in one cell of a row. page/picture.js reads it too.
ITEM = np.dtype(
    [(name, "<i8") for name in ("start", "end")]
    + [(name, "<i4") for name in ("track", "depth", "site", "piece", "row")]
    + [("count", "<u4"), ("weight", "<f4"), ("unfinished", "<u4")]
)
LONGEST_LABEL = 120

# The finest level has about this many items, within these bounds on its cells in time.
_FINEST_ITEMS = 6000
_FINEST_CELLS = (64, 1024)
_LEVEL_STEP = 2
_MOST_BYTES_IN_MEMORY = 8 << 10
_LABELLED_CELLS = 16
_FEW_PIECES = 16

#: A row's own name and its text.
Label = tuple[str | None, str | None]


class Level(NamedTuple):
    shift: int
    items: bytes | ByteRange


class Summary(NamedTuple):
    #: Finest first.
    levels: list[Level]
    #: From the first that it has to the last.
    tracks: range
    sites: npt.NDArray[np.int32]
    site_counts: npt.NDArray[np.uint32]
    #: Evenly picked starts, for the overview strip.
    starts: npt.NDArray[np.int64]
    has_texts: bool
    #: By row, for the longest.
    labels: dict[int, Label]

    def site_weights(self) -> npt.NDArray[np.float32]:
        return _site_weights(self.sites, self.site_counts)

    def may_have(self, tracks: list[int]) -> bool:
        """Any of these, which are in order."""
        return bisect_left(tracks, self.tracks.start) < bisect_left(tracks, self.tracks.stop)

    def level_for(self, shift: int) -> Level:
        """The coarsest that is fine enough, or else the finest."""
        for level in reversed(self.levels):
            if level.shift <= shift:
                break
        return level


@dataclass(eq=False)
class Piece:
    number: int
    span: TimeRange
    rows: int
    read: Reader
    summary: Summary | None = None

    def touches(self, window: TimeRange | None) -> bool:
        return not window or (self.span[0] <= window[1] and self.span[1] >= window[0])


def summarise(
    number: int, batch: pa.RecordBatch, zones: ZoneColumns, shelf: IndexStore
) -> tuple[Summary, npt.NDArray[np.int32]]:
    """Also gives the rows of `Cells.shapes`."""
    counted, first_end, last_end, rows = survey(zones)
    counts = np.frombuffer(counted, np.uint32)
    sites = np.flatnonzero(counts).astype(np.int32)
    # Ends, since a few parents may have begun long before all the rest.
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
    stride = zones.rows // (8192 if number < _FEW_PIECES else 256) + 1
    summary = Summary(
        _levels(finest, shift, length, shelf),
        range(shapes[0, 0], shapes[-1, 0] + 1) if len(shapes) else range(0),
        sites,
        counts[sites],
        zones.start_ns[::stride].copy(),
        has_texts,
        labels,
    )
    return summary, shapes


def labels_of(batch: pa.RecordBatch, rows: npt.NDArray[Any]) -> list[Label]:
    def column(name: str) -> Sequence[str | None]:
        if name not in batch.column_names:
            return [None] * len(rows)
        texts = batch.column(name).take(to_arrow(rows)).to_pylist()
        return [text and text[:LONGEST_LABEL] for text in texts]

    return list(zip(column("name"), column("text"), strict=True))


def _site_weights(sites: npt.NDArray[Any], counts: npt.NDArray[Any]) -> npt.NDArray[np.float32]:
    """The rarer a site, the more it weighs, so that a crowd does not hide its one short zone."""
    weights = np.zeros(sites[-1] + 1 if len(sites) else 0, np.float32)
    weights[sites] = 1 / counts
    return weights


def _levels(items: bytes, shift: int, length: int, shelf: IndexStore) -> list[Level]:
    def level() -> Level:
        return Level(shift, shelf.put(items) if len(items) > _MOST_BYTES_IN_MEMORY else items)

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
