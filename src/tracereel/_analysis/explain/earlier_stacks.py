"""Whether a thread is stuck in a call that began before its capture.

Every thread of a healthy service is in such calls throughout, so their length alone says nothing.
A thread is stuck if it stands still, and either someone waits for it or it waits for an answer.
"""

from tracereel._analysis.explain import pools
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.last_moments import Moment, Stack, is_long
from tracereel._analysis.explain.long_zones import LongZone
from tracereel._analysis.explain.sampling.last_doings import Doing, last_doing
from tracereel._analysis.explain.sampling.spots import State
from tracereel._analysis.own_code import roles
from tracereel._analysis.own_code.roles import Role
from tracereel._model import known_functions as known

_SERVING = (Role.SERVE, Role.SERVE_AND_WAIT)
_WAITS_FOR_A_JOB = ("Queue.get", "Event.wait", "Condition.wait", "Condition.wait_for", ".accept")
# Only another thread's work ends these.
_WAITS_FOR_PROGRESS = ("queue: Queue.join", "queue: Queue.put")
# Like a built-in, these do not tell a wait for an answer from one for the next message.
_PLAIN_IO = ("socket: ", "ssl: ", "selectors: ", "codecs: ")
_PROCESS_POOL = "concurrent.futures.process:"


class EarlierStacks:
    """Those of one moment."""

    def __init__(self, evidence: Evidence, moment: Moment) -> None:
        self._evidence, self._moment = evidence, moment
        self._is_stalled_by_pid: dict[int, bool] = {}

    def is_stuck(self, stack: Stack) -> bool:
        evidence, last = self._evidence, stack[-1]
        if not self._stands_still(stack):
            return False
        stored = self._stored(stack)
        callers = self._callers_of_own_code(stored)
        if any(name in known.SERVE_A_REQUEST for name, _ in callers):
            return True
        servers = [name for name, role in callers if role in _SERVING]
        is_job = bool(servers)
        if is_job and servers[-1] not in known.RUN_IN_THE_BACKGROUND:
            return True  # It holds up an event loop, or a server's only thread.
        if self._waits_for_an_answer(last, stored[-1], self._doing(stack), is_job):
            return True
        name = evidence.functions.names[last.site]
        needs_progress = name in _WAITS_FOR_PROGRESS or pools.waits_for_a_future(evidence, stack)
        return (needs_progress or (is_job and self._is_awaited(stack))) and self._is_stalled(stack)

    def is_in_one_wait(self, stack: Stack) -> bool:
        """Without samples, a call that stands still may as well be computing."""
        if not self._stands_still(stack):
            return False
        innermost = self._stored(stack)[-1]
        is_known = self._evidence.roles.role_of(innermost.site) in (Role.WAIT, *_SERVING)
        return is_known or self._doing(stack) is not None

    def _stands_still(self, stack: Stack) -> bool:
        """Whether it is in one wait, or else in one call of which no sample tells more."""
        stored = self._stored(stack)
        if not stored or not is_long(self._evidence, stored[-1].dur_ns):
            return False
        # A loop that polls is in its own code nearly all the time, but makes a call now and then.
        if stored[-1].self_ns != stored[-1].dur_ns:
            return False
        if self._is_known_wait(stack[-1]):
            return True
        doing = self._doing(stack)
        return not doing or doing.is_one_wait

    def _waits_for_an_answer(
        self, last: LongZone, innermost: LongZone, doing: Doing | None, is_job: bool
    ) -> bool:
        """And not for work or for a timer, as a consumer does, on its own thread or in a pool."""
        functions = self._evidence.functions
        name = functions.names[last.site]
        if self._is_known_wait(last):
            return is_job and not name.endswith(_WAITS_FOR_A_JOB)
        if not doing:
            return False
        if doing.state != State.IO:
            return is_job and doing.state in (State.MUTEX, State.OTHER)
        is_listening = self._evidence.roles.functions[innermost.site] in known.WAIT_FOR_WORK
        is_built_in = functions.is_own(last.site) or ": " not in name
        return not (is_listening or is_built_in or name.startswith(_PLAIN_IO))

    def _is_awaited(self, job: Stack) -> bool:
        return any(pools.waits_for_a_future(self._evidence, s) for s in self._in_process_of(job))

    def _is_stalled(self, stack: Stack) -> bool:
        """Whether no thread of its process gets anywhere."""
        pid = self._evidence.context.pids[stack[0].track]
        if pid not in self._is_stalled_by_pid:
            self._is_stalled_by_pid[pid] = not any(map(self._may_work, self._in_process_of(stack)))
        return self._is_stalled_by_pid[pid]

    def _may_work(self, stack: Stack) -> bool:
        """A pool of processes has a thread here, which waits while they work."""
        functions = (self._evidence.roles.functions[zone.site] for zone in self._stored(stack))
        has_workers = any(name and name.startswith(_PROCESS_POOL) for name in functions)
        return has_workers or not self.is_in_one_wait(stack)

    def _in_process_of(self, stack: Stack) -> list[Stack]:
        pids = self._evidence.context.pids
        return [s for s in self._moment.stacks if pids[s[0].track] == pids[stack[0].track]]

    def _callers_of_own_code(self, stored: list[LongZone]) -> list[tuple[str | None, Role]]:
        """The functions above the innermost own one, outermost first."""
        known_as, role_of = self._evidence.roles.functions, self._evidence.roles.role_of
        found = [(known_as[zone.site], role_of(zone.site)) for zone in stored]
        own = [depth for depth, (_, role) in enumerate(found) if role == Role.OWN]
        is_only_serving = own and any(role in _SERVING for _, role in found[own[-1] :])
        return found[: own[-1]] if own and not is_only_serving else []

    def _is_known_wait(self, zone: LongZone) -> bool:
        return self._evidence.functions.category(zone.site) == roles.WAIT

    def _stored(self, stack: Stack) -> list[LongZone]:
        """With the libraries' calls, outermost first."""
        zones = self._evidence.stored_long_zones.by_track.get(stack[0].track, [])
        time_ns = self._end_ns(stack)
        return [zone for zone in reversed(zones) if zone.start_ns <= time_ns <= zone.end_ns]

    def _doing(self, stack: Stack) -> Doing | None:
        return last_doing(self._evidence, stack[0].track, stack[0].start_ns, self._end_ns(stack))

    def _end_ns(self, stack: Stack) -> int:
        """Each process leaves a capture at its own time."""
        return min(stack[-1].end_ns, self._moment.time_ns)
