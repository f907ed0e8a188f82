"""The tables of context as compact columns."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import EARLIEST, LATEST, Source
from tracereel._util.ids import Interner
from tracereel._util.wording import shortened

#: It stands for a null in a column of numbers.
NONE = -1


class Columns:
    """Some columns of a table, with the rows by their start. Equal texts are stored once."""

    def __init__(self, source: Source, table: str, names: str) -> None:
        self._codes = {n: Interner[str | None]() for n in names.split() if _is_text(table, n)}
        pieces = defaultdict(list)
        for batch in source.batches(table):
            for name in names.split():
                pieces[name].append(self._as_numbers(name, batch[name]))
        empty = [np.zeros(0, np.int64)]
        columns = {name: np.concatenate(pieces.pop(name, empty)) for name in names.split()}
        order = np.argsort(columns["start_ns"], kind="stable")
        self._columns = {name: columns.pop(name)[order] for name in names.split()}
        self._texts = {name: list(codes) for name, codes in self._codes.items()}

    def __len__(self) -> int:
        return len(self["start_ns"])

    def __getitem__(self, name: str) -> NumpyArray:
        """A column. One of texts has a number for each distinct text."""
        return self._columns[name]

    def value(self, name: str, row: int) -> Any:
        number = int(self[name][row])
        if name in self._texts:
            return self._texts[name][number]
        return None if number == NONE else number

    def texts(self, name: str) -> list[str | None]:
        """The distinct texts of a column, in the order of their numbers."""
        return self._texts[name]

    @functools.cached_property
    def end_ns(self) -> NumpyArray:
        return np.asarray(self["start_ns"] + self["dur_ns"].clip(0))

    def starting_in(self, start_ns: int, end_ns: int) -> NumpyArray:
        return np.arange(*np.searchsorted(self["start_ns"], [start_ns, end_ns]).tolist())

    def groups(self, name: str, rows: NumpyArray) -> list[NumpyArray]:
        """These rows, split by their value in a column. Each group keeps their order."""
        rows = rows[np.argsort(self[name][rows], kind="stable")]
        return np.split(rows, np.flatnonzero(np.diff(self[name][rows])) + 1) if len(rows) else []

    def _as_numbers(self, name: str, column: pa.Array) -> NumpyArray:
        if name not in self._codes:
            return to_numpy(column, False if column.type == pa.bool_() else NONE)
        encoded = column.dictionary_encode(null_encoding="encode")
        codes = [self._codes[name][text] for text in encoded.dictionary.to_pylist()]
        return np.array(codes, np.int32).take(to_numpy(encoded.indices))


def _is_text(table: str, name: str) -> bool:
    return bool(SCHEMAS[table].field(name).type == pa.string())


class Context:
    def __init__(self, source: Source) -> None:
        times = "track start_ns dur_ns"
        self.requests = Columns(source, "requests", f"{times} id name text finished")
        self.work = Columns(source, "request_work", f"{times} request task")
        self.queries = Columns(source, "queries", f"{times} name finished request file line")
        self.http_calls = Columns(source, "http_calls", f"{times} name finished request file line")
        self.imports = Columns(source, "imports", f"{times} name file line")
        self.collections = Columns(source, "collections", f"{times} generation")
        self.stalls = Columns(source, "stalls", times)

    @functools.cached_property
    def import_ns(self) -> int:
        """The time in which some thread was importing."""
        times = np.stack([self.imports["start_ns"], self.imports.end_ns], 1)
        return covered_ns(times, EARLIEST, LATEST)

    def rows_of_request(self, table: Columns, request: int) -> NumpyArray:
        """A table's rows that belong to the request in this row of `requests`."""
        start_ns, end_ns = self.requests["start_ns"][request], self.requests.end_ns[request]
        rows = table.starting_in(int(start_ns), int(end_ns) + 1)
        return np.asarray(rows[table["request"][rows] == self.requests["id"][request]])

    def request_with_id(self, id_: int) -> int | None:
        rows = np.flatnonzero(self.requests["id"] == id_)
        return int(rows[0]) if len(rows) else None

    def request_during(self, track: int, start_ns: int, end_ns: int) -> int | None:
        """The request that this track worked for during most of that time."""
        rows = np.flatnonzero((self.work["track"] == track) & (self.work["start_ns"] <= end_ns))
        shared = np.minimum(self.work.end_ns[rows], end_ns)
        shared -= np.maximum(self.work["start_ns"][rows], start_ns)
        if not len(rows) or 2 * shared.max() < end_ns - start_ns:
            return None
        return self.request_with_id(int(self.work["request"][rows[shared.argmax()]]))

    def request_text(self, track: int, start_ns: int, end_ns: int) -> str | None:
        """The method and path of `request_during`."""
        request = self.request_during(track, start_ns, end_ns)
        return None if request is None else self.text_of(request)

    def text_of(self, request: int) -> str:
        requests = self.requests
        return shortened(requests.value("text", request) or requests.value("name", request))

    def work_at(self, track: int, time_ns: int) -> int | None:
        """The row of `request_work` that holds this moment."""
        is_around = (self.work["start_ns"] <= time_ns) & (self.work.end_ns > time_ns)
        rows = np.flatnonzero(is_around & (self.work["track"] == track))
        return int(rows[0]) if len(rows) else None

    def disturbances(self, start_ns: int, end_ns: int, tracks: Iterable[int]) -> NumpyArray:
        """The time ranges of imports and stalls on these tracks, and of collections on any."""
        found = []
        for table in (self.imports, self.stalls, self.collections):
            rows = table.starting_in(start_ns, end_ns)
            if table is not self.collections:
                rows = rows[np.isin(table["track"][rows], list(tracks))]
            found.append(np.stack([table["start_ns"][rows], table.end_ns[rows]], 1))
        return np.concatenate(found)


def covered_ns(time_ranges: NumpyArray, start_ns: int, end_ns: int) -> int:
    """How much of a time range these others cover."""
    starts, ends = time_ranges[np.argsort(time_ranges[:, 0])].clip(start_ns, end_ns).T
    reach = np.maximum.accumulate(ends)
    return int((reach - np.maximum(starts, np.append(starts[:1], reach[:-1]))).clip(0).sum())
