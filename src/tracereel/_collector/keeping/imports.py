"""The recent imports. The own-code view names an import's zone after its module."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

from tracereel._collector.keeping.rows import ContextRow, columns_getter, running_rows
from tracereel._collector.process import TracedProcess
from tracereel._util.ids import Interner

_BEGIN = columns_getter("imports", "track start_ns name")
_TIMES = columns_getter("imports", "start_ns dur_ns")
# An import's zone ends a moment after its row.
_REMEMBERED_NS = 1_000_000_000


class RecentImports:
    def __init__(self) -> None:
        self._ended: list[ContextRow] = []

    def add(self, rows: Iterable[ContextRow]) -> None:
        self._ended += rows

    def by_track(
        self, processes: Iterable[TracedProcess], stand_ins: Interner[str]
    ) -> "defaultdict[int, array[int]]":
        """As `Sifter.sift` takes them."""
        running = (row for process in processes for row in running_rows(process, "imports"))
        found = defaultdict[int, "array[int]"](lambda: array("q"))
        for track, start_ns, name in sorted(map(_BEGIN, [*self._ended, *running])):
            found[track].extend((start_ns, stand_ins[name]))
        return found

    def forget_before(self, time_ns: int) -> None:
        self._ended = [row for row in self._ended if sum(_TIMES(row)) >= time_ns - _REMEMBERED_NS]
