"""Running every rule."""

from collections.abc import Mapping
from typing import cast

from tracereel._analysis.explain import other_tools
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding, ranked
from tracereel._analysis.explain.last_moments import last_moments
from tracereel._analysis.explain.rules import (
    blocked_loop,
    deadlock,
    garbage,
    gil,
    hot_code,
    lock,
    long_await,
    memory,
    repeated_query,
    sampled_code,
    slow_call,
    slow_import,
    stuck,
)
from tracereel._analysis.explain.sampling import contention
from tracereel._analysis.explain.sampling.words import STARVED
from tracereel._analysis.muting import with_estimates
from tracereel._analysis.part import PartListener, part_of
from tracereel._analysis.part_options import OwnCodeOptions, Part
from tracereel._model.source import Source
from tracereel._util.option import split_keywords


def gather_evidence(
    source: Source,
    part: Part,
    opening: Mapping[str, object],
    listener: PartListener | None = None,
) -> Evidence:
    """`opening` has the reader's keywords, which the findings' commands must repeat."""
    _, selection = split_keywords(part, OwnCodeOptions.__annotations__)
    estimated = with_estimates(source)
    selected = part_of(estimated, cast(Part, selection), listener)
    return Evidence(source, selected, part, opening, is_part=selected is not estimated)


def all_findings(evidence: Evidence) -> list[Finding]:
    """The most time at stake first. A later rule leaves out what an earlier one has said."""
    steps = blocked_loop.blocking_steps(evidence)
    blocked = [step for group in steps for step in group]
    moments = list(last_moments(evidence))
    blockages = deadlock.blockages(evidence, moments)
    contended = [*lock.find(evidence, blockages), *gil.find(evidence)]
    found = [
        *stuck.find(evidence, moments, blockages),
        *blocked_loop.find(evidence, steps),
        *slow_call.find(evidence, blocked, contended),
        *repeated_query.find(evidence),
        *slow_import.find(evidence),
        *garbage.find(evidence),
    ]
    found += [one for one in contended if not contention.is_an_echo(evidence, one, found, blocked)]
    if not any(finding.kind == "stuck" for finding in found):
        found += long_await.find(evidence)
    found += hot_code.find(evidence, list(found))
    if evidence.is_recording and not found and not evidence.roles.has_own_code:
        found += sampled_code.find(evidence)
    found += memory.find(evidence)
    found = ranked(found) if evidence.is_recording else other_tools.completed(evidence, found)
    for finding in [finding for finding in found if STARVED in finding.lines][1:]:
        finding.lines.remove(STARVED)
    return found
