"""When a program was stopped, and what its threads were running just then."""

import dataclasses
import signal
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tracereel._analysis.explain.context import NONE
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS
from tracereel._analysis.explain.long_zones import LongZone
from tracereel._analysis.own_code import roles
from tracereel._model.metadata import Ending
from tracereel._model.wrapper import unwrapped
from tracereel._util.wording import duration, location, shortened

#: Outermost first.
Stack = list[LongZone]
# A program may have begun to unwind this long before the time that is known of its signal.
_REACTION_NS = 100 * MS
_ASKING_SIGNALS = (-signal.SIGINT, -signal.SIGTERM)
# A request that a signal unwinds has no status, or that of any other exception.
_UNWOUND_STATUSES = (NONE, 500)
_GUNICORN_TIMEOUT = "gunicorn: Worker.handle_abort"


@dataclass
class Moment:
    #: Such as "when the program was killed by SIGKILL".
    words: str
    #: Whatever was stuck was still running at this time.
    time_ns: int
    stacks: list[Stack]
    #: Whether it was not asked to end. Then even a call that had only just begun is worth naming.
    is_crash: bool = False
    #: Whether it concerns the whole program, and not only these stacks.
    is_of_all: bool = True
    #: How long after `time_ns` the signal may have come.
    leeway_ns: int = 0

    def follows_answer(self, evidence: Evidence, request: int | None) -> bool:
        """Whether that request had ended by itself, however shortly before."""
        requests = evidence.context.requests
        if request is None or requests["status"][request] in _UNWOUND_STATUSES:
            return False
        has_ended = requests.end_ns[request] <= self.time_ns + self.leeway_ns
        return bool(has_ended and requests["finished"][request])


def last_moments(evidence: Evidence) -> Iterator[Moment]:
    _, end_ns = unwrapped(evidence.source).time_range() or (0, 0)
    if evidence.end_ns < end_ns - _REACTION_NS:
        return  # The chosen part ends earlier.
    yield from _of_the_program(evidence)
    if _GUNICORN_TIMEOUT in evidence.functions.names:
        for call in evidence.latest(evidence.functions.names.index(_GUNICORN_TIMEOUT))[:1]:
            stacks = [s for s in _running_at(evidence, call.start_ns) if s[0].track == call.track]
            words = "when gunicorn's timeout ended its worker"
            yield Moment(words, call.start_ns, stacks, is_of_all=False)


def _of_the_program(evidence: Evidence) -> Iterator[Moment]:
    metadata, unfinished = evidence.source.checked_metadata, _unfinished(evidence)
    ending, last_ns = metadata.ending, evidence.end_ns - 1
    if ending is None:
        if metadata.is_unfinished_recording:
            yield Moment("where the recording ends", last_ns, unfinished)
        # Tools that write JSON as they go, such as CMake, leave it cut off when they are killed.
        elif evidence.source.format == "chrome" and evidence.source.damage:
            yield Moment("where the trace is cut off", last_ns, unfinished, is_crash=True)
    elif not ending.is_clean:
        is_crash = ending.returncode not in _ASKING_SIGNALS
        yield Moment(_in_words(ending), last_ns, unfinished, is_crash)
    elif ending.how.endswith("ran on"):
        yield Moment("when the recording was taken", last_ns, unfinished)
    elif (asked_ns := metadata.asked_to_end_ns or _interrupt_ns(evidence, ending)) is not None:
        yield _interrupted(evidence, asked_ns)
    else:
        # A main thread that never returned is that of a child which was killed, or was left behind.
        stacks = [s for s in unfinished if evidence.thread_name(s[0].track) == "MainThread"]
        quiet = [stack for stack in stacks if 2 * stack[-1].self_ns > stack[-1].dur_ns]
        serving = [s for s in unfinished if s not in quiet and _is_unanswered(evidence, s)]
        words = "when the recording of its process ended"
        yield Moment(words, last_ns, [*quiet, *serving], is_of_all=False)


def _interrupted(evidence: Evidence, asked_ns: int) -> Moment:
    time_ns = asked_ns - _REACTION_NS
    moment = Moment("when the program was interrupted", time_ns, [], leeway_ns=_REACTION_NS)
    for stack in _running_at(evidence, time_ns):
        request = evidence.context.request_during(stack[0].track, time_ns - 1, time_ns)
        if not moment.follows_answer(evidence, request):
            moment.stacks.append(stack)
    return moment


def _is_unanswered(evidence: Evidence, stack: Stack) -> bool:
    """Whether its thread was serving a request that never ended."""
    last, context = stack[-1], evidence.context
    request = context.request_during(last.track, last.start_ns, last.end_ns)
    return request is not None and not context.requests["finished"][request]


def _in_words(ending: Ending) -> str:
    if ending.how.startswith("killed by"):
        return f"when the program was {ending.how}"
    return f"when the program ended ({shortened(ending.how)})"


def _interrupt_ns(evidence: Evidence, ending: Ending) -> int | None:
    """For a SIGINT that went to the program alone: when its script had been unwound."""
    if ending.returncode != -signal.SIGINT:
        return None
    roots = (zone for zone in evidence.long_zones.zones if not zone.depth and zone.finished)
    on_main = [zone for zone in roots if evidence.thread_name(zone.track) == "MainThread"]
    return min(on_main, key=lambda zone: zone.start_ns).end_ns if on_main else None


def _unfinished(evidence: Evidence) -> list[Stack]:
    return _by_track(evidence, evidence.long_zones.still_running)


def _running_at(evidence: Evidence, time_ns: int) -> list[Stack]:
    """The long zones that hold this time, cut off there."""
    cut = []
    for zone in evidence.long_zones.zones:
        if zone.start_ns < time_ns < zone.end_ns and not zone.is_estimated:
            dur_ns = time_ns - zone.start_ns
            cut.append(dataclasses.replace(zone, dur_ns=dur_ns, self_ns=min(zone.self_ns, dur_ns)))
    return _by_track(evidence, cut)


def _by_track(evidence: Evidence, zones: list[LongZone]) -> list[Stack]:
    stacks: dict[int, Stack] = defaultdict(list)
    for zone in reversed(zones):
        if evidence.functions.category(zone.site) != "task":
            stacks[zone.track].append(zone)
    return list(stacks.values())


def own_work(evidence: Evidence, stack: Stack) -> Stack:
    """The stack from its first own function inside the innermost server or event loop."""
    functions = evidence.functions
    is_idle = [evidence.serves[z.site] or functions.category(z.site) == roles.IDLE for z in stack]
    stack = stack[max((n + 1 for n, idle in enumerate(is_idle) if idle), default=0) :]
    if not evidence.roles.has_own_code:
        return stack
    return next((stack[n:] for n, zone in enumerate(stack) if functions.is_own(zone.site)), [])


def is_long(evidence: Evidence, dur_ns: int) -> bool:
    """Whether it is long enough to be called stuck: a second, or a quarter of a short run."""
    return dur_ns >= min(1000 * MS, max(250 * MS, (evidence.end_ns - evidence.start_ns) // 4))


def unanswered(evidence: Evidence, time_ns: int, column: str, value: int) -> Iterator[str]:
    """The statement or HTTP call that a track or a request was waiting for at that time."""
    for activity in evidence.context.activities:
        table = activity.within(time_ns, time_ns + 1)
        is_running = (table["start_ns"] <= time_ns) & (table.end_ns >= time_ns)
        for row in np.flatnonzero(is_running & (table[column] == value)).tolist()[:1]:
            where = location(table.value("file", row), table.value("line", row))
            name = activity.short(table.value("name", row)) + (f", from {where}," if where else "")
            yield f"{name} had been running for {duration(time_ns - table.value('start_ns', row))}."
