"""The zones of a capture's threads and of its GPUs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.nesting import UNNESTED_ZONES
from tracereel._columnar.spill_buffer import SpillBuffer
from tracereel._model.columns import new_zone_columns, to_arrow, zone_batch
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import BATCH_ROWS, ZoneColumns, args_json
from tracereel._model.schemas import batch_from_arrays
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._layout import Record, listed, widen
from tracereel.formats.tracy._loops import ZoneTree
from tracereel.formats.tracy._parser import Parser, Stop, at_hand, gpu_zones
from tracereel.formats.tracy._payload import Cursor
from tracereel.formats.tracy._strings import Numbers, Strings

#: Zones, and the number of each one's extra.
Filled = tuple[ZoneColumns, Numbers]


def walk_threads(parser: Parser, capture: Record, site_of: Numbers) -> Iterator[Filled]:
    """Each thread's record also gets its `tree`, and the ZoneTree that `walked` it."""
    cursor, extra_count = parser.cursor, listed(capture, "extras").rows
    last_time = last_time_of(capture)
    columns, extras, row = *_empty(), 0
    tree = stop = None
    try:
        for track, thread in enumerate(_layout.threads(parser, capture)):
            tree = ZoneTree(track, thread["roots"], site_of, extra_count, last_time)
            thread["walked"], offset = tree, cursor.position
            while needed := tree.needed:
                used, row = tree.read(at_hand(cursor, needed), columns, extras, row)
                cursor.advance(used)
                if tree.fault:
                    raise Stop(tree.fault)
                if row == BATCH_ROWS:
                    yield columns, extras
                    columns, extras, row = *_empty(), 0
            thread["tree"] = parser.passed(offset)
    except Stop as error:
        stop = error
        while tree and (row := tree.abandon(columns, extras, row)) == BATCH_ROWS:
            yield columns, extras
            columns, extras, row = *_empty(), 0
    if row:
        yield columns.part(slice(0, row)), extras[:row]
    if stop:
        raise stop


def last_time_of(capture: Record) -> int:
    return min(max(0, int(capture.get("last_time", 0))), TIME_LIMIT - 1)


def _empty() -> Filled:
    return new_zone_columns(BATCH_ROWS), np.frombuffer(pa.allocate_buffer(4 * BATCH_ROWS), "u4")


class Extras:
    """The names, texts, colours and call stacks that zones got at run time."""

    def __init__(self, capture: Record, strings: Strings, version: _layout.Version) -> None:
        self._strings = strings
        self._has_red_low = version >= (0, 7, 7)
        self._spool = SpillBuffer()
        for piece in listed(capture, "extras").pieces():
            self._spool.add(piece)

    def batches(self, columns: ZoneColumns, numbers: Numbers) -> Iterator[pa.RecordBatch]:
        if not numbers.any():
            yield zone_batch(columns, {})
            return
        extras = np.frombuffer(self._spool.view(), _layout.dtype_of(_layout.ROWS["extras"]))
        extras = extras.take(numbers)
        self._spool.release()
        stack, text, name, color = (widen(extras[field]) for field in extras.dtype.names or ())
        color = _layout.swap_red_and_blue(color) if self._has_red_low else color
        for rows in self._strings.portions(text, name):
            texts = {"name": self._strings.column(name[rows])}
            texts["text"] = self._strings.column(text[rows])
            texts["args"] = args_column(stack[rows], np.where(color[rows], color[rows], -1))
            yield zone_batch(columns.part(rows), texts)


def args_column(stacks: Numbers, colors: Any = -1, from_tracy: Any = 0) -> Any:
    """A colour of -1 is none."""
    keys = (
        stacks | (np.asarray(colors, np.int64) + 1) << 24 | np.asarray(from_tracy, np.int64) << 50
    )
    distinct, places = np.unique(keys, return_inverse=True)
    texts = []
    for key in distinct.tolist():
        color = key >> 24 & 0x1FFFFFF
        args = {"color": color and f"#{color - 1:06x}", "stack_id": key & 0xFFFFFF}
        args["source"] = key >> 50 and "tracy"
        texts.append(args_json({name: value for name, value in args.items() if value}))
    return pa.array(texts, pa.string()).take(to_arrow(places))


def timed_gpu_zones(timeline: Record, site_of: Numbers) -> Iterator[Numbers]:
    """Those whose start the GPU had reported, parents first within each piece."""
    cursor = Cursor(timeline["tree"].pieces())
    for _, zones in gpu_zones(cursor, timeline["roots"], timeline["version"]):
        times = np.maximum(zones["start"], zones["end"])
        zones = zones[
            (zones["start"] >= 0) & (times < TIME_LIMIT) & (site_of[zones["location"]] >= 0)
        ]
        if len(zones):
            yield zones[np.argsort(zones["number"])]


def open_gpu_end(timeline: Record, last_time: int) -> int:
    """Until when a timeline's open zones last."""
    stored = np.array(list(timeline["open_ends"]), np.int64)
    return int(_layout.of_open(stored, last_time).max(initial=0))


def loose_gpu_zones(track: int, timeline: Record, site_of: Numbers) -> Iterator[pa.RecordBatch]:
    """A GPU need not run zones in the order that they were sent in, so they are nested by time."""
    for zones in timed_gpu_zones(timeline, site_of):
        yield batch_from_arrays(
            UNNESTED_ZONES,
            track=to_arrow(np.full(len(zones), track)),
            site=to_arrow(site_of[zones["location"]]),
            start_ns=to_arrow(zones["start"]),
            dur_ns=to_arrow(np.maximum(0, zones["end"] - zones["start"]), zones["end"] >= 0),
            args=args_column(zones["stack"]),
        )
