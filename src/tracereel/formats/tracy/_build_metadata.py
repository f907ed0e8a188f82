"""Adding a trace's metadata to a CaptureBuilder.

Metadata is whatever a file says it is. An entry of the wrong shape is left out, with a warning.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any

from tracereel._model.metadata import Metadata
from tracereel._model.rows import Row
from tracereel.formats.tracy._capture_builder import CaptureBuilder
from tracereel.formats.tracy._layout import LazyList, make_list

_Shape = Mapping[str, tuple[type, ...]]

_CRASH: _Shape = {
    "track": (int, NoneType),
    "ts_ns": (int,),
    "message": (str,),
    "stack_id": (int, NoneType),
}
_SECTION: _Shape = {
    "name": (str, NoneType),
    "start_ns": (int,),
    "end_ns": (int,),
    "category_id": (int,),
    "category": (str, NoneType),
}
# Tracy reads the names of the capture, its program and its host into 1,024 bytes each.
_LONGEST_NAME = 1023


def _has_shape(value: object, shape: _Shape) -> bool:
    return isinstance(value, dict) and all(
        name in value and type(value[name]) in types for name, types in shape.items()
    )


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _is_ending(value: object) -> bool:
    return isinstance(value, dict) and "clean" in value and bool(value["clean"] or "how" in value)


# Laxer than CheckedMetadata: a number of any size is made to fit, and any item is written as text.
_CHECKS: dict[str, Callable[[Any], bool]] = {
    "command": lambda words: _is_list(words) and all(isinstance(word, str) for word in words),
    "unix_offset_ns": lambda offset: type(offset) is int,
    "app_info": _is_list,
    "crash": lambda crash: _has_shape(crash, _CRASH),
    "ending": _is_ending,
    "sections": lambda rows: _is_list(rows) and all(_has_shape(row, _SECTION) for row in rows),
}


def add_metadata(builder: CaptureBuilder) -> None:
    """Call this after the call stacks have been added, since a crash has one."""
    metadata = {key: value for key, value in builder.source.metadata.items() if value is not None}
    for key, is_usable in _CHECKS.items():
        if key in metadata and not is_usable(metadata[key]):
            builder.omissions.changed(
                f"the metadata's {key!r} has the wrong shape, and is left out"
            )
            del metadata[key]
    _describe_run(builder, metadata)
    if "crash" in metadata:
        _add_crash(builder, metadata["crash"])
    elif "ending" in metadata and not metadata["ending"]["clean"]:
        how = str(metadata["ending"]["how"])
        _add_crash(builder, {"track": 0, "ts_ns": 2**63, "stack_id": None, "message": how})
    _add_sections(builder, metadata.get("sections", []))


def _describe_run(builder: CaptureBuilder, metadata: Metadata) -> None:
    capture = builder.capture
    if "unix_offset_ns" in metadata:
        capture["capture_time"] = (metadata["unix_offset_ns"] + builder.origin) // 10**9 % 2**63
    program = next((track["process"] for track in builder.tracks if track["process"]), "")
    texts = {
        "name": metadata.get("capture_name") or os.path.basename(builder.source.name),
        "program": program or builder.source.checked_metadata.command_line,
        "host": metadata.get("host") or "",
    }
    for field, text in texts.items():
        data = str(text).encode(errors="backslashreplace")[:_LONGEST_NAME]
        capture[field] = data.decode(errors="ignore").encode()
    builder.app_info[:0] = map(str, metadata.get("app_info", []))


def _add_crash(builder: CaptureBuilder, crash: Row) -> None:
    stack_id = crash["stack_id"] or 0
    builder.capture.update(
        crash_time=min(max(0, crash["ts_ns"] - builder.origin), builder.last_time),
        crash_stack=int(builder.stack_numbers([stack_id])[0]) if 0 <= stack_id < 2**63 else 0,
        crash_message=builder.literal(crash["message"]),
        crash_thread=builder.thread(-1 if crash["track"] is None else crash["track"])["id"],
    )


def _add_sections(builder: CaptureBuilder, sections: list[Row]) -> None:
    by_category = defaultdict(list)
    for section in sections:
        start = max(section["start_ns"] - builder.origin, builder.first_time)
        end = min(section["end_ns"] - builder.origin, builder.last_time)
        if start <= end:
            key = section["category_id"] % 2**16, builder.short_string(section["category"])
            text = builder.short_string(section["name"])
            by_category[key].append({"start": start, "end": end, "text": text})
    if not by_category:
        return
    builder.capture["categories"] = [
        {"id": number, "sections": _list_of_rows("sections", rows)}
        for (number, _), rows in by_category.items()
    ]
    names = [{"id": number, "name": name} for number, name in by_category]
    builder.capture["category_names"] = _list_of_rows("category_names", names)


def _list_of_rows(name: str, rows: list[Row]) -> LazyList:
    return make_list(name, **{field: [row[field] for row in rows] for field in rows[0]})
