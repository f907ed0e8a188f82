from array import array

from tracereel._collector._pool import Pool, TickConverter
from tracereel._model.rows import Row

class Block:
    address: int
    size: int
    weight: int
    start_ns: int
    end_ns: int
    merged_bytes: int
    merged_count: float
    frames: bytes
    owner: int
    freer: int
    track: Row | None

class Blocks:
    live: dict[int, Block]
    time_ns: int
    has_stopped: bool
    faults: int
    def feed(
        self, pool: Pool, index: int, first: int, end: int, sites: array[int], line: TickConverter
    ) -> tuple[int, int]: ...
    def end_round(self, most_brief: int) -> tuple[list[Block], list[Block]]: ...
