"""Whether a thread is stuck in a call that began before its capture.

Every thread of a healthy service is in such calls throughout, so their length alone says nothing.
"""

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.last_moments import Moment, is_long
from tracereel._analysis.explain.long_zones import LongZone
from tracereel._analysis.explain.sampling.last_doings import last_doing
from tracereel._analysis.explain.sampling.spots import State
from tracereel._analysis.own_code import roles
from tracereel._analysis.own_code.roles import Role
from tracereel._model import known_functions as known

_SERVING = (Role.SERVE, Role.SERVE_AND_WAIT)
_WAITS_FOR_A_JOB = ("Queue.get", "Event.wait", "Condition.wait", "Condition.wait_for", ".accept")


def may_be_stuck(evidence: Evidence, moment: Moment, held: LongZone, last: LongZone) -> bool:
    """`held` is the thread's own call that began earlier, and `last` its innermost one.

    It must stand still: anywhere within a request or a job, and else in I/O.
    """
    end_ns = min(last.end_ns, moment.time_ns)  # Each process leaves a capture at its own time.
    stored = _stored_stack(evidence, held.track, end_ns)
    if not stored or not _stands_still(evidence, stored[-1]):
        return False
    is_a_job = _is_a_job(evidence, stored)
    if evidence.functions.category(last.site) == roles.WAIT:
        return is_a_job and not evidence.functions.names[last.site].endswith(_WAITS_FOR_A_JOB)
    doing = last_doing(evidence, held.track, held.start_ns, end_ns)
    if not doing:
        return is_a_job
    if not doing.is_one_wait:
        return False  # It is at work, and the finding about hot code says where.
    is_listening = evidence.roles.functions[stored[-1].site] in known.WAIT_FOR_WORK
    return is_a_job or (doing.state == State.IO and not is_listening)


def _stored_stack(evidence: Evidence, track: int, time_ns: int) -> list[LongZone]:
    """With the libraries' calls, outermost first."""
    zones = evidence.stored_long_zones.by_track.get(track, [])
    return [zone for zone in reversed(zones) if zone.start_ns <= time_ns <= zone.end_ns]


def _stands_still(evidence: Evidence, innermost: LongZone) -> bool:
    """A loop that polls is in its own code nearly all the time, but makes a call now and then."""
    return is_long(evidence, innermost.dur_ns) and innermost.self_ns == innermost.dur_ns


def _is_a_job(evidence: Evidence, stored: list[LongZone]) -> bool:
    """Whether a server, a pool or an event loop has called own code, and waits for it to return."""
    found = [evidence.roles.role_of(zone.site) for zone in stored]
    servers = [depth for depth, role in enumerate(found) if role in _SERVING]
    return bool(servers) and Role.OWN in found[servers[-1] :]
