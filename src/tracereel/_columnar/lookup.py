"""Looking up and hashing a column at a time. A Python function runs once per distinct value."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, appended, to_arrow, to_numpy
from tracereel._model.values import array_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

_Result = TypeVar("_Result")


class IntegerMap:
    """A dict from integers to integers, for whole columns. Of equal keys, the first counts."""

    def __init__(self, keys: "ArrayLike", values: "ArrayLike", missing: int = 0) -> None:
        keys = np.asarray(keys, np.uint64)
        order = np.argsort(keys, kind="stable")
        self._keys = keys[order]
        self._values = appended(np.asarray(values, np.int64)[order], missing)

    def __call__(self, keys: "ArrayLike") -> NumpyArray:
        keys = np.asarray(keys, np.uint64)
        indices = np.searchsorted(self._keys, keys)
        is_found = self._keys.take(indices, mode="clip") == keys if len(self._keys) else False
        found: NumpyArray = self._values[np.where(is_found, indices, -1)]
        return found


def is_in(column: NumpyArray, wanted: bytes) -> NumpyArray:
    """Like `np.isin` for a column of bytes, but faster."""
    table = np.zeros(256, np.bool_)
    table[list(wanted)] = True
    return table.take(column)


def take_texts(texts: Iterable[str | None], indices: NumpyArray) -> pa.Array:
    return array_of(texts, pa.string()).take(to_arrow(indices))


def map_to_texts(values: pa.Array, function: Callable[[Any], str | None]) -> pa.Array:
    """`function` of each value. A null stays null."""
    encoded = values.dictionary_encode()
    texts = array_of(map(function, encoded.dictionary.to_pylist()), pa.string())
    return texts.take(encoded.indices)


def map_numbers(
    numbers: NumpyArray, function: Callable[[int], int], dtype: "DTypeLike" = np.int32
) -> NumpyArray:
    """`function` of each number. They index a table, so they must be small and not negative."""
    table = np.zeros(int(numbers.max(initial=0)) + 1, dtype)
    used = np.flatnonzero(np.bincount(numbers))
    table[used] = np.array(list(map(function, used.tolist())), dtype)
    return table.take(numbers)


def map_pairs(
    high: NumpyArray, low: NumpyArray, function: Callable[[int, int], _Result]
) -> tuple[NumpyArray, list[_Result]]:
    """`function` of each pair of integers, as each row's index and the list of results."""
    (highs, high), (lows, low) = factorize(high), factorize(low)
    if len(lows) == 1:
        return high, [function(value, int(lows[0])) for value in highs.tolist()]
    used, indices = factorize(high * len(lows) + low)
    pairs = highs[used // max(1, len(lows))].tolist(), lows[used % max(1, len(lows))].tolist()
    return indices, list(map(function, *pairs))


def map_distinct_rows(
    function: Callable[[int], int], *columns: NumpyArray | pa.Array
) -> NumpyArray:
    """For each row, `function` of the number of the first row that has the same values."""
    codes = _codes(columns[0])
    for column in columns[1:]:
        codes = _codes(codes << 32 | _codes(column))
    # Codes are given out in order, so a row is a first one where their maximum rises.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return np.array(list(map(function, firsts.tolist())), np.int64).take(codes)


def _codes(column: NumpyArray | pa.Array) -> NumpyArray:
    array = to_arrow(column) if isinstance(column, np.ndarray) else column
    return to_numpy(array.dictionary_encode(null_encoding="encode").indices).astype(np.int64)


def factorize(values: NumpyArray) -> tuple[NumpyArray, NumpyArray]:
    """The distinct integers in order, and each row's index among them."""
    least = int(values.min()) if len(values) else 0
    if not len(values) or (width := int(values.max()) - least) > 4 * len(values):
        return np.unique(values, return_inverse=True)
    if not width:
        return values[:1], np.zeros(len(values), np.int64)
    offsets = values - least
    is_used = np.bincount(offsets) > 0
    return np.flatnonzero(is_used) + least, (np.cumsum(is_used) - 1).take(offsets)


def rows_by(*keys: NumpyArray) -> Iterator[NumpyArray]:
    """The row numbers of each combination of keys, in order."""
    if all((key == key[:1]).all() for key in keys):
        return iter([np.arange(len(keys[0]))] if len(keys[0]) else [])
    order = np.lexsort(keys[::-1])
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    return iter(np.split(order, np.flatnonzero(changes) + 1))


@functools.lru_cache(4096)
def text_hash(text: str | None) -> int:
    """A hash that, unlike `hash`, is the same in every process. It is 0 for no text."""
    import hashlib  # It loads OpenSSL.

    digest = hashlib.blake2b(text.encode(), digest_size=8).digest() if text else b""
    return int.from_bytes(digest, signed=True)


def map_to_hashes(numbers: NumpyArray, text_of: Callable[[int], str | None]) -> NumpyArray:
    """The hash of the text that each of these small numbers stands for."""
    return map_numbers(numbers, lambda number: text_hash(text_of(number)), np.int64)


def hash_combine(*columns: NumpyArray) -> NumpyArray:
    """One key of 64 bits from several columns of integers."""
    key = np.zeros(1, np.uint64)
    for column in columns:
        key = (key ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    return key | np.uint64(1 << 63)
