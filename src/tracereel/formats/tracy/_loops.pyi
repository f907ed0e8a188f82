from typing import Any

from tracereel._model.rows import ZoneColumns

GPU_COLUMNS: tuple[str, ...]
HOLD_COLUMNS: tuple[str, ...]

def whole_items(data: Any, shape: Any, most: int, ends: Any) -> tuple[int, int]: ...

class ZoneTree:
    needed: int
    count: int
    unfinished: int
    first: int
    last: int
    fault: str | None
    def __init__(
        self, track: int, roots: int, sites: Any, extra_count: int, last_time: int
    ) -> None: ...
    def read(self, data: Any, columns: ZoneColumns, extras: Any, row: int) -> tuple[int, int]: ...
    def abandon(self, columns: ZoneColumns, extras: Any, row: int) -> int: ...

class GpuTree:
    needed: int
    is_too_deep: bool
    def __init__(self, roots: int, has_query_ids: bool) -> None: ...
    def read(self, data: Any, table: Any) -> tuple[int, int]: ...

class LockPairer:
    def __init__(self, announced: int) -> None: ...
    def add(self, data: Any, table: Any) -> int: ...
    def unfinished(self) -> bytes: ...

def encode_edges(
    rows: int, begins: Any, deltas: Any, locations: Any, extras: Any, children: Any, is_gpu: bool
) -> bytes: ...
