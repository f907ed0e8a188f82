"""All calls, requests or frames of one name in one trace."""

from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain import episodes
from tracereel._analysis.explain.context import whole_table
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.many.profiles import Profile, table_of
from tracereel._analysis.explain.many.waits import is_collective
from tracereel._analysis.explain.named import subjects_named
from tracereel._analysis.explain.steps import STEP_NAME
from tracereel._analysis.explain.subjects import Subject
from tracereel._analysis.own_code import roles
from tracereel._analysis.stretches import Stretch
from tracereel._errors import UsageError
from tracereel._model.rows import Row


class NamedCalls(NamedTuple):
    noun: str
    #: The `name`, `file` and `line` of a finding about them.
    place: Row
    label: str
    is_wait: bool
    count_of: int
    total_ns: int
    median_ns: int
    max_ns: int
    is_muted: bool


def calls_named(evidence: Evidence, name: str, profile: Profile, most_paths: int) -> NamedCalls:
    """The profile gets their call tree. Of several that match, it takes the one with most time."""
    if name != STEP_NAME and name.startswith(STEP_NAME.removesuffix("*")):
        raise UsageError(f"{name} is a step of one trace; name that trace, or ask for ProfilerStep")
    name = STEP_NAME if f"{name}#*" == STEP_NAME else name
    subject = max(subjects_named(evidence, name), key=lambda s: _total_ns(evidence, s))
    functions, key = evidence.functions, subject.key
    everything = episodes.of_time_range(
        evidence, evidence.start_ns, evidence.end_ns - evidence.start_ns + 1
    )
    if key is None:
        everything.stretches = _stretches(evidence, subject, everything)
    episodes.build_trees(evidence, [everything])
    tree = everything.tree if key is None else everything.tree.calls_of(key)
    profile.keep_tree(evidence, table_of(tree), most_paths)
    place: Row = {"name": subject.name, "file": None, "line": None}
    label, is_wait = subject.name, False
    if key is not None:
        place, label = functions.place(key), functions.label(key)
        is_wait = is_collective(functions.sites[key]) or functions.category(key) == roles.WAIT
    numbers = subject.count, _total_ns(evidence, subject), subject.median_ns
    return NamedCalls(
        subject.counted_noun,
        place,
        label,
        is_wait,
        *numbers,
        subject.slowest[0].dur_ns,
        subject.is_muted,
    )


def _total_ns(evidence: Evidence, subject: Subject) -> int:
    if subject.lengths is not None:
        return subject.lengths.total_ns
    return int(evidence.numbers["outer_ns"][subject.key])


def _stretches(evidence: Evidence, subject: Subject, everything: Episode) -> list[Stretch]:
    """The work for a route's requests, or the time of a set of frames."""
    if subject.noun == "request":
        requests, work = evidence.context.requests, evidence.context.work
        is_its = requests["name"] == requests.texts("name").index(subject.name)
        rows = np.isin(work["request"], requests["id"][is_its & requests["finished"]])
        columns = work["track"], work["start_ns"], work.end_ns
        return list(map(Stretch, *(column[rows].tolist() for column in columns)))
    frames = whole_table(evidence.source, "frames", "start_ns dur_ns")
    start_ns = evidence.first_zone_ns
    end_ns = int(frames.end_ns[frames.end_ns < evidence.end_ns].max(initial=start_ns))
    return [Stretch(stretch.track, start_ns, end_ns) for stretch in everything.stretches]
