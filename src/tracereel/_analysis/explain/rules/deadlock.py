"""Threads that were stuck on locks: in a deadlock, or behind a holder that did not go on."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from tracereel._analysis.explain import pools
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.last_moments import Moment, is_long, unanswered
from tracereel._analysis.explain.sampling import words
from tracereel._analysis.explain.sampling.holders import with_own_holders
from tracereel._analysis.explain.sampling.last_doings import last_doing
from tracereel._analysis.explain.sampling.long_waits import (
    SHORTEST_NS,
    SLACK_NS,
    Chain,
    LongWaits,
    Wait,
)
from tracereel._analysis.explain.sampling.spots import State, is_in_state, joined, totals_by
from tracereel._analysis.stretches import Stretch
from tracereel._model.source import LATEST
from tracereel._util.wording import counted, duration

_MOST_WAITS, _MOST_FINDINGS, _MOST_LINES = 2000, 3, 6
#: With these, a thread waits until some other one has done all of its work.
_JOINS = (
    *(".join", "Future.result", "Future.exception", "Executor.__exit__", "Executor.shutdown"),
    *("result_iterator", "concurrent: wait", "as_completed"),
)


@dataclass
class Blockage:
    """All the chains of waits that end in one cause."""

    chains: list[Chain] = field(default_factory=list)
    #: When the program was stopped, if they lasted until then.
    moment: Moment | None = None

    @property
    def waits(self) -> list[Wait]:
        return list(dict.fromkeys(wait for chain in self.chains for wait in chain.waits))

    @property
    def core(self) -> list[Wait]:
        """The cycle, or else those that wait for the cause itself. The others queue behind them."""
        if cycle := self.chains[0].cycle:
            first = min(range(len(cycle)), key=lambda n: cycle[n].track)
            return cycle[first:] + cycle[:first]
        lasts = (next(w for w in reversed(c.waits) if w.is_for_a_lock) for c in self.chains)
        return sorted(set(lasts), key=lambda wait: wait.track)

    @property
    def holder(self) -> int:
        return -1 if self.chains[0].cycle else int(self.core[0].spot["holder_track"])

    @property
    def tracks(self) -> set[int]:
        return {self.holder, *(wait.track for wait in self.waits)} - {-1}

    @property
    def is_deadlock(self) -> bool:
        cycle = self.chains[0].cycle
        return bool(cycle) and not any(wait.spot["is_timed"] for wait in cycle)

    @property
    def times(self) -> tuple[int, int]:
        """For a cycle, from when it closed. Else from when the first began to wait."""
        starts = [wait.start_ns for wait in self.core]
        return (max if self.chains[0].cycle else min)(starts), self.chains[0].end_ns


def blockages(evidence: Evidence, moments: list[Moment]) -> list[Blockage]:
    """A deadlock counts whenever it happened, and any other wait if the program ended in it."""
    long_waits = LongWaits(evidence)
    found: dict[Hashable, Blockage] = defaultdict(Blockage)
    for wait in long_waits.for_locks()[:_MOST_WAITS]:
        moment = next((m for m in moments if _is_waiting_at(evidence, wait, m)), None)
        chain = long_waits.chain_from(wait, moment.time_ns if moment else wait.end_ns)
        if chain.end_ns - chain.start_ns < SHORTEST_NS or not (moment or chain.cycle):
            continue
        if wait.spot["key"] < 0 and wait.spot["holder_track"] < 0:
            continue  # A library's thread may wait for its next job in that way.
        holder = int(next(w for w in reversed(chain.waits) if w.is_for_a_lock).spot["holder_track"])
        blockage = found[frozenset(chain.cycle) or (evidence.context.pids[wait.track], holder)]
        blockage.chains.append(chain)
        blockage.moment = blockage.moment or moment
    return [blockage for blockage in found.values() if _is_stuck(evidence, blockage)]


def find(evidence: Evidence, found: list[Blockage]) -> Iterator[Finding]:
    """Blockages at the same lines, as in the workers of a server, have one cause."""
    by_lines = defaultdict(list)
    for blockage in sorted(found, key=lambda b: (not b.is_deadlock, b.times[0] - b.times[1])):
        lines = frozenset((int(w.spot["key"]), int(w.spot["line"])) for w in blockage.core)
        by_lines[lines].append(blockage)
    for number, (first, *others) in enumerate(by_lines.values()):
        if number < _MOST_FINDINGS:
            finding = _finding(evidence, first)
            if others:
                finding.lines.append(f"The same happened in {counted(len(others), 'more case')}.")
            yield finding


def _is_waiting_at(evidence: Evidence, wait: Wait, moment: Moment) -> bool:
    is_concerned = moment.is_of_all or any(s[0].track == wait.track for s in moment.stacks)
    if not is_concerned or not wait.start_ns < moment.time_ns <= wait.end_ns + SLACK_NS:
        return False
    request = evidence.context.request_during(wait.track, wait.start_ns, wait.end_ns)
    return not moment.follows_answer(evidence, request)


def _is_stuck(evidence: Evidence, blockage: Blockage) -> bool:
    start_ns, end_ns = blockage.times
    if not blockage.moment:
        is_lasting = blockage.is_deadlock and is_long(evidence, end_ns - start_ns)
        return is_lasting and not _ended_by_itself(evidence, blockage)
    return blockage.is_deadlock or is_long(evidence, end_ns - start_ns)


def _ended_by_itself(evidence: Evidence, blockage: Blockage) -> bool:
    """Then it was none: another thread had the lock, or released it inside its holder's `with`."""
    tracks = {wait.track for wait in blockage.core}
    if any(evidence.thread_name(track) == "MainThread" for track in tracks):
        return False  # A signal's handler may have raised an exception there.
    spots, alive = evidence.samples.spots, {z.track for z in evidence.long_zones.still_running}
    going_on = spots[spots["last_ns"] > max(wait.end_ns for wait in blockage.core) + SLACK_NS]
    has_ended = not evidence.cuts and not tracks <= alive
    return has_ended or not tracks.isdisjoint(going_on["track"].tolist())


def _finding(evidence: Evidence, blockage: Blockage) -> Finding:
    core, (start_ns, end_ns) = blockage.core, blockage.times
    tracks = [wait.track for wait in core]
    lines = list(_waiting_lines(evidence, blockage))
    is_deadlock = blockage.is_deadlock
    if blockage.chains[0].cycle:
        verdict = [] if is_deadlock else ["A timeout is set, so they can still give up."]
    elif blockage.holder < 0:
        is_deadlock, verdict = _without_a_holder(evidence, blockage)
    else:
        is_deadlock, verdict = _with_its_holder(evidence, blockage)
        tracks += [blockage.holder] if is_deadlock else []
    who = words.as_opening(words.threads_in_words(evidence, tracks))
    what = "been in a deadlock" if is_deadlock else "waited for a lock"
    began_earlier = evidence.earlier_calls.began_by(core[0].track, start_ns - SLACK_NS)
    length = f"{'at least ' if began_earlier else ''}{duration(end_ns - start_ns)}"
    headline = f"{who} had {what} for {length} {_when(evidence, blockage)}."
    first = next((wait.spot for wait in core if wait.spot["key"] >= 0), core[0].spot)
    is_own, key = first["key"] >= 0, max(first["key"], first["leaf"] if first["key"] < 0 else -1)
    place = evidence.functions.place(key) if key >= 0 else {"name": "lock"}
    held_up = [wait for wait in blockage.waits if wait.is_for_a_lock]
    finding = Finding(
        kind="stuck",
        at_stake_ns=max(end_ns - start_ns, sum(wait.end_ns - wait.start_ns for wait in held_up)),
        lines=[headline, *lines, *verdict, *_victims_lines(evidence, blockage)],
        command=evidence.commands.stats(of="waits", within=(start_ns, end_ns)),
        track=core[0].track,
        start_ns=start_ns,
        dur_ns=end_ns - start_ns,
        accounts_for=_functions_held_up(evidence, blockage),
        is_deadlock=is_deadlock,
        **place,
    )
    finding.line = int(first["line"]) if is_own and first["line"] > 0 else finding.line
    return finding


def _when(evidence: Evidence, blockage: Blockage) -> str:
    if blockage.moment:
        return blockage.moment.words
    (_, end_ns), track = blockage.times, blockage.core[0].track
    ends = (z.end_ns for z in evidence.long_zones.still_running if z.track == track)
    if end_ns + SLACK_NS >= max(ends, default=LATEST) and not evidence.cuts:
        return "when the recording of their process ended"
    return f"at {duration(end_ns - evidence.origin_ns)} into the trace"


def _waiting_lines(evidence: Evidence, blockage: Blockage) -> Iterator[str]:
    """One for each thread of a cycle. Elsewhere, threads at the same line share one."""
    groups: dict[Hashable, list[Wait]] = defaultdict(list)
    for wait in blockage.core:
        place = (*(int(wait.spot[name]) for name in ("key", "line", "lock")),)
        groups[wait if blockage.chains[0].cycle else place].append(wait)
    shown = list(groups.values())[:_MOST_LINES]
    spots = with_own_holders(evidence, joined(waits[0].spot.reshape(1) for waits in shown))
    stacks = evidence.stacks_at([(waits[0].track, blockage.times[1] - 1) for waits in shown])
    for waits, spot, stack in zip(shown, spots, stacks, strict=True):
        wait, holder = waits[0], int(spot["holder_track"])
        who = words.as_opening(words.threads_in_words(evidence, [w.track for w in waits]))
        request = evidence.context.request_text(wait.track, wait.start_ns, blockage.times[1])
        who += f", serving {request}," if request and len(waits) == 1 else ""
        lock = "a lock"
        if holder >= 0:
            by = "it holds itself" if holder == wait.track else None
            lock += f" that {by or words.thread_in_words(evidence, holder) + ' holds'}"
        if spot["holder_key"] >= 0:
            held_in = words.line_label(evidence, spot["holder_key"], spot["holder_line"])
            lock += f" in {held_in}" if holder >= 0 else f" that is held in {held_in}"
        verb = "waits" if len(waits) == 1 else "wait"
        callers = words.callers_in_words(evidence, [key for key, _ in stack], int(spot["key"]))
        yield f"{who} {verb} in {callers}{words.spot_label(evidence, spot)} for {lock}."
    if len(groups) > len(shown):
        more = sum(map(len, groups.values())) - sum(map(len, shown))
        yield f"{counted(more, 'more thread')} {'waits' if more == 1 else 'wait'} in the same way."


def _without_a_holder(evidence: Evidence, blockage: Blockage) -> tuple[bool, list[str]]:
    """Whether it is a deadlock, and the sentences that say what is known."""
    core = blockage.core
    lock_count = len({int(wait.spot["lock"]) for wait in core})
    lines = []
    if all(wait.spot["holder_key"] < 0 for wait in core):
        lines.append(
            f"The trace cannot tell who holds {'it' if lock_count == 1 else 'them'}: that shows"
            " only for a `with` block or an RLock, in a thread that is alive."
        )
    if any(wait.spot["is_timed"] for wait in core):
        return False, lines
    # A lock of `multiprocessing` may be another process's to release.
    is_alone = len(set(evidence.context.pids.tolist())) == 1
    if (
        is_alone
        and evidence.samples_every_thread
        and not _tracks_that_can_go_on(evidence, blockage)
    ):
        return True, [*lines, "No thread of the process can go on."]
    if lock_count > 1:
        lines.append("If these threads hold each other's locks, that is a deadlock.")
    return False, lines


def _with_its_holder(evidence: Evidence, blockage: Blockage) -> tuple[bool, list[str]]:
    """The same for a known holder, which may itself wait for a thread that needs its lock."""
    holder, last = blockage.holder, blockage.chains[0].waits[-1]
    who = words.as_opening(words.thread_in_words(evidence, holder))
    if last.is_for_a_lock:
        doing = last_doing(evidence, holder, *blockage.times)
        lines = [f"{who} {doing.words}."] if doing else []
        return False, [*lines, *unanswered(evidence, blockage.times[1] - 1, "track", holder)]
    callee = evidence.functions.name(last.spot["callee"]) if last.spot["callee"] >= 0 else None
    waits = f"{who} waits in {words.spot_label(evidence, last.spot)}"
    waits += f", in {callee}" if callee else " for another thread"
    if last.spot["is_timed"] or any(wait.spot["is_timed"] for wait in blockage.core):
        return False, [f"{waits}."]
    others = _tracks_that_can_go_on(evidence, blockage)
    is_join = bool(callee and callee.endswith(_JOINS) and "Queue" not in callee)
    if is_join:  # Nobody waits for the main thread to end.
        others = [track for track in others if evidence.thread_name(track) != "MainThread"]
    if is_join and callee and callee.startswith("concurrent: "):
        working = pools.settling_tracks(evidence, blockage.times[1] - SLACK_NS)
        if not working.isdisjoint(wait.track for wait in blockage.waits):
            others = [track for track in others if track in working]
    # Without a known function, it may be waiting for a native library's threads.
    if callee and evidence.samples_every_thread and not others and "multiprocessing" not in callee:
        return True, [f"{waits}, and no thread that could end this wait can go on."]
    guess = "If it waits for a thread that needs its lock, that is a deadlock."
    return False, [f"{waits}.", *([guess] if is_join else [])]


def _tracks_that_can_go_on(evidence: Evidence, blockage: Blockage) -> list[int]:
    """Those of the process that were last seen doing anything but waiting for another for good."""
    pids, (start_ns, end_ns) = evidence.context.pids, blockage.times
    tracks = [t for t, pid in enumerate(pids.tolist()) if pid == pids[blockage.core[0].track]]
    if evidence.may_lack_last_samples:
        start_ns = evidence.start_ns  # The waits that began earliest lag most.
    spots = evidence.samples.during([Stretch(track, start_ns, end_ns) for track in tracks])
    alive = {zone.track for zone in evidence.long_zones.zones if zone.end_ns >= end_ns - SLACK_NS}
    is_blocked = is_in_state(spots, State.MUTEX, State.NOTIFICATION) & (spots["is_timed"] == 0)
    last_ns = {int(t["track"]): t["last_ns"] for t in totals_by(spots, "track")}
    return [
        track
        for active in totals_by(spots[~is_blocked & (spots["leaf"] >= 0)], "track")
        if active["last_ns"] > last_ns[track := int(active["track"])] - SHORTEST_NS
        if track in alive or last_ns[track] >= end_ns - SLACK_NS
    ]


def _victims_lines(evidence: Evidence, blockage: Blockage) -> list[str]:
    victims = [w for w in blockage.waits if w.is_for_a_lock and w not in blockage.core]
    if not victims:
        return []
    victims.sort(key=lambda wait: wait.track)
    who = words.as_opening(words.threads_in_words(evidence, [wait.track for wait in victims]))
    places = list(dict.fromkeys(words.spot_label(evidence, wait.spot) for wait in victims))
    verb = "queues" if len(victims) == 1 else "queue"
    return [f"{who} only {verb} behind that, in {words.listed(places, 2)}."]


def _functions_held_up(evidence: Evidence, blockage: Blockage) -> frozenset[int]:
    keys = {int(wait.spot["key"]) for wait in blockage.waits}
    if blockage.holder >= 0 and (doing := last_doing(evidence, blockage.holder, *blockage.times)):
        keys |= {int(doing.spot["key"])} if doing.is_one_wait else set()
    return frozenset(keys - {-1})
