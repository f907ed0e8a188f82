from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ZoneColumns

class IdleTimes:
    def fill(self, columns: ZoneColumns, idle_site: int, times: NumpyArray) -> None: ...
