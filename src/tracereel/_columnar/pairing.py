"""Finding the end of each begin, for every format that stores the two apart.

Begins and ends are called edges. `pair` keeps nothing between batches: a reader puts the begins
that are still open in front of its next batch, so memory grows only with those.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar import _pairer
from tracereel._model.columns import NumpyArray

#: No row, group or lane.
NONE = -1
#: The name of an end that closes the innermost begin, whatever that is called.
ANY_NAME = -1


class Repair(NamedTuple):
    """What a format does with an end whose name is not that of the innermost begin."""

    #: Among how many of the innermost begins it looks for one of its name.
    reach: int
    #: Whether it also closes the begins inside the one that it finds. Else they stay open.
    unwinds: bool = False
    #: Whether it closes the innermost begin if it finds none. Else it is unmatched.
    falls_back_to_innermost: bool = False


class Pairs(NamedTuple):
    #: For each edge, the row of the end that closed it or of its own begin; or NONE.
    partners: NumpyArray
    #: For each begin, the row of the innermost begin around it or NONE, and its depth.
    parents: NumpyArray
    depths: NumpyArray
    #: The rows of the begins that were closed, in the order in which they were.
    closed: NumpyArray
    #: The rows of the other begins, and of the ends that closed nothing.
    still_open: NumpyArray
    unmatched_ends: NumpyArray

    def assign_lanes(self, groups: NumpyArray, lanes: NumpyArray) -> None:
        """Spread the stacks of each group over lanes, so that no two overlap on one.

        A begin whose lane is NONE gets its parent's, or else the first free one of its group.
        Ends, and begins that need no lane, have the group NONE. Both columns are int32.
        """
        _pairer.assign_lanes(len(groups), self.partners, self.parents, groups, lanes)


def pair(stacks: NumpyArray, names: NumpyArray, begins: NumpyArray, repair: Repair) -> Pairs:
    """Pair edges that are in time order. Those with one number in `stacks` form a stack.

    `stacks` and `names` have 64 bits, but a stack's highest bit is ignored.
    """
    rows = len(begins)
    # Arrow's allocator keeps its pages. Fresh ones from malloc would fault on every batch.
    columns = np.frombuffer(pa.allocate_buffer(4 * 8 * rows), np.int64).reshape(4, rows)
    depths = np.frombuffer(pa.allocate_buffer(4 * rows), np.int32)
    count = _pairer.pair(rows, stacks, names, begins, repair, columns, depths)
    partners, parents, closed, _ = columns
    alone = np.flatnonzero(partners == NONE)
    is_begin = begins[alone]
    return Pairs(partners, parents, depths, closed[:count], alone[is_begin], alone[~is_begin])
