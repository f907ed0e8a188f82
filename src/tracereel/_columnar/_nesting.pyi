from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ZoneColumns

class Nester:
    def nest(
        self,
        unnested: list[NumpyArray],
        new_rows: NumpyArray,
        columns: ZoneColumns,
        orders: NumpyArray,
    ) -> int: ...
