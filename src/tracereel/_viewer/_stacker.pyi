from tracereel._model.rows import ZoneColumns

class Stacker:
    def place(self, columns: ZoneColumns) -> None: ...
