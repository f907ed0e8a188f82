"""One process's rows of context that have begun. Each is stored when it ends.

A request may have thousands of them, so a row is a tuple here: a dict would double their cost.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from tracereel._collector.context._rows import RowLoops
from tracereel._collector.context.columns import route_columns
from tracereel._collector.tables import Tables
from tracereel._model.rows import Row
from tracereel.formats._reel.running_rows import BEGIN_COLUMNS

#: The probe counts a process's requests. Each process that serves any gets this many ids.
_REQUEST_IDS_PER_PROCESS = 10**12
#: Where all tables have the column that a row is nothing without.
_ESSENTIAL = 2
_METHOD = list(BEGIN_COLUMNS["requests"]).index("method")

#: A table, and the values of its `BEGIN_COLUMNS`.
_OpenRow = tuple[str, tuple[Any, ...]]
#: A row's number, and what changes that row.
_Change = tuple[int, Callable[[], None]]


class OpenRows(RowLoops):
    """A row begins by being put into `running`."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables)
        self._tables = tables
        #: Its place among the recording's processes that serve requests, once it has served one.
        self.server_number: int | None = None
        #: The open rows as the checkpoints have them.
        self._saved: dict[int, _OpenRow] = {}
        #: The changes of this round, and of the one before, whose row has not been found.
        self._pending: list[_Change] = []
        self._last_pending: list[_Change] = []

    @cached_property
    def mask(self) -> Callable[[str], tuple[str, str]]:
        """Gives a statement's name and text. Its patterns would slow every recording's start."""
        from tracereel._collector.statements import mask_statement

        return mask_statement

    def request_id(self, number: int) -> int | None:
        """The id in the trace, for the probe's number of a request. 0 stands for none."""
        if not number:
            return None
        if self.server_number is None:
            self.server_number = self._tables.server_count
            self._tables.server_count += 1
        return self.server_number * _REQUEST_IDS_PER_PROCESS + number % _REQUEST_IDS_PER_PROCESS

    def set_route(self, number: int, mount: str | None, route: str | None) -> None:
        if number not in self.running:
            self._pending.append((number, partial(self.set_route, number, mount, route)))
            return
        table, values = self.running[number]
        if table == "requests":
            self._replace_name(number, *route_columns(values[_METHOD], mount, route))

    def set_statement(self, number: int, sql: str) -> None:
        if number in self.running and self.running[number][0] == "queries":
            self._replace_name(number, *self.mask(sql))

    def end_later(self, number: int, time_ns: int, status: int) -> None:
        self._pending.append((number, partial(self.end, number, time_ns, status)))

    def retry_pending(self) -> None:
        """Once a round. A row's end can be seen a round before its begin on another thread is."""
        still_pending = [change for change in self._pending if change[0] not in self.running]
        for number, apply in self._last_pending + self._pending:
            if number in self.running:
                apply()
        self._pending, self._last_pending = [], still_pending

    def abandon(self, time_ns: int) -> None:
        """Store them all as unfinished."""
        for number in list(self.running):
            self.end(number, time_ns, 0, is_finished=False)

    def changes(self, in_full: bool) -> list[list[object]]:
        """For a checkpoint: `[number, table, row]` for a new state, and `[number]` for an end."""
        rows = {n: row for n, row in self.running.items() if row[1][_ESSENTIAL] is not None}
        saved = {} if in_full else self._saved
        changes: list[list[object]] = [[number] for number in saved.keys() - rows.keys()]
        for number, (table, values) in rows.items():
            if saved.get(number) != (table, values):
                columns = dict(zip(BEGIN_COLUMNS[table], values, strict=True))
                changes.append([number, table, columns])
        self._saved = rows
        return changes

    def restore(self, number: int, table: str, row: Row) -> None:
        values = tuple(row[name] for name in BEGIN_COLUMNS[table])
        self.running[number] = self._saved[number] = table, values

    def _replace_name(self, number: int, name: str, next_column: str | None) -> None:
        """After its name a request has its route, and a query its text."""
        table, (track, start_ns, _, _, *others) = self.running[number]
        self.running[number] = table, (track, start_ns, name, next_column, *others)
