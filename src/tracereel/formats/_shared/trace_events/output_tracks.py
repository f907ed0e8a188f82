"""Where each lane goes in a viewer that knows only processes and threads."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracereel._model.rows import Row

_ID_LIMIT = 2**31


class Place(NamedTuple):
    number: int  # from 0, in the order in which they were needed
    pid: int
    tid: int
    is_thread: bool  # Else its tid is made up.
    name: str
    process: str | None
    track: Row


class Placement:
    """A pid or tid that is missing, taken or out of Perfetto's range is replaced by a free one."""

    def __init__(self, tracks: Sequence[Row]) -> None:
        self._tracks = tracks
        self._places: dict[tuple[int, int | str], Place] = {}
        self._new: list[Place] = []
        self._pids: dict[Any, int] = {}
        self._threads: set[tuple[int, int]] = set()
        taken = {track.get(name) for track in tracks for name in ("pid", "tid")}
        self._free: Iterator[int] = (n for n in itertools.count(1) if n not in taken)
        for number, track in enumerate(tracks):
            if track.get("kind") not in ("unused", "none"):
                self.place(number)

    def place(self, track: int, lane: int | str = 0) -> Place:
        if (track, lane) not in self._places:
            self._new.append(self._make(self._tracks[track], lane))
            self._places[track, lane] = self._new[-1]
        return self._places[track, lane]

    def take_new(self) -> list[Place]:
        new, self._new = self._new, []
        return new

    def _make(self, track: Row, lane: int | str) -> Place:
        pid, tid = track.get("pid"), track.get("tid")
        process = (pid, track.get("process") if pid is None else None)
        if process not in self._pids:
            self._pids[process] = pid if pid and 0 < pid < _ID_LIMIT else next(self._free)
        pid = self._pids[process]
        is_thread = track.get("kind") == "thread" and not lane and 0 < (tid or 0) < _ID_LIMIT
        is_thread = is_thread and (pid, tid) not in self._threads
        tid = tid if tid and is_thread else next(self._free)
        self._threads.add((pid, tid))
        name = track.get("name") or ""
        name += f" ({lane + 1 if isinstance(lane, int) else lane})" * bool(lane)
        return Place(len(self._places), pid, tid, is_thread, name, track.get("process"), track)
