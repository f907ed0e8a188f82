from typing import Any

from tracereel._model.rows import ZoneColumns

class Timelines:
    def __init__(
        self, since: int, is_followed: Any, tracks: Any, starts: Any, ends: Any
    ) -> None: ...
    def add(self, columns: ZoneColumns, first_track: int, totals: Any) -> None: ...
