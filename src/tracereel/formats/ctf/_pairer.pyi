from typing import Any

from tracereel._model.rows import ZoneColumns

class StackPairer:
    open_count: int
    unmatched_ends: int
    def add(
        self, halves: Any, columns: ZoneColumns, begin_rows: Any, last_time: int | None
    ) -> int: ...
