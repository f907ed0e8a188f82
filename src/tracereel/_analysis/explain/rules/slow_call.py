"""A call, request or frame that took far longer than its usual ones."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain import clients, subjects
from tracereel._analysis.explain.arguments import arguments_line
from tracereel._analysis.explain.comparing import Comparison, usual_ones
from tracereel._analysis.explain.context import covered_ns
from tracereel._analysis.explain.episodes import Episode, build_trees
from tracereel._analysis.explain.evidence import Call, Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.native_outliers import stands_out
from tracereel._analysis.explain.sampling.hot_lines import spots_of_episode
from tracereel._analysis.explain.sampling.spots import State, in_state, time_of
from tracereel._analysis.explain.subjects import Subject
from tracereel._analysis.left_out.routes import Lengths, lengths_of_calls
from tracereel._analysis.own_code import roles
from tracereel._analysis.stretches import stretch_of
from tracereel._util.wording import duration

_FEWEST = 5
_TIMES_USUAL = {"call": 5, "request": 5, "frame": 1.5}
# A Python thread loses tens of milliseconds to the GIL or the scheduler now and then. That cannot
# make anything run more often, so a count needs less time behind it.
_LEAST_IF_LONGER_NS, _LEAST_IF_MORE_OFTEN_NS = 45 * MS, 15 * MS
# Libraries fill their caches in the first call.
_LEAST_IF_FIRST_NS = 400 * MS
_MOST_SUBJECTS, _MOST_FUNCTIONS = 6, 200


class _Outliers(NamedTuple):
    subject: Subject
    #: The most telling one comes first.
    slow: list[Episode]


def find(
    evidence: Evidence, blocked: Sequence[Call], contended: Sequence[Finding]
) -> Iterator[Finding]:
    """What was slow through a `blocked` event loop, the GIL or a lock is left to that finding."""
    chosen: list[_Outliers] = []
    for subject in _subjects(evidence):
        # A native program's other slow calls often have other causes, which are worth naming.
        shown = [_Outliers(s, slow if evidence.is_python else slow[:1]) for s, slow in chosen]
        slow = [e for e in subject.slowest if _is_slow(evidence, subject, e, blocked)]
        slow = [e for e in slow if subject.noun != "call" or not _is_inside(e, shown)]
        slow = [e for e in slow if not _is_usual_for_its_route(evidence, subject, e)]
        slow = [e for e in slow if evidence.is_python or stands_out(evidence, subject, e)]
        if slow and len(chosen) < _MOST_SUBJECTS:
            # The first call often only warms up. Another tool's trace may be all about that.
            if evidence.is_python or slow[0].dur_ns < 5 * slow[:2][-1].dur_ns:
                slow.sort(key=lambda episode: episode.start_ns == subject.first_start_ns)
            chosen.append(_Outliers(subject, slow))
    build_trees(evidence, [e for s, slow in chosen for e in (slow[0], *usual_ones(s, slow[0]))])
    compared = [(Comparison(evidence, subject, slow[0]), slow) for subject, slow in chosen]
    for comparison, slow in compared:
        others = [other for other, _ in compared if other is not comparison]
        if not _is_telling(evidence, comparison) or _waited_for_another(comparison, others):
            continue
        if not any(_is_explained_by(evidence, comparison, other) for other in contended):
            yield _finding(evidence, comparison, slow)


def _subjects(evidence: Evidence) -> Iterator[Subject]:
    """Requests and frames, and then functions from the outside in, as each may hold the next."""
    least_ns, lengths = _least_ns(evidence), evidence.context.requests["dur_ns"]
    routes = subjects.routes(evidence)
    for rows in sorted(routes, key=lambda rows: -lengths[rows].max()):
        longest_ns, of_route = lengths[rows].max(), evidence.context.lengths_of_route(rows)
        if longest_ns < least_ns:
            continue
        has_usual = of_route.number >= _FEWEST
        is_outlier = has_usual and longest_ns >= _TIMES_USUAL["request"] * of_route.median_ns
        if evidence.keep_slow_ns and longest_ns >= evidence.keep_slow_ns and not is_outlier:
            yield _without_usual_ones(subjects.of_route(evidence, rows), evidence.keep_slow_ns)
        elif has_usual:
            yield subjects.of_route(evidence, rows)
    yield from (frames for frames in subjects.of_frames(evidence) if frames.count >= _FEWEST)
    numbers, functions = evidence.numbers, evidence.functions
    is_candidate = ~functions.having(roles.WAIT, roles.IDLE, roles.IMPORT, roles.OUTSIDE, "gc")
    is_candidate &= ~evidence.serves & (numbers["count"] >= _FEWEST)
    # A recursive function's outermost call is always far longer than its median.
    is_candidate &= numbers["outer_ns"] == numbers["total_ns"]
    is_candidate &= numbers["max_ns"] - numbers["p50_ns"] >= least_ns
    is_candidate &= numbers["max_ns"] / _TIMES_USUAL["call"] >= numbers["p50_ns"]
    # A library's function does different jobs for different callers.
    callers = np.bincount(evidence.pairs.callee, minlength=len(functions))
    is_candidate &= functions.are_own | (callers == 1)
    keys = np.flatnonzero(is_candidate)
    for key in keys[np.argsort(-numbers["max_ns"][keys])[:_MOST_FUNCTIONS]].tolist():
        if not functions.is_nameless(key) and not functions.name(key).endswith("<module>"):
            yield subjects.of_function(evidence, key)


def _without_usual_ones(route: Subject, slow_ns: int) -> Subject:
    """For one that is rare or always slow. The user has said what is too slow."""
    slow = [episode for episode in route.slowest if episode.dur_ns >= slow_ns]
    return dataclasses.replace(route, slowest=slow, usual=[], median_ns=0)


def _least_ns(evidence: Evidence) -> int:
    """Native programs' zones may all be short, so there a share of the trace will do."""
    if evidence.is_python:
        return _LEAST_IF_MORE_OFTEN_NS
    return min(MS // 4, evidence.busy_ns // 100)


def _is_slow(
    evidence: Evidence, subject: Subject, episode: Episode, blocked: Sequence[Call]
) -> bool:
    dur_ns = episode.dur_ns - _explained_ns(evidence, episode, blocked)
    least_ns = 0 if subject.noun == "frame" and not evidence.is_python else _least_ns(evidence)
    is_long = dur_ns - subject.median_ns > least_ns
    return is_long and dur_ns >= _TIMES_USUAL[subject.noun] * subject.median_ns


def _explained_ns(evidence: Evidence, episode: Episode, blocked: Sequence[Call]) -> int:
    """Its time in what has a finding of its own, or is the recording's doing."""
    times = episode.start_ns, episode.end_ns
    tracks = list({stretch.track for stretch in episode.stretches})
    steps = [step for step in blocked if step.start_ns < times[1] and step.end_ns > times[0]]
    pids = evidence.context.pids
    steps = [step for step in steps if pids[step.track] in pids[tracks]]
    in_steps = np.array([(step.start_ns, step.end_ns) for step in steps], np.int64)
    found = evidence.context.disturbances(*times, tracks), in_steps
    in_ranges_ns = covered_ns(np.concatenate([ranges.reshape(-1, 2) for ranges in found]), *times)
    return in_ranges_ns + evidence.muting_cost.during(episode.stretches)


def _is_usual_for_its_route(evidence: Evidence, subject: Subject, call: Episode) -> bool:
    """A middleware's calls differ as its routes do, and none of them is an outlier for that."""
    context, requests = evidence.context, evidence.context.requests
    if subject.noun != "call" or call.track is None or not len(requests):
        return False
    if (request := context.request_during(call.track, call.start_ns, call.end_ns)) is None:
        return False
    lengths = context.lengths_like(request)
    return lengths.number >= 3 and _TIMES_USUAL["request"] * lengths.median_ns > call.dur_ns


def _is_inside(call: Episode, chosen: list[_Outliers]) -> bool:
    track, start = np.array([call.track]), np.array([call.start_ns])
    around = (
        e for outliers in chosen for e in outliers.slow if e.start_ns <= call.start_ns < e.end_ns
    )
    return any(stretch_of(episode.stretches, track, start)[0] >= 0 for episode in around)


def _is_telling(evidence: Evidence, comparison: Comparison) -> bool:
    """Whether it is more than noise, warming up, or a worker that waited for its next job."""
    difference, subject, slow = comparison.difference, comparison.subject, comparison.slow
    if not evidence.is_python:
        return True
    extra_ns = comparison.extra_ns - difference.time_in(roles.IMPORT, "gc")
    extra_ns -= evidence.muting_cost.during(slow.stretches)
    if subject.noun == "call" and not difference.ends_in_own_code:
        is_sending = any(clients.is_client_library(evidence, key) for key in difference.keys)
        [(track, start_ns, end_ns, _)] = slow.stretches
        if is_sending and clients.waits_for_a_request(
            evidence, track, start_ns, end_ns, extra_ns // 2
        ):
            return False
        if difference.ends_in_waiting and difference.last.key in difference.keys[:2]:
            return extra_ns >= _LEAST_IF_FIRST_NS
    if slow.start_ns == subject.first_start_ns and not difference.ends_in_own_code:
        return extra_ns >= _LEAST_IF_FIRST_NS
    if difference.more_frequent:
        return extra_ns >= _LEAST_IF_MORE_OFTEN_NS
    # The longer the run, the longer its worst disturbance.
    return extra_ns >= min(
        4 * _LEAST_IF_LONGER_NS, max(_LEAST_IF_LONGER_NS, evidence.busy_ns // 100)
    )


def _is_explained_by(evidence: Evidence, comparison: Comparison, contention: Finding) -> bool:
    """Whether it lost most of its time in the waits that this finding is about."""
    assert contention.waits is not None
    spots = spots_of_episode(evidence, comparison.slow)
    waits = in_state(spots, State(contention.waits["state"][0]))
    waited_ns = time_of(waits[np.isin(waits["lock"], contention.waits["lock"])])
    if waited_ns and contention.kind == "gil":
        # Its own work takes longer by the GIL too, and is then what differs.
        if 10 * time_of(in_state(spots, State.RUNNING)) > comparison.extra_ns:
            return False
        waited_ns += time_of(in_state(spots, State.CPU))
    return 2 * waited_ns >= comparison.extra_ns


def _waited_for_another(comparison: Comparison, others: list[Comparison]) -> bool:
    """Whether a call was in a library while another thread's own code was slow."""
    if comparison.subject.noun != "call" or comparison.difference.ends_in_own_code:
        return False
    slow = comparison.slow
    return any(
        2 * (min(slow.end_ns, other.slow.end_ns) - max(slow.start_ns, other.slow.start_ns))
        >= comparison.extra_ns
        for other in others
        if other.difference.ends_in_own_code or other.subject.noun == "request"
    )


def _finding(evidence: Evidence, comparison: Comparison, slow: list[Episode]) -> Finding:
    subject = comparison.subject
    # The others are not looked into, so they count only if they are beyond doubt.
    least_ns = subject.median_ns + min(comparison.extra_ns // 2, 2 * _LEAST_IF_LONGER_NS)
    others = [e for e in slow[1:] if e.dur_ns >= least_ns and e.start_ns != subject.first_start_ns]
    lengths = Lengths.of(np.array([episode.dur_ns for episode in (slow[0], *others)]))
    at_least = ""
    if lengths.values.min() == subject.slowest[-1].dur_ns:  # There may be more.
        if subject.lengths is None:
            at_least = "At least "
        else:
            lengths = subject.lengths.at_least(lengths.values.min())
    elif evidence.keeps_slow and subject.lengths is not None:
        lengths = subject.lengths.at_least(lengths.values.min())
    if evidence.keeps_slow and subject.key is not None:
        left_out = lengths_of_calls(evidence.left_out, subject.key)
        lengths = lengths.joined(left_out.at_least(lengths.values.min()))
    remark = ""
    if lengths.number > 1:
        counts = f"{lengths.number:,} of {subject.count:,} {subject.counted_noun}s"
        remark = f"{at_least}{counts} took {duration(int(lengths.values.min()))} or more."
    at_stake_ns = lengths.total_ns - lengths.number * subject.median_ns
    finding = comparison.finding(at_stake_ns, remark, evidence.commands.explain(subject.name))
    finding.lines += arguments_line(evidence, comparison.slow, comparison.difference.keys)
    return finding
