from collections.abc import Sequence

from tracereel._model.columns import NumpyArray

class LaneFinder:
    open_count: int
    overlapping: int
    too_deep: int
    def __init__(self, max_depth: int) -> None: ...
    def add(
        self,
        rows: int,
        zones: Sequence[NumpyArray],
        edges: Sequence[NumpyArray],
        still_open: NumpyArray,
        last: bool,
    ) -> int: ...
    def found(self) -> list[tuple[int, int, int, int]]: ...
