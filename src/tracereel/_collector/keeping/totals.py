"""The totals of what has been left out in one period, and their chunks."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tracereel._collector.keeping._sifting import CUT, Durations, LeftOutZones
from tracereel._collector.keeping.sites import SiteFlags
from tracereel._model.rows import BATCH_ROWS, TimeRange
from tracereel._util.ids import Interner
from tracereel.formats._reel.layout import Kind
from tracereel.formats._reel.payloads import Payload

_FIRST_IMPORT = 1 << 30
_TIMES = "min_ns max_ns squares histogram"
_COLUMNS = {
    "left_out_zones": f"site count total_ns self_ns outer_ns {_TIMES}",
    "left_out_calls": "caller site count total_ns self_ns all_calls",
    "left_out_paths": "depth site name count total_ns self_ns",
    "left_out_rows": f"kind name file line count total_ns {_TIMES} errors queries max_queries",
}

#: A table, and a row's name, file and line.
RowKey = tuple[str, str, str | None, int | None]
_Values = Sequence[Any]


class Totals:
    def __init__(self, start_ns: int) -> None:
        """`start_ns` is where the last period ended, or 0."""
        self.zones = LeftOutZones()
        #: Of the tables whose rows are only counted.
        self.counts = Counter[str]()
        #: By a module's name, what stands for its import in a path.
        self.imports = Interner[str](_FIRST_IMPORT)
        self._start_ns = start_ns
        self._row_keys = Interner[RowKey]()
        self._durations = Durations()
        self._errors, self._queries, self._most_queries = (Counter[int]() for _ in range(3))

    @property
    def row_count(self) -> int:
        """About how many rows it would be stored in."""
        return self.zones.pair_count + len(self._row_keys)

    def add_row(self, key: RowKey, dur_ns: int, is_error: bool, queries: int = 0) -> None:
        number = self._row_keys[key]
        self._durations.add(number, dur_ns)
        if is_error:
            self._errors[number] += 1
        if queries:
            self._queries[number] += queries
            self._most_queries[number] = max(self._most_queries[number], queries)

    def chunks(self, end_ns: int, sites: SiteFlags) -> Iterator[Callable[[], Payload]]:
        """As they are now, for a period that ends at this time."""
        if self.zones.count:  # So the trace has the time range that it would have had.
            end_ns = min(end_ns, self.zones.end_ns)
        start_ns = min(end_ns, self._start_ns or self.zones.start_ns)
        calls = [(None if c < 0 else c, *rest) for c, *rest in self.zones.calls() if rest[-1]]
        tables: dict[str, Sequence[_Values]] = {
            "left_out_zones": self.zones.by_site.rows(),
            "left_out_calls": sorted(calls, key=lambda call: (call[0] or 0, call[1])),
            "left_out_paths": list(self._paths(sites)),
            "left_out_rows": list(self._rows()),
        }
        for table, rows in tables.items():
            for first in range(0, len(rows), BATCH_ROWS):
                yield partial(_payload, table, rows[first : first + BATCH_ROWS], (start_ns, end_ns))

    def _paths(self, sites: SiteFlags) -> Iterator[_Values]:
        """Those with some call or time in or below them, depth first."""
        paths, children = self.zones.paths(), defaultdict(list)
        for position in reversed(range(len(paths))):
            parent, _, count, _, self_ns, _ = paths[position]
            if count or self_ns or position in children:
                children[parent].append(position)
        modules = list(self.imports)
        waiting = [(0, position) for position in children[-1]]
        while waiting:
            depth, position = waiting.pop()
            _, site, count, total_ns, self_ns, _ = paths[position]
            name = None
            if site == CUT:
                site = sites.cut_site()
            elif site >= _FIRST_IMPORT:
                site, name = sites.import_site(), modules[site - _FIRST_IMPORT]
            yield depth, site, name, count, total_ns, self_ns
            waiting += [(depth + 1, child) for child in children[position]]

    def _rows(self) -> Iterator[_Values]:
        keys = list(self._row_keys)
        for number, count, total_ns, _, _, *times in self._durations.rows():
            others = self._errors[number], self._queries[number], self._most_queries[number]
            yield *keys[number], count, total_ns, *times, *others
        for table, count in self.counts.items():
            if count:
                yield table, None, None, None, count, *[None] * 4, "null", *[None] * 3


def _payload(table: str, rows: Sequence[_Values], period: TimeRange) -> Payload:
    columns = dict(zip(_COLUMNS[table].split(), zip(*rows, strict=True), strict=True))
    columns["start_ns"] = (period[0],) * len(rows)
    columns["dur_ns"] = (period[1] - period[0],) * len(rows)
    if "squares" in columns:  # An integer is shorter, but a large one is no column's value.
        columns["squares"] = tuple(
            n if not n or n < 2**53 else float(n) for n in columns["squares"]
        )
    histograms = columns.pop("histogram", None)
    text = json.dumps(columns, separators=(",", ":"))
    if histograms:
        text = f'{text[:-1]},"histogram":[{",".join(histograms)}]}}'
    return Payload(Kind.ROWS, text.encode(), table, len(rows), period)
