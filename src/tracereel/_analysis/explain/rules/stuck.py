"""What the threads of a killed or hung program were stuck in."""

from collections import defaultdict
from collections.abc import Iterator

from tracereel._analysis.explain import pools
from tracereel._analysis.explain.earlier_stacks import EarlierStacks
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding, ranked
from tracereel._analysis.explain.last_moments import (
    Moment,
    Stack,
    is_long,
    own_work,
    unanswered,
)
from tracereel._analysis.explain.long_zones import LongZone
from tracereel._analysis.explain.rules import deadlock, stuck_async
from tracereel._analysis.explain.rules.deadlock import Blockage
from tracereel._analysis.explain.sampling.last_doings import last_doing
from tracereel._analysis.explain.sampling.words import as_opening, thread_in_words, with_others
from tracereel._analysis.own_code import roles
from tracereel._util.wording import duration

_MOST_FINDINGS = 3
# A thread in one of these waits for other threads to end, and those tell more.
_JOINS = ("join", "result", "shutdown", "_shutdown", "__exit__", "as_completed", "result_iterator")
_EXHAUSTED = (
    "Every worker of that pool waits for a future. If those are queued in the same pool, that is"
    " a deadlock."
)

#: Threads that have the same stack.
_Group = list[Stack]


def find(evidence: Evidence, moments: list[Moment], blockages: list[Blockage]) -> Iterator[Finding]:
    on_locks = list(deadlock.find(evidence, blockages))
    blocked = {track for blockage in blockages for track in blockage.tracks}
    yield from on_locks
    for moment in moments:
        stacks = [work for stack in moment.stacks if (work := own_work(evidence, stack))]
        found = list(stuck_async.find(evidence, moment, stacks)) if moment.is_of_all else []
        is_blocked = any(blockage.moment is moment for blockage in blockages)
        if is_blocked:
            stacks = [stack for stack in stacks if stack[0].track not in blocked]
        exhausted = pools.exhausted_workers(evidence, stacks, moment.time_ns)
        groups = _groups(evidence, moment, stacks, exhausted, bool(found) or is_blocked)
        in_pools = [group for group in groups if group[0][0].track in exhausted]
        odd = in_pools or [group for group in groups if not _is_ordinary(evidence, group)]
        shown = (odd if odd or found else groups)[: max(0, _MOST_FINDINGS - len(found))]
        if is_blocked:  # That is the cause, and the others are at most worth a mention.
            groups, shown = odd, []
        found = ranked([*found, *(_finding(evidence, moment, g, bool(in_pools)) for g in shown)])
        for group in [g for g in groups if all(g is not other for other in shown)][:_MOST_FINDINGS]:
            _mention(evidence, group, (on_locks if is_blocked else found)[0])
        yield from found


def _groups(
    evidence: Evidence, moment: Moment, stacks: list[Stack], exhausted: set[int], is_explained: bool
) -> list[_Group]:
    """The stacks that may be stuck, with the one that has been still for longest first."""
    chosen = [stack for stack in stacks if is_long(evidence, stack[0].dur_ns)]
    earlier = EarlierStacks(evidence, moment)
    chosen = [s for s in chosen if _may_be_stuck(evidence, earlier, s, s[0].track in exhausted)]
    if moment.is_crash and not chosen and not is_explained:
        chosen = [stack for stack in stacks if not is_long(evidence, stack[0].dur_ns)]
    telling = [
        s for s in chosen if s[0].track in exhausted or not _waits_for_the_others(evidence, s)
    ]
    if not telling and not is_explained:  # All wait for others, and the main thread for those.
        telling = [s for s in chosen if evidence.thread_name(s[0].track) != "MainThread"] or chosen
    by_path = defaultdict(list)
    for stack in telling:
        by_path[tuple(zone.site for zone in stack)].append(stack)
    return sorted(by_path.values(), key=lambda group: -group[0][-1].dur_ns)


def _may_be_stuck(
    evidence: Evidence, earlier: EarlierStacks, stack: Stack, is_exhausted: bool
) -> bool:
    if _held(evidence, stack).began_earlier:
        return is_exhausted or earlier.is_stuck(stack)
    is_service = len(evidence.context.requests) or stack[0].began_earlier
    return not (is_service and _is_in_the_background(evidence, stack))


def _is_in_the_background(evidence: Evidence, stack: Stack) -> bool:
    """Whether it is a service's worker or timer, which is meant to wait until the end."""
    held = _held(evidence, stack)
    if evidence.context.request_during(held.track, held.start_ns, held.end_ns) is not None:
        return False
    waits_for_a_job = evidence.functions.names[stack[-1].site].endswith(("Queue.get", "Event.wait"))
    return waits_for_a_job or held is stack[0]


def _waits_for_the_others(evidence: Evidence, stack: Stack) -> bool:
    """For other threads to end, or for a request that this trace serves."""
    functions, last, requests = evidence.functions, stack[-1], evidence.context.requests
    if functions.category(last.site) == roles.WAIT:
        return functions.names[last.site].endswith(_JOINS)
    is_pending = (requests["start_ns"] > last.start_ns) & (requests.end_ns >= last.end_ns - MS)
    is_pending &= requests["track"] != last.track
    return not functions.is_own(last.site) and bool(is_pending.any())


def _is_ordinary(evidence: Evidence, group: _Group) -> bool:
    """Workers that wait for a job are many, and a script's last line often only waits."""
    own = [zone for zone in group[0] if evidence.functions.is_own(zone.site)]
    return len(group) > 2 or [evidence.functions.name(zone.site) for zone in own] == ["<module>"]


def _held(evidence: Evidence, stack: Stack) -> LongZone:
    """The innermost own function that had been running for long."""
    functions = evidence.functions
    own = [zone for zone in stack if functions.is_own(zone.site)] or stack
    named = [zone for zone in own if not functions.is_nameless(zone.site)] or own
    return ([zone for zone in named if is_long(evidence, zone.dur_ns)] or named)[-1]


def _who(evidence: Evidence, group: _Group) -> str:
    tracks = [stack[0].track for stack in group]
    return with_others(evidence, as_opening(thread_in_words(evidence, tracks[0])), tracks)


def _length(zone: LongZone) -> str:
    return f"{'at least ' if zone.began_earlier else ''}{duration(zone.dur_ns)}"


def _mention(evidence: Evidence, group: _Group, finding: Finding) -> None:
    keys = [zone.site for zone in group[0]]
    verb = "was" if len(group) == 1 else "were"
    finding.lines.append(f"{_who(evidence, group)} {verb} in {evidence.functions.path(keys)}.")
    finding.accounts_for |= frozenset(keys[-1:])


def _finding(evidence: Evidence, moment: Moment, group: _Group, is_exhausted: bool) -> Finding:
    functions, stack = evidence.functions, group[0]
    held, last = _held(evidence, stack), stack[-1]
    request = evidence.context.request_text(held.track, held.start_ns, held.end_ns)
    serving = f", serving {request}," if request else ""
    where = f"in {functions.label(held.site)} for {_length(held)}{serving}"
    path = functions.path([zone.site for zone in stack], 6)
    is_still = is_long(evidence, last.dur_ns) and 2 * last.self_ns >= last.dur_ns
    doing = last_doing(evidence, held.track, held.start_ns, min(held.end_ns, moment.time_ns))
    if not is_still:
        how = [f"It was still making calls, inside {path}."]
    elif last.began_earlier and not functions.is_own(last.site):
        how = [f"All of that time was in {path}."]
    elif not functions.is_own(last.site) or not evidence.is_recording:
        how = [f"The last {duration(last.dur_ns)} were in {path}."]
    elif not doing:
        how = [f"It was looping, or waiting in a built-in such as a lock, in {path}."]
    else:
        how = [f"Its stack was {path}."] if " > " in path else []
    how += [f"At the end it {doing.words}."] if doing else []
    how += [_EXHAUSTED] if is_exhausted and not (doing and doing.spot["is_timed"]) else []
    command = evidence.commands.info()
    has_returned = evidence.earlier_calls.returned_by(held.track, held.end_ns)
    if held.finished or has_returned:  # It was unwound, so `info` does not list it.
        thread, within = evidence.thread_option(held.track), (held.start_ns, held.end_ns)
        command = evidence.commands.stats(mine=True, tree=True, thread=thread, within=within)
    finding = Finding(
        kind="stuck",
        at_stake_ns=held.dur_ns,
        lines=[
            f"{_who(evidence, group)} had been {where} {moment.words}.",
            *how,
            *unanswered(evidence, held.end_ns - 1, "track", held.track),
        ],
        command=command,
        track=held.track,
        start_ns=held.start_ns,
        dur_ns=held.dur_ns,
        # Where it was still busy, the finding about hot code says with what.
        accounts_for=frozenset(z.site for z in stack if is_still and z.depth >= held.depth),
        **functions.place(held.site),
    )
    if doing and doing.spot["key"] == held.site and doing.spot["line"] > 0:
        finding.line = int(doing.spot["line"])
    return finding
