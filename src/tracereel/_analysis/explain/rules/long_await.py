"""Where a coroutine that serves no request awaited, while its event loop had nothing else to do."""

from collections import defaultdict
from collections.abc import Iterator

from tracereel._analysis.explain import episodes
from tracereel._analysis.explain.difference import Difference
from tracereel._analysis.explain.episodes import AWAITING, Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.long_zones import LongZone
from tracereel._analysis.own_code import roles
from tracereel._analysis.stretches import Stretch
from tracereel._model import known_functions as known
from tracereel._util.wording import counted, duration

_LEAST_NS, _LEAST_SHARE = 300 * MS, 0.25
_MOST_WAITS = 200
# The steps before and after a wait are looked for within this time.
_NEAR_NS = 5 * MS


def find(evidence: Evidence) -> Iterator[Finding]:
    least_ns = max(_LEAST_NS, _LEAST_SHARE * (evidence.end_ns - evidence.start_ns))
    waits = _idle_zones(evidence)
    if sum(wait.dur_ns for wait in waits) < least_ns:
        return
    around = list(map(_with_its_steps, waits))
    episodes.build_trees(evidence, around)
    by_path = defaultdict(list)
    for wait, episode in zip(waits, around, strict=True):
        difference = Difference(evidence.functions, episode, [])
        if difference.last.key == AWAITING and _is_telling(evidence, difference.keys):
            by_path[tuple(difference.keys)].append(wait)
    for path, same in by_path.items():
        is_long = sum(wait.dur_ns for wait in same) >= least_ns
        if is_long and not _serves_requests(evidence, path[0]):
            yield _finding(evidence, list(path), same)


def _idle_zones(evidence: Evidence) -> list[LongZone]:
    """The longest in which a thread was idle, if the trace has an event loop."""
    if known.RUN_EVENT_LOOP.isdisjoint(evidence.roles.functions):
        return []
    found = [
        zone
        for zone in evidence.long_zones.zones
        if zone.finished and evidence.functions.category(zone.site) == roles.IDLE
    ]
    return sorted(found, key=lambda zone: -zone.dur_ns)[:_MOST_WAITS]


def _with_its_steps(wait: LongZone) -> Episode:
    """The calls that both steps have in common are those that were awaiting.

    No sample meets a step as short as these, so only its recorded calls are sure.
    """
    before = Stretch(wait.track, wait.start_ns - _NEAR_NS, wait.start_ns, task=0)
    after = Stretch(wait.track, wait.end_ns, wait.end_ns + _NEAR_NS, task=0)
    dur_ns = after.end_ns - before.start_ns
    return Episode(
        before.start_ns, dur_ns, wait.track, [before, after], wait.depth, has_estimates=False
    )


def _is_telling(evidence: Evidence, path: list[int]) -> bool:
    """A task that itself sleeps, or waits for its next job, is meant to."""
    functions = evidence.functions
    own = [key for key in path if functions.is_own(key)]
    if not own:
        return False
    is_outside = not functions.is_own(path[-1]) and not functions.name(path[-1]).startswith(
        "asyncio"
    )
    waits_for_a_job = functions.name(path[-1]).endswith(("Queue.get", "Event.wait"))
    return is_outside or (len(own) > 1 and not waits_for_a_job)


def _serves_requests(evidence: Evidence, key: int) -> bool:
    """Then the wait lay between two requests, or within one, which is compared with its route."""
    calls = evidence.sampled(key)
    return any(evidence.context.work_at(call.track, call.start_ns) is not None for call in calls)


def _finding(evidence: Evidence, path: list[int], waits: list[LongZone]) -> Finding:
    functions, longest = evidence.functions, waits[0]
    key = next(key for key in reversed(path) if functions.is_own(key))
    total_ns = sum(wait.dur_ns for wait in waits)
    share = f"{total_ns / (evidence.end_ns - evidence.start_ns):.0%} of the run"
    within = longest.start_ns - _NEAR_NS, longest.end_ns + _NEAR_NS
    which = " in the kept detail alone," if evidence.keeps_slow else ""
    thread = evidence.thread_option(longest.track)
    return Finding(
        kind="long_await",
        at_stake_ns=total_ns,
        lines=[
            f"{functions.label(key)} awaited for {duration(total_ns)}, {share},"
            " while the event loop was idle.",
            f"That is {counted(len(waits), 'wait')}{which} of up to {duration(longest.dur_ns)},"
            f" in {functions.path(path, 6)}.",
        ],
        command=evidence.commands.stats(mine=True, tree=True, thread=thread, within=within),
        track=longest.track,
        start_ns=longest.start_ns,
        dur_ns=longest.dur_ns,
        **functions.place(key),
    )
