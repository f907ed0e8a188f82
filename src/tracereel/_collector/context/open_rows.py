"""One process's rows of context that have begun. Each is stored when it ends."""

from collections.abc import Callable
from functools import partial

from tracereel._collector.context.columns import route_columns
from tracereel._collector.statements import mask_statement
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row

#: The probe counts a process's requests. Each process that serves any gets this many ids.
_REQUEST_IDS_PER_PROCESS = 10**12

#: Changes a row and returns True, if that row is open.
_Change = Callable[[], bool]


class OpenRows:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        #: The table and the row so far, by the probe's number.
        self._open: dict[int, tuple[str, Row]] = {}
        #: Its place among the recording's processes that serve requests, once it has served one.
        self.server_number: int | None = None
        #: The open rows that the checkpoints have, as they have them.
        self._saved: dict[int, Row] = {}
        #: The changes of this round, and of the one before, whose row has not been found.
        self._pending: list[_Change] = []
        self._last_pending: list[_Change] = []

    def request_id(self, number: int) -> int | None:
        """The id in the trace, for the probe's number of a request. 0 stands for none."""
        if not number:
            return None
        if self.server_number is None:
            self.server_number = self._tables.server_count
            self._tables.server_count += 1
        return self.server_number * _REQUEST_IDS_PER_PROCESS + number % _REQUEST_IDS_PER_PROCESS

    def begin(self, number: int, table: str, row: Row) -> None:
        self._open[number] = table, row

    def set_route(self, number: int, mount: str | None, route: str | None) -> None:
        if not self._try_to_set_route(number, mount, route):
            self._pending.append(partial(self._try_to_set_route, number, mount, route))

    def set_statement(self, number: int, sql: str) -> None:
        table, row = self._open.get(number, ("", {}))
        if table == "queries":
            row |= mask_statement(sql)._asdict()

    def end(
        self, number: int, time_ns: int, status: int, mount: str | None, route: str | None
    ) -> None:
        if not self._try_to_end(number, time_ns, status, mount, route):
            self._pending.append(partial(self._try_to_end, number, time_ns, status, mount, route))

    def retry_pending(self) -> None:
        """Once a round. A row's end can be seen a round before its begin on another thread is."""
        for change in self._last_pending:
            change()
        self._pending, self._last_pending = [], [c for c in self._pending if not c()]

    def abandon(self, time_ns: int) -> None:
        """Store them all as unfinished."""
        for table, row in self._open.values():
            self._store(table, row, time_ns, is_finished=False)
        self._open.clear()

    def changes(self, in_full: bool) -> list[list[object]]:
        """For a checkpoint: `[number, table, row]` for a new state, and `[number]` for an end."""
        named = {n: entry for n, entry in self._open.items() if _can_be_stored(*entry)}
        if in_full:
            return [[number, table, dict(row)] for number, (table, row) in named.items()]
        changes: list[list[object]] = [[number] for number in self._saved.keys() - named.keys()]
        saved, self._saved = self._saved, {}
        for number, (table, row) in named.items():
            if saved.get(number) != row:
                saved[number] = dict(row)
                changes.append([number, table, saved[number]])
            self._saved[number] = saved[number]
        return changes

    def restore(self, number: int, table: str, row: Row) -> None:
        self._open[number], self._saved[number] = (table, dict(row)), row

    def _try_to_set_route(self, number: int, mount: str | None, route: str | None) -> bool:
        if number not in self._open:
            return False
        table, row = self._open[number]
        if table == "requests":
            row |= route_columns(row["method"], mount, route)
        return True

    def _try_to_end(
        self, number: int, time_ns: int, status: int, mount: str | None, route: str | None
    ) -> bool:
        if number not in self._open:
            return False
        table, row = self._open.pop(number)
        if table == "requests":
            row |= route_columns(row["method"], mount, route)
        if status and table in ("requests", "http_calls"):
            row["status"] = status
        self._store(table, row, time_ns, is_finished=True)
        return True

    def _store(self, table: str, row: Row, end_ns: int, is_finished: bool) -> None:
        row["dur_ns"] = max(0, end_ns - row["start_ns"])
        if table != "request_work":
            row["finished"] = is_finished
        if _can_be_stored(table, row):
            self._tables.add_row(table, row)


def _can_be_stored(table: str, row: Row) -> bool:
    """Not a query whose statement never became a text."""
    return table != "queries" or "name" in row
