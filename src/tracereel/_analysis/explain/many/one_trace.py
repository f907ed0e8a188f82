"""What is done with each of many traces, wherever that happens."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.findings import all_findings, gather_evidence
from tracereel._analysis.explain.many.named_calls import NamedCalls, calls_named
from tracereel._analysis.explain.many.profiles import Profile, profiles_of
from tracereel._analysis.explain.named import NoSuchNameError
from tracereel._analysis.part_options import Part
from tracereel._columnar.joined import traces_in
from tracereel._model.source import Source
from tracereel._util.text import path_as_text
from tracereel.formats._registry import FORMATS

# All profiles together have about this many paths.
_PATHS_OF_ALL, _FEWEST_PATHS, _MOST_PATHS = 1_000_000, 100, 5_000


class Question(NamedTuple):
    name: str | None
    part: Part
    #: The readers' keywords.
    opening: Mapping[str, object]
    trace_count: int


@dataclass(eq=False)
class Answer:
    path: str
    #: Whether it is one of the traces of a collection, which is then at `path`.
    is_member: bool
    is_python: bool
    #: With a name, it has only the calls of that name.
    profile: Profile
    findings: list[Finding] = field(default_factory=list)
    #: With a name: its calls, or else the error that says what names there are.
    calls: NamedCalls | str | None = None


def answers_of(question: Question, path: str, source: Source) -> list[Answer]:
    """One for each trace of a collection. `path` is what the user calls the source."""
    members = traces_in(source)
    most_paths = _PATHS_OF_ALL // (question.trace_count * len(members))
    most_paths = min(_MOST_PATHS, max(_FEWEST_PATHS, most_paths))
    return [_answer(question, path, label, trace, most_paths) for label, trace in members]


def _answer(
    question: Question, path: str, member: str | None, source: Source, most_paths: int
) -> Answer:
    label = member or path_as_text(path)
    source.name = path  # A cluster's worker has opened it by its absolute path.
    evidence = gather_evidence(source, question.part, _opening_for(source, question.opening))
    answer = Answer(path, member is not None, evidence.is_python, Profile(label))
    if question.name is None:
        owners = np.zeros(len(evidence.tracks), np.int64)
        [answer.profile] = profiles_of(evidence, [label], owners, most_paths)
        answer.findings = all_findings(evidence)
        for finding in answer.findings if member else ():
            finding.command = _within_member(evidence, label, finding)
        return answer
    try:
        answer.calls = calls_named(evidence, question.name, answer.profile, most_paths)
    except NoSuchNameError as error:
        answer.calls = str(error)
    return answer


def _opening_for(source: Source, opening: Mapping[str, object]) -> dict[str, object]:
    """A command on one trace refuses the keywords of other formats."""
    formats = (entry for entry in FORMATS if entry.name == source.format)
    known = [name for entry in formats for name in entry.reader_options.__annotations__]
    return {name: value for name, value in opening.items() if name in known}


def _within_member(evidence: Evidence, label: str, finding: Finding) -> str:
    """Only a query can choose one trace of a collection."""
    start_ns, end_ns = evidence.start_ns, evidence.end_ns
    if finding.kind != "hot_code" and finding.start_ns is not None and finding.dur_ns is not None:
        start_ns, end_ns = finding.start_ns, finding.start_ns + finding.dur_ns
    text = label.replace("'", "''")
    return evidence.commands.self_times(
        f"trace = '{text}' and start_ns between {start_ns} and {end_ns}"
    )
