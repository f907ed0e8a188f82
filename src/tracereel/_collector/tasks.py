"""One process's asyncio tasks and greenlets. Each gets a track once it has something to show."""

from collections import deque

from tracereel._collector.spans import Spans
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row

# A task's end is a definition, and those are read up to this many rounds before its last events.
_ROUNDS_KEPT = 3


class Tasks:
    """The span for a task's life has its negated number as a token. Zones have those from 0 up."""

    def __init__(self, tables: Tables, spans: Spans) -> None:
        self._tables, self._spans = tables, spans
        #: By the probe's number. A track that has not been needed yet has no `id`.
        self.tracks: dict[int, Row] = {}
        #: When the end of some zone was last dropped.
        self.dropped_end_ns = 0
        #: For each of the last rounds: the number and end of each task that ended in it.
        self._ended: deque[list[tuple[int, int]]] = deque([] for _ in range(_ROUNDS_KEPT))

    def begin(self, number: int, track: Row, life_site: int | None, time_ns: int) -> None:
        """Note a new task. With `life_site`, its whole life is a span of that site."""
        self.tracks[number] = track
        if life_site is not None and (made := self.track_of(number)):
            self._spans.begin(made, -number, life_site, time_ns, {"name": made["name"]})

    def end(self, number: int, time_ns: int, last_name: str | None) -> None:
        track = self.tracks.get(number)
        if track and last_name and last_name != track["name"] and "id" in track:
            self._tables.update_track(track, name=last_name)
            if details := self._spans.details_of(-number, None):
                details["name"] = last_name
        self._spans.end(-number, time_ns)
        self._ended[-1].append((number, time_ns))

    def track_of(self, number: int) -> Row | None:
        """A task's track, which is added to the file on its first use."""
        track = self.tracks.get(number)
        if track and "id" not in track:
            track = self.tracks[number] = self._tables.new_track(**track)
        return track

    def expire(self) -> list[int]:
        """Once a round: forget the tasks that can have no more events, and return their numbers."""
        self._ended.append([])
        expired = self._ended.popleft()
        for number, time_ns in expired:
            track = self.tracks.pop(number, {})
            # A span may outlive its task, but one whose end was dropped must not.
            if "id" in track:
                self._spans.abandon_track(track["id"], time_ns, self.dropped_end_ns)
        return [number for number, _ in expired]
