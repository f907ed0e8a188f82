"""Which functions called muted ones, so that samples decide how much self time they have."""

from collections.abc import Sequence

import numpy as np

from tracereel._analysis.left_out import sums
from tracereel._columnar._call_pairs import CallPairs
from tracereel._columnar.call_pairs import finished_pairs
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import NumpyArray
from tracereel._model.missing_calls import has_muted_sites
from tracereel._model.rows import ZoneColumns
from tracereel._model.source import Source


class CallersOfMuted:
    """Takes the zones that `keys` gives for these traces. It does no work if nothing is muted."""

    def __init__(self, sources: Sequence[Source], keys: SiteKeys) -> None:
        self._sources, self._keys = sources, keys
        self._pairs = CallPairs() if any(map(has_muted_sites, sources)) else None

    def add(self, zones: ZoneColumns) -> None:
        if self._pairs is not None:
            self._pairs.add(zones)

    def finish(self) -> NumpyArray:
        """Their keys."""
        if self._pairs is None:
            return np.zeros(0, np.int64)
        pairs = sums.with_calls(finished_pairs(self._pairs), sums.keyed(self._sources, self._keys))
        callers = pairs[self._keys.are_muted()[pairs[:, 1]], 0]
        return np.unique(callers[callers >= 0])
