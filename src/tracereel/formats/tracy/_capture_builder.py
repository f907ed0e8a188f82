"""A capture that is being put together from the model: its strings, locations and threads."""

import itertools
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._columnar.lookup import IntegerMap
from tracereel._columnar.spill_buffer import ByteRange, SpillBuffer
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._util.ids import UniqueIds
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._layout import ROWS, LazyList, Record, make_list, make_rows
from tracereel.formats.tracy._tables import DEFAULT_FRAMES

MOST_NUMBERED = 2**24 - 1
_MOST_DYNAMIC = 2**15 - 1
_MOST_STATIC = 2**15 - 2  # The highest number stands for no location.
MOST_THREADS = 2**16 - 1
OTHER_SITES = "(other sites)"

# Tracks of these kinds become fibers. As threads, they would seem to be on the CPU all the time.
_NOT_SCHEDULED = ("fiber", "task", "span")
_SHARED_SITE = {"name": OTHER_SITES}
_TIME_LIMIT = 2**47
_LATE_START_NS = 60 * 10**9
_MOST_REMEMBERED_STRINGS = 200_000
_FIRST_MADE_UP_THREAD = 0x7000_0000


class RowList:
    """One of a capture's lists, being filled. It takes absolute times, and stores differences."""

    def __init__(self, spill_buffer: SpillBuffer, name: str, time: int = 0) -> None:
        self.rows = 0
        self._spill_buffer, self._fields, self._time = spill_buffer, ROWS[name], time
        self._byte_ranges: list[ByteRange] = []

    def add(self, **columns: npt.ArrayLike) -> None:
        rows = make_rows(self._fields, **columns)
        names = _layout.time_fields(rows)
        if names and len(rows):
            times = np.stack([rows[name] for name in names], axis=1)
            deltas = np.diff(times.ravel(), prepend=self._time).reshape(times.shape)
            self._time = times[-1, -1]
            for name, column in zip(names, deltas.T, strict=True):
                rows[name] = column
        self.rows += len(rows)
        self._byte_ranges.append(self._spill_buffer.add(rows.tobytes()))

    def finish(self) -> LazyList:
        dtype = _layout.dtype_of(self._fields)
        return spilled_list(self._spill_buffer, self._byte_ranges, self.rows, dtype)


def spilled_list(
    buffer: SpillBuffer, ranges: list[ByteRange], rows: int = 0, dtype: np.dtype[Any] = _layout.BYTE
) -> LazyList:
    return LazyList(rows, lambda: itertools.starmap(buffer.read, ranges), dtype)


class CaptureBuilder:
    def __init__(self, source: Source, omissions: Omissions, resources: ExitStack) -> None:
        self.source, self.omissions = source, omissions
        self.tracks: list[Row] = source.table("tracks").to_pylist()
        self.sites: list[Row] = source.table("sites").to_pylist()
        #: Holds the temporary files, which the finished capture still reads.
        self.resources = resources
        self.spill_buffer = self.resources.enter_context(closing(SpillBuffer()))
        #: From the trace's `stack_id` to the capture's number.
        self.stack_numbers = IntegerMap([], [])
        self.app_info: list[str] = []
        self._pool = self.resources.enter_context(closing(SpillBuffer()))
        self._pool_size = 0
        self._numbers: dict[str, int] = {}
        self._literals = [self.string(DEFAULT_FRAMES)]
        self._locations: dict[tuple[str, str, str, int, int], int] = {}
        self._threads: dict[tuple[int, int], Record] = {}
        self._thread_ids = UniqueIds()
        #: The trace's time at Tracy's time 0, and the trace's first and last time in Tracy's.
        self.origin, self.first_time, self.last_time = self._choose_timeline()
        self.capture: Record = {"multiplier": 1.0, "last_time": self.last_time, "frame_offset": 0}

    def row_list(self, name: str, time: int = 0) -> RowList:
        return RowList(self.spill_buffer, name, time)

    def times(self, batch: pa.RecordBatch, column: str) -> NumpyArray:
        """A column of the trace's times, on the capture's timeline."""
        return np.asarray(to_numpy(batch.column(column)) - self.origin)

    def string(self, text: str | None) -> int:
        """Add a string. Returns its number from 1, which is also its key in the pool. None is 0."""
        if text is None:
            return 0
        if text not in self._numbers:
            if len(self._numbers) == _MOST_REMEMBERED_STRINGS:
                self._numbers.clear()
            self._pool_size += 1
            self._numbers[text] = self._pool_size
            data = text.encode(errors="backslashreplace")
            head = self._pool_size.to_bytes(8, "little") + len(data).to_bytes(8, "little")
            self._pool.add(head + data)
        return self._numbers[text]

    def strings(self, column: pa.Array) -> NumpyArray:
        encoded = column.dictionary_encode()
        numbers = np.array([*map(self.string, encoded.dictionary.to_pylist()), 0])
        return numbers.take(to_numpy(encoded.indices, -1))

    def short_numbers(self, numbers: npt.ArrayLike) -> NumpyArray:
        """Strings' numbers for a field of 24 bits. Those that do not fit become 0."""
        numbers = np.asarray(numbers, np.int64)
        fit = numbers <= MOST_NUMBERED
        self.omissions.left_out("texts beyond the 16 million that Tracy holds", np.sum(~fit))
        return np.where(fit, numbers, 0)

    def short_string(self, text: str | None) -> int:
        return int(self.short_numbers(self.string(text)))

    def literal(self, text: str | None) -> int:
        """Add a string that Tracy refers to by its address in the program. Returns that address."""
        self._literals.append(self.string(text or ""))
        return len(self._literals) - 1

    @property
    def free_locations(self) -> int:
        """How many more fit, apart from the one that all the sites without room share."""
        return max(0, _MOST_DYNAMIC + _MOST_STATIC - 1 - len(self._locations))

    def location(self, site: Row) -> int | None:
        """A site's location, or None if there is no room. The dynamic, negative ones come first."""
        name, line = site.get("name") or "", min(max(0, site.get("line") or 0), 2**32 - 1)
        function, file = site.get("function") or name, site.get("file") or ""
        key = name, function, file, line, site.get("color") or 0
        if key not in self._locations:
            if not self.free_locations and site is not _SHARED_SITE:
                return None
            count = len(self._locations)
            self._locations[key] = ~count if count < _MOST_DYNAMIC else count - _MOST_DYNAMIC + 1
        return self._locations[key]

    def shared_location(self) -> int:
        return self.location(_SHARED_SITE) or 0

    def has_room_for(self, track: int, lane: int) -> bool:
        return (track, lane) in self._threads or len(self._threads) < MOST_THREADS - 1

    def thread(self, track: int, lane: int = 0) -> Record:
        """The thread of a track's lane. Rows without a track, or without room, share one."""
        if not (0 <= track < len(self.tracks) and self.has_room_for(track, lane)):
            track, lane = len(self.tracks), 0
        if (track, lane) not in self._threads:
            row = self.tracks[track] if track < len(self.tracks) else {"name": "(no thread)"}
            name = row["name"] or f"track {track}"
            self._threads[track, lane] = {
                "id": self._thread_id(row, lane),
                "is_fiber": row.get("kind") in _NOT_SCHEDULED,
                "position": len(self._threads) + 1,
                "name": self.string(f"{name} ({lane + 1})" if lane else name),
                "pid": max(0, row.get("pid") or 0),
                "process": self.string(row.get("process") or ""),
            }
        return self._threads[track, lane]

    def thread_field(self, column: pa.Array, field: str) -> NumpyArray:
        """For a column of tracks, one field of each one's thread."""
        tracks, indices = np.unique(to_numpy(column, -1), return_inverse=True)
        return np.array([self.thread(track)[field] for track in tracks.tolist()], np.int64)[indices]

    def finish(self) -> Record:
        self._set_list("app_info", **ref_columns("text", list(map(self.string, self.app_info))))
        self._list_threads()
        self._list_locations()
        self._set_list("literals", key=np.arange(len(self._literals)), string=self._literals)
        step = 1 << 20
        byte_ranges = [ByteRange(offset, step) for offset in range(0, self._pool.size, step)]
        return self.capture | {"strings": spilled_list(self._pool, byte_ranges, self._pool_size)}

    def _set_list(self, list_name: str, /, **columns: npt.ArrayLike) -> None:
        self.capture[list_name] = make_list(list_name, **columns)

    def _choose_timeline(self) -> tuple[int, int, int]:
        start, end = self.source.time_range() or (0, 0)
        if end - start >= _TIME_LIMIT:
            raise UsageError(
                f"{self.source.name}: it spans {(end - start) / 3600e9:,.0f} hours, and a Tracy"
                " capture holds 39; cut out a part with --since and --until"
            )
        # Tracy shows everything from time 0, so a short trace that starts late would be a sliver.
        if start < 0 or end >= _TIME_LIMIT or start > max(_LATE_START_NS, end - start):
            self.app_info.append(f"times were rebased: Tracy's time 0 is {start} ns in the trace")
            self.omissions.changed(self.app_info[-1])
            return start, 0, max(1, end - start)
        return 0, start, max(1, end)

    def _thread_id(self, track: Row, lane: int) -> int:
        """The thread's own id, unless another has it already."""
        wanted = None if lane else track.get("tid")
        usable = wanted if wanted and wanted > 0 else None
        key = self._thread_ids.claim(usable, _FIRST_MADE_UP_THREAD + len(self._threads))
        is_renumbered = track.get("kind") == "thread" and wanted not in (None, key)
        self.omissions.left_out("tids that an earlier thread has too", is_renumbered)
        return key

    def _list_threads(self) -> None:
        # A thread without a pid of its own would get the capture's.
        known = [max(0, track["pid"] or 0) for track in self.tracks]
        self.capture["pid"] = known[0] if known and all(known) else 0
        for track in self.tracks:
            if track["kind"] in ("thread", "fiber") and self.has_room_for(track["id"], 0):
                self.thread(track["id"])
        self.capture["threads"] = [self._threads[key] for key in sorted(self._threads)]
        ids, names, pids, processes = (
            np.array([thread[field] for thread in self._threads.values()], np.int64)
            for field in ("id", "name", "pid", "process")
        )
        self._set_list("local_threads", id=appended(0, ids))
        self._set_list("external_threads", id=[0])
        self._set_list("thread_names", id=ids, name=names)
        self._set_list("processes", id=ids[pids > 0], pid=pids[pids > 0])
        others = (pids > 0) & (pids != self.capture["pid"])
        self._set_list(
            "external_names", id=ids[others], process=processes[others], name=names[others]
        )

    def _list_locations(self) -> None:
        name, function, file, line, color = list(zip(*self._locations, strict=True)) or [()] * 5
        columns = {"line": np.array(line, np.int64)}
        columns["color"] = _layout.swap_red_and_blue(np.array(color, np.int64))
        for field, texts in {"name": name, "function": function, "file": file}.items():
            columns |= ref_columns(field, list(map(self.string, texts)))
        keys = np.arange(1 + max(0, len(name) - _MOST_DYNAMIC))
        self._set_list("dynamic_locations", **{n: c[:_MOST_DYNAMIC] for n, c in columns.items()})
        static = {n: c[_MOST_DYNAMIC:] for n, c in columns.items()}
        self._set_list("static_locations", key=keys[1:], **static)
        self._set_list("expansions", key=keys)


def ref_columns(field: str, numbers: NumpyArray | list[int]) -> dict[str, NumpyArray]:
    """The two columns of a `ref`, from strings' numbers."""
    flags = np.full(len(numbers), _layout.IS_POSITION | _layout.IS_PRESENT)
    return {field: np.asarray(numbers, np.int64) - 1, f"{field}_flags": flags}
