"""Writing a payload from records. A field that a record lacks is 0, and a list is empty."""

from collections.abc import Iterator

import numpy as np

from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._layout import LazyList, Record, Version, dtype_of, get_list
from tracereel.formats.tracy._parser import gpu_zones
from tracereel.formats.tracy._payload import Cursor
from tracereel.formats.tracy.container import Writer


def emit_head(capture: Record, version: Version, file: Writer) -> None:
    """Write only what comes before the threads."""
    file.write(_layout.SIGNATURE + bytes(version))
    _layout.before_threads(_Emitter(file, version), capture)


def emit(capture: Record, version: Version, file: Writer) -> None:
    emit_head(capture, version, file)
    emitter = _Emitter(file, version)
    for thread in _layout.threads(emitter, capture):
        emitter.copy(get_list(thread, "tree"))
    _layout.after_threads(emitter, capture)


class _Emitter:
    def __init__(self, file: Writer, version: Version) -> None:
        self.version = version
        self._write = file.write

    def copy(self, lazy_list: LazyList) -> None:
        for piece in lazy_list.pieces():
            self._write(piece)

    def fields(self, record: Record, fields: str) -> None:
        dtype = dtype_of(fields, self.version)
        values = []
        for name in dtype.names or ():
            value = record.setdefault(name, b"" if dtype[name].kind == "S" else 0)
            values.append(value.to_bytes(3, "little") if dtype[name].kind == "V" else value)
        self._write(np.array(tuple(values), dtype).tobytes())

    def text(self, record: Record, name: str) -> None:
        text = record.get(name, b"")
        self._count(len(text))
        self._write(text)

    def blob(self, record: Record, name: str, size: int) -> None:
        self.copy(get_list(record, name))

    def rows(self, record: Record, name: str, count: int | None = None) -> None:
        lazy_list = get_list(record, name)
        if count is None:
            self._count(lazy_list.rows)
        dtype = dtype_of(_layout.ROWS[name], self.version)
        for rows in lazy_list.arrays():
            self._write(_layout.with_dtype(rows, dtype).tobytes())

    def ragged(self, record: Record, name: str) -> None:
        self._count(get_list(record, name).rows)
        self.copy(get_list(record, name))

    def gpu_tree(self, timeline: Record) -> None:
        """From 0.12.4 on each zone ends with a query id of two bytes."""
        adds_query_ids = self.version >= (0, 12, 4)
        if adds_query_ids == (timeline["version"] >= (0, 12, 4)):
            self.copy(timeline["tree"])
            return
        cursor = Cursor(timeline["tree"].pieces())
        for data, zones in gpu_zones(cursor, timeline["roots"], timeline["version"]):
            old, ends = np.frombuffer(data, np.uint8), zones["offset"]
            if adds_query_ids:
                self._write(np.insert(old, ends.repeat(2), 0))
            else:
                self._write(np.delete(old, np.concatenate([ends, ends + 1])))

    def each(self, record: Record, name: str, count: int | None = None) -> Iterator[Record]:
        items: list[Record] = record.get(name, [])
        if count is None:
            self._count(len(items))
            return iter(items)
        return iter(items + [{} for _ in range(count - len(items))])

    def _count(self, count: int) -> None:
        self._write(count.to_bytes(8, "little"))
