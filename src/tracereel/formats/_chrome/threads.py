"""Tracks from pids and tids, which may be texts, and from the events that name them."""

import re
import zlib
from collections import defaultdict
from typing import Any

from tracereel._model.rows import Row
from tracereel.formats._shared.trace_events.importer import EventImporter
from tracereel.formats._shared.trace_events.roundtrip import as_text

Id = int | str | None


def plain_id(value: Any) -> Id:
    text = as_text(value)
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,18}", text) else text


class Threads:
    def __init__(self, trace: EventImporter) -> None:
        self._trace = trace
        self._own: dict[tuple[Id, Id], int] = {}
        self._rows: dict[int, tuple[Id, Id]] = {}
        self._thread_names: dict[tuple[Id, Id], str | None] = {}
        self._processes: dict[Id, Row] = defaultdict(dict)

    def track(self, pid: Id, tid: Id) -> int:
        if (pid, tid) in self._own:
            return self._own[pid, tid]
        return self._track(pid, tid, "thread")

    def process_track(self, pid: Id, tid: Id) -> int:
        """For counters, and for instants of the whole process."""
        return self._own[pid, tid] if (pid, tid) in self._own else self._track(pid, None, "process")

    def is_own(self, place: tuple[Id, Id]) -> bool:
        return place in self._own

    def describe(self, what: Any, place: tuple[Id, Id], args: Row, own_row: Any) -> bool:
        """Returns whether this kind of metadata is read."""
        pid, tid = place
        if what == "thread_name" and isinstance(own_row, dict):
            self._own[pid, tid] = self._trace.own_track(own_row)
        elif what == "thread_name":
            self._thread_names[pid, tid] = as_text(args.get("name"))
        elif what in ("process_name", "process_labels"):
            self._processes[pid][what] = as_text(args.get("name", args.get("labels")))
        else:
            return False
        return True

    def name_tracks(self) -> None:
        for number, (pid, tid) in self._rows.items():
            row, about = self._trace.tracks[number], self._processes[pid]
            name, label = about.get("process_name"), about.get("process_labels")
            name = name or (pid if isinstance(pid, str) else None)
            row["process"] = f"{name} ({label})" if name and label else name or label or None
            if row["kind"] == "process":
                row["name"] = row["process"] or "Process" + f" {pid}" * (pid is not None)
                continue
            stated = (self._thread_names.get((pid, tid)) or "").strip()
            unnamed = tid if isinstance(tid, str) else None if tid is None else f"Thread {tid}"
            row["name"] = stated or unnamed or "Thread"
            if re.fullmatch(r"GPU \d+", label or ""):  # PyTorch's
                row["kind"] = "gpu"

    def _track(self, pid: Id, tid: Id, kind: str) -> int:
        # A process that has only a name gets a number that no system gives.
        number = -1 - zlib.crc32(pid.encode()) % 10**9 if isinstance(pid, str) else pid
        row = {"kind": kind, "pid": number, "tid": tid if isinstance(tid, int) else None}
        track = self._trace.track((kind, pid, tid), row.copy)
        self._rows[track] = pid, tid
        return track
