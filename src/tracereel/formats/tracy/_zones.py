"""The zones of a capture's threads and of its GPUs."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.nesting import UNNESTED_ZONES
from tracereel._columnar.spill_buffer import SpillBuffer
from tracereel._model.columns import NumpyArray, new_zone_columns, to_arrow, zone_batch
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import BATCH_ROWS, Row, ZoneColumns, args_json
from tracereel._model.schemas import batch_from_arrays
from tracereel._model.values import array_of
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._layout import Record, get_list, widen
from tracereel.formats.tracy._loops import ZoneTree
from tracereel.formats.tracy._parser import Parser, StopParsing, gpu_zones, peek_at_least
from tracereel.formats.tracy._payload import Cursor
from tracereel.formats.tracy._strings import Strings

#: Zones, and the number of each one's row in `extras`.
ZonesAndExtras = tuple[ZoneColumns, NumpyArray]


def walk_threads(parser: Parser, capture: Record, site_of: NumpyArray) -> Iterator[ZonesAndExtras]:
    """Parse the threads, and yield their zones.

    Each thread's record also gets the bytes of its `tree`, and the ZoneTree that `walked` it.
    """
    cursor, extra_count = parser.cursor, get_list(capture, "extras").rows
    last_time = last_time_of(capture)
    columns, extras, row = *_empty(), 0
    tree = stop = None
    try:
        for track, thread in enumerate(_layout.threads(parser, capture)):
            tree = ZoneTree(track, thread["roots"], site_of, extra_count, last_time)
            thread["walked"], offset = tree, cursor.position
            while needed := tree.needed:
                used, row = tree.read(peek_at_least(cursor, needed), columns, extras, row)
                cursor.advance(used)
                if tree.fault:
                    raise StopParsing(tree.fault)
                if row == BATCH_ROWS:
                    yield columns, extras
                    columns, extras, row = *_empty(), 0
            thread["tree"] = parser.bytes_since(offset)
    except StopParsing as error:
        stop = error
        while tree and (row := tree.abandon(columns, extras, row)) == BATCH_ROWS:
            yield columns, extras
            columns, extras, row = *_empty(), 0
    if row:
        yield columns.take(slice(0, row)), extras[:row]
    if stop:
        raise stop


def last_time_of(capture: Record) -> int:
    return min(max(0, int(capture.get("last_time", 0))), TIME_LIMIT - 1)


def _empty() -> ZonesAndExtras:
    return new_zone_columns(BATCH_ROWS), np.frombuffer(pa.allocate_buffer(4 * BATCH_ROWS), "u4")


class Extras:
    """The names, texts, colours and call stacks that zones got at run time."""

    def __init__(self, capture: Record, strings: Strings, version: _layout.Version) -> None:
        self._strings = strings
        self._has_red_low = version >= (0, 7, 7)
        self._spill_buffer = SpillBuffer()
        for piece in get_list(capture, "extras").pieces():
            self._spill_buffer.add(piece)

    def batches(
        self, columns: ZoneColumns, numbers: NumpyArray, only_names: bool
    ) -> Iterator[pa.RecordBatch]:
        if not numbers.max(initial=0):
            yield zone_batch(columns, {})
            return
        extras = np.frombuffer(self._spill_buffer.view(), _layout.dtype_of(_layout.ROWS["extras"]))
        extras = extras.take(numbers)
        self._spill_buffer.release()
        if only_names:
            yield from self._with_names(columns, widen(extras["name"]))
            return
        stack, text, name, color = (widen(extras[field]) for field in extras.dtype.names or ())
        color = _layout.swap_red_and_blue(color) if self._has_red_low else color
        for rows in self._strings.batch_slices(text, name):
            texts = {"name": self._strings.column(name[rows])}
            texts["text"] = self._strings.column(text[rows])
            texts["args"] = args_column(stack[rows], np.where(color[rows], color[rows], -1))
            yield zone_batch(columns.take(rows), texts)

    def _with_names(self, columns: ZoneColumns, names: NumpyArray) -> Iterator[pa.RecordBatch]:
        if not names.any():
            yield zone_batch(columns, {})
            return
        for rows in self._strings.batch_slices(names):
            yield zone_batch(columns.take(rows), {"name": self._strings.column(names[rows])})


def args_column(
    stacks: NumpyArray, colors: NumpyArray | int = -1, from_tracy: NumpyArray | bool = False
) -> pa.Array:
    """The column `args` of zones or messages. A stack of 0 and a colour of -1 are none."""
    # All three go into one integer, so that each distinct combination becomes JSON only once.
    colors, from_tracy = np.asarray(colors, np.int64), np.asarray(from_tracy, np.int64)
    keys = stacks | (colors + 1) << 24 | from_tracy << 50
    distinct, indices = np.unique(keys, return_inverse=True)
    return array_of(map(_args_of_key, distinct.tolist()), pa.string()).take(to_arrow(indices))


def _args_of_key(key: int) -> str | None:
    args: Row = {}
    if color := key >> 24 & 0x1FFFFFF:
        args["color"] = f"#{color - 1:06x}"
    if stack := key & 0xFFFFFF:
        args["stack_id"] = stack
    if key >> 50:
        args["source"] = "tracy"
    return args_json(args)


def timed_gpu_zones(timeline: Record, site_of: NumpyArray) -> Iterator[NumpyArray]:
    """The zones whose start the GPU had reported, parents first within each piece."""
    cursor = Cursor(timeline["tree"].pieces())
    for _, zones in gpu_zones(cursor, timeline["roots"], timeline["version"]):
        is_timed = (zones["start"] >= 0) & (np.maximum(zones["start"], zones["end"]) < TIME_LIMIT)
        zones = zones[is_timed & (site_of[zones["location"]] >= 0)]
        if len(zones):
            yield zones[np.argsort(zones["number"])]


def open_gpu_end(timeline: Record, last_time: int) -> int:
    """Until when a timeline's open zones last."""
    stored = np.array(list(timeline["open_ends"]), np.int64)
    return int(_layout.decode_open_end(stored, last_time).max(initial=0))


def unnested_gpu_zones(
    track: int, timeline: Record, site_of: NumpyArray
) -> Iterator[pa.RecordBatch]:
    """A timeline's zones, to be nested by time: a GPU need not keep the order of submission."""
    for zones in timed_gpu_zones(timeline, site_of):
        yield batch_from_arrays(
            UNNESTED_ZONES,
            track=to_arrow(np.full(len(zones), track)),
            site=to_arrow(site_of[zones["location"]]),
            start_ns=to_arrow(zones["start"]),
            dur_ns=to_arrow(np.maximum(0, zones["end"] - zones["start"]), zones["end"] >= 0),
            args=args_column(zones["stack"]),
        )
