"""Tracks from pids and tids, which may be texts, and from the events that name them."""

import re
import zlib
from collections import defaultdict
from typing import Any

from tracereel._model.rows import Row
from tracereel.formats._shared.trace_events.importer import EventImporter
from tracereel.formats._shared.trace_events.roundtrip import as_text

Id = int | str | None
#: A pid and a tid.
ThreadKey = tuple[Id, Id]


def parse_id(value: Any) -> Id:
    text = as_text(value)
    return int(text) if text and re.fullmatch(r"-?[0-9]{1,18}", text) else text


class Threads:
    """Makes tracks as events need them. Their names may come later, so they are given last."""

    def __init__(self, trace: EventImporter) -> None:
        self._trace = trace
        #: In a file that tracereel wrote, each thread stands for a stored row of `tracks`.
        self.stored_tracks: dict[ThreadKey, int] = {}
        self._to_name: dict[int, ThreadKey] = {}
        self._thread_names: dict[ThreadKey, str | None] = {}
        self._processes: dict[Id, Row] = defaultdict(dict)

    def track(self, thread: ThreadKey, kind: str = "thread") -> int:
        """The kind "process" is for counters, and for instants of the whole process."""
        if thread in self.stored_tracks:
            return self.stored_tracks[thread]
        pid, tid = thread[0], thread[1] if kind == "thread" else None
        # A process that has only a name gets a number that no system gives.
        number = -1 - zlib.crc32(pid.encode()) % 10**9 if isinstance(pid, str) else pid
        row = {"kind": kind, "pid": number, "tid": tid if isinstance(tid, int) else None}
        track = self._trace.track((kind, pid, tid), row.copy)
        self._to_name[track] = pid, tid
        return track

    def read_metadata(self, name: Any, thread: ThreadKey, args: Row, stored_track: Any) -> bool:
        """Apply an event of the phase M. Returns False if its name is not one that is read."""
        if name == "thread_name" and self._trace.is_roundtrip and isinstance(stored_track, dict):
            self.stored_tracks[thread] = self._trace.roundtrip_track(stored_track)
        elif name == "thread_name":
            self._thread_names[thread] = as_text(args.get("name"))
        elif name in ("process_name", "process_labels"):
            self._processes[thread[0]][name] = as_text(args.get("name", args.get("labels")))
        else:
            return False
        return True

    def name_tracks(self) -> None:
        for number, (pid, tid) in self._to_name.items():
            row, about = self._trace.tracks[number], self._processes[pid]
            name, label = about.get("process_name"), about.get("process_labels")
            name = name or (pid if isinstance(pid, str) else None)
            row["process"] = f"{name} ({label})" if name and label else name or label or None
            if row["kind"] == "process":
                row["name"] = row["process"] or ("Process" if pid is None else f"Process {pid}")
                continue
            stated = (self._thread_names.get((pid, tid)) or "").strip()
            unnamed = f"Thread {tid}" if isinstance(tid, int) else tid
            row["name"] = stated or unnamed or "Thread"
            if re.fullmatch(r"GPU \d+", label or ""):  # PyTorch's
                row["kind"] = "gpu"
