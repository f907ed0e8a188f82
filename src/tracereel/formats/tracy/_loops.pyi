from tracereel._columnar.binaries import Buffer
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ZoneColumns
from tracereel.formats.tracy._layout import Ragged

GPU_COLUMNS: tuple[str, ...]
HOLD_COLUMNS: tuple[str, ...]

def whole_items(
    data: Buffer, shape: Ragged, max_items: int, ends: NumpyArray
) -> tuple[int, int]: ...

class ZoneTree:
    needed: int
    count: int
    unfinished: int
    first: int
    last: int
    fault: str | None
    def __init__(
        self, track: int, roots: int, sites: NumpyArray, extra_count: int, last_time: int
    ) -> None: ...
    def read(
        self, data: Buffer, columns: ZoneColumns, extras: NumpyArray, row: int
    ) -> tuple[int, int]: ...
    def abandon(self, columns: ZoneColumns, extras: NumpyArray, row: int) -> int: ...

class GpuTree:
    needed: int
    is_too_deep: bool
    def __init__(self, roots: int, has_query_ids: bool) -> None: ...
    def read(self, data: Buffer, table: NumpyArray) -> tuple[int, int]: ...

class LockPairer:
    def __init__(self, announced: int) -> None: ...
    def add(self, data: Buffer, table: NumpyArray) -> int: ...
    def unfinished(self) -> bytes: ...

def encode_edges(
    rows: int,
    begins: NumpyArray,
    deltas: NumpyArray,
    locations: NumpyArray,
    extras: NumpyArray,
    children: NumpyArray,
    is_gpu: bool,
) -> bytes: ...
