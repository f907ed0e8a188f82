"""The tracks of a written file, for a viewer that knows only processes and threads."""

from collections.abc import Sequence
from typing import NamedTuple

from tracereel._model.rows import Row
from tracereel._util.ids import UniqueIds

_ID_LIMIT = 2**31


class OutputTrack(NamedTuple):
    """Where one lane of a trace's track is written."""

    number: int  # from 0, in the order in which they were needed
    pid: int
    tid: int
    is_thread: bool  # Else its tid is made up.
    name: str
    process: str | None
    row: Row  # of `tracks`


class OutputTracks:
    """Gives each lane a pid and a tid, made up if missing, taken or out of Perfetto's range."""

    def __init__(self, tracks: Sequence[Row]) -> None:
        self._tracks = tracks
        self._by_lane: dict[tuple[int, int | str], OutputTrack] = {}
        self._new: list[OutputTrack] = []
        self._pids: dict[tuple[int | None, str | None], int] = {}
        self._threads: set[tuple[int, int]] = set()
        self._ids = UniqueIds(track.get(name) for track in tracks for name in ("pid", "tid"))
        self._last_made_up = 0
        for number, track in enumerate(tracks):
            if track.get("kind") not in ("unused", "none"):
                self.get(number)

    def get(self, track: int, lane: int | str = 0) -> OutputTrack:
        if (track, lane) not in self._by_lane:
            self._new.append(self._make(self._tracks[track], lane))
            self._by_lane[track, lane] = self._new[-1]
        return self._by_lane[track, lane]

    def take_new(self) -> list[OutputTrack]:
        """Those made since the last call, which the writer has yet to describe."""
        new, self._new = self._new, []
        return new

    def _make(self, track: Row, lane: int | str) -> OutputTrack:
        pid, tid = track.get("pid"), track.get("tid") or 0
        process = (pid, track.get("process") if pid is None else None)
        if process not in self._pids:
            self._pids[process] = pid if pid and 0 < pid < _ID_LIMIT else self._made_up_id()
        pid = self._pids[process]
        is_thread = track.get("kind") == "thread" and not lane and 0 < tid < _ID_LIMIT
        if not is_thread or (pid, tid) in self._threads:
            is_thread, tid = False, self._made_up_id()
        self._threads.add((pid, tid))
        name = track.get("name") or ""
        if lane:
            name += f" ({lane + 1 if isinstance(lane, int) else lane})"
        number = len(self._by_lane)
        return OutputTrack(number, pid, tid, is_thread, name, track.get("process"), track)

    def _made_up_id(self) -> int:
        self._last_made_up = self._ids.claim(None, self._last_made_up + 1)
        return self._last_made_up
