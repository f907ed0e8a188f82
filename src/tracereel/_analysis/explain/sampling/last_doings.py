"""What a thread was doing when it was last seen."""

from typing import NamedTuple

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS
from tracereel._analysis.explain.sampling import words
from tracereel._analysis.explain.sampling.spots import (
    Spot,
    State,
    alike,
    count_of,
    time_of,
    totals_by,
)
from tracereel._analysis.stretches import Stretch

_LAST_NS = 1000 * MS
# A file that is still growing may lack this much of a wait that goes on.
_LONGEST_LAG_NS = 70_000 * MS


class Doing(NamedTuple):
    #: They follow a subject, such as "was sleeping in poll (app.py:7)".
    words: str
    #: Its line with the most time.
    spot: Spot
    #: Whether it did little but wait there.
    is_one_wait: bool
    #: The `State` with the most time on that line.
    state: int


def last_doing(evidence: Evidence, track: int, start_ns: int, end_ns: int) -> Doing | None:
    """From the last second of this time range that has samples."""
    spots = evidence.samples.spots
    last_ns = int(spots["last_ns"][spots["track"] == track].max(initial=start_ns - 1))
    if last_ns < end_ns - (_LONGEST_LAG_NS if evidence.may_lack_last_samples else _LAST_NS):
        return None
    end_ns = min(end_ns, last_ns + 1)
    interval_ns = time_of(spots) // max(1, count_of(spots))
    start_ns = max(start_ns, end_ns - max(_LAST_NS, (words.FEWEST_TO_NAME + 1) * interval_ns))
    spots = evidence.samples.during([Stretch(track, start_ns, end_ns)] if start_ns < end_ns else [])
    if count_of(spots) < words.FEWEST_TO_NAME:
        return None
    most = totals_by(spots, "key", "line")[0]
    its, label = alike(spots, most, "key", "line"), words.spot_label(evidence, most)
    state = totals_by(its, "state")[0]
    if 10 * most["weight_ns"] >= 9 * time_of(spots):
        is_one_wait = state["state"] > State.GIL and 10 * state["weight_ns"] >= 9 * time_of(its)
        text = f"was in {label}, {words.states_in_words(evidence, its)}"
        return Doing(text, most, is_one_wait, int(state["state"]))
    how = "mostly" if 2 * most["weight_ns"] > time_of(spots) else "partly"
    text = f"was {words.states_in_words(evidence, spots)}, {how} in {label}"
    return Doing(text, most, False, int(state["state"]))
