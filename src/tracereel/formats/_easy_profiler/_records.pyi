from tracereel._columnar.binaries import Buffer
from tracereel._model.columns import NumpyArray

OTHER_FIELDS: tuple[str, ...]

class RecordReader:
    def __init__(
        self, data: Buffer, kinds: bytearray, frequency: int, begin_ticks: int, is_exact: bool
    ) -> None: ...
    def to_ns(self, ticks: int) -> int: ...
    def skip(
        self, offset: int, count: int, shortest: int, max_bytes: int
    ) -> tuple[int, int, bool]: ...
    def read(
        self,
        offset: int,
        count: int,
        sites: NumpyArray,
        starts: NumpyArray,
        durations: NumpyArray,
        others: NumpyArray,
        are_switches: bool,
    ) -> tuple[int, int, int]: ...

class Ancestors:
    is_disordered: bool
    def __init__(self, state: tuple[int, bytes] = ...) -> None: ...
    def find_depths(
        self, rows: int, starts: NumpyArray, durations: NumpyArray, depths: NumpyArray
    ) -> tuple[int, bytes]: ...

class SelfTimes:
    def fill(
        self, rows: int, durations: NumpyArray, depths: NumpyArray, selves: NumpyArray
    ) -> None: ...
