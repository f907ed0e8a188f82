"""The tracks and sites that a trace's events turn out to need."""

import json
from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel.formats.ctf._events import Events, Group, Numbers

_PIDS = ("vpid", "pid", "process_id")
_TIDS = ("vtid", "tid", "thread_id")
#: The fields that say where an event happened.
THREAD_FIELDS = frozenset((*_PIDS, *_TIDS, "procname"))


def integers(group: Group, *names: str, missing: int = -1) -> Numbers:
    """The first of these fields as int64, if it is an integer."""
    found = group.get(*names)
    if found is None or not pa.types.is_integer(found.type):
        return np.full(len(group.rows), missing)
    return to_numpy(found, missing).astype(np.int64)


def strings(group: Group, name: str) -> Any:
    found = group.get(name)
    is_text = found is not None and found.type == pa.string()
    return found if is_text else pa.nulls(len(group.rows), pa.string())


def for_distinct(find: Callable[[int], int], *columns: Any) -> Numbers:
    """`find(row)` for each row, called only for the first with each combination of values."""
    codes = _codes(columns[0])
    for column in columns[1:]:
        codes = _codes(codes << 32 | _codes(column))
    # Codes are given out in order, so a row is a first one where their maximum rises.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return np.array(list(map(find, firsts.tolist())), np.int64)[codes]


def _codes(column: Any) -> Numbers:
    column = to_arrow(column) if isinstance(column, np.ndarray) else column
    return to_numpy(column.dictionary_encode(null_encoding="encode").indices).astype(np.int64)


def json_objects(fields: Iterable[tuple[str, Any]]) -> Any:
    """`args` from those fields that are integers, booleans or strings; or None."""
    import pyarrow.compute as pc

    parts: list[Any] = []
    for name, values in fields:
        if values.type == pa.string():
            encoded = values.dictionary_encode()
            texts = map(json.dumps, encoded.dictionary.to_pylist())
            values = pa.array(texts, pa.string()).take(encoded.indices)
        elif not pa.types.is_integer(values.type) and values.type != pa.bool_():
            continue
        label = f"{', ' if parts else '{'}{json.dumps(name)}: "
        parts += [label, values.cast(pa.string()).fill_null("null")]
    return pc.binary_join_element_wise(*parts, "}", "") if parts else None


def _in_context(group: Group, names: Container[str]) -> Group:
    """A payload's `tid` may be another thread's, so it counts only where the context has none."""
    return group._replace(payload=[]) if any(n in names for n, _ in group.context) else group


class Definitions:
    def __init__(self, events: Events) -> None:
        self._events = events
        self.rows: dict[str, list[Row]] = {"tracks": [], "sites": []}
        self._ids: dict[Hashable, int] = {}

    def track(self, key: Hashable, **row: Any) -> int:
        return self._id("tracks", key, row)

    def site(self, **row: Any) -> int:
        return self._id("sites", tuple(row.items()), row)

    def pids(self, group: Group) -> Numbers:
        own = self._events.env(group.kind).get("vpid")
        known = own if type(own) is int and 0 <= own < 2**32 else -1
        return integers(_in_context(group, _PIDS), *_PIDS, missing=known)

    def origin(self, group: Group) -> str | None:
        """What tells apart processes with one pid: the machine, or an MPI rank."""
        env = self._events.env(group.kind)
        return f"rank {env['rank']}" if "rank" in env else None

    def machine(self, group: Group) -> Hashable:
        return self.origin(group), str(self._events.env(group.kind).get("hostname"))

    def threads(self, group: Group) -> Numbers:
        """Each event's track. Without a thread id, a process has one for all its events."""
        pids, tids = self.pids(group), integers(_in_context(group, _TIDS), *_TIDS)
        names = strings(_in_context(group, ["procname"]), "procname")
        process = self.origin(group) or self._events.env(group.kind).get("procname")

        def find(row: int) -> int:
            pid, tid, name = int(pids[row]), int(tids[row]), names[row].as_py()
            known = {"pid": None if pid < 0 else pid, "tid": None if tid < 0 else tid}
            return self.track(
                (self.machine(group), pid, tid),
                kind="thread",
                name=name or (f"thread {tid}" if tid >= 0 else "(threads)"),
                process=str(process) if process else name if pid == tid else None,
                **known,
            )

        return for_distinct(find, pids << 32 ^ tids)

    def _id(self, table: str, key: Hashable, row: Row) -> int:
        rows = self.rows[table]
        if self._ids.setdefault((table, key), len(rows)) == len(rows):
            rows.append(row | {"id": len(rows)})
        return self._ids[table, key]
