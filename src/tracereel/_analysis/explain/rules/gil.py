"""Threads that wait for the GIL, and the code that keeps it from them."""

from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain import clients
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.sampling import contention, words
from tracereel._analysis.explain.sampling.holders import contended
from tracereel._analysis.explain.sampling.spots import (
    Spots,
    State,
    count_of,
    in_state,
    only,
    time_of,
    times_by,
    totals_by,
)

_LEAST_NS, _FEWEST_SAMPLES = 250 * MS, 20
# Of the time of the functions that wait, and of the run or its busy time.
_LEAST_SHARE, _LEAST_SHARE_OF_THE_RUN = 0.25, 0.1
# A thread that starts others, or collects their results, has nothing to do until they are done.
_MANAGING = ("concurrent: ", "threading: Thread.")


def find(evidence: Evidence) -> Iterator[Finding]:
    if time_of(in_state(evidence.samples.spots, State.GIL)) < _LEAST_NS:
        return
    waits = _of_those_held_up(evidence, contended(evidence, State.GIL))
    run_ns = min(evidence.end_ns - evidence.start_ns, evidence.busy_ns)
    least_ns = max(_LEAST_NS, _LEAST_SHARE_OF_THE_RUN * run_ns)
    if time_of(waits) >= least_ns and count_of(waits) >= _FEWEST_SAMPLES:
        yield _finding(evidence, waits)


def _of_those_held_up(evidence: Evidence, waits: Spots) -> Spots:
    """A function that mostly waits for I/O loses little by a short wait after each."""
    functions, size = evidence.functions, len(evidence.functions)
    if len(evidence.context.requests):
        waits = waits[~np.isin(waits["track"], _client_tracks(evidence, waits))]
    hands_out_work = np.array([*(name.startswith(_MANAGING) for name in functions.names), False])
    waits = waits[~hands_out_work[waits["callee"]]]
    whole_ns = times_by(evidence.samples.spots, "key", size)
    is_held_up = times_by(waits, "key", size) >= _LEAST_SHARE * whole_ns
    # Outside own code each thread is judged alone, since one may be an event loop among workers.
    outside_ns = times_by(waits[waits["key"] < 0], "track", len(evidence.tracks))
    is_thread_held_up = outside_ns >= _LEAST_SHARE * contention.busy_ns_by_track(evidence)
    is_own = waits["key"] >= 0
    return only(
        waits, np.where(is_own, is_held_up[waits["key"]], is_thread_held_up[waits["track"]])
    )


def _client_tracks(evidence: Evidence, waits: Spots) -> list[int]:
    """Those that mostly send requests to the trace's own server, and would only wait anyway."""
    serving = set(evidence.context.work["track"].tolist())
    return [
        int(most["track"])
        for most in totals_by(totals_by(waits, "track", "callee"), "track")
        if most["track"] not in serving and most["callee"] >= 0
        if clients.is_client_library(evidence, most["callee"])
    ]


def _finding(evidence: Evidence, waits: Spots) -> Finding:
    known = waits[waits["holder_key"] >= 0]
    holders = totals_by(totals_by(known, "holder_key", "holder_line"), "holder_key")
    holders = holders[5 * holders["weight_ns"] >= time_of(waits)]
    waiters = contention.by_function(waits)
    # One that only wants to go on after a wait is harmed more than one that competes.
    is_victim = ~np.isin(waiters["key"], holders["holder_key"])
    is_victim &= 10 * waiters["weight_ns"] >= waiters["weight_ns"][0]
    first = int(is_victim.argmax())
    named = [words.holder_label(evidence, holder) or "" for holder in holders]
    held = f", which {words.hold(named)}" if named else ""
    lines = [f"{contention.waiter_in_words(evidence, waits, waiters[first])} for the GIL{held}."]
    if len(holders):
        its = known[np.isin(known["holder_key"], holders["holder_key"])]
        tracks = sorted(set(its["holder_track"].tolist()) - {-1})
        share = f"{time_of(its) / time_of(waits):.0%}"
        on = f", on {words.threads_in_words(evidence, tracks)}" if tracks else ""
        on = f", on {len(tracks):,} threads" if len(tracks) > 2 else on
        subject = "That function holds" if len(holders) == 1 else "Those functions hold"
        lines.append(f"{subject} it in {share} of the waits{on}.")
    elif len(known):
        most = words.holder_label(evidence, totals_by(known, "holder_key")[0])
        lines.append(f"Many functions hold it in turn, {most} most of all.")
    lines += contention.other_waiters_lines(evidence, waits, np.delete(waiters, first))
    if np.isin(waiters["key"][0], holders["holder_key"]) or not len(holders):
        lines.append("Threads take turns to run Python, so more of them do not make it faster.")
    spots = in_state(evidence.samples.spots, State.RUNNING, State.CPU)
    lines += words.starved_lines(spots[np.isin(spots["key"], holders["holder_key"])])
    finding = contention.finding(evidence, "gil", waits, waiters[first], lines)
    finding.command = evidence.commands.stats(of="waits", match="gil")
    return finding
