"""The threads that settle futures, and the pools in which every worker waits for one."""

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.last_moments import Stack, is_long

_WORKER, _JOB = "concurrent.futures.thread:_worker", "concurrent.futures.thread:_WorkItem.run"
_OTHERS = ("concurrent.futures.process:", "asyncio.")
_WAITS = ("Future.result", "Future.exception", "result_iterator", " wait", "as_completed")


def settling_tracks(evidence: Evidence, time_ns: int) -> set[int]:
    """At that time: an executor's threads, and event loops."""
    return _tracks_in(evidence, time_ns, _WORKER, *_OTHERS)


def exhausted_workers(evidence: Evidence, stacks: list[Stack], time_ns: int) -> set[int]:
    """Those of pools whose workers all wait for futures, while no other pool has work."""
    waiting = {stack[0].track for stack in stacks if waits_for_a_future(evidence, stack)}
    if not waiting:
        return set()
    workers, pids = _tracks_in(evidence, time_ns, _WORKER), evidence.context.pids

    def pool_of(track: int) -> tuple[int, str]:
        return pids[track], evidence.thread_name(track).rpartition("_")[0]

    with_room = set(map(pool_of, workers - waiting))
    at_work = _tracks_in(evidence, time_ns, _JOB, *_OTHERS) - waiting
    going_on = {pids[track] for track in at_work}
    return {t for t in workers & waiting if pool_of(t) not in with_room and pids[t] not in going_on}


def _tracks_in(evidence: Evidence, time_ns: int, *prefixes: str) -> set[int]:
    is_wanted = np.array([(name or "").startswith(prefixes) for name in evidence.roles.functions])
    zones = evidence.stored_long_zones.of_sites(is_wanted)
    return {zone.track for zone in zones if zone.start_ns < time_ns <= zone.end_ns}


def waits_for_a_future(evidence: Evidence, stack: Stack) -> bool:
    name = evidence.functions.names[stack[-1].site]
    is_wait = name.startswith("concurrent: ") and name.endswith(_WAITS)
    return is_wait and is_long(evidence, stack[-1].dur_ns)
