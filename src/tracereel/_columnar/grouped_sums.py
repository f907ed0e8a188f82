"""Adding up amounts by several integer keys, over batches, with no Python object for a row."""

from collections.abc import Sequence

import numpy as np

from tracereel._columnar.lookup import hash_combine
from tracereel._model.columns import NumpyArray

_LEAST_MERGED = 1 << 16


class GroupedSums:
    """Its memory grows with the number of distinct keys alone."""

    def __init__(self, key_count: int, amount_count: int) -> None:
        self._key_count = key_count
        #: Each has a row for each key and amount. The first has been merged.
        self._parts = [np.zeros((key_count + amount_count, 0), np.int64)]
        self._unmerged = 0

    def add(self, keys: Sequence[NumpyArray], amounts: Sequence[NumpyArray]) -> None:
        self._parts.append(np.array([*keys, *amounts], np.int64))
        self._unmerged += len(keys[0])
        if self._unmerged > max(_LEAST_MERGED, self._parts[0].shape[1]):
            self._merge()

    def groups(self) -> list[list[int]]:
        """For each distinct combination of keys: those, and then the sum of each amount."""
        self._merge()
        return list(self._parts[0].T.tolist())

    def _merge(self) -> None:
        table = np.hstack(self._parts)
        hashes = hash_combine(*table[: self._key_count])
        order = np.argsort(hashes)
        firsts = np.flatnonzero(np.diff(hashes[order], prepend=np.uint64(0)))
        keys = table[: self._key_count, order[firsts]]
        sums = [np.add.reduceat(row[order], firsts) for row in table[self._key_count :]]
        self._parts, self._unmerged = [np.vstack([keys, *sums])], 0
