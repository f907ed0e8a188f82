"""A step of an asyncio event loop that kept every other task waiting."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain import episodes
from tracereel._analysis.explain.activities import activity_line
from tracereel._analysis.explain.context import NONE, covered_ns
from tracereel._analysis.explain.difference import Difference
from tracereel._analysis.explain.evidence import Call, Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.long_zones import LongZone
from tracereel._analysis.explain.sampling import hot_lines
from tracereel._analysis.explain.sampling.hot_lines import HotLines
from tracereel._analysis.explain.sampling.spots import State, in_state
from tracereel._analysis.explain.sampling.words import FEWEST_TO_NAME
from tracereel._analysis.own_code.roles import Role
from tracereel._analysis.stretches import Stretch, stretch_of
from tracereel._model import known_functions as known
from tracereel._util.wording import duration

# One step of the first length is a finding, as in asyncio's debug mode. Shorter ones must recur.
_LONG_STEP_NS, _SHORT_STEP_NS = 100 * MS, 15 * MS
_FEWEST_SHORT_STEPS, _LEAST_SUM_NS = 3, 200 * MS
_MOST_FINDINGS = 4


def blocking_steps(evidence: Evidence) -> list[list[Call]]:
    """The steps that are worth a finding, grouped by the own function that held them up."""
    requests = evidence.context.requests
    by_function: dict[int | None, list[Call]] = defaultdict(list)
    for step, chain in _long_steps(evidence):
        if not evidence.have_detail(np.array([step.start_ns]), np.array([step.dur_ns]))[0]:
            continue  # Most of its calls were left out, so they cannot say what held it up.
        is_start_up = len(requests) and step.end_ns < requests["start_ns"][0]
        if is_start_up and not _began_earlier(evidence, step):
            continue
        if _blocking_ns(evidence, step, chain) >= _SHORT_STEP_NS:
            own = [zone.site for zone in chain if evidence.roles.role_of(zone.site) == Role.OWN]
            by_function[own[-1] if own else None].append(step)
    groups = [steps for site, steps in by_function.items() if _is_worth_it(steps, site is not None)]
    return sorted(groups, key=lambda steps: -sum(s.dur_ns for s in steps))[:_MOST_FINDINGS]


def find(evidence: Evidence, groups: list[list[Call]]) -> Iterator[Finding]:
    # A step's depth is among the stored zones, and says nothing about those of the view.
    longest = [
        episodes.of_call(max(steps, key=lambda s: s.dur_ns)._replace(depth=0)) for steps in groups
    ]
    episodes.build_trees(evidence, longest)
    for steps, episode in zip(groups, longest, strict=True):
        yield _finding(evidence, steps, episode)


def _long_steps(evidence: Evidence) -> Iterator[tuple[Call, list[LongZone]]]:
    """Each with the chain of calls that holds half of its time."""
    functions, long_zones = evidence.roles.functions, evidence.stored_long_zones
    has_python_loop = known.LOOP_STEP in functions
    if has_python_loop or not known.RUN_EVENT_LOOP.isdisjoint(functions):
        steps = [zone for zone in long_zones.zones if _is_step(evidence, zone, has_python_loop)]
        for one in _unbroken(evidence, steps):
            yield Call(one.track, one.start_ns, one.dur_ns, one.depth), one.heaviest_chain()
        return
    # A filter has left asyncio out of the recording, but the requests' steps are known.
    work = evidence.context.work
    rows = np.flatnonzero((work["task"] != NONE) & (work["dur_ns"] >= _SHORT_STEP_NS)).tolist()
    outermost = {(z.track, z.end_ns // MS): z for z in long_zones.zones} if rows else {}
    for row in rows:
        step = Call._make([*(work.value(name, row) for name in ("track", "start_ns", "dur_ns")), 0])
        near = (outermost.get((step.track, step.end_ns // MS - back)) for back in range(3))
        inside = [zone for zone in near if zone and zone.start_ns >= step.start_ns]
        yield step, inside[0].heaviest_chain() if inside else []


def _is_step(evidence: Evidence, zone: LongZone, has_python_loop: bool) -> bool:
    functions, parent = evidence.roles.functions, zone.parent
    has_returned = zone.began_earlier and evidence.earlier_calls.returned_by(
        zone.track, zone.end_ns
    )
    if not zone.finished and not has_returned:
        return False  # That is for the finding about a stuck program.
    if functions[zone.site] == known.LOOP_STEP:
        return True
    if not parent or functions[parent.site] not in known.RUN_EVENT_LOOP:
        return False
    is_task = not has_python_loop or evidence.roles.role_of(zone.site) == Role.OWN
    return is_task and zone.depth == parent.depth + 1


def _began_earlier(evidence: Evidence, step: Call) -> bool:
    return evidence.earlier_calls.began_by(step.track, step.start_ns)


def _unbroken(evidence: Evidence, zones: list[LongZone]) -> Iterator[LongZone]:
    """An estimated step may be many short ones. Only a recorded call or a wait shows a long one."""
    while zones:
        waits = _single_waits(evidence, [zone for zone in zones if _may_be_one_wait(zone)])
        broken = [zone for zone in zones if zone.is_estimated and zone not in waits]
        yield from (zone for zone in zones if not zone.is_estimated or zone in waits)
        zones = [child for zone in broken for child in zone.children]


def _may_be_one_wait(zone: LongZone) -> bool:
    if not zone.is_estimated:
        return False
    innermost = zone.heaviest_chain()[-1]
    return innermost.is_estimated and 2 * innermost.self_ns >= zone.dur_ns


def _single_waits(evidence: Evidence, zones: list[LongZone]) -> set[LongZone]:
    """Those that samples show waiting. They are looked up together, for speed."""
    zones = sorted(zones, key=lambda zone: zone.start_ns)
    stretches = [Stretch(zone.track, zone.start_ns, zone.end_ns) for zone in zones]
    rows = in_state(evidence.samples.rows_during(stretches), State.SLEEP, State.IO, State.MUTEX)
    numbers = stretch_of(stretches, rows["track"], rows["first_ns"])
    counts, times = (
        np.bincount(numbers + 1, rows[name], len(zones) + 1)[1:] for name in ("count", "weight_ns")
    )
    return {
        zone
        for zone, count, waited_ns in zip(zones, counts, times, strict=True)
        if count >= FEWEST_TO_NAME and 10 * waited_ns >= 8 * zone.dur_ns
    }


def _blocking_ns(evidence: Evidence, step: Call, chain: list[LongZone]) -> int:
    """Its length, less what has a finding of its own or is the recording's doing."""
    if any(evidence.roles.role_of(zone.site) == Role.IMPORT for zone in chain):
        return 0
    times = step.start_ns, step.end_ns
    disturbed_ns = covered_ns(evidence.context.disturbances(*times, [step.track]), *times)
    return step.dur_ns - disturbed_ns - evidence.muting_cost.during([Stretch(step.track, *times)])


def _is_worth_it(steps: list[Call], has_own_code: bool) -> bool:
    """A library's first step is often slow, and its user can do little about that."""
    lengths = [step.dur_ns for step in steps]
    if max(lengths) >= (_LONG_STEP_NS if has_own_code else 3 * _LONG_STEP_NS):
        return True
    return has_own_code and len(steps) >= _FEWEST_SHORT_STEPS and sum(lengths) >= _LEAST_SUM_NS


def _finding(evidence: Evidence, steps: list[Call], longest: episodes.Episode) -> Finding:
    functions, context = evidence.functions, evidence.context
    difference = Difference(functions, longest, [])
    own = [k for k in difference.keys if functions.is_named_own(k)]
    [(track, start_ns, end_ns, _)] = longest.stretches
    request = context.request_during(track, start_ns, end_ns)
    during = "" if request is None else f" during {context.text_of(request)}"
    who = functions.label(own[0]) if own else "A library"
    total_ns = sum(step.dur_ns for step in steps)
    at_least = "at least " if evidence.earlier_calls.began_by(track, start_ns) else ""
    how_long = f"for {at_least}{duration(longest.dur_ns)}{during}"
    if len(steps) > 1:
        how_long = f"{len(steps):,} times, for {duration(total_ns)} in all and once {how_long}"
    lines = [f"{who} blocked the event loop {how_long}."]
    if evidence.keeps_slow:
        lines[0] += " It may also have done so where no detail was kept."
    activity = activity_line(evidence, longest, [], longest.dur_ns)
    hot = _hot_lines(evidence, steps, longest)
    if difference.keys != own[:1] or not own or not difference.is_mostly_self_time:
        lines += difference.lines(is_brief=activity is not None)
    elif not hot.lines:
        lines.append(f"The time is in its own lines, or in {evidence.unseen_calls}.")
    lines += hot.beside(evidence, activity)
    lines += filter(None, [activity, _held_up(evidence, longest, request)])
    within, thread = (start_ns, end_ns), evidence.thread_option(track)
    finding = Finding(
        kind="blocked_loop",
        at_stake_ns=total_ns,
        lines=lines,
        command=evidence.commands.stats(mine=True, tree=True, thread=thread, within=within),
        track=track,
        start_ns=start_ns,
        dur_ns=longest.dur_ns,
        accounts_for=frozenset(difference.keys),
        **(functions.place(own[0]) if own else {"name": "event loop"}),
    )
    hot.place(evidence, finding)
    return finding


def _hot_lines(evidence: Evidence, steps: list[Call], longest: episodes.Episode) -> HotLines:
    """Those of the longest step, or of all steps if that has too few samples."""
    hot = hot_lines.of_episode(evidence, longest, [], longest.dur_ns)
    if hot.lines or len(steps) == 1:
        return hot
    stretches = [episodes.of_call(step).stretches[0] for step in sorted(steps)]
    hot = hot_lines.of_spots(evidence, evidence.samples.during(stretches))
    return hot._replace(sentences=[f"Of all those times, a{s[1:]}" for s in hot.sentences[:1]])


def _held_up(evidence: Evidence, step: episodes.Episode, culprit: int | None) -> str | None:
    requests = evidence.context.requests
    is_under_way = (requests["start_ns"] < step.start_ns) & (requests.end_ns > step.end_ns)
    rows = set(np.flatnonzero(is_under_way & (requests["track"] == step.track)).tolist()) - {
        culprit
    }
    return f"Other requests that were under way meanwhile: {len(rows):,}." if rows else None
