from typing import Any

OTHER_FIELDS: tuple[str, ...]

class RecordReader:
    def __init__(
        self, data: Any, kinds: bytearray, frequency: int, begin_ticks: int, is_exact: bool
    ) -> None: ...
    def to_ns(self, ticks: int) -> int: ...
    def skip(
        self, offset: int, count: int, shortest: int, most_bytes: int
    ) -> tuple[int, int, bool]: ...
    def read(
        self,
        offset: int,
        count: int,
        sites: Any,
        starts: Any,
        durations: Any,
        others: Any,
        are_switches: bool,
    ) -> tuple[int, int, int]: ...

class Ancestors:
    is_disordered: bool
    def __init__(self, state: tuple[int, bytes] = ...) -> None: ...
    def find_depths(
        self, rows: int, starts: Any, durations: Any, depths: Any
    ) -> tuple[int, bytes]: ...

class SelfTimes:
    def fill(self, rows: int, durations: Any, depths: Any, selves: Any) -> None: ...
