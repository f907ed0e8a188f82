"""A capture's strings. Each has a number from 1, and 0 is none."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import slices_within, valid_utf8
from tracereel._columnar.lookup import IntegerMap
from tracereel._columnar.spill_buffer import SpillBuffer
from tracereel._model.columns import ArrayOf, NumpyArray, to_arrow
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._layout import RAGGED, Record, all_rows, get_list
from tracereel.formats.tracy._parser import ragged_items, split_items
from tracereel.formats.tracy._payload import Cursor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MOST_TEXT_PER_BATCH = 16 << 20
_KEYS_AT_ONCE = 1 << 18
_HEAD_SIZE = 16  # a key and a length


def decode(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


class Strings:
    """A capture's pool of strings. It can hold a text for every zone, so it may spill to disk."""

    def __init__(self, capture: Record) -> None:
        self._keys, self._offsets, self._data = SpillBuffer(), SpillBuffer(), SpillBuffer()
        self._offsets.add(np.zeros(2, np.int64))
        pool = get_list(capture, "strings")
        for data, edges in ragged_items(Cursor(pool.pieces()), RAGGED["strings"], pool.rows):
            self._add(data, edges)
        self._count = pool.rows
        buffers = [None, *(pa.py_buffer(buffer.view()) for buffer in (self._offsets, self._data))]
        self._array = pa.Array.from_buffers(pa.large_string(), 1 + self._count, buffers)
        literals = all_rows(capture, "literals")
        self.of_literals = IntegerMap(literals["key"], self.of_keys(literals["string"]))

    def of_keys(self, keys: NumpyArray) -> NumpyArray:
        """The numbers of the strings with these keys, which were their addresses in the server."""
        numbers = np.zeros(len(keys), np.int64)
        if not len(keys):
            return numbers
        for first in range(0, self._count, _KEYS_AT_ONCE):
            some = np.frombuffer(self._keys.read(8 * first, 8 * _KEYS_AT_ONCE), np.uint64)
            numbers = np.maximum(numbers, IntegerMap(some, first + 1 + np.arange(len(some)))(keys))
        return numbers

    def of_refs(self, rows: NumpyArray, name: str) -> NumpyArray:
        """The numbers of the strings that a `ref` field of these rows names."""
        values, flags = rows[name], rows[f"{name}_flags"]
        by_position, by_address = values.astype(np.int64) + 1, self.of_literals(values)
        numbers = np.where(flags & _layout.IS_POSITION, by_position, by_address)
        return np.where(flags & _layout.IS_PRESENT, numbers, 0)

    def column(self, numbers: NumpyArray) -> pa.Array:
        texts = self._array.take(to_arrow(numbers, self._exist(numbers))).cast(pa.string())
        self._offsets.release()
        self._data.release()
        return texts

    def texts(self, numbers: "ArrayLike") -> list[str | None]:
        """These strings as Python's. Rows that have the same string share one object."""
        wanted = np.asarray(numbers, np.int64).tolist()
        texts = {n: self._array[n].as_py() for n in set(wanted) if 0 < n <= self._count}
        return list(map(texts.get, wanted))

    def literal(self, key: int) -> str | None:
        return self.texts(self.of_literals([key]))[0]

    def batch_slices(self, *columns: NumpyArray) -> Iterator[slice]:
        """Slices of rows whose strings fit one batch, however often a long one is repeated."""
        offsets = np.frombuffer(self._offsets.view(), np.int64)
        known = [np.where(self._exist(numbers), numbers, 0) for numbers in columns]
        sizes = np.sum([offsets[numbers + 1] - offsets[numbers] for numbers in known], axis=0)
        return slices_within(sizes, _MOST_TEXT_PER_BATCH)

    def _exist(self, numbers: NumpyArray) -> ArrayOf[np.bool_]:
        return (numbers > 0) & (numbers <= self._count)

    def _add(self, data: memoryview, edges: NumpyArray) -> None:
        keys = np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))
        self._keys.add(keys[edges[:-1]])
        characters = split_items(data, edges, _HEAD_SIZE)[1]
        offsets = edges - _HEAD_SIZE * np.arange(len(edges))
        _, ends, characters = valid_utf8(pa.large_string(), offsets, characters).buffers()
        ends = np.frombuffer(ends, np.int64, len(edges) - 1, 8)
        self._offsets.add(ends + self._data.size)
        self._data.add(characters[: ends[-1]])
