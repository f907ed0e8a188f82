"""The threads that were in one wait throughout a capture.

Unless a rule finds one stuck, nothing tells it from a thread that waits for work. So it is no
finding, and is only mentioned.
"""

from collections import defaultdict

from tracereel._analysis.explain import clients
from tracereel._analysis.explain.earlier_stacks import EarlierStacks
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.last_moments import Stack, last_moments, own_work
from tracereel._analysis.explain.sampling import words
from tracereel._analysis.explain.sampling.spots import Spot, State, in_state, times_by, totals_by

_MOST_STACKS = 5
_LEAST_SHARE_OF_SAMPLES = 0.9
_MAY_BE_IDLE = State.SLEEP, State.NOTIFICATION, State.IO, State.OTHER


def waiting_stacks(evidence: Evidence) -> list[Stack]:
    """Those that have own code."""
    found = []
    for moment in last_moments(evidence) if evidence.earlier_calls else ():
        earlier = EarlierStacks(evidence, moment)
        stacks = (own_work(evidence, stack) for stack in moment.stacks)
        found += [s for s in stacks if s and s[-1].began_earlier and earlier.is_in_one_wait(s)]
    return found


def sampled_waits(evidence: Evidence) -> list[Spot]:
    """The same for threads that have only samples, which cannot tell one wait from many."""
    spots = evidence.stand_ins
    if not len(spots):
        return []
    lives_ns = times_by(evidence.samples.spots, "track", len(evidence.tracks))
    waits = totals_by(in_state(spots[spots["key"] >= 0], *_MAY_BE_IDLE), "track", "key", "line")
    is_throughout = waits["weight_ns"] >= _LEAST_SHARE_OF_SAMPLES * lives_ns[waits["track"]]
    waits = waits[is_throughout]
    return [wait for wait in waits if not clients.awaits_an_answer(evidence, wait)]


def mention(evidence: Evidence) -> list[str]:
    in_one_wait, at_one_line = defaultdict(list), defaultdict(list)
    for stack in waiting_stacks(evidence):
        in_one_wait[evidence.functions.path([zone.site for zone in stack])].append(stack[0].track)
    for wait in sampled_waits(evidence):
        at_one_line[words.spot_label(evidence, wait)].append(int(wait["track"]))
    return [
        *_listing(evidence, "were in one wait throughout", in_one_wait, "info"),
        *_listing(evidence, "waited at one line nearly throughout", at_one_line, "stats"),
    ]


def _listing(
    evidence: Evidence, how: str, tracks_by_place: dict[str, list[int]], command: str
) -> list[str]:
    if not tracks_by_place:
        return []
    lines = [f"These threads {how}, perhaps only for work:"]
    for place, tracks in list(tracks_by_place.items())[:_MOST_STACKS]:
        who = words.with_others(evidence, evidence.thread_label(tracks[0]), tracks)
        lines.append(f"  {who} in {place}")
    if len(tracks_by_place) > _MOST_STACKS:
        lines.append(f"  `tracereel {command}` lists the rest.")
    return lines
