"""What a killed or hung program was stuck in."""

import signal
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain import episodes
from tracereel._analysis.explain.difference import Difference
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding, ranked
from tracereel._analysis.explain.long_zones import LongZone
from tracereel._analysis.own_code import roles
from tracereel._util.wording import counted, duration, location, short_statement, shortened

_LONG_NS = 500 * MS
_MOST_FINDINGS = 3
# An interrupt unwinds a stack within this time, unless some cleaning up takes longer.
_UNWINDING_NS = 50 * MS
# A thread in one of these waits for other threads to end, and those tell more.
_JOINS = ("join", "result", "shutdown", "_shutdown", "__exit__", "as_completed", "result_iterator")
_AWAITED = (
    "Lock.acquire Semaphore.acquire _ContextManagerMixin.__aenter__ Event.wait Condition.wait wait"
    " Queue.get Queue.put Queue.join StreamReader.read StreamReader.readline"
    " StreamReader.readexactly StreamWriter.drain"
)

_Stack = list[LongZone]


def find(evidence: Evidence) -> Iterator[Finding]:
    if not (ending := _ending(evidence)):
        return
    stacks = [work for stack in _last_stacks(evidence) if (work := _own_work(evidence, stack))]
    waits = [*_waiting_requests(evidence, stacks, ending)]
    if not waits and not len(evidence.context.requests):
        waits = [*_waiting_tasks(evidence, ending)]
    long = [stack for stack in stacks if _is_long(evidence, stack[0].dur_ns)]
    if not long and not waits and _has_crashed(evidence):
        long = stacks
    telling = [stack for stack in long if not _only_waits_for_others(evidence, stack)]
    by_path = defaultdict(list)
    for stack in telling if telling or waits else long:
        by_path[tuple(zone.site for zone in stack)].append(stack)
    groups = sorted(by_path.values(), key=lambda same: -same[0][-1].dur_ns)
    odd = [same for same in groups if not _is_ordinary(evidence, same)]
    shown = (odd if odd or waits else groups)[: max(0, _MOST_FINDINGS - len(waits))]
    found = ranked([*waits, *(_of_threads(evidence, same, ending) for same in shown)])
    others = [same for same in groups if all(same is not other for other in shown)]
    for same in others[:_MOST_FINDINGS]:
        keys = [zone.site for zone in same[0]]
        verb = "was" if len(same) == 1 else "were"
        found[0].lines.append(f"{_who(evidence, same)} {verb} in {evidence.functions.path(keys)}.")
        found[0].accounts_for |= frozenset(keys[-1:])
    yield from found


def _is_ordinary(evidence: Evidence, stacks: list[_Stack]) -> bool:
    """Workers that wait for a job are many, and a script's last line often only waits."""
    own = [zone for zone in stacks[0] if evidence.functions.is_own(zone.site)]
    return len(stacks) > 2 or [evidence.functions.name(zone.site) for zone in own] == ["<module>"]


def _who(evidence: Evidence, stacks: list[_Stack]) -> str:
    track = stacks[0][0].track
    name = shortened(evidence.thread_name(track))
    if "thread" not in name.lower() and evidence.tracks[track]["kind"] == "thread":
        name = f"The thread {name}"
    return name if len(stacks) == 1 else f"{name} and {counted(len(stacks) - 1, 'other')}"


def _ending(evidence: Evidence) -> str | None:
    """Words such as "when it was killed by SIGKILL". None if the program ended by itself."""
    metadata = evidence.source.checked_metadata
    if (ending := metadata.ending) is None:
        if metadata.is_unfinished_recording:
            return "where the recording ends"
        return "where the trace is cut off" if _is_cut_off(evidence) else None
    if ending.how.startswith("killed by"):
        return f"when the program was {ending.how}"
    if not ending.is_clean:
        return f"when the program ended ({shortened(ending.how)})"
    return "when the recording was taken" if ending.how.endswith("ran on") else None


def _is_cut_off(evidence: Evidence) -> bool:
    """Tools that write JSON as they go, such as CMake, leave it so when they are killed."""
    return evidence.source.format == "chrome" and bool(evidence.source.damage)


def _returncode(evidence: Evidence) -> int | None:
    ending = evidence.source.checked_metadata.ending
    return ending.returncode if ending else None


def _has_crashed(evidence: Evidence) -> bool:
    """Then even a call that had only just begun is worth naming."""
    ending = evidence.source.checked_metadata.ending
    was_asked_to_end = _returncode(evidence) in (-signal.SIGINT, -signal.SIGTERM)
    return bool(not ending.is_clean and not was_asked_to_end if ending else _is_cut_off(evidence))


def _is_long(evidence: Evidence, dur_ns: int) -> bool:
    return dur_ns >= min(
        2 * _LONG_NS, max(_LONG_NS // 2, (evidence.end_ns - evidence.start_ns) // 4)
    )


def _last_stacks(evidence: Evidence) -> list[_Stack]:
    """Each track's unfinished zones, and the stack that a KeyboardInterrupt unwound."""
    stacks: dict[int, _Stack] = defaultdict(list)
    for zone in reversed(evidence.long_zones.zones):
        if not zone.finished and evidence.functions.category(zone.site) != "task":
            stacks[zone.track].append(zone)
    found = list(stacks.values())
    if _returncode(evidence) == -signal.SIGINT:
        on_main = (
            z for z in evidence.long_zones.zones if evidence.thread_name(z.track) == "MainThread"
        )
        roots = [zone for zone in on_main if zone.finished and not zone.depth]
        chain = sorted(roots, key=lambda zone: zone.start_ns)[:1]
        while chain and chain[-1].children:
            inner = chain[-1].children[-1]
            if chain[-1].end_ns - inner.end_ns > _UNWINDING_NS:
                break
            chain.append(inner)
        found.append(chain)
    return found


def _own_work(evidence: Evidence, stack: _Stack) -> _Stack:
    """The stack from its first own function inside the innermost server or event loop."""
    functions = evidence.functions
    is_idle = [evidence.serves[z.site] or functions.category(z.site) == roles.IDLE for z in stack]
    stack = stack[max((n + 1 for n, idle in enumerate(is_idle) if idle), default=0) :]
    if not evidence.roles.has_own_code:
        return stack
    return next((stack[n:] for n, zone in enumerate(stack) if functions.is_own(zone.site)), [])


def _only_waits_for_others(evidence: Evidence, stack: _Stack) -> bool:
    """For other threads to end, or for a request that this trace serves."""
    functions, last = evidence.functions, stack[-1]
    if functions.category(last.site) == roles.WAIT:
        return functions.names[last.site].endswith(_JOINS)
    requests = evidence.context.requests
    is_served = ~requests["finished"].astype(bool) & (requests["start_ns"] > last.start_ns)
    return not functions.is_own(last.site) and bool(
        (requests["track"][is_served] != last.track).any()
    )


def _of_threads(evidence: Evidence, stacks: list[_Stack], ending: str) -> Finding:
    functions, stack = evidence.functions, stacks[0]
    own = [zone for zone in stack if functions.is_own(zone.site)] or stack
    named = [zone for zone in own if not functions.is_nameless(zone.site)] or own
    held = ([zone for zone in named if _is_long(evidence, zone.dur_ns)] or named)[-1]
    request = evidence.context.request_text(held.track, held.start_ns, held.end_ns)
    serving = f", serving {request}," if request else ""
    where = f"in {functions.label(held.site)} for {duration(held.dur_ns)}{serving}"
    lines = [f"{_who(evidence, stacks)} had been {where} {ending}."]
    path, last = functions.path([zone.site for zone in stack], 6), stack[-1]
    if not _is_long(evidence, last.dur_ns) or 2 * last.self_ns < last.dur_ns:
        lines.append(f"It was still making calls, last in {path}.")
    elif functions.is_own(last.site) and evidence.is_recording:
        lines.append(f"It was looping, or waiting in a built-in such as a lock, in {path}.")
    else:
        lines.append(f"The last {duration(last.dur_ns)} were in {path}.")
    lines += _unanswered(evidence, held.track, None)
    return Finding(
        kind="stuck",
        at_stake_ns=held.dur_ns,
        lines=lines,
        command=evidence.commands.info(),
        track=held.track,
        start_ns=held.start_ns,
        dur_ns=held.dur_ns,
        accounts_for=frozenset(z.site for z in stack if z.depth >= held.depth),
        **functions.place(held.site),
    )


def _unanswered(evidence: Evidence, track: int | None, request_id: int | None) -> list[str]:
    """The statement or HTTP call that a thread or a request was waiting for."""
    lines = []
    context = evidence.context
    for table, short in ((context.queries, short_statement), (context.http_calls, shortened)):
        is_its = table["track"] == track if request_id is None else table["request"] == request_id
        for row in np.flatnonzero(is_its & (table["finished"] == 0)).tolist()[:1]:
            where = location(table.value("file", row), table.value("line", row))
            name = short(table.value("name", row)) + (f", from {where}," if where else "")
            lines.append(f"{name} had been running for {duration(table.value('dur_ns', row))}.")
    return lines


def _waiting_requests(evidence: Evidence, stacks: list[_Stack], ending: str) -> Iterator[Finding]:
    """For each route, the oldest request that never ended and has no thread's stack."""
    context, functions = evidence.context, evidence.functions
    requests = context.requests
    running = {context.request_during(s[-1].track, s[-1].start_ns, s[-1].end_ns) for s in stacks}
    rows = [r for r in np.flatnonzero(requests["finished"] == 0).tolist() if r not in running]
    rows = [row for row in rows if _is_long(evidence, requests.value("dur_ns", row))]
    routes = requests.groups("name", np.array(rows, np.int64))[:_MOST_FINDINGS]
    oldest = [episodes.of_request(evidence, int(same[0])) for same in routes]
    episodes.build_trees(evidence, oldest)
    for same, episode in zip(routes, oldest, strict=True):
        difference = Difference(functions, episode, [])
        own = [key for key in difference.keys if functions.is_own(key)]
        text = context.text_of(same[0])
        more = f" So had {len(same) - 1:,} more of its route." if len(same) > 1 else ""
        lines = [f"{text} had been under way for {duration(episode.dur_ns)} {ending}.{more}"]
        lines += difference.lines(is_brief=True)
        yield Finding(
            kind="stuck",
            at_stake_ns=episode.dur_ns,
            lines=lines + _unanswered(evidence, None, requests.value("id", same[0])),
            command=evidence.commands.info(),
            track=episode.track,
            start_ns=episode.start_ns,
            dur_ns=episode.dur_ns,
            **(functions.place(own[-1]) if own else {"name": requests.value("name", same[0])}),
        )


def _waiting_tasks(evidence: Evidence, ending: str) -> Iterator[Finding]:
    """Coroutines whose last step ended in one of asyncio's waits, long before the end."""
    functions = evidence.functions
    names = {f"asyncio: {name}" for name in _AWAITED.split()}
    keys = [key for key, name in enumerate(functions.names) if name in names]
    calls = [c for key in keys for c in evidence.latest(key)]
    calls = [call for call in calls if _is_long(evidence, evidence.end_ns - call.end_ns)]
    calls = sorted(calls, key=lambda call: -call.end_ns)[:12]
    paths: dict[tuple[int, ...], int] = {}
    stacks = evidence.stacks_at([(call.track, call.start_ns) for call in calls])
    for number, (call, stack) in enumerate(zip(calls, stacks, strict=True)):
        loops = [n for n, (key, _) in enumerate(stack) if evidence.serves[key]]
        step = stack[loops[-1] + 1 :] if loops else []
        if not step or not functions.is_own(step[0][0]):
            continue
        # The step ended with that call, and its coroutine never ran again.
        last_runs_ns = max(later.end_ns for later in evidence.latest(step[0][0]) or [call])
        is_last = last_runs_ns - call.end_ns < MS and step[0][1].end_ns - call.end_ns < MS // 20
        if is_last:
            paths.setdefault(tuple(key for key, _ in step), number)
    if not paths:
        return
    first = calls[next(iter(paths.values()))]
    waited_ns = evidence.end_ns - first.end_ns
    lines = [f"A task was last seen awaiting in {functions.path(list(path))}." for path in paths]
    own = [key for key in next(iter(paths)) if functions.is_own(key)]
    headline = f"{functions.label(own[-1])} had not run for {duration(waited_ns)} {ending}."
    yield Finding(
        kind="stuck",
        at_stake_ns=waited_ns,
        lines=[headline, *lines[:4]],
        command=evidence.commands.stats(
            mine=True, tree=True, within=(first.start_ns - 10 * MS, evidence.end_ns)
        ),
        track=first.track,
        start_ns=first.end_ns,
        dur_ns=waited_ns,
        **functions.place(own[-1]),
    )
