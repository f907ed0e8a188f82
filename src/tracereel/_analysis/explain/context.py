"""The tables of context as compact columns."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out.routes import Lengths, lengths_left_out
from tracereel._model.columns import NumpyArray, appended, filter_rows, to_numpy
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import EARLIEST, LATEST, Source, times_of
from tracereel._model.values import whole_column
from tracereel._model.wrapper import unwrapped
from tracereel._util.ids import Interner
from tracereel._util.wording import short_statement, shortened

#: It stands for a null in a column of numbers.
NONE = -1
_MOST_KEPT_ROWS = 200_000


class Columns:
    """Some columns of a table, with the rows by their start. Equal texts are stored once."""

    def __init__(
        self,
        batches: Iterable[pa.RecordBatch],
        table: str,
        names: str,
        name_codes: Interner[str | None] | None = None,
    ) -> None:
        """With `name_codes`, the column `name` has the numbers of other Columns."""
        self._codes = {n: Interner[str | None]() for n in names.split() if _is_text(table, n)}
        if name_codes is not None:
            self._codes["name"] = name_codes
        pieces = defaultdict(list)
        for batch in batches:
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
            # A view would keep the whole batch in memory.
            return to_numpy(column, False if column.type == pa.bool_() else NONE).copy()
        encoded = column.dictionary_encode(null_encoding="encode")
        codes = [self._codes[name][text] for text in encoded.dictionary.to_pylist()]
        return np.array(codes, np.int32).take(to_numpy(encoded.indices))


def _is_text(table: str, name: str) -> bool:
    return bool(SCHEMAS[table].field(name).type == pa.string())


def whole_table(source: Source, table: str, names: str) -> Columns:
    return Columns(source.batches(table), table, names)


class Activity:
    """The statements or the HTTP calls. There may be too many to keep in memory."""

    def __init__(self, source: Source, table: str, verb: str, short: Callable[[str], str]) -> None:
        self._source, self._table = source, table
        #: How a sentence says that one was made, and how it shortens its name.
        self.verb, self.short = verb, short
        self._name_codes = Interner[str | None]()
        is_small = unwrapped(source).row_count(table) <= _MOST_KEPT_ROWS
        self._whole = self._columns(source.batches(table)) if is_small else None

    def within(self, start_ns: int, end_ns: int) -> Columns:
        """The rows that touch a time range, and perhaps others."""
        if self._whole is not None:
            return self._whole
        batches = self._source.batches(self._table, (start_ns, end_ns))
        return self._columns(_touching(batch, start_ns, end_ns) for batch in batches)

    def pieces(self) -> Iterator[Columns]:
        """All rows, some at a time."""
        if self._whole is not None:
            return filter(len, [self._whole])
        return filter(len, (self._columns([batch]) for batch in self._source.batches(self._table)))

    def names(self) -> list[str | None]:
        """Those that have been read so far, in the order of their numbers."""
        return list(self._name_codes)

    def _columns(self, batches: Iterable[pa.RecordBatch]) -> Columns:
        names = "track start_ns dur_ns name request file line"
        return Columns(batches, self._table, names, self._name_codes)


def _touching(batch: pa.RecordBatch, start_ns: int, end_ns: int) -> pa.RecordBatch:
    starts, ends = times_of(batch)
    return filter_rows(batch, (starts < end_ns) & (ends >= start_ns))


class Context:
    def __init__(self, source: Source) -> None:
        times = "track start_ns dur_ns"
        self.requests = whole_table(source, "requests", f"{times} id name text finished status")
        self.work = whole_table(source, "request_work", f"{times} request task")
        self.imports = whole_table(source, "imports", f"{times} name file line")
        self.collections = whole_table(source, "collections", f"{times} generation")
        self.stalls = whole_table(source, "stalls", times)
        self.queries = Activity(source, "queries", "ran", short_statement)
        self.http_calls = Activity(source, "http_calls", "called", shortened)
        self.activities = self.queries, self.http_calls
        self._source = source

    @functools.cached_property
    def pids(self) -> NumpyArray:
        """For each track, its process."""
        return to_numpy(whole_column(self._source.table("tracks")["pid"]), NONE)

    @functools.cached_property
    def import_ns(self) -> int:
        """The time in which some thread was importing."""
        times = np.stack([self.imports["start_ns"], self.imports.end_ns], 1)
        return covered_ns(times, EARLIEST, LATEST)

    @functools.cached_property
    def left_out(self) -> dict[str | None, Lengths]:
        """By route, the requests that `--keep-slow` has only in totals."""
        return lengths_left_out(self._source)

    def lengths_of_route(self, rows: NumpyArray) -> Lengths:
        """Of these requests of one route, and of those of it that were left out."""
        kept = Lengths.of(self.requests["dur_ns"][rows])
        more = self.left_out.get(self.requests.value("name", rows[0]))
        return kept.joined(more) if more else kept

    def lengths_like(self, request: int) -> Lengths:
        """Of all requests of this one's route."""
        names = self.requests["name"]
        return self.lengths_of_route(np.flatnonzero(names == names[request]))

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

    def disturbances(self, start_ns: int, end_ns: int, tracks: list[int]) -> NumpyArray:
        """The time ranges of these tracks' imports and stalls, and their processes' collections."""
        found = []
        for table in (self.imports, self.stalls, self.collections):
            rows = table.starting_in(start_ns, end_ns)
            if len(rows) and table is self.collections:
                rows = rows[np.isin(self.pids[table["track"][rows]], self.pids[tracks])]
            elif len(rows):
                rows = rows[np.isin(table["track"][rows], tracks)]
            found.append(np.stack([table["start_ns"][rows], table.end_ns[rows]], 1))
        return np.concatenate(found)


def covered_ns(time_ranges: NumpyArray, start_ns: int, end_ns: int) -> int:
    """How much of a time range these others cover."""
    starts, ends = time_ranges[np.argsort(time_ranges[:, 0])].clip(start_ns, end_ns).T
    reach = np.maximum.accumulate(ends)
    return int((reach - np.maximum(starts, appended(starts[:1], reach[:-1]))).clip(0).sum())
