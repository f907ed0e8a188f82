from typing import Any

from tracereel._model.rows import ZoneColumns

class Nester:
    def nest(self, rows: int, *columns_and_last: Any) -> int: ...

class Clipper:
    def __init__(self, low: int, high: int) -> None: ...
    def clip(self, columns: ZoneColumns) -> None: ...
