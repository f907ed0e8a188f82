"""What the findings about the GIL and about a lock have in common."""

from collections.abc import Sequence

import numpy as np

from tracereel._analysis.explain.episodes import of_call
from tracereel._analysis.explain.evidence import Call, Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.sampling import words
from tracereel._analysis.explain.sampling.spots import (
    Spot,
    Spots,
    State,
    alike,
    in_state,
    joined,
    time_of,
    times_by,
    totals_by,
)
from tracereel._analysis.own_code.roles import OUTSIDE_NAME
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import TimeRange
from tracereel._util.wording import counted

# Examples are taken from this much time.
_LOOKED_AT_NS = 20_000 * MS
_MOST_OTHERS = 2


def by_function(waits: Spots) -> Spots:
    """Each with its line that waits most. All that is outside own code is one."""
    return totals_by(totals_by(waits, "key", "line"), "key")


def busy_ns_by_track(evidence: Evidence) -> NumpyArray:
    """Outside own code, only the time in which they ran or wanted to."""
    spots = evidence.samples.spots
    outside = in_state(spots[spots["key"] < 0], State.RUNNING, State.CPU, State.GIL, State.MUTEX)
    return times_by(joined([evidence.busy_spots, outside]), "track", len(evidence.tracks))


def waiter_in_words(evidence: Evidence, waits: Spots, waiter: Spot) -> str:
    """Such as "f (app.py:3) waits about 2 s, 70% of its time,"."""
    tracks = sorted(set(alike(waits, waiter, "key")["track"].tolist()))
    amount = f"about {words.estimate(waiter['weight_ns'])}"
    if waiter["key"] < 0:
        who = words.as_opening(words.threads_in_words(evidence, tracks))
        return f"{who}, outside own code, {'waits' if len(tracks) == 1 else 'wait'} {amount}"
    amount += f" on {len(tracks):,} threads" if len(tracks) > 1 else ""
    if waiter["count"] >= words.FEWEST_FOR_SHARES:
        share = waiter["weight_ns"] / time_of(alike(evidence.samples.spots, waiter, "key"))
        amount += f", {5 * round(20 * share)}% of its time,"
    return f"{words.spot_label(evidence, waiter)} waits {amount}"


def other_waiters_lines(evidence: Evidence, waits: Spots, others: Spots) -> list[str]:
    def label(waiter: Spot) -> str:
        return words.spot_label(evidence, waiter) if waiter["key"] >= 0 else "libraries"

    named = others[20 * others["weight_ns"] >= time_of(waits)]
    named = named[named["count"] >= words.FEWEST_TO_NAME][:_MOST_OTHERS]
    parts = [f"{label(waiter)}, {words.estimate(waiter['weight_ns'])}" for waiter in named]
    if 20 * (rest_ns := time_of(others) - time_of(named)) >= time_of(waits):
        parts.append(f"{counted(len(others) - len(named), 'other')}, {words.estimate(rest_ns)}")
    return [f"Also waiting for it: {'; '.join(parts)}."] if len(named) else []


def examples_of(evidence: Evidence, waits: Spots) -> list[TimeRange]:
    """In order: the times of some of the single waits that the largest of these spots has."""
    most = waits[waits["weight_ns"].argmax()]
    start_ns = int(most["first_ns"])
    window = start_ns, min(int(most["last_ns"]) + 1, start_ns + _LOOKED_AT_NS)
    rows = evidence.samples.rows_like(most, window)
    # The threads of one tick are read one after another, so each time is widened a little.
    margin_ns = np.minimum(MS, rows["weight_ns"] // rows["count"] // 4)
    starts, ends = rows["first_ns"] - margin_ns, rows["last_ns"] + margin_ns + 1
    starts[1:] = np.maximum(starts[1:], ends[:-1])
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def finding(evidence: Evidence, kind: str, waits: Spots, waiter: Spot, lines: list[str]) -> Finding:
    key = int(waiter["key"])
    place = evidence.functions.place(key) if key >= 0 else {"name": OUTSIDE_NAME}
    found = Finding(kind, at_stake_ns=time_of(waits), lines=lines, command="", waits=waits, **place)
    if key >= 0 and waiter["line"] > 0:
        found.line = int(waiter["line"])
    its = alike(waits, waiter, "key")
    found.track = track = int(its[its["weight_ns"].argmax()]["track"])
    start_ns, end_ns = max(examples_of(evidence, its), key=lambda times: times[1] - times[0])
    found.start_ns, found.dur_ns = start_ns, end_ns - start_ns
    if request := evidence.context.request_text(track, start_ns, end_ns):
        found.lines.append(f"One such wait was during {request}.")
    return found


def is_an_echo(
    evidence: Evidence, contention: Finding, others: Sequence[Finding], blocked: Sequence[Call]
) -> bool:
    """Whether another finding has its cause. `blocked` are the steps that blocked an event loop."""
    waits = contention.waits
    assert waits is not None
    if contention.kind == "lock":  # The finding about the loop says for which lock it waited.
        spots = evidence.samples.during([of_call(step).stretches[0] for step in sorted(blocked)])
        return 2 * time_of(spots[np.isin(spots["lock"], waits["lock"])]) >= time_of(waits)
    # A slow call holds up whatever else runs, which is news only if that is own code.
    has_own_victims = 2 * time_of(waits[waits["key"] >= 0]) >= time_of(waits)
    kinds = ("gc",) if has_own_victims else ("gc", "slow_call", "blocked_loop", "stuck")
    holders = [key for other in others if other.kind in kinds for key in other.accounts_for]
    return 2 * time_of(waits[np.isin(waits["holder_key"], holders)]) > time_of(waits)
