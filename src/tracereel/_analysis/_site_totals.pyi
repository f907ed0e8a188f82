from typing import Any

from tracereel._model.rows import ZoneColumns

COLUMNS: tuple[str, ...]

class SiteTotals:
    def add(self, columns: ZoneColumns) -> None: ...
    def fill(self, keys: int, table: Any) -> None: ...
