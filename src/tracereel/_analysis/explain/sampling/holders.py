"""The own code behind the holder of a lock or of the GIL, which is often a library's function."""

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.sampling.spots import (
    Setting,
    Spots,
    State,
    in_state,
    only,
    totals_by,
)
from tracereel._model.columns import appended

_MOST_HOLDERS = 2000


def with_own_holders(evidence: Evidence, waits: Spots) -> Spots:
    """A library's function gives way to the own line that its thread mostly ran it for.

    A wait for a thread that was importing gets the setting of an import.
    """
    is_own = appended(evidence.functions.are_own, True)
    rows = np.flatnonzero(~is_own[waits["holder_key"]])
    if not len(rows):
        return waits
    waits, spots = waits.copy(), evidence.samples.spots
    size = len(is_own)
    holders = waits["holder_track"][rows].astype(np.int64) * size + waits["holder_key"][rows]
    for field in ("callee", "leaf"):  # The second is the better guess, and overwrites the first.
        known = spots[(spots[field] >= 0) & np.isin(spots[field], holders % size)]
        known = totals_by(known, "track", field)[:_MOST_HOLDERS]
        if not len(known):
            continue
        codes = known["track"].astype(np.int64) * size + known[field]
        order = np.argsort(codes)
        nearest = order[np.searchsorted(codes[order], holders).clip(max=len(order) - 1)]
        is_found = codes[nearest] == holders
        found, its_rows = known[nearest[is_found]], rows[is_found]
        waits["setting"][its_rows] |= found["setting"] & Setting.IN_IMPORT.value
        has_own = found["key"] >= 0
        waits["holder_key"][its_rows[has_own]] = found["key"][has_own]
        waits["holder_line"][its_rows[has_own]] = found["line"][has_own]
    return waits


def contended(evidence: Evidence, state: State) -> Spots:
    """The waits for the GIL or for locks in which own code is the waiter or the holder.

    A wait in an import, or for one, is part of what the import costs.
    """
    waits = with_own_holders(evidence, in_state(evidence.samples.spots, state))
    is_own = evidence.functions.are_own | (not evidence.roles.has_own_code)
    is_wanted = (waits["key"] >= 0) | appended(is_own, False)[waits["holder_key"]]
    return only(waits, is_wanted & (waits["setting"] & Setting.IN_IMPORT.value == 0))
