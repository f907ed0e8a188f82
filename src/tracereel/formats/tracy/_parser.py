"""Walking a payload. Single values are read, and lists are noted so that they can be read later."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tracereel._errors import FormatError
from tracereel._model.columns import ArrayOf, NumpyArray
from tracereel._model.rows import BATCH_ROWS
from tracereel.formats.tracy import _layout, _versions
from tracereel.formats.tracy._layout import LazyList, Ragged, Record, dtype_of
from tracereel.formats.tracy._loops import GPU_COLUMNS, GpuTree, whole_items
from tracereel.formats.tracy._payload import Cursor, MappedContainer, Rereader
from tracereel.formats.tracy._streams import BLOCK

# Lists are kept in memory up to this size in all. Others are decompressed again when needed.
_MOST_KEPT_BYTES = 16 << 20
_PIECE_BYTES = 1 << 20
_GPU_ZONE = np.dtype([(name, np.int64) for name in GPU_COLUMNS])


class StopParsing(Exception):
    """The walk cannot go on. Without a reason, the payload has ended."""


class Parser:
    """The Walker that reads. It raises StopParsing at damage, and leaves what it has read."""

    def __init__(
        self, container: MappedContainer, rereader: Rereader, blocks: Iterator[memoryview]
    ) -> None:
        self.cursor = Cursor(blocks)
        self._rereader = rereader
        self._memory_left = _MOST_KEPT_BYTES
        # What a wrong count or length can make us hold stays in proportion to the file.
        self._records_left = 65_536 + container.size
        self._largest_item = (64 << 20) + 4 * container.size
        self._section = "its signature"
        self._name = container.name
        self.version: _layout.Version = ()

    def close(self) -> None:
        self.cursor.close()

    def signature(self) -> None:
        if not _layout.SIGNATURE.startswith(self.cursor.peek(5)[:5]):
            raise FormatError(f"{self._name}: a Tracy container, but what it holds is no capture")
        self.version = tuple(self._take(8)[5:])
        if not _versions.is_supported(self.version):
            is_newer = self.version > _versions.NEWEST
            advice = "upgrade tracereel" if is_newer else _versions.TOO_OLD_ADVICE
            version = _versions.format_version(self.version)
            raise FormatError(
                f"{self._name}: it has Tracy's file version {version}, and this release reads"
                f" {_versions.SUPPORTED_RANGE}; {advice}"
            )

    def fault(self, stop: StopParsing | None) -> str | None:
        """What is wrong, once the walk has stopped or has come to its end."""
        if not stop:
            stray = self.cursor.skip(2**62)
            fault = f"{stray:,} stray bytes follow its last section" if stray else self.cursor.fault
        elif stop.args:
            fault = f"it is damaged at byte {self.cursor.position:,} of its payload: {stop}"
        else:
            cause = self.cursor.fault or "the file is cut short"
            if not self._is_cut():
                cause = "it is cut short, or a count or a length in it is wrong"
            fault = f"{cause}: it ends in {self._section}, and whatever followed is missing"
        if fault and self.version > _versions.NEWEST:
            version, newest = map(_versions.format_version, (self.version, _versions.NEWEST))
            return (
                f"{fault} (or Tracy {version} has changed the layout of {newest}, and it needs a"
                " newer tracereel)"
            )
        return fault

    def fields(self, record: Record, fields: str) -> None:
        dtype = dtype_of(fields, self.version)
        values = np.frombuffer(self._take(dtype.itemsize), dtype, 1).item() if dtype.names else ()
        for name, value in zip(dtype.names or (), values, strict=True):
            record[name] = int.from_bytes(value, "little") if dtype[name].kind == "V" else value

    def text(self, record: Record, name: str) -> None:
        record[name] = bytes(self._take(self._count()))

    def blob(self, record: Record, name: str, size: int) -> None:
        self._list(record, name, size, _layout.BYTE)

    def rows(self, record: Record, name: str, count: int | None = None) -> None:
        self._enter(name)
        dtype = dtype_of(_layout.ROWS[name], self.version)
        self._list(record, name, self._count() if count is None else count, dtype)

    def ragged(self, record: Record, name: str) -> None:
        self._enter(name)
        count = self._count()
        items = ragged_items(self.cursor, _layout.RAGGED[name], count, self._largest_item)
        pieces = (data for data, _ in items)
        record[name] = self._lazy_list(pieces, _PIECE_BYTES)._replace(rows=count)

    def gpu_tree(self, timeline: Record) -> None:
        def pieces() -> Iterator[memoryview]:
            for data, zones in gpu_zones(self.cursor, timeline["roots"], self.version):
                summary["zones"] += len(zones)
                summary["untimed"] += int(np.count_nonzero(zones["start"] < 0))
                is_open = (zones["start"] >= 0) & (zones["end"] < 0)
                summary["open_ends"].update(np.unique(zones["end"][is_open]).tolist())
                summary["locations"].update(np.unique(zones["location"]).tolist())
                yield data

        summary: Record = {"zones": 0, "untimed": 0, "open_ends": set(), "locations": set()}
        tree = self._lazy_list(pieces(), _PIECE_BYTES)
        timeline.update(summary, tree=tree, version=self.version)

    def each(self, record: Record, name: str, count: int | None = None) -> Iterator[Record]:
        self._enter(name)
        items = record[name] = []
        for _ in range(self._count() if count is None else count):
            self._records_left -= 1
            if self._records_left < 0:
                raise StopParsing(
                    f"it claims more {name.replace('_', ' ')} than a file of its size holds"
                )
            self._enter(name)
            items.append({})
            yield items[-1]

    def bytes_since(self, offset: int) -> LazyList:
        """The bytes from `offset` to here, which the caller has walked."""
        size = self.cursor.position - offset
        return LazyList(0, functools.partial(self._rereader.pieces, offset, size, _PIECE_BYTES))

    def _enter(self, name: str) -> None:
        self._section = f"its {name.replace('_', ' ')}"

    def _count(self) -> int:
        return int.from_bytes(self._take(8), "little")

    def _take(self, size: int) -> memoryview:
        data = peek_at_least(self.cursor, size, self._largest_item)[:size]
        self.cursor.advance(size)
        return data

    def _is_cut(self) -> bool:
        """Whether the file ends early. A whole one ends on a sound block that is seldom full."""
        self.cursor.skip(2**62)
        return bool(self.cursor.fault) or self.cursor.position % BLOCK == 0

    def _list(self, record: Record, name: str, count: int, dtype: np.dtype[Any]) -> None:
        if not count:
            return
        offset, size = self.cursor.position, dtype.itemsize
        step = _PIECE_BYTES if size == 1 else BATCH_ROWS * size
        items = self._lazy_list(self.cursor.pieces(count * size), step)
        found = (self.cursor.position - offset) // size
        if found == count:
            record[name] = items._replace(rows=count, dtype=dtype)
            return
        if self._is_cut() and size > 1:
            pieces = functools.partial(self._rereader.pieces, offset, found * size, step)
            record[name] = LazyList(found, pieces, dtype)
        raise StopParsing

    def _lazy_list(self, pieces: Iterable[memoryview], step: int) -> LazyList:
        """Pass over the pieces. They are kept while memory allows, and else read again later."""
        offset = self.cursor.position
        kept = bytearray()
        for piece in pieces:
            if len(kept) <= self._memory_left:
                kept += piece
        if len(kept) > self._memory_left:
            size = self.cursor.position - offset
            return LazyList(0, functools.partial(self._rereader.pieces, offset, size, step))
        self._memory_left -= len(kept)
        return LazyList(0, functools.partial(_slices, kept, step))


def _slices(data: bytearray, step: int) -> Iterator[memoryview]:
    return (memoryview(data)[start : start + step] for start in range(0, len(data), step))


def peek_at_least(cursor: Cursor, size: int, largest: int = 2**62) -> memoryview:
    """The next bytes, of which there must be at least `size`."""
    if size > largest:
        raise StopParsing(f"an item claims to have {size:,} bytes")
    data = cursor.peek(size)
    if len(data) < size:
        raise StopParsing
    return data


def ragged_items(
    cursor: Cursor, shape: Ragged, count: int, largest: int = 2**62
) -> Iterator[tuple[memoryview, ArrayOf[np.int64]]]:
    """A ragged list in pieces of whole items, each with the offsets at which they start and end."""
    needed = 1
    while count:
        data = peek_at_least(cursor, needed, largest)
        edges = np.zeros(1 + min(count, len(data) // 2), np.int64)
        found, needed = whole_items(data, shape, len(edges) - 1, edges[1:])
        if found:
            cursor.advance(int(edges[found]))
            count, needed = count - found, 1
            yield data[: edges[found]], edges[: found + 1]
        needed = max(needed, 2)


def split_items(
    data: memoryview, edges: ArrayOf[np.int64], head_size: int
) -> tuple[ArrayOf[np.uint8], ArrayOf[np.uint8]]:
    """The bytes of the items' heads, and those of what follows them."""
    is_head = np.zeros(len(data), np.bool_)
    is_head[edges[:-1, None] + np.arange(head_size)] = True
    all_bytes = np.frombuffer(data, np.uint8)
    return all_bytes[is_head], all_bytes[~is_head]


def gpu_zones(
    cursor: Cursor, roots: int, version: _layout.Version
) -> Iterator[tuple[memoryview, NumpyArray]]:
    """Pieces of a tree's bytes, each with the zones that end in it."""
    tree = GpuTree(roots, version >= (0, 12, 4))
    while tree.needed:
        data = peek_at_least(cursor, tree.needed)
        zones = np.empty(len(data) // 16 + 1, _GPU_ZONE)
        used, count = tree.read(data, zones)
        if tree.is_too_deep:
            raise StopParsing("GPU zones are nested without end")
        cursor.advance(used)
        yield data[:used], zones[:count]
