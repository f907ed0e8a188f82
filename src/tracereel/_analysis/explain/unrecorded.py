"""Where samples saw a muted function take long, in calls that were not recorded."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain import episodes, subjects
from tracereel._analysis.explain.difference import Difference
from tracereel._analysis.explain.episodes import Episode, Node
from tracereel._analysis.explain.evidence import Call, Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.sampling import hot_lines
from tracereel._analysis.explain.sampling.spots import Spots, count_of, only, time_of
from tracereel._analysis.explain.sampling.words import FEWEST_TO_NAME
from tracereel._analysis.explain.subjects import Subject
from tracereel._analysis.stretches import Stretch
from tracereel._util.wording import counted, duration

_SHORTEST_NS = 10 * MS
_MOST_FINDINGS, _MOST_CALLERS = 3, 32


def find(evidence: Evidence, subject: Subject) -> Iterator[Finding]:
    """Such calls have no bounds, so each finding is about a request or a call around them."""
    key = subject.key
    if key is None or not evidence.samples:
        return
    around = dict(_requests(evidence))
    around |= _callers(evidence, key, [s for request in around for s in request.stretches])
    episodes.build_trees(evidence, list(around))
    times = {episode: _unrecorded_ns(episode, key) for episode in around}
    longest = sorted(times, key=lambda episode: -times[episode])[:_MOST_FINDINGS]
    for episode in longest:
        if times[episode] < max(_SHORTEST_NS, times[longest[0]] // 10):
            return
        tree = episode.tree.calls_of(key)
        spots = _spots_inside(evidence, episode, tree)
        if count_of(spots) >= FEWEST_TO_NAME:
            yield _finding(evidence, subject, episode, around[episode], tree, spots)


def total_in_words(evidence: Evidence, subject: Subject) -> str | None:
    """A sentence, if enough samples are behind it."""
    spots, total_ns = evidence.samples.spots, int(evidence.numbers["outer_ns"][subject.key])
    if not len(spots) or total_ns * count_of(spots) < FEWEST_TO_NAME * time_of(spots):
        return None
    return f"With the calls that were not recorded, it takes about {duration(total_ns)} in all."


def _requests(evidence: Evidence) -> Iterator[tuple[Episode, str]]:
    """The slowest of each route, each with the words that say which it is."""
    for rows in subjects.routes(evidence):
        if evidence.context.requests["dur_ns"][rows].max() >= _SHORTEST_NS:
            for episode in subjects.of_route(evidence, rows).slowest:
                if episode.request is not None and episode.dur_ns >= _SHORTEST_NS:
                    yield episode, f"for {evidence.context.text_of(episode.request)}"


def _callers(evidence: Evidence, key: int, taken: list[Stretch]) -> Iterator[tuple[Episode, str]]:
    """Likewise the longest calls of its nearest callers that are not muted, outside `taken`."""
    functions, pairs = evidence.functions, evidence.pairs
    is_caller, inner = np.zeros(len(functions), np.bool_), np.array([key])
    while len(inner):
        callers = pairs.caller[np.isin(pairs.callee, inner) & (pairs.caller >= 0)]
        callers = callers[~is_caller[callers]]
        is_caller[callers] = True
        inner = callers[functions.are_muted[callers]]
    is_caller[key] = True
    # Where a thread's whole stack is muted, the outermost estimate has to do.
    zones = evidence.long_zones.of_sites(is_caller)
    zones = [zone for zone in zones if not functions.is_muted(zone.site) or not zone.depth]
    zones.sort(key=lambda zone: -zone.dur_ns)
    chosen: list[Call] = []
    for zone in zones[:_MOST_CALLERS][::-1]:  # The inner one of two tells more.
        call = Call(zone.track, zone.start_ns, zone.dur_ns, zone.depth)
        meanwhile = (s for s in taken if s.start_ns < call.end_ns and s.end_ns > call.start_ns)
        is_serving = any(stretch.track == call.track for stretch in meanwhile)
        inside = [c for c in chosen if call.start_ns <= c.start_ns < call.end_ns]
        if (
            not is_serving
            and 2 * sum(c.dur_ns for c in inside if c.track == call.track) < call.dur_ns
        ):
            chosen.append(call)
            is_named = functions.is_own(zone.site) and zone.site != key
            caller = f"under {functions.label(zone.site)} " if is_named else ""
            since = duration(call.start_ns - evidence.origin_ns)
            yield episodes.of_call(call), f"{caller}from {since} into the trace"


def _unrecorded_ns(episode: Episode, key: int) -> int:
    """0 if recorded calls have most of its time there, as those have findings of their own."""
    time_ns, recorded = episode.tree.time_of(key), episode.recorded.get(key)
    return 0 if recorded and 2 * recorded.total_ns > time_ns else time_ns


def _spots_inside(evidence: Evidence, episode: Episode, tree: Node) -> Spots:
    """The episode's spots in the functions of that tree."""
    keys, nodes = set[int](), [tree]
    for node in nodes:
        keys.update(key for key in node.children if key >= 0)
        nodes += node.children.values()
    spots = hot_lines.spots_of_episode(evidence, episode)
    is_inside = np.isin(spots["key"], evidence.functions.owners[list(keys)])
    return only(spots, is_inside | np.isin(spots["callee"], list(tree.children)))


def _finding(
    evidence: Evidence, subject: Subject, around: Episode, where: str, tree: Node, spots: Spots
) -> Finding:
    functions, [(key, calls)] = evidence.functions, tree.children.items()
    tree.total_ns = calls.total_ns
    lines = [
        f"{functions.label(key)} took about {duration(calls.total_ns)} {where}.",
        "Only samples saw that, and they cannot tell whether it was one call or many.",
    ]
    if subject.count and evidence.numbers["p50_ns"][key] >= 0:
        recorded = counted(subject.count, subject.counted_noun)
        lines[0] += f" The median of its {recorded} is {duration(subject.median_ns)}."
    hot = hot_lines.of_spots(evidence, spots)
    lines += hot.sentences
    if calls.children:
        lines += Difference(functions, dataclasses.replace(around, tree=tree), []).tree_lines()
    threads = [evidence.thread_option(t) for t in sorted({s.track for s in around.stretches})]
    within = around.start_ns, around.end_ns
    finding = Finding(
        kind="slow_call",
        at_stake_ns=calls.total_ns,
        lines=lines,
        command=evidence.commands.stats(mine=True, tree=True, thread=threads, within=within),
        track=around.track,
        start_ns=around.start_ns,
        dur_ns=around.dur_ns,
        **functions.place(key),
    )
    hot.place(evidence, finding)
    return finding
