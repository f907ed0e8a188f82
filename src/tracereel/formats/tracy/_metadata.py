"""What a capture says about its program's run, as `Trace.metadata`."""

import numpy as np

from tracereel._model.metadata import Metadata
from tracereel._model.rows import Row
from tracereel.formats.tracy._layout import all_rows, widen
from tracereel.formats.tracy._strings import decode
from tracereel.formats.tracy._tables import Tables

_ARCHITECTURES = {1: "x86", 2: "x86-64", 3: "arm32", 4: "arm64"}


def read_metadata(tables: Tables) -> Metadata:
    capture, strings = tables.capture, tables.strings
    texts = {name: decode(capture.get(name, b"")) for name in ("name", "program", "host", "vendor")}
    crash = _crash(tables)
    found: Metadata = {
        "command": [texts["program"]] if texts["program"] else None,
        "capture_name": texts["name"],
        "host": texts["host"],
        "pid": capture.get("pid"),
        "unix_offset_ns": capture.get("capture_time", 0) * 10**9,
        "architecture": _ARCHITECTURES.get(capture.get("architecture", 0)),
        "cpu_vendor": texts["vendor"],
        "resolution_ns": capture.get("resolution"),
        "sampling_period_ns": capture.get("sampling_period"),
        "on_demand": bool(capture.get("on_demand") or capture.get("frame_offset")),
        "frame_offset": capture.get("frame_offset"),
        "app_info": strings.texts(strings.of_refs(all_rows(capture, "app_info"), "text")),
        "sections": _sections(tables),
        "crash": crash,
    }
    if crash:
        how = " ".join(["crashed:", *crash["message"].split()])
        found["ending"] = {"clean": False, "how": how}
    switches = {"switches": tables.has_scheduler_switches()}
    return {name: value for name, value in found.items() if value} | switches


def _crash(tables: Tables) -> Row | None:
    capture = tables.capture
    if not capture.get("crash_thread"):
        return None
    (track,) = tables.all_tracks.of_ids([capture["crash_thread"]]).tolist()
    return {
        "track": None if track < 0 else track,
        "ts_ns": capture["crash_time"],
        "message": tables.strings.literal(capture["crash_message"]) or "",
        "stack_id": capture["crash_stack"] or None,
    }


def _sections(tables: Tables) -> list[Row]:
    rows = all_rows(tables.capture, "category_names")
    names = dict(zip(rows["id"].tolist(), tables.strings.texts(widen(rows["name"])), strict=True))
    found = []
    for category in tables.capture.get("categories", ()):
        sections, number = all_rows(category, "sections"), category.get("id", 0)
        starts, ends = widen(sections["start"]), widen(sections["end"])
        found += [
            {"name": name, "start_ns": start, "end_ns": end}
            | {"category_id": number, "category": names.get(number)}
            for name, start, end in zip(
                tables.strings.texts(widen(sections["text"])),
                starts.tolist(),
                np.where(ends < 0, tables.last_time, ends).tolist(),
                strict=True,
            )
        ]
    return sorted(found, key=lambda section: section["start_ns"])
