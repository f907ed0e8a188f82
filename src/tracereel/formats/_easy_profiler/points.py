"""Events and values, as instants and counters."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import counter_columns, slices_within
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.rows import BATCH_ROWS, args_json
from tracereel._model.schemas import SCHEMAS, batch_from_arrays
from tracereel._model.values import array_of, repeated
from tracereel.formats._easy_profiler import layout
from tracereel.formats._easy_profiler.prof_file import ProfFile

#: The NumPy type for each code of a value's type. The code after the last is that of a string.
NUMBER_TYPES = ("u1", "i1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")
STRING = len(NUMBER_TYPES)
#: What a value's record has after the 20 bytes that all have, up to its payload.
VALUE_FIELDS = [
    ("blank", "<u2"),
    ("size", "<u2"),
    ("type", "u1"),
    ("is_array", "u1"),
    ("id", "<u8"),
]
_PAYLOAD_OFFSET = 34


class Points:
    def __init__(self, file: ProfFile) -> None:
        self._file = file
        self._kinds = np.frombuffer(bytes(file.kinds), np.uint8)

    def of_kind(self, records: NumpyArray, kind: int) -> NumpyArray:
        return records.compress(self._kinds[records["descriptor"]] == kind)

    def values(self, records: NumpyArray) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
        """The sound records of values, with their types and the sizes of their payloads."""
        records = self.of_kind(records, layout.VALUE)
        records = records[records["size"] >= _PAYLOAD_OFFSET]
        types = self._file.numbers(records["offset"] + 24, "u1")
        sizes = self._file.numbers(records["offset"] + 22, "<u2").astype(np.int64)
        is_sound = (types <= STRING) & (_PAYLOAD_OFFSET + sizes <= records["size"])
        return records[is_sound], types[is_sound], sizes[is_sound]

    def instants(self, track: int, records: NumpyArray) -> Iterator[pa.RecordBatch]:
        if len(events := self.of_kind(records, layout.EVENT)):
            pairs = zip(self._file.names(events).to_pylist(), self._names(events), strict=True)
            names = [given or static for given, static in pairs]
            yield _batch("instants", track, events["start"], name=array_of(names, pa.string()))
        values, types, sizes = self.values(records)
        if len(values := values[types == STRING]):
            starts = values["offset"] + _PAYLOAD_OFFSET
            texts = self._file.strings(starts, starts + sizes[types == STRING]).to_pylist()
            yield _batch(
                "instants",
                track,
                values["start"],
                name=array_of(self._names(values), pa.string()),
                level=repeated(layout.TEXT_VALUE, len(values)),
                args=array_of([args_json({"value": text}) for text in texts], pa.string()),
            )

    def counters(self, track: int, records: NumpyArray) -> Iterator[pa.RecordBatch]:
        """An array's elements are the counters NAME[0], NAME[1] and so on."""
        values, types, sizes = self.values(records)
        for number in np.unique(types[types != STRING]).tolist():
            kind, of_type = np.dtype(f"<{NUMBER_TYPES[number]}"), values[types == number]
            counts = sizes[types == number] // kind.itemsize
            for some in slices_within(counts, BATCH_ROWS):
                rows = np.repeat(of_type[some], counts[some])
                firsts = np.cumsum(counts[some]) - counts[some]
                elements = np.arange(len(rows)) - np.repeat(firsts, counts[some])
                offsets = rows["offset"] + _PAYLOAD_OFFSET + elements * kind.itemsize
                columns = counter_columns(self._file.numbers(offsets, kind.str))
                names = self._element_names(rows, elements)
                yield _batch("counters", track, rows["start"], name=names, **columns)

    def _names(self, records: NumpyArray) -> list[str]:
        return [self._file.descriptors[number]["name"] for number in records["descriptor"].tolist()]

    def _element_names(self, rows: NumpyArray, elements: NumpyArray) -> pa.Array:
        is_array = self._file.numbers(rows["offset"] + 25, "u1") > 0
        keys = rows["descriptor"] << 20 | np.where(is_array, elements + 1, 0)
        distinct, positions = np.unique(keys, return_inverse=True)
        names = []
        for key in distinct.tolist():
            name, element = self._file.descriptors[key >> 20]["name"], key % 2**20
            names.append(f"{name}[{element - 1}]" if element else name)
        return array_of(names, pa.string()).take(to_arrow(positions))


def _batch(table: str, track: int, times: NumpyArray, **columns: pa.Array) -> pa.RecordBatch:
    tracks = to_arrow(np.full(len(times), track))
    return batch_from_arrays(SCHEMAS[table], track=tracks, ts_ns=to_arrow(times), **columns)
