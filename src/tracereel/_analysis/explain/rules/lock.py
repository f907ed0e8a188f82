"""A lock that keeps threads waiting, and what its holder does meanwhile."""

import math
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.rules.deadlock import Blockage
from tracereel._analysis.explain.sampling import contention, words
from tracereel._analysis.explain.sampling.holders import contended
from tracereel._analysis.explain.sampling.spots import (
    Spot,
    Spots,
    State,
    alike,
    count_of,
    only,
    time_of,
    totals_by,
)
from tracereel._analysis.stretches import Stretch
from tracereel._model.columns import NumpyArray

_LEAST_NS, _FEWEST_SAMPLES = 150 * MS, 10
# Of the busy time of the threads that wait, or of the route.
_LEAST_SHARE = 0.1
_MOST_FINDINGS, _MOST_STACKS = 3, 3


def find(evidence: Evidence, blockages: list[Blockage]) -> Iterator[Finding]:
    """The locks of the `blockages` have their findings."""
    waits = contended(evidence, State.MUTEX)
    pids = evidence.context.pids
    for pid, lock in {(pids[w.track], w.spot["lock"]) for b in blockages for w in b.waits}:
        waits = waits[(pids[waits["track"]] != pid) | (waits["lock"] != lock)]
    waits = _without_parked(evidence, waits) if len(waits) else waits
    if time_of(waits) < _LEAST_NS:
        return
    causes = _causes(evidence, waits)
    times = np.bincount(causes, waits["weight_ns"])
    for cause in np.argsort(-times)[:_MOST_FINDINGS].tolist():
        if _matters(evidence, its := waits[causes == cause]):
            yield _finding(evidence, its)


def _without_parked(evidence: Evidence, waits: Spots) -> Spots:
    """A lock that nobody is known to hold, and that a thread never got, serves it as a signal."""
    last_ns = np.zeros(len(evidence.tracks), np.int64)
    np.maximum.at(last_ns, evidence.samples.spots["track"], evidence.samples.spots["last_ns"])
    alive = [zone.track for zone in evidence.long_zones.still_running]
    is_last = (waits["last_ns"] >= last_ns[waits["track"]]) & np.isin(waits["track"], alive)
    is_one_wait = waits["last_ns"] - waits["first_ns"] <= 1.1 * waits["weight_ns"]
    return only(waits, ~(is_last & is_one_wait & (waits["holder_key"] < 0)))


def _causes(evidence: Evidence, waits: Spots) -> NumpyArray:
    """For each wait, a number. The locks that one function mostly holds, or waits for, share it."""
    pids = evidence.context.pids[waits["track"]].astype(np.int64)
    _, locks = np.unique(np.stack([pids, waits["lock"]], 1), axis=0, return_inverse=True)
    by_lock = waits.copy()
    by_lock["lock"] = locks.ravel()
    causes = np.zeros(len(waits), np.int64)
    waiters = totals_by(by_lock, "lock")
    causes[waiters["lock"]] = np.where(waiters["key"] >= 0, waiters["key"], waiters["leaf"]) + 1
    holders = totals_by(by_lock[by_lock["holder_key"] >= 0], "lock")
    causes[holders["lock"]] = holders["holder_key"] + 1
    return np.asarray(causes[by_lock["lock"]])


def _matters(evidence: Evidence, waits: Spots) -> bool:
    if time_of(waits) < _LEAST_NS or count_of(waits) < _FEWEST_SAMPLES:
        return False
    busy_ns = contention.busy_ns_by_track(evidence)[np.unique(waits["track"])].sum()
    return bool(time_of(waits) >= _LEAST_SHARE * min(busy_ns, _time_of_route(evidence, waits)))


def _time_of_route(evidence: Evidence, waits: Spots) -> float:
    """Of the route that waits most, or infinite. The threads may spend far more on other routes."""
    context, track = evidence.context, int(waits[waits["weight_ns"].argmax()]["track"])
    if not len(context.requests):
        return math.inf
    start_ns, end_ns = max(contention.examples_of(evidence, waits), key=lambda t: t[1] - t[0])
    if (request := context.request_during(track, start_ns, end_ns)) is None:
        return math.inf
    return context.lengths_like(request).total_ns


def _finding(evidence: Evidence, waits: Spots) -> Finding:
    waiters = contention.by_function(waits)
    known = waits[(waits["holder_key"] >= 0) | (waits["holder_track"] >= 0)]
    holders = totals_by(known, "holder_key") if 4 * time_of(known) >= time_of(waits) else known[:0]
    holders = holders[5 * holders["weight_ns"] >= holders["weight_ns"].max(initial=0)]
    examples = _examples(evidence, alike(known, holders[0], "holder_key")) if len(holders) else []
    named = [words.where_held(evidence, h, _callers(evidence, h, examples)) for h in holders[:1]]
    named += [words.where_held(evidence, holder) for holder in holders[1:]]
    lock = f"a lock that is held {words.listed(named, 2)}" if named else "a lock"
    lines = [f"{contention.waiter_in_words(evidence, waits, waiters[0])} for {lock}."]
    if len(holders):
        lines += _holder_lines(evidence, alike(known, holders[0], "holder_key"), examples)
    elif count_of(known) >= words.FEWEST_TO_NAME:
        most = words.where_held(evidence, totals_by(known, "holder_key")[0])
        lines.append(f"The trace seldom tells who holds it. Where it does, it is held {most}.")
    else:
        lines.append(
            "The trace cannot tell who holds it: that shows only inside a `with` block, or for an"
            " RLock."
        )
    lines += contention.other_waiters_lines(evidence, waits, waiters[1:])
    finding = contention.finding(evidence, "lock", waits, waiters[0], lines)
    finding.command = evidence.commands.stats(of="locks")
    return finding


def _examples(evidence: Evidence, waits: Spots) -> list[Stretch]:
    """Some times in which the thread that mostly holds the lock held it."""
    for holder in totals_by(waits[waits["holder_track"] >= 0], "holder_track")[:1]:
        examples = contention.examples_of(evidence, alike(waits, holder, "holder_track"))
        return [Stretch(int(holder["holder_track"]), *times) for times in examples]
    return []


def _callers(evidence: Evidence, holder: Spot, examples: list[Stretch]) -> str:
    """After `acquire()` only the thread is known, and any of these may have taken the lock."""
    longest = sorted(examples, key=lambda e: e.start_ns - e.end_ns)[:_MOST_STACKS]
    key = int(holder["holder_key"])
    for stack in evidence.stacks_at([(e.track, (e.start_ns + e.end_ns) // 2) for e in longest]):
        keys = [int(evidence.functions.owners[k]) for k, _ in stack]
        if key in keys:
            return words.callers_in_words(evidence, keys[: keys.index(key) + 1], key)
    return ""


def _holder_lines(evidence: Evidence, waits: Spots, examples: list[Stretch]) -> list[str]:
    """What the holder did during some of these waits."""
    spots = evidence.samples.during(examples)
    if count_of(spots) < words.FEWEST_TO_NAME:
        return []
    holders = totals_by(waits[waits["holder_track"] >= 0], "holder_track")
    who = "the thread that holds it"
    who = words.thread_in_words(evidence, examples[0].track) if len(holders) == 1 else who
    most = totals_by(spots, "key", "line")[0]
    where = ""
    is_news = (most["key"], most["line"]) != (holders[0]["holder_key"], holders[0]["holder_line"])
    if is_news and 2 * most["weight_ns"] > time_of(spots):
        where = f" in {words.spot_label(evidence, most)},"
    return [f"Meanwhile {who} is{where} {words.states_in_words(evidence, spots)}."]
