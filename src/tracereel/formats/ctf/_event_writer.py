"""`ctf.Writer`: typed events in any order, into stream files that are each in order."""

import atexit
import os
import re
import struct
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import offsets_and_data
from tracereel._columnar.database import BatchStream, query
from tracereel._columnar.spill_buffer import SpillBuffer, SpilledBatches
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.values import array_of, table_of
from tracereel._util.files import atomic_file, file_errors, make_empty_folder
from tracereel.formats.ctf import _records
from tracereel.formats.ctf._queues import PACKET_HEADER_SIZE, Queues
from tracereel.formats.ctf._records import declaration, quoted

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_SMALLEST_PACKET = PACKET_HEADER_SIZE + 24
_BAD_VALUE = (struct.error, TypeError, ValueError, OverflowError, pa.ArrowException)


def _checked_integer(what: str, value: int, lowest: int, highest: int) -> int:
    if not isinstance(value, int | np.integer) or not lowest <= value <= highest:
        raise UsageError(f"{what} must be an integer from {lowest:,} to {highest:,}, not {value!r}")
    return int(value)


class Writer:
    """Writes a CTF 1.8 trace into a new or empty folder. Any thread may add events.

    Each file has a queue of `queue_size` records, and writes its oldest when that overflows. A
    record older than what every file has written opens the next file. Beyond `most_files` of a
    stream type, such records wait on disk, and are sorted into one more file at the end.

    Clocks are nanoseconds since `clock_offset_ns`. `env` goes into the metadata.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        packet_size: int = 262_144,
        queue_size: int = 200,
        *,
        most_files: int = 64,
        clock_offset_ns: int = 0,
        env: Mapping[str, str | int] | None = None,
    ) -> None:
        self.folder = os.path.abspath(os.fsdecode(folder))
        self._packet_size = _checked_integer("packet_size", packet_size, _SMALLEST_PACKET, 1 << 30)
        self._queue_size = _checked_integer("queue_size", queue_size, 0, 1 << 40)
        self._most_files = _checked_integer("most_files", most_files, 1, 1 << 16)
        self._offset_ns = _checked_integer("clock_offset_ns", clock_offset_ns, -(2**62), 2**62)
        self._latest_clock = 2**63 - 2 - max(0, self._offset_ns)
        self._env = {"tracer_name": "tracereel", **(env or {})}
        for key, value in self._env.items():
            if not _records.is_field_name(key) or key[0].isdigit():
                raise UsageError(f"{key!r} cannot be a key of env; use ASCII letters, digits and _")
            if key in _records.KEYWORDS:
                raise UsageError(f"{key!r} cannot be a key of env, since it is a keyword of CTF")
            if key == "hostname":
                self._env[key] = str(value)  # Babeltrace crashes on a number.
            elif not isinstance(value, str):
                self._env[key] = _checked_integer(key, value, -(2**63) + 1, 2**63 - 1)
        self._stream_types: dict[str, StreamType] = {}
        self._lock = threading.RLock()
        self._is_closed, self._metadata_is_current = False, False
        make_empty_folder(os.fsdecode(folder))
        self._write_metadata()
        self._pid = os.getpid()
        atexit.register(self._close_at_exit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def stream_type(self, name: str) -> "StreamType":
        """The type of the files `name_0`, `name_1` and so on. One name always gives one type."""
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII):
            raise UsageError(f"{name!r} cannot name stream files; use ASCII letters, digits and _")
        with self._lock:
            self._begin_change()
            if name not in self._stream_types:
                self._stream_types[name] = StreamType(self, name, len(self._stream_types))
            return self._stream_types[name]

    def close(self) -> None:
        """Write all that is waiting."""
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            atexit.unregister(self._close_at_exit)
            with ExitStack() as steps:  # One that fails does not stop the others.
                steps.callback(self._write_metadata)
                for stream_type in reversed(self._stream_types.values()):
                    steps.callback(stream_type._drain)

    def _close_at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.close()

    def _check_open(self) -> None:
        if self._is_closed:
            raise UsageError(f"{self.folder}: the writer has been closed")

    def _begin_change(self) -> None:
        self._check_open()
        self._metadata_is_current = False

    def _write_metadata(self) -> None:
        """Write it if it has changed. It stays ahead of the packets, so a crash leaves a trace."""
        with self._lock:
            if not self._metadata_is_current:
                with atomic_file(os.path.join(self.folder, "metadata")) as file:
                    file.write(self._metadata().encode())
                self._metadata_is_current = True

    def _metadata(self) -> str:
        seconds, rest = divmod(self._offset_ns, 10**9)
        env = (f"{k} = {quoted(v) if isinstance(v, str) else v};" for k, v in self._env.items())
        header = [f"{declaration('u32')} {name};" for name in ("magic", "stream_id")]
        trace = ["major = 1;", "minor = 8;", "byte_order = le;", _struct("packet.header", header)]
        offset = [f"offset_s = {seconds};", f"offset = {rest};"]
        clock = ["name = default;", "freq = 1000000000;", *offset]
        blocks = [_block("trace", trace), _block("env", env), _block("clock", clock)]
        for stream_type in self._stream_types.values():
            blocks += stream_type._blocks()
        return "\n\n".join(["/* CTF 1.8 */", *blocks]) + "\n"


def _block(opening: str, entries: Iterable[str]) -> str:
    body = "".join(f"\n\t{line}" for entry in entries for line in entry.split("\n"))
    return f"{opening} {{{body}\n}};"


def _struct(name: str, members: Iterable[str]) -> str:
    return _block(f"{name} := struct", members)


class StreamType:
    """A family of stream files. `Writer.stream_type` makes one."""

    def __init__(self, writer: Writer, name: str, number: int) -> None:
        self.name = name
        self._writer, self._number = writer, number
        self._event_types: dict[str, EventType] = {}
        self._queues = Queues(number, writer._packet_size, writer._queue_size, writer._most_files)
        self._lock = threading.Lock()
        self._buffer, self._spilled_count = SpillBuffer(), 0
        self._spilled = SpilledBatches(self._buffer)
        self._failure: BaseException | None = None

    def event_type(self, name: str, fields: Mapping[str, str] | None = None) -> "EventType":
        """Declare a type of event. `fields` maps names to types, in order.

        The types are i8 to i64, u8 to u64, ptr, f32, f64, bool and string; a list of any of these,
        such as "u32[]"; and bytes.
        """
        if not isinstance(name, str) or not name or "\0" in name:
            raise UsageError(f"{name!r} cannot name an event")
        parsed = _records.parse_fields(fields or {})
        with self._writer._lock:
            self._writer._begin_change()
            new = EventType(self, name, len(self._event_types), parsed)
            if self._event_types.setdefault(name, new)._fields != parsed:
                raise UsageError(f"the event {name!r} has been declared with other fields")
            return self._event_types[name]

    def _blocks(self) -> list[str]:
        time = declaration("u64", " map = clock.default.value;")
        context = [f"{time} timestamp_begin;", f"{time} timestamp_end;"]
        context += [f"{declaration('u64')} {name};" for name in ("content_size", "packet_size")]
        header = _struct("event.header", [f"{declaration('u32')} id;", f"{time} timestamp;"])
        stream = [f"id = {self._number};", _struct("packet.context", context), header]
        blocks = [_block("stream", stream)]
        for event in self._event_types.values():
            lines = [f"name = {quoted(event.name)};", f"id = {event._number};"]
            lines.append(f"stream_id = {self._number};")
            lines.append(_struct("fields", _records.declarations(event._fields)))
            blocks.append(_block("event", lines))
        return blocks

    def _add(self, clock: int, record: bytes) -> None:
        with self._lock:
            self._check_usable()
            self._queues.add(clock, record)
            if self._queues.has_output:
                self._flush()

    def _add_all(self, clocks: NumpyArray, records: pa.Array) -> None:
        with self._lock:
            self._check_usable()
            self._enqueue(clocks, records)

    def _check_usable(self) -> None:
        self._writer._check_open()
        if self._failure:
            raise self._failure

    def _enqueue(self, clocks: NumpyArray, records: pa.Array, first_file: int = 0) -> None:
        clocks = np.ascontiguousarray(clocks, np.int64)
        self._queues.add_all(len(records), clocks, *offsets_and_data(records))
        self._flush(first_file)

    def _flush(self, first_file: int = 0) -> None:
        try:
            self._writer._write_metadata()
            for number, packets in self._queues.take_packets():
                path = os.path.join(self._writer.folder, f"{self.name}_{first_file + number}")
                with file_errors(path, "write"), open(path, "ab") as file:
                    file.write(packets)
            if (spilled := self._queues.take_spilled())[0]:
                batch = _records.spilled_batch(*spilled, self._spilled_count)
                self._spilled.append(batch)
                self._spilled_count += len(batch)
        except Exception as error:
            self._failure = error  # Later packets would follow a hole.
            raise

    def _drain(self) -> None:
        with self._lock, closing(self._buffer):
            if self._failure:
                raise self._failure
            self._queues.drain()
            self._flush()
            if self._spilled:
                self._sort_spilled()

    def _sort_spilled(self) -> None:
        """Write the records that fitted no file into one more."""
        last_file = self._writer._most_files
        spilled = BatchStream(_records.SPILLED, lambda: iter(self._spilled))
        self._queues = Queues(self._number, self._writer._packet_size, 0, 1)
        for batch in query("select clock, record from t order by clock, arrival", t=spilled):
            clocks, records = batch.columns
            self._enqueue(to_numpy(clocks), records.cast(pa.large_binary()), last_file)
        self._queues.drain()
        self._flush(last_file)


class EventType:
    """Adds events of one type; `StreamType.event_type` makes it. A call that fails adds nothing."""

    def __init__(
        self, stream: StreamType, name: str, number: int, fields: list[_records.Field]
    ) -> None:
        self.name = name
        self._stream, self._number, self._fields = stream, number, fields
        self._packers = [(field.name, _records.packer(field)) for field in fields]
        self._latest_clock = stream._writer._latest_clock

    def add(self, clock: int, values: Mapping[str, Any] | None = None) -> None:
        values = values or {}
        clock = _checked_integer("a clock", clock, 0, self._latest_clock)
        if len(values) != len(self._packers):
            self._check_names(list(values))
        record = [_records.EVENT_HEADER.pack(self._number, clock)]
        for name, pack in self._packers:
            try:
                record.append(pack(values[name]))
            except KeyError:
                self._check_names(list(values))
            except _BAD_VALUE as error:
                problem = f"{name} cannot be {values[name]!r:.80}"
                raise UsageError(f"{self.name}: {problem}: {error}") from None
        self._stream._add(clock, b"".join(record))

    def add_batch(self, clocks: Any, batch: Any) -> None:
        """Add an event for each row of an Arrow batch or table, or of a dict of columns.

        `clocks` is an array of integers, or the name of a further column that has them.
        """
        try:
            table = self._as_table(batch)
        except _BAD_VALUE as error:
            raise UsageError(f"{self.name}: the batch is not a table: {error}") from None
        if isinstance(clocks, str):
            if clocks not in table.column_names:
                raise UsageError(f"{self.name}: the batch has no column {clocks!r} for the clocks")
            clocks, table = table[clocks], table.drop_columns(clocks)
        self._check_names(table.column_names)
        clocks = self._clocks(clocks, len(table) if self._fields else None)
        slices = [slice(start, start + BATCH_ROWS) for start in range(0, len(clocks), BATCH_ROWS)]
        # All are packed first, so that a bad value adds nothing.
        packed = [self._pack(clocks[rows], table[rows]) for rows in slices]
        for rows, records in zip(slices, packed, strict=True):
            self._stream._add_all(clocks[rows], records)

    def _as_table(self, batch: Any) -> pa.Table:
        if isinstance(batch, pa.RecordBatch):
            return table_of(batch)
        return pa.table(self._with_wide_integers(batch) if isinstance(batch, dict) else batch)

    def _with_wide_integers(self, columns: dict[str, Any]) -> dict[str, Any]:
        """Make arrays of the lists for u64 fields, which Arrow would take for signed."""
        return columns | {
            name: array_of(columns[name], pa.list_(pa.uint64()) if is_list else pa.uint64())
            for name, element, is_list in self._fields
            if element in ("u64", "ptr") and isinstance(columns.get(name), list)
        }

    def _clocks(self, given: "ArrayLike", rows: int | None) -> NumpyArray:
        clocks = np.asarray(given)
        if clocks.ndim != 1 or rows not in (None, len(clocks)):
            raise UsageError(f"{self.name}: there must be one clock for each row")
        if len(clocks):
            _checked_integer("a clock", clocks.min(), 0, self._latest_clock)
            _checked_integer("a clock", clocks.max(), 0, self._latest_clock)
        return clocks

    def _pack(self, clocks: NumpyArray, rows: pa.Table | pa.RecordBatch) -> pa.Array:
        columns = []
        for field in self._fields:
            column = rows.column(field.name)
            column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            try:
                columns.append(_records.pack_column(field, column))
            except _BAD_VALUE as error:
                problem = f"the column {field.name} does not fit"
                raise UsageError(f"{self.name}: {problem}: {error}") from None
        return _records.pack_records(self._number, clocks, columns)

    def _check_names(self, names: list[str]) -> None:
        expected = [field.name for field in self._fields]
        if sorted(names, key=str) != sorted(expected):
            raise UsageError(f"{self.name}: its fields are {expected}, not {names}")
