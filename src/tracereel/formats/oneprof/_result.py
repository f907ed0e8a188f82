"""`result.<pid>.bin`: a run's facts, its kernels and their intervals, in both layouts."""

import struct
from dataclasses import dataclass, field
from typing import Any

#: The older one has its sub-devices before its group, and a name in each run.
NEWER, OLDER = "2022-03", "2022-02"
INTERVAL = [("start", "<u8"), ("end", "<u8"), ("sub_device", "<u4")]
_INTERVAL_SIZE = 20
_FACTS = struct.Struct("<IIQ")
MOST_SUB_DEVICES = 65_535


@dataclass
class Result:
    layout: str = NEWER
    pid: int = 0
    device: int = 0
    execution_ns: int = 0
    group: str = ""
    #: Each sub-device's frequency, and its mask of valid bits.
    timers: list[Any] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    #: For each run: its kernel, and how many of `intervals` it has.
    run_kernels: list[int] = field(default_factory=list)
    run_sizes: list[int] = field(default_factory=list)
    intervals: bytearray = field(default_factory=bytearray)
    fault: str | None = None


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data, self.offset = data, 0

    def take(self, size: int) -> bytes:
        if self.offset + size > len(self.data):
            raise EOFError
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def number(self, size: int = 8) -> int:
        return int.from_bytes(self.take(size), "little")

    def string(self) -> str:
        if not (data := self.take(self.number())) or b"\0" in data:
            raise ValueError
        return data.decode(errors="backslashreplace")


def _parse_head(cursor: _Cursor, result: Result) -> None:
    result.pid, result.device, result.execution_ns = _FACTS.unpack(cursor.take(_FACTS.size))
    if result.layout == NEWER:
        result.group = cursor.string()
    if not 0 < (count := cursor.number()) <= MOST_SUB_DEVICES:
        raise ValueError
    for _ in range(count):
        result.timers.append((cursor.number(), cursor.number()))
    if result.layout == OLDER:
        result.group = cursor.string()


def likely_layouts(head: bytes) -> list[str]:
    """It has no signature, so its group's name and its timers must make sense."""
    found = []
    for layout in (NEWER, OLDER):
        result = Result(layout)
        try:
            _parse_head(_Cursor(head), result)
        except ValueError:
            continue
        except EOFError:
            pass
        masks_are_sound = all(mask and not mask & (mask + 1) for _, mask in result.timers)
        if result.group.isprintable() and result.group and result.timers and masks_are_sound:
            found.append(layout)
    return found


def parse(data: bytes, layout: str) -> Result:
    result, cursor = Result(layout), _Cursor(data)
    ids: dict[str, int] = {}
    try:
        _parse_head(cursor, result)
        for _ in range(cursor.number() if layout == NEWER else 0):
            result.kernels.append(cursor.string())
        for _ in range(cursor.number()):
            if layout == NEWER:
                kernel = cursor.number(4)
            elif (kernel := ids.setdefault(name := cursor.string(), len(ids))) == len(
                result.kernels
            ):
                result.kernels.append(name)
            size = cursor.number()
            result.intervals += cursor.take(size * _INTERVAL_SIZE)
            result.run_kernels.append(kernel)
            result.run_sizes.append(size)
    except (EOFError, ValueError):
        result.fault = f"it is cut short or damaged at byte {cursor.offset:,}"
    if not result.fault and cursor.offset < len(data):
        result.fault = f"it has {len(data) - cursor.offset:,} bytes after its last run"
    return result


def pack_string(text: str) -> bytes:
    data = text.replace("\0", "").encode(errors="backslashreplace") or b"(no name)"
    return struct.pack("<Q", len(data)) + data


def pack_head(result: Result, runs: int) -> bytes:
    """All that comes before the runs."""
    timers = struct.pack("<Q", len(result.timers))
    timers += b"".join(struct.pack("<QQ", *timer) for timer in result.timers)
    names = struct.pack("<Q", len(result.kernels)) + b"".join(map(pack_string, result.kernels))
    group = pack_string(result.group)
    middle = group + timers + names if result.layout == NEWER else timers + group
    facts = _FACTS.pack(result.pid, result.device, result.execution_ns)
    return facts + middle + struct.pack("<Q", runs)
