"""Making the payload of each kind of chunk that needs no pyarrow."""

import itertools
import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tracereel._model.rows import Row, TimeRange, ZoneColumns, join_ranges, time_range_of_row
from tracereel.formats._reel import _zone_codec
from tracereel.formats._reel._json_columns import json_columns, time_range_of
from tracereel.formats._reel.layout import HAS_UNFINISHED, Kind
from tracereel.formats._reel.running_rows import BEGIN_COLUMNS, END_COLUMNS

#: The sections of a zones chunk that hold each text column: its lengths, and its bytes.
TEXT_SECTIONS = {"name": (8, 9), "text": (10, 11), "args": (12, 13)}
SECTION_HEADER = struct.Struct("<BI")
_to_json = json.JSONEncoder(separators=(",", ":")).encode

#: A text column: for each row a uint32, 0 for null and else 1 + its length; and all the bytes.
Texts = tuple[Any, bytes]


class Payload(NamedTuple):
    kind: int
    raw: bytes
    table: str = ""
    rows: int = 0
    time_range: TimeRange | None = None
    flags: int = 0
    #: Whether it has only byte planes, and no texts.
    is_planes: bool = False


def json_payload(kind: Kind, value: Mapping[str, Any], flags: int = 0) -> Payload:
    return Payload(kind, _to_json(value).encode(), flags=flags)


def rows_payload(table: str, rows: Sequence[Row], flags: int = 0) -> Payload:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    raw = _to_json({name: [row.get(name) for row in rows] for name in names}).encode()
    has_times = "ts_ns" in names or "start_ns" in names
    time_range = join_ranges(map(time_range_of_row, rows)) if has_times else None
    return Payload(Kind.ROWS, raw, table, len(rows), time_range, flags)


def context_payload(table: str, rows: list[tuple[Any, ...]]) -> Payload:
    """Each row has its table's BEGIN_COLUMNS, then its END_COLUMNS, and perhaps values to spare."""
    names = *BEGIN_COLUMNS[table], *END_COLUMNS[table]
    time_range = time_range_of(rows, names.index("start_ns"), names.index("dur_ns"))
    return Payload(Kind.ROWS, json_columns(names, rows, _to_json), table, len(rows), time_range)


def zones_payload(columns: ZoneColumns, texts: Mapping[str, Texts]) -> Payload:
    sections, time_range, has_unfinished = _zone_codec.encode(columns)
    for name, (lengths, data) in texts.items():
        lengths_id, data_id = TEXT_SECTIONS[name]
        sections[lengths_id] = _zone_codec.encode_lengths(lengths, columns.rows)
        sections[data_id] = data
    pieces = []
    for number, section in sections.items():
        if section:
            pieces += [SECTION_HEADER.pack(number, len(section)), section]
    flags = HAS_UNFINISHED if has_unfinished else 0
    raw = b"".join(pieces)
    return Payload(Kind.ZONES, raw, "zones", columns.rows, time_range, flags, is_planes=not texts)
