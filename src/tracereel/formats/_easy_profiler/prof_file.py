"""Finding the sections of a .prof file. Its counts only say when to stop, and size no buffer."""

import mmap
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import valid_utf8
from tracereel._errors import FormatError, UsageError
from tracereel._model.columns import NumpyArray, appended, new_zone_columns
from tracereel._model.rows import BATCH_ROWS, Row, ZoneColumns
from tracereel._util.files import release_pages
from tracereel.formats._easy_profiler import CPROFILE_DUMP, layout
from tracereel.formats._easy_profiler._records import OTHER_FIELDS, RecordReader

_OTHER = np.dtype([(name, np.int64) for name in OTHER_FIELDS])
_SHORTEST_RECORD = 21
_GROUP_BYTES = 2 << 20


class RecordGroup(NamedTuple):
    """Consecutive records of one thread, few enough to be decoded at once."""

    offset: int
    end: int
    records: int


@dataclass
class Thread:
    tid: int
    name: str = ""
    switches: list[RecordGroup] = field(default_factory=list)
    records: list[RecordGroup] = field(default_factory=list)


class Records(NamedTuple):
    """A decoded group."""

    #: Only their times and their sites are filled in. The sites are numbers of descriptors.
    blocks: ZoneColumns
    #: Events, values, switches, and blocks with a name of their own, whose `row` is in `blocks`.
    others: NumpyArray
    unsound: int


class _StopWalking(Exception):
    """The file is cut short or damaged here."""


class ProfFile:
    def __init__(self, path: str, name: str) -> None:
        self._name = name
        with open(path, "rb") as file:
            self.header = _read_header(file.read(128), name)
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._is_closed = False
        self.version, fields = self.header.version, self.header.fields
        if fields["frequency"] < 0:
            raise FormatError(f"{name}: its header is damaged: the clock's frequency is negative")
        self.kinds = bytearray()
        self.descriptors: list[Row] = []
        self.threads: list[Thread] = []
        self.bookmarks: list[Row] = []
        self.fault: str | None = None
        self._offset, self._section = self.header.size, "descriptors"
        begin, is_exact = fields.get("begin", 0), self.version == layout.OF_2016
        self.reader = RecordReader(self._map, self.kinds, fields["frequency"], begin, is_exact)
        try:
            self._walk()
        except _StopWalking:
            self.fault = (
                f"it is cut short or damaged at byte {self._offset:,}, in its {self._section},"
                " and whatever followed is missing"
            )

    def close(self) -> None:
        self._is_closed = True  # The native reader refers to the mapping, which ends with it.

    def read(self, group: RecordGroup, are_switches: bool = False) -> Records:
        if self._is_closed:
            raise UsageError(f"{self._name}: the trace has been closed")
        columns = new_zone_columns(group.records)
        others = np.frombuffer(pa.allocate_buffer(group.records * _OTHER.itemsize), _OTHER)
        filled = columns.site, columns.start_ns, columns.dur_ns, others
        blocks, other_count, unsound = self.reader.read(
            group.offset, group.records, *filled, are_switches
        )
        self.release(group)
        return Records(columns.take(slice(0, blocks)), others[:other_count], unsound)

    def release(self, group: RecordGroup) -> None:
        # The survey goes backwards, so its faults map the next group again.
        release_pages(self._map, group.offset, group.end + _GROUP_BYTES)

    def numbers(self, offsets: NumpyArray, kind: str) -> NumpyArray:
        """The number of this NumPy type at each of these offsets in the file."""
        count = len(self._map) - np.dtype(kind).itemsize + 1
        at_every_byte: NumpyArray = np.ndarray(count, kind, self._map, strides=(1,))
        return at_every_byte[offsets.astype(np.int64, copy=False)]

    def strings(self, starts: NumpyArray, ends: NumpyArray) -> pa.Array:
        """The strings between these offsets, each up to its first NUL."""
        sizes = np.maximum(0, ends - starts)
        edges = np.cumsum(appended(0, sizes))
        data = self.numbers(np.repeat(starts - edges[:-1], sizes) + np.arange(edges[-1]), "u1")
        nuls = np.cumsum(appended(0, data == 0))
        is_kept = nuls[1:] == np.repeat(nuls[edges[:-1]], sizes)
        offsets = np.cumsum(appended(0, is_kept))[edges].astype(np.int32)
        return valid_utf8(pa.string(), offsets, data[is_kept])

    def names(self, records: NumpyArray) -> pa.Array:
        return self.strings(records["offset"] + 20, records["offset"] + records["size"])

    def _take(self, size: int) -> bytes:
        if self._offset + size > len(self._map):
            raise _StopWalking
        self._offset += size
        return bytes(self._map[self._offset - size : self._offset])

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "little")

    def _walk(self) -> None:
        fields = self.header.fields
        for number in range(fields["descriptors"]):
            if not self._is_at_descriptor(number):
                claimed = fields["descriptors"]
                self.fault = f"its header claims {claimed:,} descriptors, and it has {number:,}"
                break
            record = self._take(self._number(2))
            kind, site = layout.parse_descriptor(record, self.version)
            self.kinds.append(kind)
            self.descriptors.append(site)
        self._walk_threads()
        if self.version >= layout.NEWEST:
            self._section = "end"
            self._take(len(layout.SIGNATURE))
            self._walk_bookmarks()
        found = sum(group.records for t in self.threads for group in t.switches + t.records)
        if found != fields["records"] and not self.fault:
            self.fault = f"its header claims {fields['records']:,} records, and it has {found:,}"

    def _is_at_descriptor(self, number: int) -> bool:
        """A descriptor begins with its number, which shows if the header's count is too high."""
        head = self._map[self._offset : self._offset + 6]
        cannot_tell = self.version == layout.OF_2016 or len(head) < 6 or head[:2] == bytes(2)
        return cannot_tell or head[2:] == number.to_bytes(4, "little")

    def _has_more_threads(self, sections: int) -> bool:
        if self.version < layout.NEWEST:
            return self._offset < len(self._map)
        rest = self._map[self._offset : self._offset + 5]
        is_last = sections >= self.header.fields["threads"] or len(rest) == len(layout.SIGNATURE)
        return not (is_last and rest.startswith(layout.SIGNATURE))

    def _walk_threads(self) -> None:
        by_tid: dict[int, Thread] = {}
        sections = 0
        while self._has_more_threads(sections):
            self._section, sections = "threads", sections + 1
            tid = self._number(8 if self.version >= (1, 3, 0) else 4)
            name = ""
            if self.version != layout.OF_2016:
                name = layout.string_of(self._take(self._number(2)))
            if tid not in by_tid:
                self.threads.append(by_tid.setdefault(tid, Thread(tid, name)))
            thread = by_tid[tid]
            lists = [thread.switches, thread.records]
            for groups in reversed(lists) if self.version == layout.OF_2016 else lists:
                self._walk_records(groups, self._number(4))

    def _walk_records(self, groups: list[RecordGroup], count: int) -> None:
        while count:
            start = self._offset
            self._offset, passed, is_unsound = self.reader.skip(
                start, min(count, BATCH_ROWS), _SHORTEST_RECORD, _GROUP_BYTES
            )
            if passed:
                groups.append(RecordGroup(start, self._offset, passed))
                self.release(groups[-1])
            if is_unsound:
                raise _StopWalking
            count -= passed

    def _walk_bookmarks(self) -> None:
        self._section = "bookmarks"
        for _ in range(self.header.fields["bookmarks"]):
            record = self._take(self._number(2))
            if len(record) <= layout.BOOKMARK_HEAD.size or record[7] >= 0x40:
                raise _StopWalking
            time, color = layout.BOOKMARK_HEAD.unpack_from(record)
            text = layout.string_of(record[layout.BOOKMARK_HEAD.size :])
            self.bookmarks.append({"ts_ns": time, "color": color & 0xFFFFFF, "name": text})
        if self.bookmarks:
            self._take(len(layout.SIGNATURE))


def _read_header(head: bytes, name: str) -> layout.Header:
    if CPROFILE_DUMP.match(head):
        raise FormatError(
            f"{name}: it is a dump of Python's cProfile, which has totals and no timeline; open it"
            " with `python -m pstats` or snakeviz, or record the program with `tracereel record`"
        )
    if head.startswith(layout.SIGNATURE[::-1]):
        raise FormatError(
            f"{name}: it is from a big-endian machine, and only little-endian is read"
        )
    try:
        return layout.parse_header(head)
    except struct.error:
        raise FormatError(
            f"{name}: the file is cut inside its header, and holds no events"
        ) from None
