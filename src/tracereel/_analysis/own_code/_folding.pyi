from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ZoneColumns

class Straddlers:
    def add(self, columns: ZoneColumns) -> None: ...
    def finish(self) -> None: ...

class Folder:
    def __init__(
        self,
        straddlers: Straddlers,
        sites: NumpyArray,
        outside_site: int,
        idle_site: int,
        window: tuple[int, int],
    ) -> None: ...
    def add(self, columns: ZoneColumns) -> int: ...
    def fill(self, columns: ZoneColumns, origins: NumpyArray) -> None: ...
