"""The payload's sections in file order, for every version. A Parser and an Emitter both walk this.

A field is `name:type`, with `>=VERSION` or `<VERSION` if only some versions have it. A `ref` is a
u64 and its u8 `name_flags`. Fields called `dt...` are differences from the time before them.
"""

import functools
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from tracereel._model.columns import ArrayOf, NumpyArray

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Version = tuple[int, ...]
#: A section or one of its items, by field. What a cut file or an old version lacks is missing.
Record = dict[str, Any]
_Color = TypeVar("_Color", int, NumpyArray)

SIGNATURE = b"tracy"
_CPU_COUNT = 256
BYTE = np.dtype(np.uint8)
IS_POSITION, IS_PRESENT = 1, 2  # a ref's flags

_LOCATION = "name:ref function:ref file:ref line:u32 color:u32"
_SAMPLE = "dt:i64 stack:u24"

#: The fields of each list whose rows have one size. Messages about damage quote the lists' names.
ROWS = {
    "cpus": "id:u32",
    "marks": "dt:i64 image:i32",
    "spans": "dt:i64 dt_end:i64 image:i32",  # frames that have ends of their own
    "sections": "start:i48 end:i48 text:u24",
    "category_names": "id:u16 name:u24",
    "literals": "key:u64 string:u64",
    "thread_names": "id:u64 name:u64",
    "external_names": "id:u64 process:u64 name:u64",
    "local_threads": "id:u64",
    "external_threads": "id:u64",
    "static_locations": f"key:u64 {_LOCATION}",
    "expansions": "key:u64",
    "dynamic_locations": _LOCATION,
    "zone_counts": "location:i16 count:u64",
    "gpu_zone_counts": "location:i16 count:u64",
    "lock_threads": "id:u64",
    "lock_events": "dt:i64 location:i16 thread:u8 action:u8",
    "messages": "key:u64 dt:i64 text:ref color:u32 stack:u24 source:u8>=0.13.2 severity:u8>=0.13.2",
    "extras": "stack:u24 text:u24 name:u24 color:u24",
    "message_keys": "key:u64",
    "waiting_samples": _SAMPLE,
    "samples": _SAMPLE,
    "note_names": "id:i64 name:u24",
    "points": "dt:i64 value:f64",
    "allocations": "address:u64 size:u64 stack:u24 free_stack:u24 dt:i64 lifetime:i64 thread:u16"
    " free_thread:u16",
    "app_info": "text:ref",
    "runs": "dt_wake:i64 dt:i64 dt_end:i64 cpu:u8 reason:i8 state:i8 host:u64>=0.7.12"
    " wake_cpu:u8>=0.11.3",  # a thread's turns on a CPU
    "cpu_runs": "dt:i64 dt_end:i64 thread:u16",
    "processes": "id:u64 pid:u64",
    "scheduler_totals": "id:u64 time:i64 runs:u32 migrations:u32",
    "symbols": "address:u64 name:u24 file:u24 line:u32 image:u24 call_file:u24 call_line:u32"
    " inline:u8 size:u24",
    "code_symbols": "address:u64 symbol:u64",
}


class Ragged(NamedTuple):
    """The shape of a list whose items vary in size.

    An item is `prefix` bytes and then some `arrays`. An array is a count, `gap` bytes, and that
    many units. All sizes are in bytes.
    """

    prefix: int
    count_size: int
    unit: int
    gap: int = 0
    arrays: int = 1


RAGGED = {
    "strings": Ragged(prefix=8, count_size=8, unit=1),
    "notes": Ragged(prefix=2, count_size=8, unit=16),
    "stacks": Ragged(prefix=0, count_size=2, unit=8),
    "stack_frames": Ragged(prefix=8, count_size=1, unit=18, gap=3),
    "machine_code": Ragged(prefix=8, count_size=4, unit=1),
    "line_addresses": Ragged(prefix=8, count_size=2, unit=8),
    "hardware_samples": Ragged(prefix=8, count_size=8, unit=8, arrays=6),
    "sources": Ragged(prefix=0, count_size=4, unit=1, arrays=2),
}
FRAME_HEAD = "id:u64 count:u8 image:u24"
FRAME_CALL = "function:u24 file:u24 line:u32 symbol:u64"


class Walker(Protocol):
    """Reads the file into a record, or writes the record to the file."""

    version: Version

    def fields(self, record: Record, fields: str) -> None: ...
    def text(self, record: Record, name: str) -> None: ...
    def blob(self, record: Record, name: str, size: int) -> None: ...
    def rows(self, record: Record, name: str, count: int | None = None) -> None: ...
    def ragged(self, record: Record, name: str) -> None: ...
    def gpu_tree(self, timeline: Record) -> None: ...
    def each(self, record: Record, name: str, count: int | None = None) -> Iterator[Record]: ...


def before_threads(io: Walker, capture: Record) -> None:
    io.fields(
        capture,
        "queue_delay:i64<0.12.3 resolution:i64 multiplier:f64 last_time:i64 frame_offset:u64"
        " pid:u64 sampling_period:i64 architecture:u8 cpu_id:u32 vendor:s12 on_demand:u8>=0.9.2",
    )
    io.text(capture, "name")
    io.text(capture, "program")
    io.fields(capture, "capture_time:u64 executable_time:u64>=0.7.6")
    io.text(capture, "host")
    _topology(io, capture)
    io.fields(capture, "crash_thread:u64 crash_time:i64 crash_message:u64 crash_stack:u32")
    for frames in io.each(capture, "frame_sets"):
        io.fields(frames, "name:u64 continuous:u8")
        io.rows(frames, "marks" if frames["continuous"] else "spans")
    _sections(io, capture)
    io.ragged(capture, "strings")
    for name in ("literals", "thread_names", "external_names", "local_threads", "external_threads"):
        io.rows(capture, name)
    for name in ("static_locations", "expansions", "dynamic_locations", "zone_counts"):
        io.rows(capture, name)
    if io.version >= (0, 7, 15):
        io.rows(capture, "gpu_zone_counts")
    for lock in io.each(capture, "locks"):
        io.fields(lock, "id:u32 name:u24 location:i16 shared:u8 valid:u8 announced:i64 ended:i64")
        io.rows(lock, "lock_threads")
        io.rows(lock, "lock_events")
    io.rows(capture, "messages")
    io.rows(capture, "extras")


def threads(io: Walker, capture: Record) -> Iterator[Record]:
    """Yields each thread where its tree of zones lies, which the caller reads or writes."""
    io.fields(capture, "zones:u64 parents:u64")
    for thread in io.each(capture, "threads"):
        io.fields(
            thread,
            "id:u64 zones:u64 kernel_samples:u64>=0.7.9 is_fiber:u8>=0.7.11 group:i32>=0.11.1"
            " roots:u32",
        )
        yield thread
        io.rows(thread, "message_keys")
        if io.version >= (0, 7, 14):
            io.rows(thread, "waiting_samples")
        io.rows(thread, "samples")


def after_threads(io: Walker, capture: Record) -> None:
    _gpu(io, capture)
    for plot in io.each(capture, "plots"):
        io.fields(
            plot,
            "kind:u8 format:u8 steps:u8>=0.8.3 fill:u8>=0.8.3 color:u32>=0.8.3 name:u64 min:f64"
            " max:f64 sum:f64>=0.7.10",
        )
        io.rows(plot, "points")
    io.fields(capture, "pool_count:u64 allocation_count:u64")
    for pool in io.each(capture, "pools", capture["pool_count"]):
        io.fields(pool, "name:u64 count:u64 live:u64 freed:u64")
        io.rows(pool, "allocations", pool["count"])
        io.fields(pool, "highest:u64 lowest:u64 live_bytes:u64 name_again:u64")
    io.ragged(capture, "stacks")
    io.ragged(capture, "stack_frames")
    io.rows(capture, "app_info")
    if io.version >= (0, 7, 8):
        io.fields(capture, "dictionary_size:u32")
        io.blob(capture, "dictionary", capture["dictionary_size"])
    for image in io.each(capture, "images"):
        io.fields(image, "width:u16 height:u16 flipped:u8")
        io.blob(image, "data", image["width"] * image["height"] // 2)
    _scheduler(io, capture)
    _code(io, capture)


def _topology(io: Walker, capture: Record) -> None:
    for package in io.each(capture, "packages"):
        io.fields(package, "id:u32")
        for die in io.each(package, "dies", None if io.version >= (0, 11, 2) else 1):
            io.fields(die, "id:u32>=0.11.2")
            for core in io.each(die, "cores"):
                io.fields(core, "id:u32")
                io.rows(core, "cpus")


def _sections(io: Walker, capture: Record) -> None:
    if io.version >= (0, 13, 4):
        for category in io.each(capture, "categories", None if io.version >= (0, 13, 5) else 1):
            io.fields(category, "id:u16>=0.13.5")
            io.rows(category, "sections")
    if io.version >= (0, 13, 5):
        io.rows(capture, "category_names")


def _gpu(io: Walker, capture: Record) -> None:
    io.fields(capture, "gpu_zones:u64 gpu_parents:u64")
    for context in io.each(capture, "gpu_contexts"):
        io.fields(
            context,
            "thread:u64 calibrated:u8 zones:u64 period:f32 api:u8 name:u24>=0.7.6"
            " overflow:u64>=0.7.9",
        )
        if io.version >= (0, 12, 4):
            io.rows(context, "note_names")
        for timeline in io.each(context, "timelines"):
            io.fields(timeline, "thread:u64 roots:u64")
            io.gpu_tree(timeline)
        if io.version >= (0, 12, 4):
            io.ragged(context, "notes")


def _scheduler(io: Walker, capture: Record) -> None:
    for thread in io.each(capture, "switches"):
        io.fields(thread, "id:u64")
        io.rows(thread, "runs")
    io.fields(capture, "cpu_run_count:u64")
    for cpu in io.each(capture, "cpu_switches", _CPU_COUNT):
        io.rows(cpu, "cpu_runs")
    io.rows(capture, "processes")
    io.rows(capture, "scheduler_totals")


def _code(io: Walker, capture: Record) -> None:
    io.fields(capture, "symbol_room:u64 inline_symbol_room:u64")
    io.rows(capture, "symbols")
    io.ragged(capture, "machine_code")
    if io.version < (0, 8, 5):
        io.ragged(capture, "line_addresses")
    if io.version >= (0, 7, 9):
        io.rows(capture, "code_symbols")
        io.ragged(capture, "hardware_samples")
    io.ragged(capture, "sources")


@functools.cache
def dtype_of(fields: str, version: Version = (0, 14, 0)) -> np.dtype[Any]:
    """Integers of 24 and 48 bits are raw bytes here: `widen` and `narrow` convert them."""
    kept = []
    for name, kind, bits, relation, bound in re.findall(
        r"(\w+):([a-z]+)(\d*)(>=|<|)([\d.]*)", fields
    ):
        if relation and (version >= tuple(map(int, bound.split(".")))) != (relation == ">="):
            continue
        if kind == "ref":
            kept += [(name, "<u8"), (f"{name}_flags", "u1")]
        elif kind == "s":
            kept.append((name, f"S{bits}"))
        else:
            kept.append((name, f"{'V' if bits in ('24', '48') else '<' + kind}{int(bits) // 8}"))
    return np.dtype(kept)


def widen(column: NumpyArray) -> ArrayOf[np.int64]:
    """A u24 or an i48 as int64."""
    wide = np.zeros(len(column), [("low", column.dtype), ("high", f"V{8 - column.itemsize}")])
    wide["low"] = column
    values = wide.view(np.int64)
    return values << 16 >> 16 if column.itemsize == 6 else values


def narrow(values: "ArrayLike", size: int) -> NumpyArray:
    """Integers as raw bytes, `size` for each."""
    wide = np.array(values, np.int64, ndmin=1)
    return wide.view([("low", f"V{size}"), ("high", f"V{8 - size}")])["low"]


def make_rows(fields: str, **columns: "ArrayLike") -> NumpyArray:
    """Rows of the newest version. The first column gives their number, and missing ones are 0."""
    rows = np.zeros(np.size(next(iter(columns.values()))), dtype_of(fields))
    for name, values in columns.items():
        is_raw = rows[name].dtype.kind == "V"
        rows[name] = narrow(values, rows[name].itemsize) if is_raw else values
    return rows


class LazyList(NamedTuple):
    """A list that is read when it is needed. Each of its pieces holds whole rows."""

    rows: int = 0
    pieces: Callable[[], Iterator[bytes | memoryview]] = lambda: iter(())
    dtype: np.dtype[Any] = BYTE

    def arrays(self) -> Iterator[NumpyArray]:
        return (np.frombuffer(piece, self.dtype) for piece in self.pieces())


def lazy_list_of(rows: NumpyArray) -> LazyList:
    return LazyList(len(rows), lambda: iter([rows.tobytes()] if len(rows) else []), rows.dtype)


def make_list(name: str, /, **columns: "ArrayLike") -> LazyList:
    """One of the lists in ROWS, from columns as `make_rows` takes them."""
    return lazy_list_of(make_rows(ROWS[name], **columns))


def get_list(record: Record, name: str) -> LazyList:
    """One of a record's lists, which is empty if the record lacks it."""
    lazy_list: LazyList = record.get(name, LazyList())
    return lazy_list


def all_rows(record: Record, name: str) -> NumpyArray:
    """All the rows of a list that does not grow with the trace's length."""
    arrays = list(get_list(record, name).arrays())
    return np.concatenate(arrays) if arrays else np.zeros(0, dtype_of(ROWS[name]))


def time_fields(rows: NumpyArray) -> list[str]:
    return [name for name in rows.dtype.names or () if name.startswith("dt")]


def arrays_with_times(
    lazy_list: LazyList, time: int = 0
) -> Iterator[tuple[NumpyArray, NumpyArray]]:
    """Each array of rows, and its times: a column for each `dt` field."""
    for rows in lazy_list.arrays():
        deltas = np.stack([rows[name] for name in time_fields(rows)], axis=1)
        times = np.cumsum(deltas).reshape(deltas.shape) + time
        time = times[-1, -1]
        yield rows, times


def with_dtype(rows: NumpyArray, dtype: np.dtype[Any]) -> NumpyArray:
    """The rows as another version has them. New fields are 0."""
    if rows.dtype == dtype:
        return rows
    changed = np.zeros(len(rows), dtype)
    for name in set(dtype.names or ()) & set(rows.dtype.names or ()):
        changed[name] = rows[name]
    return changed


def encode_open_end(values: NumpyArray, latest: NumpyArray | int) -> ArrayOf[np.int64]:
    """What to store for the ends or lifetimes of things that never ended.

    Tracy stores -1, which is read as `latest`. That is too late in a merged trace or a part of one.
    Tracy takes any negative number for -1, and saves it unchanged, so the number can hold the rest.
    """
    return np.where(values < latest, -2 - values, -1)


def decode_open_end(stored: NumpyArray, latest: NumpyArray | int) -> ArrayOf[np.int64]:
    """The reverse of `encode_open_end`. ZoneTree does the same for the zones of threads."""
    return np.asarray(np.where(stored == -1, latest, np.minimum(-2 - stored, latest)), np.int64)


def swap_red_and_blue(color: _Color) -> _Color:
    """Convert between 0xRRGGBB and Tracy's colours, which have red in the low byte."""
    return (color & 0xFF) << 16 | color & 0xFF00 | color >> 16 & 0xFF
