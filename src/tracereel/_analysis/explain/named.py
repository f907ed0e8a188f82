"""`explain NAME`: how the slowest calls, requests or frames of that name differ from usual ones."""

from collections import Counter

import numpy as np

from tracereel._analysis.explain import subjects, unrecorded
from tracereel._analysis.explain.arguments import arguments_line
from tracereel._analysis.explain.comparing import Comparison, usual_ones
from tracereel._analysis.explain.context import NONE
from tracereel._analysis.explain.episodes import Episode, build_trees, of_request
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding, ranked
from tracereel._analysis.explain.subjects import Subject
from tracereel._analysis.names import names_like, names_matching, no_such
from tracereel._errors import UsageError
from tracereel._util.wording import counted, duration

_MOST_SUBJECTS, _MOST_OF_EACH = 3, 3


class NoSuchNameError(UsageError):
    """Nothing in a trace has the name. Work on many traces goes on with the others."""


def explain_named(evidence: Evidence, name: str) -> list[Finding]:
    named = _all_named(evidence, name)
    sampled = [f for s in named if s.is_muted for f in unrecorded.find(evidence, s)]
    found = [subject for subject in named if subject.slowest]
    if not found and not sampled:
        raise _only_totals(evidence, name, named)
    found.sort(key=lambda subject: -subject.slowest[0].dur_ns)
    least_ns = max((finding.at_stake_ns for finding in sampled), default=0) // 10
    chosen = [(s, slow) for s in found[:_MOST_SUBJECTS] for slow in _slow_ones(s, least_ns)]
    for _, slow in chosen:
        if slow.lacks_samples(evidence):
            slow.has_estimates = False
            slow.remarks.append("No sample met it, so muted functions' time in it is unknown.")
    build_trees(evidence, list({e for s, slow in chosen for e in (slow, *usual_ones(s, slow))}))
    return ranked([*sampled, *(_finding(evidence, Comparison(evidence, *p)) for p in chosen)])


def _slow_ones(subject: Subject, least_ns: int) -> list[Episode]:
    """The slowest, and those of the next that take twice the usual time and `least_ns`."""
    first, *others = subject.slowest[:_MOST_OF_EACH]
    return [
        first,
        *(other for other in others if other.dur_ns >= max(least_ns, 2 * subject.median_ns)),
    ]


def subjects_named(evidence: Evidence, wanted: str) -> list[Subject]:
    named = _all_named(evidence, wanted)
    if found := [subject for subject in named if subject.slowest]:
        return found
    raise _only_totals(evidence, wanted, named)


def _only_totals(evidence: Evidence, wanted: str, named: list[Subject]) -> NoSuchNameError:
    if named and not any(subject.count for subject in named):
        return NoSuchNameError(
            f"{evidence.source.name}: a budget muted {wanted!r}, and no finished call of it was"
            " recorded; `stats` shows its sampled time"
        )
    return NoSuchNameError(
        f"{evidence.source.name}: it has only totals for {wanted!r}, which `stats` shows;"
        " to keep its detail, record with --keep-of"
    )


def _all_named(evidence: Evidence, wanted: str) -> list[Subject]:
    requests, functions = evidence.context.requests, evidence.functions
    routes = {requests.value("name", rows[0]): rows for rows in subjects.routes(evidence)}
    frames = {subject.name: subject for subject in subjects.of_frames(evidence)}
    was_sampled = functions.are_muted & (evidence.numbers["total_ns"] > 0)
    keys = np.flatnonzero((evidence.numbers["count"] > 0) | was_sampled).tolist()
    # A route may be named without its method.
    route_names = [name for name in routes if wanted in (name, name.partition(" ")[2])]
    if route_names:
        return [subjects.of_route(evidence, routes[name]) for name in route_names]
    if wanted in frames:
        return [frames[wanted]]
    # A class's own name is that of its body, which runs once as it is defined.
    methods = [key for key in keys if functions.name(key).rpartition(".")[0] == wanted]
    if methods:
        methods.sort(key=lambda key: -evidence.numbers["max_ns"][key])
        return [_of_function(evidence, key) for key in methods[:_MOST_SUBJECTS]]
    if names := names_like(
        wanted, [n for key in keys for n in (functions.names[key], functions.name(key))]
    ):
        chosen = [k for k in keys if functions.names[k] in names or functions.name(k) in names]
        chosen.sort(key=lambda key: -evidence.numbers["max_ns"][key])
        return [_of_function(evidence, key) for key in chosen[:_MOST_SUBJECTS]]
    found = [subjects.of_route(evidence, routes[n]) for n in names_matching(wanted, list(routes))]
    found += [frames[name] for name in names_matching(wanted, list(frames))]
    if found := found or _of_path(evidence, wanted):
        return found
    if names_matching(wanted, list(filter(None, evidence.context.left_out))):
        return []
    unfinished = np.flatnonzero(~requests["finished"]).tolist()
    if names_matching(wanted, [requests.value("name", row) for row in unfinished]):
        raise NoSuchNameError(
            f"{evidence.source.name}: no request for {wanted!r} ever ended, so there is none to"
            " compare; `explain` without a name says where it was stuck"
        )
    known = [*routes, *frames, *(functions.names[key] for key in keys)]
    what = "finished call of own code, request or frame"
    raise NoSuchNameError(*no_such(evidence.source, what, wanted, known).args)


def _of_function(evidence: Evidence, key: int) -> Subject:
    """A coroutine's zones are only its steps, so one that serves a route stands for that."""
    context, routes = evidence.context, Counter[int]()
    calls = evidence.sampled(key)
    for call in calls:
        work = context.work_at(call.track, call.start_ns)
        if work is not None and context.work["task"][work] != NONE:
            request = context.request_with_id(int(context.work["request"][work]))
            if request is not None and context.requests["finished"][request]:
                routes[int(context.requests["name"][request])] += 1
    if len(routes) == 1 and 2 * routes.total() > len(calls) and not _is_helper(evidence, key):
        is_its = (context.requests["name"] == next(iter(routes))) & context.requests["finished"]
        route = subjects.of_route(evidence, np.flatnonzero(is_its))
        if route.count < evidence.numbers["count"][key]:  # Else it never awaits.
            return route
    return subjects.of_function(evidence, key)


def _is_helper(evidence: Evidence, key: int) -> bool:
    """Of calls that await, a task's step has only two: one that it resumes, and the next."""
    steps = Counter(evidence.context.work_at(c.track, c.start_ns) for c in evidence.latest(key))
    return any(count > 2 for step, count in steps.items() if step is not None)


def _of_path(evidence: Evidence, wanted: str) -> list[Subject]:
    """The slowest request for one path, beside the usual ones of its route."""
    requests = evidence.context.requests
    texts = [
        n for n, t in enumerate(requests.texts("text")) if t and wanted in (t, t.partition(" ")[2])
    ]
    found = []
    for rows in subjects.routes(evidence):
        if len(named := rows[np.isin(requests["text"][rows], texts)]):
            found.append(subjects.of_route(evidence, rows))
            slowest = int(named[requests["dur_ns"][named].argmax()])
            found[-1].slowest = [of_request(evidence, slowest)]
    return found


def _longest_ns(evidence: Evidence, subject: Subject) -> int:
    """With those that `--keep-slow` left out; or 0 for a trace that has them all."""
    if not evidence.keeps_slow:
        return 0
    if subject.lengths:
        return int(subject.lengths.values.max())
    return int(evidence.numbers["max_ns"][subject.key])


def _longest_kept_ns(evidence: Evidence, slowest: Episode) -> int:
    """A request that was chosen by its path may not be its route's slowest."""
    if slowest.request is None:
        return slowest.dur_ns
    requests = evidence.context.requests
    return int(requests["dur_ns"][requests["name"] == requests["name"][slowest.request]].max())


def _finding(evidence: Evidence, comparison: Comparison) -> Finding:
    subject, slow = comparison.subject, comparison.slow
    remark = ""
    if slow is subject.slowest[0]:
        verb = "is" if subject.count == 1 else "are"
        remark = f"There {verb} {counted(subject.count, subject.counted_noun)}."
        longest_ns = _longest_ns(evidence, subject)
        if longest_ns > 1.01 * _longest_kept_ns(evidence, slow):
            which = "slowest of those" if subject.is_muted else "slowest"
            remark += f" The {which}, of {duration(longest_ns)}, was not kept in detail."
        if subject.is_muted and (total := unrecorded.total_in_words(evidence, subject)):
            remark += f" {total}"
    tracks = {stretch.track for stretch in slow.stretches}
    threads = None if subject.noun == "frame" else list(map(evidence.thread_option, sorted(tracks)))
    within = slow.start_ns, slow.end_ns
    command = evidence.commands.stats(mine=True, tree=True, thread=threads, within=within)
    if slow.request is not None and (text := evidence.context.requests.value("text", slow.request)):
        has_own_code = any(key >= 0 for key in slow.tree.children)
        command = evidence.commands.stats(mine=has_own_code, tree=True, slowest=text, within=within)
    finding = comparison.finding(max(0, comparison.extra_ns), remark, command)
    finding.lines += arguments_line(evidence, slow, comparison.difference.keys)
    finding.lines += comparison.difference.tree_lines()
    return finding
