from typing import Any

from tracereel._model.rows import ZoneColumns

class Nester:
    def nest(self, loose: list[Any], new_rows: Any, columns: ZoneColumns, orders: Any) -> int: ...
