"""The rows of context that a checkpoint holds, since they have begun and not ended."""

from typing import Any

from tracereel._model.checks import as_integer, as_list, as_object, as_utf8, required
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row

_WHERE = {"track": 2**31, "start_ns": TIME_LIMIT}
_CAUSE = {"request": 2**63, "file": None, "line": 2**63}

#: The columns that a row has from its begin. An integer has its limit, and a text None.
BEGIN_COLUMNS: dict[str, dict[str, int | None]] = {
    "requests": {
        **_WHERE,
        "name": None,
        "route": None,
        "id": 2**63,
        "text": None,
        "method": None,
        "path": None,
    },
    "request_work": {**_WHERE, "request": 2**63, "task": 2**63},
    "queries": {**_WHERE, "name": None, "text": None, **_CAUSE},
    "http_calls": {**_WHERE, "name": None, "text": None, **_CAUSE},
    "imports": {**_WHERE, "name": None, "file": None, "line": 2**63},
}
#: And those that its end adds.
END_COLUMNS = {
    "requests": ("dur_ns", "finished", "status"),
    "request_work": ("dur_ns",),
    "queries": ("dur_ns", "finished"),
    "http_calls": ("dur_ns", "finished", "status"),
    "imports": ("dur_ns", "finished"),
}
_NEVER_NULL = ("track", "start_ns", "name", "method")


class RunningRows:
    def __init__(self) -> None:
        #: By the name of their process's pool, and then by number: the table and the row.
        self.by_pool: dict[str, dict[int, tuple[str, Row]]] = {}

    def apply(self, checkpoint: dict[str, Any]) -> None:
        for pool_name, changes in as_object(checkpoint.get("rows", {}), "'rows'").items():
            rows = self.by_pool.setdefault(pool_name, {})
            for change in as_list(changes, "an entry of 'rows'"):
                number, *state = as_list(change, "a change in 'rows'") or [None]
                rows.pop(as_integer(number, "a running row's number", 0, 2**32), None)
                if state and as_utf8(state[0], "a running row's table") in BEGIN_COLUMNS:
                    table, columns = as_list(state, "a running row's table and columns", 2)
                    rows[number] = table, _checked_row(table, as_object(columns, "a running row"))
            if not rows:
                del self.by_pool[pool_name]

    def unfinished(self, table: str, end_ns: int) -> list[Row]:
        return [
            row | {"dur_ns": max(0, end_ns - row["start_ns"]), "finished": False}
            for rows in self.by_pool.values()
            for own_table, row in rows.values()
            if own_table == table
        ]


def _checked_row(table: str, columns: dict[str, Any]) -> Row:
    row: Row = {}
    for name, limit in BEGIN_COLUMNS[table].items():
        what = f"a running row's {name}"
        if name not in _NEVER_NULL and columns.get(name) is None:
            row[name] = None
        elif limit:
            row[name] = as_integer(required(columns, name), what, 0, limit)
        else:
            row[name] = as_utf8(required(columns, name), what)
    return row
