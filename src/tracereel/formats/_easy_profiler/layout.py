"""A .prof file's header and descriptors, in every version."""

import struct
from typing import NamedTuple

from tracereel._model.rows import Row
from tracereel._util.ids import Interner

SIGNATURE = b"ysaE"
NEWEST = (2, 1, 0)
OF_2016 = (0, 0, 0)
EVENT, BLOCK, VALUE, THREAD_NAME, UNUSED = range(5)
#: The bits of a descriptor's status.
IS_ON, IS_FORCED, HIDES_CHILDREN = 1, 2, 4
DEFAULT_COLOR = 0xFFECB3
#: The `level` of an instant that stands for a bookmark, or for a value that is a text.
BOOKMARK, TEXT_VALUE = "bookmark", "value"
#: Leaves room in a record for two strings and its numbers.
LONGEST_STRING = 32_000

#: From each version on: the header's fields after the signature and the version.
_HEADERS = {
    NEWEST: (
        "<QqQQQQIIIH2x",
        "pid frequency begin end bytes more records descriptors threads bookmarks",
    ),
    (2, 0, 0): ("<QqQQQQII", "pid frequency begin end bytes more records descriptors"),
    (1, 3, 0): ("<QqQQIQIQ", "pid frequency begin end records bytes descriptors more"),
    (1, 0, 1): ("<IqQQIQIQ", "pid frequency begin end records bytes descriptors more"),
    (0, 0, 1): ("<qQQIQIQ", "frequency begin end records bytes descriptors more"),
    OF_2016: ("<qIQIQ", "frequency records bytes descriptors more"),
}
#: A bookmark's time and colour, which its text follows.
BOOKMARK_HEAD = struct.Struct("<QI")
_VERSION = struct.Struct("<4sHBB")
_DESCRIPTOR = struct.Struct("<IiIBBH")
_DESCRIPTOR_OF_2016 = struct.Struct("<iIBH")
_KINDS_OF_2016 = (EVENT, THREAD_NAME, BLOCK, UNUSED)


class Header(NamedTuple):
    version: tuple[int, int, int]
    size: int
    fields: dict[str, int]


def parse_header(head: bytes) -> Header:
    """The header of any version. Raises struct.error if it is cut."""
    version, offset = OF_2016, 0
    if head.startswith(SIGNATURE):
        _, patch, minor, major = _VERSION.unpack_from(head)
        version, offset = max((major, minor, patch), (0, 0, 1)), _VERSION.size
    fields, names = next(layout for since, layout in _HEADERS.items() if version >= since)
    values = dict(zip(names.split(), struct.unpack_from(fields, head, offset), strict=True))
    return Header(version, offset + struct.calcsize(fields), values)


def pack_header(**values: int) -> bytes:
    fields, names = _HEADERS[NEWEST]
    return pack_version() + struct.pack(fields, *(values[name] for name in names.split()))


def pack_version() -> bytes:
    return _VERSION.pack(SIGNATURE, *NEWEST[::-1])


def is_of_2016(head: bytes) -> bool:
    """The first layout has no signature, so its counts and first descriptor must make sense."""
    try:
        frequency, records, record_bytes, count, size, length = struct.unpack_from("<qIQIQH", head)
        *_, kind, name_size = _DESCRIPTOR_OF_2016.unpack_from(head, 34)
    except struct.error:
        return False
    strings = head[34 + _DESCRIPTOR_OF_2016.size : 34 + length]
    return bool(
        (frequency == 0 or 10**3 <= frequency <= 10**11)
        and 0 < 21 * records <= record_bytes <= 65_535 * records
        and 0 < 13 * count <= size <= 65_535 * count
        and kind < len(_KINDS_OF_2016)
        and strings.find(0) == name_size - 1 >= 0
        and strings.endswith(b"\0")
    )


def string_of(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="backslashreplace")


def to_string(text: str | None) -> bytes:
    data = (text or "").replace("\0", "").encode(errors="backslashreplace")[:LONGEST_STRING]
    return data.decode(errors="ignore").encode() + b"\0"


def to_record(data: bytes) -> bytes:
    return len(data).to_bytes(2, "little") + data


def parse_descriptor(record: bytes, version: tuple[int, ...]) -> tuple[int, Row]:
    """A descriptor's kind, and its row of `sites`. One that makes no sense is UNUSED."""
    fields = _DESCRIPTOR_OF_2016 if version == OF_2016 else _DESCRIPTOR
    if len(record) < fields.size:
        return UNUSED, {"name": "(unused)"}
    if version == OF_2016:
        line, color, kind, name_size = fields.unpack_from(record)
        kind = _KINDS_OF_2016[min(kind, 3)]
    else:
        _, line, color, kind, _, name_size = fields.unpack_from(record)
        kind = kind if kind <= VALUE else UNUSED
    name, file = string_of(record[fields.size :]), string_of(record[fields.size + name_size :])
    place = {"file": file or None, "line": line if file or line else None}
    return kind, {"name": name, **place, "color": color & 0xFFFFFF}


class Descriptors:
    """The descriptors to write. Each keeps its id, so one list serves all a server's captures."""

    def __init__(self) -> None:
        self.statuses: list[int] = []
        self._ids = Interner[tuple[int, str, str, int, int]]()
        #: The descriptor of events that carry their names. It also keeps the list from being empty.
        self.message = self.id_of(EVENT, {"name": "message"})

    def id_of(self, kind: int, site: Row) -> int:
        color, line = site.get("color"), min(max(0, site.get("line") or 0), 2**31 - 1)
        color = DEFAULT_COLOR if color is None else color & 0xFFFFFF
        key = kind, site.get("name") or "", site.get("file") or "", line, color
        if self._ids[key] == len(self.statuses):
            self.statuses.append(IS_ON)
        return self._ids[key]

    def pack(self) -> tuple[bytes, int]:
        """All their records, and the size of those without their lengths."""
        records = []
        for (kind, name, file, line, color), number in self._ids.items():
            numbers = number, line, color | 0xFF000000, kind, self.statuses[number]
            strings = to_string(name), to_string(file)
            records.append(_DESCRIPTOR.pack(*numbers, len(strings[0])) + b"".join(strings))
        return b"".join(map(to_record, records)), sum(map(len, records))
