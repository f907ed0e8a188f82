"""Looking up and hashing a column of events at a time."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt


def is_in(phases: npt.NDArray[Any], letters: bytes) -> npt.NDArray[np.bool_]:
    table = np.zeros(256, np.bool_)
    table[list(letters)] = True
    return table.take(phases)


def map_numbers(numbers: Any, function: Callable[[int], int], kind: Any = np.int32) -> Any:
    """`function` of each of these small numbers, called once for each that occurs."""
    table = np.zeros(int(numbers.max(initial=0)) + 1, kind)
    used = np.flatnonzero(np.bincount(numbers))
    table[used] = np.array(list(map(function, used.tolist())), kind)
    return table.take(numbers)


@functools.lru_cache(4096)
def text_hash(text: str | None) -> int:
    """0 for none. Unlike `hash`, it is the same in every process."""
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest() if text else b""
    return int.from_bytes(digest, signed=True)


def hash_combine(*numbers: Any) -> Any:
    """One key of 64 bits from several."""
    key: Any = np.zeros(1, np.uint64)
    for number in numbers:
        key = (key ^ np.asarray(number).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        key ^= key >> np.uint64(29)
    return key | np.uint64(1 << 63)


def map_pairs(high: Any, low: Any, function: Callable[[int, int], Any]) -> tuple[Any, list[Any]]:
    """A number for each pair, and for each number `function` of its pair."""
    (highs, high), (lows, low) = factorize(high), factorize(low)
    if len(lows) == 1:
        return high, [function(value, int(lows[0])) for value in highs.tolist()]
    used, numbers = factorize(high * len(lows) + low)
    pairs = highs[used // max(1, len(lows))].tolist(), lows[used % max(1, len(lows))].tolist()
    return numbers, list(map(function, *pairs))


def factorize(values: Any) -> tuple[Any, Any]:
    """The distinct integers in order, and each one's place among them."""
    least = int(values.min()) if len(values) else 0
    if not len(values) or (width := int(values.max()) - least) > 4 * len(values):
        return np.unique(values, return_inverse=True)
    if not width:
        return values[:1], np.zeros(len(values), np.int64)
    offsets = values - least
    is_used = np.bincount(offsets) > 0
    return np.flatnonzero(is_used) + least, (np.cumsum(is_used) - 1).take(offsets)
