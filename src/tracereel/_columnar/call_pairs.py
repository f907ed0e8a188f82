"""Who calls whom. Unlike the paths of calls, these pairs stay few however a program recurses."""

import numpy as np

from tracereel._columnar._call_pairs import COLUMNS, CallPairs
from tracereel._model.columns import ArrayOf


def finished_pairs(pairs: CallPairs) -> ArrayOf[np.int64]:
    """A row for each pair, with COLUMNS as its columns, once all zones have been added."""
    table = np.empty((pairs.finish(), len(COLUMNS)), np.int64)
    pairs.fill(table)
    return table
