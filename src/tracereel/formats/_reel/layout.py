"""The bytes of the file's header and of a chunk's."""

import enum
import struct
import zlib
from typing import NamedTuple

from tracereel._errors import FormatError
from tracereel._model.rows import TimeRange

MAGIC = b"\x89REEL\r\n\x1a"
#: A file gets the later one only if its zones lack calls, through `--budget` or `--keep-slow`.
#: A reader that knows neither would pass their counts off as whole.
PLAIN_VERSION, VERSION = 1, 2
SYNC = b"\xf7RL\x9e"

_CRC = struct.Struct("<I")
_FILE_HEADER = struct.Struct("<8sI")
_CHUNK_HEADER = struct.Struct("<4sBBB17sIIqqIII")
FILE_HEADER_SIZE = _FILE_HEADER.size + _CRC.size
CHUNK_HEADER_SIZE = _CHUNK_HEADER.size + _CRC.size
OFFSET = struct.Struct("<Q")
END_CHUNK_SIZE = CHUNK_HEADER_SIZE + OFFSET.size

MOST_RAW_BYTES = 1 << 30
MOST_ZONES_PER_CHUNK = 1 << 20

#: With a number after it, the table of one event name's fields.
TYPED_EVENTS = "events/"

HAS_TIMES, HAS_UNFINISHED, IS_COPY, CONTINUES = 1, 2, 4, 8
STORED, LZ4, ZSTD = 0, 1, 2


class Kind(enum.IntEnum):
    METADATA = 1
    ROWS = 2
    ARROW = 3
    ZONES = 4
    CHECKPOINT = 5
    INDEX = 6
    END = 7
    SAMPLES = 8
    STACKS = 9


class Chunk(NamedTuple):
    """A chunk's header, and where it lies."""

    kind: int
    codec: int
    flags: int
    table: str
    number: int
    rows: int
    start_ns: int
    end_ns: int
    raw_size: int
    stored_size: int
    crc: int
    offset: int = 0

    @property
    def time_range(self) -> TimeRange | None:
        return (self.start_ns, self.end_ns) if self.flags & HAS_TIMES else None

    @property
    def end_offset(self) -> int:
        return self.offset + CHUNK_HEADER_SIZE + self.stored_size

    def pack(self) -> bytes:
        fields = (SYNC, self.kind, self.codec, self.flags, self.table.encode(), *self[4:-1])
        return _with_crc(_CHUNK_HEADER.pack(*fields))


def unpack_chunk(header: bytes, offset: int) -> Chunk | None:
    """The chunk with this header, or None if the header is not sound."""
    if len(header) != CHUNK_HEADER_SIZE or not header.startswith(SYNC):
        return None
    if _with_crc(header[: -_CRC.size]) != header:
        return None
    _, kind, codec, flags, table, *numbers = _CHUNK_HEADER.unpack_from(header)
    table = table.rstrip(b"\0").decode("latin-1")
    return Chunk._make((kind, codec, flags, table, *numbers, offset))


def version_for(lacks_calls: bool) -> int:
    return VERSION if lacks_calls else PLAIN_VERSION


def file_header(version: int = PLAIN_VERSION) -> bytes:
    return _with_crc(_FILE_HEADER.pack(MAGIC, version))


def read_version(header: bytes, name: str) -> int:
    if len(header) < FILE_HEADER_SIZE:
        raise FormatError(f"{name}: the file is cut inside its header, and holds no events")
    magic, version = _FILE_HEADER.unpack_from(header)
    if magic != MAGIC:
        raise FormatError(
            f"{name}: its first bytes were changed, as a transfer in text mode does;"
            " copy it again as binary"
        )
    if _with_crc(header[: _FILE_HEADER.size]) != header[:FILE_HEADER_SIZE]:
        raise FormatError(f"{name}: its header is damaged; copy it again")
    if not 1 <= version <= VERSION:
        raise FormatError(
            f"{name}: it has .reel version {version}, and this release reads up to {VERSION};"
            " upgrade tracereel"
        )
    return int(version)


def _with_crc(data: bytes) -> bytes:
    return data + _CRC.pack(zlib.crc32(data))
