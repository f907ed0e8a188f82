"""The tracks and sites that a trace's events turn out to need."""

import json
from collections.abc import Container, Hashable, Iterable

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import map_distinct_rows, map_to_texts
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.rows import Row
from tracereel._model.values import fill_null, scalar_of
from tracereel._util.ids import Interner
from tracereel.formats.ctf._events import Events, Group

_PIDS = ("vpid", "pid", "process_id")
_TIDS = ("vtid", "tid", "thread_id")
#: The fields that say where an event happened.
THREAD_FIELDS = frozenset((*_PIDS, *_TIDS, "procname"))


def integers(group: Group, *names: str, missing: int = -1) -> NumpyArray:
    """The first of these fields as int64. If there is none, or it is no integer, `missing`."""
    found = group.get(*names)
    if found is None or not pa.types.is_integer(found.type):
        return np.full(len(group.rows), missing)
    return to_numpy(found, missing).astype(np.int64, copy=False)


def strings(group: Group, name: str) -> pa.Array:
    """A field if it is a string, and else nulls."""
    found = group.get(name)
    is_text = found is not None and found.type == pa.string()
    return found if is_text else pa.nulls(len(group.rows), pa.string())


def json_objects(fields: Iterable[tuple[str, pa.Array]]) -> pa.Array | None:
    """A column of args from those fields that are integers, booleans or strings, if any are."""
    import pyarrow.compute as pc

    pieces: list[pa.Scalar | pa.Array] = []
    for name, values in fields:
        if values.type == pa.string():
            values = map_to_texts(values, json.dumps)
        elif not pa.types.is_integer(values.type) and values.type != pa.bool_():
            continue
        before = ", " if pieces else "{"
        pieces += [
            scalar_of(f"{before}{json.dumps(name)}: "),
            fill_null(values.cast(pa.string()), "null"),
        ]
    return pc.binary_join_element_wise(*pieces, scalar_of("}"), scalar_of("")) if pieces else None


def _in_context(group: Group, names: Container[str]) -> Group:
    """Hide the payload if the context has one of these fields: its `tid` may be another's."""
    return group._replace(payload=[]) if any(n in names for n, _ in group.context) else group


class Definitions:
    """The rows of `tracks` and `sites`, which grow as the rules meet new ones."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self.rows: dict[str, list[Row]] = {"tracks": [], "sites": []}
        self._ids = {table: Interner[Hashable]() for table in self.rows}

    def track(self, key: Hashable, **row: object) -> int:
        return self._id("tracks", key, row)

    def site(self, **row: object) -> int:
        return self._id("sites", tuple(row.items()), row)

    def pids(self, group: Group) -> NumpyArray:
        """Each event's pid, or else that in its trace's environment, or else -1."""
        stated = self._events.env(group.kind).get("vpid")
        known = stated if type(stated) is int and 0 <= stated < 2**32 else -1
        return integers(_in_context(group, _PIDS), *_PIDS, missing=known)

    def rank(self, group: Group) -> str | None:
        """The name of the process, if it has an MPI rank."""
        env = self._events.env(group.kind)
        return f"rank {env['rank']}" if "rank" in env else None

    def machine(self, group: Group) -> Hashable:
        """What tells apart processes with one pid: the MPI rank, and the host."""
        return self.rank(group), str(self._events.env(group.kind).get("hostname"))

    def threads(self, group: Group) -> NumpyArray:
        """Each event's track. Without a thread id, a process has one for all its events."""
        pids, tids = self.pids(group), integers(_in_context(group, _TIDS), *_TIDS)
        names = strings(_in_context(group, ["procname"]), "procname")
        process = self.rank(group) or self._events.env(group.kind).get("procname")

        def track_of(row: int) -> int:
            pid, tid, name = int(pids[row]), int(tids[row]), names[row].as_py()
            main_thread_name = name if pid == tid else None
            return self.track(
                (self.machine(group), pid, tid),
                kind="thread",
                name=name or (f"thread {tid}" if tid >= 0 else "(threads)"),
                process=str(process) if process else main_thread_name,
                pid=None if pid < 0 else pid,
                tid=None if tid < 0 else tid,
            )

        return map_distinct_rows(track_of, pids << 32 ^ tids)

    def _id(self, table: str, key: Hashable, row: Row) -> int:
        ids = self._ids[table]
        if key not in ids:
            self.rows[table].append(row | {"id": ids[key]})
        return ids[key]
