"""What the requests and tasks of a killed or hung program were awaiting. They have no stack."""

from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain import episodes
from tracereel._analysis.explain.difference import Difference
from tracereel._analysis.explain.evidence import Call, Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.last_moments import Moment, Stack, is_long, unanswered
from tracereel._util.wording import duration

_MOST_ROUTES, _MOST_CALLS, _MOST_TASKS = 3, 12, 4
_BLOCKING = "Lock.acquire Semaphore.acquire _ContextManagerMixin.__aenter__ Condition.wait"
_BLOCKING += " Queue.put Queue.join StreamWriter.drain"
# A healthy server's tasks wait in these too.
_WAITING = "Event.wait wait Queue.get StreamReader.read StreamReader.readline"
_WAITING += " StreamReader.readexactly"
_LISTENING = "asyncio.base_events:BaseEventLoop.create_server"


def find(evidence: Evidence, moment: Moment, stacks: list[Stack]) -> Iterator[Finding]:
    """A request that one of the threads' `stacks` is serving is left out."""
    if len(evidence.context.requests):
        return _requests(evidence, moment, stacks)
    return _tasks(evidence, moment)


def _requests(evidence: Evidence, moment: Moment, stacks: list[Stack]) -> Iterator[Finding]:
    """For each route, the oldest request that was under way."""
    context, functions, requests = evidence.context, evidence.functions, evidence.context.requests
    running = {context.request_during(s[-1].track, s[-1].start_ns, s[-1].end_ns) for s in stacks}
    is_open = (requests["finished"] == 0) | (requests.end_ns > moment.time_ns)
    ages = np.minimum(requests.end_ns, moment.time_ns) - requests["start_ns"]
    rows = [row for row in np.flatnonzero(is_open).tolist() if row not in running]
    rows = [row for row in rows if is_long(evidence, ages[row])]
    rows = [row for row in rows if not moment.follows_answer(evidence, row)]
    routes = requests.groups("name", np.array(rows, np.int64))[:_MOST_ROUTES]
    oldest = [episodes.of_request(evidence, int(same[0])) for same in routes]
    episodes.build_trees(evidence, oldest)
    for same, episode in zip(routes, oldest, strict=True):
        difference, age_ns = Difference(functions, episode, []), int(ages[same[0]])
        own = [key for key in difference.keys if functions.is_own(key)]
        headline = f"{context.text_of(same[0])} had been under way for {duration(age_ns)}"
        more = f" So had {len(same) - 1:,} more of its route." if len(same) > 1 else ""
        request_id, text = requests.value("id", same[0]), requests.value("text", same[0])
        yield Finding(
            kind="stuck",
            at_stake_ns=age_ns,
            lines=[
                f"{headline} {moment.words}.{more}",
                *difference.lines(is_brief=True),
                *unanswered(evidence, episode.start_ns + age_ns - 1, "request", request_id),
            ],
            command=evidence.commands.stats(mine=True, tree=True, slowest=text or "*"),
            track=episode.track,
            start_ns=episode.start_ns,
            dur_ns=age_ns,
            **(functions.place(own[-1]) if own else {"name": requests.value("name", same[0])}),
        )


def _tasks(evidence: Evidence, moment: Moment) -> Iterator[Finding]:
    """Coroutines whose last step ended in one of asyncio's waits, long before the end."""
    functions = evidence.functions
    paths = _suspended(evidence, moment)
    if not paths:
        return
    path, call = next(iter(paths.items()))
    key = next(key for key in reversed(path) if functions.is_own(key))
    waited_ns = moment.time_ns - call.end_ns
    lines = [f"A task was last seen awaiting in {functions.path(list(keys))}." for keys in paths]
    headline = f"{functions.label(key)} had not run for {duration(waited_ns)} {moment.words}."
    within = call.start_ns - 10 * MS, moment.time_ns
    yield Finding(
        kind="stuck",
        at_stake_ns=waited_ns,
        lines=[headline, *lines[:_MOST_TASKS]],
        command=evidence.commands.stats(mine=True, tree=True, within=within),
        track=call.track,
        start_ns=call.end_ns,
        dur_ns=waited_ns,
        **functions.place(key),
    )


def _suspended(evidence: Evidence, moment: Moment) -> dict[tuple[int, ...], Call]:
    """The chain of each such step, and the wait that it ended in. The latest comes first."""

    def latest(key: int) -> list[Call]:
        return [call for call in evidence.latest(key) if call.end_ns < moment.time_ns]

    functions = evidence.functions
    waits = _BLOCKING if _LISTENING in evidence.roles.functions else f"{_BLOCKING} {_WAITING}"
    names = {f"asyncio: {name}" for name in waits.split()}
    calls = [c for key, name in enumerate(functions.names) if name in names for c in latest(key)]
    calls = [call for call in calls if is_long(evidence, moment.time_ns - call.end_ns)]
    calls = sorted(calls, key=lambda call: -call.end_ns)[:_MOST_CALLS]
    paths: dict[tuple[int, ...], Call] = {}
    stacks = evidence.stacks_at([(call.track, call.start_ns) for call in calls])
    for call, stack in zip(calls, stacks, strict=True):
        loops = [n for n, (key, _) in enumerate(stack) if evidence.serves[key]]
        step = stack[loops[-1] + 1 :] if loops else []
        if step and functions.is_own(step[0][0]):
            coroutine, its_call = step[0]
            last_ran_ns = max(other.end_ns for other in (its_call, *latest(coroutine)))
            if last_ran_ns - call.end_ns < MS and its_call.end_ns - call.end_ns < MS // 20:
                paths.setdefault(tuple(key for key, _ in step), call)
    return paths
