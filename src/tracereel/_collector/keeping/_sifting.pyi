from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from tracereel._model.rows import ZoneColumns

_Details = dict[int, dict[str, str]]
_Link = tuple[int, int, int, int, int, int]

CUT: int
IMPORTS: int

class Durations:
    def add(self, key: int, dur: int) -> None: ...
    def rows(self) -> list[tuple[int, int, int, int, int, int, int, int, str]]: ...

class LeftOutZones:
    by_site: Durations
    count: int
    pair_count: int
    start_ns: int
    end_ns: int
    def calls(self) -> list[_Link]: ...
    def paths(self) -> list[_Link]: ...

class TrackZones:
    def __len__(self) -> int: ...
    def append(self, site: int, start: int, end: int, self_ns: int, depth: int) -> None: ...

class HeldZones:
    tracks: dict[int, TrackZones]
    def __len__(self) -> int: ...
    def add(self, columns: ZoneColumns, details: _Details) -> list[tuple[int, int, int]]: ...
    def time_of_latest(self, count: int, earliest: int, latest: int) -> int: ...
    def batches(self, since: int = 0) -> list[tuple[ZoneColumns, _Details]]: ...
    def of_track(self, track: int) -> TrackZones: ...

def chosen_zones(
    columns: ZoneColumns, are_chosen: bytearray, slow_ns: int, most_ordinary: int
) -> list[tuple[int, int, int]]: ...

class Sifter:
    def __init__(
        self, left_out: LeftOutZones, ranges: array[int], shapers: bytes, horizon: int
    ) -> None: ...
    def sift(
        self,
        track: TrackZones,
        running: Iterable[Sequence[Any]],
        imports: array[int],
        kept: TrackZones,
    ) -> None: ...
