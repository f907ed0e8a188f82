"""Adding up the lengths of zones with recursion counted once."""

import numpy as np

from tracereel._analysis.stats._site_totals import COLUMNS, SiteTotals
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ZoneColumns


class OuterTimes:
    def __init__(self) -> None:
        self._totals = SiteTotals()

    def add(self, zones: ZoneColumns) -> None:
        """Take zones in a Source's order, with keys as their sites. Only finished ones count."""
        self._totals.add(zones)

    def by_key(self, key_count: int) -> NumpyArray:
        table = np.zeros((len(COLUMNS), key_count), np.int64)
        self._totals.fill(key_count, table)
        return np.asarray(table[COLUMNS.index("outer_ns")])
