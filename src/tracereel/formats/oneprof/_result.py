"""`result.<pid>.bin`: a run's facts, its kernels and their intervals, in both layouts."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from tracereel._model.checks import Malformed
from tracereel._model.rows import BATCH_ROWS
from tracereel._util.ids import Interner

#: The older one has its sub-devices before its group, and a kernel's name in each launch.
NEWER, OLDER = "2022-03", "2022-02"
INTERVAL = [("start", "<u8"), ("end", "<u8"), ("sub_device", "<u4")]
_INTERVAL_SIZE = 20
_FACTS = struct.Struct("<IIQ")
_LAUNCH_HEAD = struct.Struct("<IQ")
MOST_SUB_DEVICES = 65_535
#: Enough to tell the layout by.
HEAD_BYTES = 4096


@dataclass
class Result:
    layout: str = NEWER
    pid: int = 0
    device: int = 0
    execution_ns: int = 0
    group: str = ""
    #: Each sub-device's frequency, and its mask of valid bits.
    timers: list[tuple[int, int]] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    fault: str | None = None


@dataclass
class Launches:
    """Consecutive launches of kernels. `first` is the number of the first."""

    first: int
    #: For each launch: its kernel, and how many of `intervals` it has.
    kernels: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    intervals: bytearray = field(default_factory=bytearray)


class _Cursor:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size, self.offset = file, file.seek(0, io.SEEK_END), file.seek(0)

    def take(self, size: int) -> bytes:
        if self.offset + size > self.size or len(data := self._file.read(size)) < size:
            raise EOFError
        self.offset += size
        return data

    def number(self, size: int = 8) -> int:
        return int.from_bytes(self.take(size), "little")

    def string(self) -> str:
        if not (data := self.take(self.number())) or b"\0" in data:
            raise Malformed("a string is empty, or has a NUL")
        return data.decode(errors="backslashreplace")


def _parse_head(cursor: _Cursor, result: Result) -> None:
    result.pid, result.device, result.execution_ns = _FACTS.unpack(cursor.take(_FACTS.size))
    if result.layout == NEWER:
        result.group = cursor.string()
    if not 0 < (count := cursor.number()) <= MOST_SUB_DEVICES:
        raise Malformed("the number of sub-devices is out of range")
    for _ in range(count):
        result.timers.append((cursor.number(), cursor.number()))
    if result.layout == OLDER:
        result.group = cursor.string()


def likely_layouts(head: bytes) -> list[str]:
    """The layouts in which the group's name and the timers make sense. There is no signature."""
    found = []
    for layout in (NEWER, OLDER):
        result = Result(layout)
        try:
            _parse_head(_Cursor(io.BytesIO(head)), result)
        except Malformed:
            continue
        except EOFError:
            pass
        masks_are_sound = all(mask and not mask & (mask + 1) for _, mask in result.timers)
        if result.group.isprintable() and result.group and result.timers and masks_are_sound:
            found.append(layout)
    return found


def parse(file: BinaryIO, result: Result) -> Iterator[Launches]:
    """The launches, in `result.layout`. The rest of `result` is filled in on the way."""
    cursor, launches = _Cursor(file), Launches(0)
    kernel_ids = Interner[str](on_new=lambda name, _: result.kernels.append(name))
    try:
        _parse_head(cursor, result)
        if result.layout == NEWER:
            for _ in range(cursor.number()):
                result.kernels.append(cursor.string())
        for number in range(cursor.number()):
            if result.layout == NEWER:
                kernel, size = _LAUNCH_HEAD.unpack(cursor.take(_LAUNCH_HEAD.size))
            else:
                name, size = cursor.string(), cursor.number()
                kernel = kernel_ids[name]
            launches.intervals += cursor.take(size * _INTERVAL_SIZE)
            launches.kernels.append(kernel)
            launches.sizes.append(size)
            if len(launches.sizes) == BATCH_ROWS:
                yield launches
                launches = Launches(number + 1)
    except (EOFError, Malformed):
        result.fault = f"it is cut short or damaged at byte {cursor.offset:,}"
    if not result.fault and cursor.offset < cursor.size:
        result.fault = f"it has {cursor.size - cursor.offset:,} bytes after its last run"
    yield launches


def pack_string(text: str) -> bytes:
    data = text.replace("\0", "").encode(errors="backslashreplace") or b"(no name)"
    return struct.pack("<Q", len(data)) + data


def pack_head(result: Result, launches: int) -> bytes:
    """All that comes before the launches."""
    timers = struct.pack("<Q", len(result.timers))
    timers += b"".join(struct.pack("<QQ", *timer) for timer in result.timers)
    names = struct.pack("<Q", len(result.kernels)) + b"".join(map(pack_string, result.kernels))
    group = pack_string(result.group)
    middle = group + timers + names if result.layout == NEWER else timers + group
    facts = _FACTS.pack(result.pid, result.device, result.execution_ns)
    return facts + middle + struct.pack("<Q", launches)
