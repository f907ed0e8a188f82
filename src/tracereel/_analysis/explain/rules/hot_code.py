"""Where own code spends its time."""

import math
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tracereel._analysis.explain import clients, episodes, standing_by
from tracereel._analysis.explain.activities import activity_line
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.sampling import hot_lines
from tracereel._analysis.explain.sampling.spots import (
    Spots,
    State,
    in_state,
    is_in_state,
    joined,
    only,
    time_of,
    times_by,
    totals_by,
)
from tracereel._analysis.explain.sampling.words import estimate
from tracereel._analysis.own_code import roles
from tracereel._analysis.own_code.roles import Role
from tracereel._model.columns import NumpyArray
from tracereel._util.wording import counted, duration

_LEAST_SHARE, _LEAST_NS = 0.2, 150 * MS
# Below this, it takes more, and of a busy time that has the imports in it.
_SHORT_NS, _SHARE_IF_SHORT = 500 * MS, 0.3
# Beyond this, half of the share will do: a busy service has several causes at once.
_LONG_NS = 2000 * MS
_MOST_FINDINGS, _MOST_LOOKED_AT = 3, 20
# A loop that only keeps pace. Fewer or longer sleeps are more likely retries, or a limit on a rate.
_SHARE_OF_PAUSES, _FEWEST_TURNS, _LONGEST_PAUSE_NS = 0.8, 20, 40 * MS


@dataclass
class Cost:
    """An own function's time, with that of its comprehensions and of the libraries it calls."""

    key: int
    self_ns: int = 0
    #: By the library function's key: the number of calls, and their self time.
    libraries: dict[int, tuple[int, int]] = field(default_factory=dict)

    @property
    def library_ns(self) -> int:
        return sum(time_ns for _, time_ns in self.libraries.values())

    @property
    def time_ns(self) -> int:
        return self.self_ns + self.library_ns


def costs(evidence: Evidence) -> list[Cost]:
    """The highest first. Without own code, each package has one."""
    functions, pairs = evidence.functions, evidence.pairs
    is_library = functions.having(roles.LIBRARY)
    is_counted = functions.are_own if evidence.roles.has_own_code else is_library
    is_counted = is_counted | _are_declared(evidence)
    owners = _owners(evidence)
    found: dict[int, Cost] = {}
    for key in np.flatnonzero(is_counted & (evidence.self_ns > 0)).tolist():
        owner = owners.get(key, key)
        found.setdefault(owner, Cost(owner)).self_ns += int(evidence.self_ns[key])
    is_made = (pairs.caller >= 0) & functions.are_own[pairs.caller]
    rows = np.flatnonzero(is_made & (is_library & ~is_counted & ~evidence.serves)[pairs.callee])
    columns = pairs.caller, pairs.callee, pairs.count_of, evidence.work_ns
    for caller, callee, count, self_ns in zip(*(c[rows].tolist() for c in columns), strict=True):
        owner = owners.get(caller, caller)
        libraries = found.setdefault(owner, Cost(owner)).libraries
        earlier_count, earlier_ns = libraries.get(callee, (0, 0))
        libraries[callee] = earlier_count + count, earlier_ns + self_ns
    return sorted(found.values(), key=lambda cost: -cost.time_ns)


def _are_declared(evidence: Evidence) -> NumpyArray:
    """For each key, whether it renders a template or a serializer that no own code asked for."""
    functions, pairs = evidence.functions, evidence.pairs
    found = np.zeros(len(functions), np.bool_)
    found[functions.key_of_site[np.flatnonzero(evidence.roles.table[:, 0] == Role.DECLARED)]] = True
    is_by_own_code = (pairs.caller >= 0) & functions.are_own[pairs.caller]
    for key in np.flatnonzero(found).tolist():
        own_ns = pairs.self_ns[is_by_own_code & (pairs.callee == key)].sum()
        found[key] = 2 * own_ns < evidence.self_ns[key]
    return found


def find(evidence: Evidence, others: Sequence[Finding]) -> Iterator[Finding]:
    """A function is left out if the `others` account for half of its time."""
    all_costs = costs(evidence)
    has_server = bool(others) and clients.has_plain_server(evidence)
    left_out = [c for c in all_costs[:_MOST_LOOKED_AT] if _is_client(evidence, c, has_server)]
    left_out += [c for c in all_costs[:_MOST_LOOKED_AT] if _is_left_running(evidence, c)]
    left_out += [c for c in all_costs[:_MOST_LOOKED_AT] if _only_stands_by(evidence, c, left_out)]
    left_out += _in_one_wait(evidence, [c for c in all_costs if c not in left_out])
    busy_ns = evidence.busy_ns - sum(cost.time_ns for cost in left_out)
    import_ns = int(evidence.self_ns[evidence.functions.having(roles.IMPORT)].sum())
    least_ns = int(_LEAST_SHARE * max(busy_ns - import_ns, busy_ns / 2))
    least_ns = min(least_ns, max(least_ns // 2, _LONG_NS))
    if evidence.is_recording:
        least_ns = max(least_ns, min(_SHORT_NS, max(_LEAST_NS, int(_SHARE_IF_SHORT * busy_ns))))
    least_ns = max(least_ns, 1)
    left_out += [c for c in all_costs[:_MOST_LOOKED_AT] if _is_start_up(evidence, c, import_ns)]
    left_out += [c for c in all_costs[:_MOST_LOOKED_AT] if _only_keeps_pace(evidence, c, others)]
    all_costs = [cost for cost in all_costs if all(cost is not other for other in left_out)]
    victims = [c for c in all_costs[:_MOST_LOOKED_AT] if _is_a_victim(evidence, c, others)]
    all_costs = [cost for cost in all_costs if all(cost is not other for other in victims)]
    hot = [cost for cost in all_costs if cost.time_ns >= least_ns][:_MOST_FINDINGS]
    found = [_finding(evidence, cost, others) for cost in hot]
    for finding in found or _spread_out(evidence, all_costs, 2 * least_ns):
        same = [other for other in others if finding.accounts_for & other.accounts_for]
        is_stuck = any(other.kind == "stuck" for other in same)
        if not is_stuck and 2 * sum(other.at_stake_ns for other in same) < finding.at_stake_ns:
            yield finding


def _owners(evidence: Evidence) -> dict[int, int]:
    """For each comprehension and lambda, the named function that it is written in."""
    owners = evidence.functions.owners
    is_moved = (owners != np.arange(len(owners))) & (evidence.self_ns[owners] > 0)
    return {key: int(owners[key]) for key in np.flatnonzero(is_moved).tolist()}


def _waits_for_locks(findings: Sequence[Finding]) -> Spots:
    return joined(f.waits for f in findings if f.kind == "lock" and f.waits is not None)


def _is_a_victim(evidence: Evidence, cost: Cost, others: Sequence[Finding]) -> bool:
    """Whether it does little work, and its time goes to the GIL or to a lock that has a finding."""
    waits = joined([_waits_for_locks(others), in_state(evidence.busy_spots, State.GIL)])
    if not len(waits):
        return False
    spots = evidence.busy_spots
    running = in_state(spots, State.RUNNING, State.CPU)
    if time_of(running[running["key"] == cost.key]) >= max(_LEAST_NS, 0.2 * time_of(running)):
        return False
    behind_it = in_state(waits[waits["holder_key"] == cost.key], State.MUTEX)
    return 2 * (time_of(waits[waits["key"] == cost.key]) + time_of(behind_it)) >= cost.time_ns


def _is_client(evidence: Evidence, cost: Cost, has_plain_server: bool) -> bool:
    in_clients_ns = sum(
        time_ns
        for key, (_, time_ns) in cost.libraries.items()
        if clients.is_client_library(evidence, key)
    )
    if 2 * in_clients_ns <= cost.time_ns:
        return False
    calls = evidence.slowest(cost.key)[:1]
    if has_plain_server and not len(evidence.context.requests):
        return True
    return any(clients.waits_for_a_request(evidence, c.track, c.start_ns, c.end_ns) for c in calls)


def _is_left_running(evidence: Evidence, cost: Cost) -> bool:
    """Whether it is a daemon thread's loop, such as a heartbeat, that nothing waited for."""
    ending = evidence.source.checked_metadata.ending
    if not ending or not evidence.is_recording or evidence.numbers["count"][cost.key]:
        return False
    if not evidence.numbers["unfinished"][cost.key]:  # Only samples have it.
        return False
    is_stopped_service = ending.returncode == -signal.SIGTERM and len(evidence.context.requests)
    is_in_order = (ending.is_clean and ending.returncode is not None) or is_stopped_service
    return bool(is_in_order) and cost.self_ns > cost.library_ns


def _only_stands_by(evidence: Evidence, cost: Cost, left_out: list[Cost]) -> bool:
    """Whether it sleeps through a capture of a service, as a heartbeat or a parked thread does."""
    if not evidence.earlier_calls or any(cost is other for other in left_out):
        return False
    zones = [zone for zone in evidence.long_zones.still_running if zone.site == cost.key]
    if evidence.numbers["count"][cost.key] or not any(zone.began_earlier for zone in zones):
        return False
    spots = only(evidence.busy_spots, evidence.busy_spots["key"] == cost.key)
    asleep_ns = time_of(in_state(spots, State.SLEEP, State.NOTIFICATION))
    waits = evidence.functions.having(roles.IDLE, roles.WAIT)
    return bool(evidence.self_ns[waits].any()) and asleep_ns > _SHARE_OF_PAUSES * time_of(spots)


def _in_one_wait(evidence: Evidence, all_costs: list[Cost]) -> list[Cost]:
    """Those whose time is that of threads which waited throughout a capture."""
    waited_ns = Counter[int]()
    for stack in standing_by.waiting_stacks(evidence):
        own = [zone for zone in stack if evidence.functions.is_own(zone.site)] or stack
        waited_ns[own[-1].site] += own[-1].dur_ns
    for wait in standing_by.sampled_waits(evidence):
        waited_ns[int(wait["key"])] += int(wait["weight_ns"])
    return [c for c in all_costs if waited_ns[c.key] > _SHARE_OF_PAUSES * c.time_ns]


def _only_keeps_pace(evidence: Evidence, cost: Cost, others: Sequence[Finding]) -> bool:
    """Whether it is the whole life of its threads, and does little but sleep between many turns.

    The main thread's sleeps may be why the run took long, unless the `others` have a better cause.
    """
    spots, pairs = evidence.busy_spots, evidence.pairs
    spots = only(spots, spots["key"] == cost.key)
    sleeps = in_state(spots[spots["callee"] < 0], State.SLEEP)
    held_up_ns = time_of(in_state(spots, State.GIL, State.CPU))
    if not len(sleeps) or time_of(sleeps) < _SHARE_OF_PAUSES * (time_of(spots) - held_up_ns):
        return False
    threads = totals_by(spots, "track")
    lives_ns = times_by(evidence.samples.spots, "track", len(evidence.tracks))[threads["track"]]
    calls = evidence.numbers["count"][cost.key] + evidence.numbers["unfinished"][cost.key]
    turns = pairs.count_of[pairs.caller == cost.key].max(initial=0)
    if evidence.functions.are_muted[pairs.callee[pairs.caller == cost.key]].any():
        turns = math.inf  # Only what is called very often is muted.
    is_on_main = any(evidence.thread_name(track) == "MainThread" for track in threads["track"])
    return bool(
        calls <= len(threads)
        and turns >= max(_FEWEST_TURNS * len(threads), time_of(sleeps) / _LONGEST_PAUSE_NS)
        and (threads["last_ns"] - threads["first_ns"] >= 0.8 * lives_ns).all()
        and not np.isin(threads["track"], evidence.context.work["track"]).any()
        and (not is_on_main or any(other.kind in ("lock", "gil") for other in others))
    )


def _is_start_up(evidence: Evidence, cost: Cost, import_ns: int) -> bool:
    """Whether it only prepares a service, and is small beside the imports."""
    requests, functions = evidence.context.requests, evidence.functions
    if evidence.is_filtered and functions.name(cost.key) == "<module>":
        # Its self time has the imports in it.
        return 2 * evidence.context.import_ns > cost.time_ns
    calls = evidence.latest(cost.key) if len(requests) and not functions.is_muted(cost.key) else []
    is_over = calls and max(call.end_ns for call in calls) < requests["start_ns"][0]
    return bool(is_over) and 3 * cost.time_ns < import_ns


def _finding(evidence: Evidence, cost: Cost, others: Sequence[Finding]) -> Finding:
    functions, key = evidence.functions, cost.key
    share = f"{cost.time_ns / evidence.busy_ns:.0%} of the busy time"
    earlier = sum(z.began_earlier for z in evidence.long_zones.unfinished if z.site == key)
    calls = _in_calls(evidence, key, earlier) if functions.is_own(key) else ""
    time = duration(cost.time_ns)
    if evidence.lacks_calls(key):
        time, calls = f"about {time}" if evidence.samples else f"at least {time}", ""
    elif earlier:
        time = f"at least {time}"
    spots = hot_lines.spots_of_function(evidence, key, cost.time_ns)
    lines = [f"{functions.label(key)} takes {time}, {share}{calls}."]
    waits = _waits_for_locks(others)
    locks = waits["lock"][waits["key"] == key]
    is_told = is_in_state(spots, State.MUTEX) & np.isin(spots["lock"], locks)
    told_ns = min(cost.time_ns, time_of(spots[is_told]))
    if 20 * told_ns > cost.time_ns:
        lines.append(
            f"About {estimate(told_ns)} is spent waiting for a lock, which has its finding."
        )
    hot = hot_lines.of_spots(evidence, spots := spots[~is_told])
    if cost.library_ns > cost.self_ns:
        largest = sorted(cost.libraries.items(), key=lambda item: -item[1][1])[:2]
        parts = [
            _in_library(evidence, library, calls_made, time_ns)
            for library, (calls_made, time_ns) in largest
            if 5 * time_ns >= cost.time_ns or library == largest[0][0]
        ]
        lines.append(f"Of that, {', and '.join(parts)}.")
        longest_calls = [] if functions.is_muted(key) else evidence.slowest(key)[:1]
        for longest in map(episodes.of_call, longest_calls):
            if activity := activity_line(evidence, longest, [], longest.dur_ns):
                lines.append(
                    f"In its longest {'kept ' if evidence.keeps_slow else ''}call: {activity}"
                )
    elif evidence.is_recording and functions.is_own(key) and not hot.lines:
        amount = duration(cost.self_ns) if 20 * cost.library_ns > cost.time_ns else "That"
        lines.append(
            hot_lines.without_a_hot_line(evidence, spots)
            or f"{amount} is in its own lines, or in {evidence.unseen_calls}."
        )
    lines += hot.sentences
    path = _usual_callers(evidence, key)
    if path:
        lines.append(f"It is mostly called from {functions.path(path)}.")
    finding = _about(evidence, key, cost.time_ns - told_ns, lines)
    hot.place(evidence, finding)
    if hot.lines and (cost.self_ns >= cost.library_ns or key in evidence.partly_sampled):
        finding.command = evidence.commands.source_of(functions.names[hot.lines[0]["key"]])
    return finding


def _in_calls(evidence: Evidence, key: int, earlier: int) -> str:
    count = evidence.call_count(key)
    parts = int(evidence.numbers["count"][key] + evidence.numbers["unfinished"][key]) - count
    if count:
        more = f" and {'part' if parts == 1 else 'parts'} of {parts:,} more" if parts else ""
        return f", in {counted(count, 'call')}{more}"
    if not parts:
        return ""
    if parts == earlier:
        return f", in {counted(parts, 'call')} that began earlier"
    return f", in {'part' if parts == 1 else 'parts'} of {counted(parts, 'call')}"


def _in_library(evidence: Evidence, key: int, calls: int, time_ns: int) -> str:
    if evidence.lacks_calls(key):
        return f"about {duration(time_ns)} is in {evidence.functions.label(key)}"
    return f"{duration(time_ns)} is {counted(calls, 'call')} of {evidence.functions.name(key)}"


def _usual_callers(evidence: Evidence, key: int) -> list[int]:
    """The chain of callers, outermost first, in which each has most of the next one's time."""
    pairs, chain = evidence.pairs, [key]
    while len(chain) < _MOST_LOOKED_AT:
        rows = np.flatnonzero((pairs.callee == chain[-1]) & ~np.isin(pairs.caller, chain))
        if not len(rows) or 2 * pairs.total_ns[rows].max() <= pairs.total_ns[rows].sum():
            break
        if (caller := int(pairs.caller[rows[pairs.total_ns[rows].argmax()]])) < 0:
            break
        chain.append(caller)
    functions = evidence.functions
    return [
        k for k in chain[:0:-1] if functions.is_named_own(k) and functions.name(k) != "<module>"
    ]


def _spread_out(evidence: Evidence, all_costs: list[Cost], least_ns: int) -> list[Finding]:
    """Where no one function stands out, the three that take the most."""
    functions, largest = evidence.functions, all_costs[:3]
    if sum(cost.time_ns for cost in all_costs) < least_ns:
        return []
    parts = [f"{functions.label(cost.key)}, {duration(cost.time_ns)}" for cost in largest]
    lines = [f"No one function stands out. The most time is in {'; '.join(parts)}."]
    spots = hot_lines.spots_of_function(evidence, largest[0].key, largest[0].time_ns)
    hot = hot_lines.of_spots(evidence, spots)
    lines += hot.sentences[:1]
    if path := _usual_callers(evidence, largest[0].key):
        lines.append(f"The first is mostly called from {functions.path(path)}.")
    finding = _about(evidence, largest[0].key, largest[0].time_ns, lines)
    finding.command = evidence.commands.stats(mine=True)
    hot.place(evidence, finding)
    return [finding]


def _about(evidence: Evidence, key: int, time_ns: int, lines: list[str]) -> Finding:
    functions = evidence.functions
    finding = Finding(
        kind="hot_code",
        at_stake_ns=time_ns,
        lines=lines,
        command=evidence.commands.stats(mine=True, callees=functions.names[key]),
        accounts_for=frozenset([key]),
        **functions.place(key),
    )
    for call in evidence.slowest(key)[:1]:
        finding.track, finding.start_ns, finding.dur_ns = call.track, call.start_ns, call.dur_ns
    return finding
