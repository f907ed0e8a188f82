"""A lock that keeps threads waiting, and what its holder does meanwhile."""

from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.rules.deadlock import Blockage
from tracereel._analysis.explain.sampling import contention, words
from tracereel._analysis.explain.sampling.holders import contended
from tracereel._analysis.explain.sampling.spots import (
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
# Of the busy time of the threads that wait.
_LEAST_SHARE = 0.1
_MOST_FINDINGS = 3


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
    alive = [zone.track for zone in evidence.long_zones.zones if not zone.finished]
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
    return time_of(waits) >= _LEAST_SHARE * contention.busy_ns_of_threads(evidence, waits)


def _finding(evidence: Evidence, waits: Spots) -> Finding:
    waiters = contention.by_function(waits)
    known = waits[(waits["holder_key"] >= 0) | (waits["holder_track"] >= 0)]
    holders = totals_by(known, "holder_key") if 4 * time_of(known) >= time_of(waits) else known[:0]
    holders = holders[5 * holders["weight_ns"] >= holders["weight_ns"].max(initial=0)]
    named = [words.holder_label(evidence, holder) or "" for holder in holders]
    lock = f"a lock that {words.hold(named)}" if named else "a lock"
    lines = [f"{contention.waiter_in_words(evidence, waits, waiters[0])} for {lock}."]
    if len(holders):
        its = alike(known, holders[0], "holder_key")
        lines += _holder_lines(evidence, its)
    elif count_of(known) >= words.FEWEST_TO_NAME:
        most = words.holder_label(evidence, totals_by(known, "holder_key")[0])
        lines.append(f"The trace seldom tells who holds it. Where it does, that is mostly {most}.")
    else:
        lines.append(
            "The trace cannot tell who holds it: that shows only inside a `with` block, or for an"
            " RLock."
        )
    lines += contention.other_waiters_lines(evidence, waits, waiters[1:])
    finding = contention.finding(evidence, "lock", waits, waiters[0], lines)
    finding.command = evidence.commands.stats(of="locks")
    return finding


def _holder_lines(evidence: Evidence, waits: Spots) -> list[str]:
    """What the holder did during some of these waits."""
    waits = waits[waits["holder_track"] >= 0]
    if not len(waits):
        return []
    holder = totals_by(waits, "holder_track")[0]
    examples = contention.examples_of(evidence, alike(waits, holder, "holder_track"))
    track = int(holder["holder_track"])
    spots = evidence.samples.during([Stretch(track, *times) for times in examples])
    holder_count = len(set(waits["holder_track"].tolist()))
    who = (
        words.thread_in_words(evidence, track) if holder_count == 1 else "the thread that holds it"
    )
    if count_of(spots) < words.FEWEST_TO_NAME:
        return []
    most = totals_by(spots, "key", "line")[0]
    where = ""
    is_news = (most["key"], most["line"]) != (holder["holder_key"], holder["holder_line"])
    if is_news and 2 * most["weight_ns"] > time_of(spots):
        where = f" in {words.spot_label(evidence, most)},"
    return [f"Meanwhile {who} is{where} {words.states_in_words(evidence, spots)}."]
