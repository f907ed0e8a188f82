from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ZoneColumns

class Timelines:
    def __init__(
        self,
        since: int,
        is_followed: NumpyArray,
        tracks: NumpyArray,
        starts: NumpyArray,
        ends: NumpyArray,
    ) -> None: ...
    def add(
        self, columns: ZoneColumns, first_track: int, totals: NumpyArray, times_of_zones: NumpyArray
    ) -> None: ...
