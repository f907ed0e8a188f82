from typing import Any

from tracereel._model.rows import ZoneColumns

class Nester:
    def nest(self, loose: list[Any], new_rows: Any, columns: ZoneColumns, orders: Any) -> int: ...

class Clipper:
    def __init__(self, low: int, high: int) -> None: ...
    def clip(self, columns: ZoneColumns) -> None: ...
