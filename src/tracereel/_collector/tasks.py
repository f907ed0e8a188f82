"""One process's asyncio tasks and greenlets. Each gets a track once it has something to show."""

from collections import deque
from typing import TYPE_CHECKING

from tracereel._model.rows import Row

if TYPE_CHECKING:
    from tracereel._collector.process import TracedProcess

# A task's end is a definition, and those are read up to this many rounds before its last events.
_ROUNDS_KEPT = 3


class Tasks:
    def __init__(self, process: "TracedProcess") -> None:
        self._process = process
        #: By the probe's number. A track that has not been needed yet has no `id`.
        self.tracks: dict[int, Row] = {}
        #: When the end of some zone was last dropped.
        self.dropped_end_ns = 0
        self._ended: deque[list[tuple[int, int]]] = deque([] for _ in range(_ROUNDS_KEPT))

    def begin(
        self, number: int, name: str | None, tid: int | None, life_site: int | None, time_ns: int
    ) -> None:
        process = self._process
        track = {"kind": "task", "name": str(name or f"task {number}"), "pid": process.pid}
        self.tracks[number] = track | {"tid": tid, "process": process.name}
        if life_site is not None and (made := self.track_of(number)):
            # Zone objects have tokens from 0 up.
            process.spans.begin(made, -number, life_site, time_ns, {"name": made["name"]})

    def end(self, number: int, time_ns: int, last_name: str | None) -> None:
        track = self.tracks.get(number)
        if track and last_name and last_name != track["name"] and "id" in track:
            self._process.tables.update_track(track, name=last_name)
            (self._process.spans.details_of(-number, None) or {})["name"] = last_name
        self._process.spans.end(-number, time_ns)
        self._ended[-1].append((number, time_ns))

    def track_of(self, number: int) -> Row | None:
        track = self.tracks.get(number)
        if track and "id" not in track:
            track = self.tracks[number] = self._process.tables.new_track(**track)
        return track

    def expire(self) -> list[int]:
        """Once a round: forget the tasks that can have no more events, and return them."""
        self._ended.append([])
        expired = self._ended.popleft()
        for number, time_ns in expired:
            track = self.tracks.pop(number, {})
            # A span may outlive its task, but one whose end was dropped must not.
            if "id" in track:
                self._process.spans.abandon_track(track["id"], time_ns, self.dropped_end_ns)
        return [number for number, _ in expired]
