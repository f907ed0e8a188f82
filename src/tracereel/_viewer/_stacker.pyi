from tracereel._model.rows import ZoneColumns

class Stacker:
    def assign_rows(self, columns: ZoneColumns) -> None: ...
