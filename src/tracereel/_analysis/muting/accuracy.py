"""How far to trust the counts of a call tree or of callers, when some functions are muted.

The calls of a function that is not muted are all recorded, but not which muted function made each.
Samples only suggest that. So once a muted function is among its callers, each caller's share is an
estimate, though their sum is exact.
"""

import numpy as np
import pyarrow as pa

from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import NumpyArray, appended
from tracereel._model.values import array_of
from tracereel._util.muted_words import ACCURACIES, mark_for

_EXACT, _ESTIMATED, _PARTIAL = range(len(ACCURACIES))


def are_called_by_muted(parents: NumpyArray, node_keys: NumpyArray, keys: SiteKeys) -> NumpyArray:
    """For each key, given the paths of calls."""
    found = np.zeros(len(keys), np.bool_)
    found[node_keys[appended(_are_muted_functions(keys)[node_keys], False)[parents]]] = True
    return found


def of_paths(
    parents: NumpyArray, node_keys: NumpyArray, has_muted_caller: NumpyArray, keys: SiteKeys
) -> NumpyArray:
    """For each path, a position in ACCURACIES. Parents come first."""
    is_guessed = has_muted_caller[node_keys].tolist()
    for row, parent in enumerate(parents.tolist()):
        is_guessed[row] = is_guessed[row] or (parent >= 0 and is_guessed[parent])
    return np.where(keys.are_muted()[node_keys], _PARTIAL, np.where(is_guessed, _ESTIMATED, _EXACT))


def of_callers(is_wanted: NumpyArray, is_caller: NumpyArray, keys: SiteKeys) -> str:
    """That of every row of a table of callers. The arrays have an item for each key."""
    if keys.are_muted()[is_wanted].any():
        return ACCURACIES[_PARTIAL]
    return ACCURACIES[_ESTIMATED if _are_muted_functions(keys)[is_caller].any() else _EXACT]


def in_words(accuracies: NumpyArray) -> pa.Array:
    return array_of([ACCURACIES[number] for number in accuracies.tolist()], pa.string())


def _are_muted_functions(keys: SiteKeys) -> NumpyArray:
    return keys.are_muted() & np.array([bool(mark_for(name)) for name in keys.names], np.bool_)
