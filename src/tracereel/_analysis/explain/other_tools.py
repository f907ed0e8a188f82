"""The findings about a trace that is no recording of ours."""

from collections.abc import Sequence

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding, ranked
from tracereel._analysis.explain.rules import sampled_code, step
from tracereel._analysis.explain.rules.crash import with_crash
from tracereel._analysis.explain.steps import all_steps
from tracereel._analysis.explain.zone_details import add_details
from tracereel._analysis.own_code import roles
from tracereel._util.wording import duration, location, shortened

_MOST_SLOW_CALLS = 3


def completed(evidence: Evidence, findings: Sequence[Finding]) -> list[Finding]:
    """What the common rules found, without repeats, and with what only such traces have."""
    found = ranked(findings)
    if steps := all_steps(evidence):
        # An operator's calls differ with their tensors, so only whole steps can be compared.
        found = [finding for finding in found if finding.kind not in ("hot_code", "slow_call")]
    found = _without_repeats(found)
    add_details(evidence, found)
    found = _with_hot_code_as_one(evidence, found)
    found += [*step.find(evidence, steps), *sampled_code.find(evidence)]
    return ranked(with_crash(evidence, found or _hot_library(evidence)))


def _hot_library(evidence: Evidence) -> list[Finding]:
    """A tracer that starts within a function does not record it, so no own code has the time."""
    functions = evidence.functions
    times = np.where(functions.having(roles.LIBRARY), evidence.self_ns, 0)
    if 5 * times.max(initial=0) < evidence.busy_ns:
        return []
    key, time_ns = int(times.argmax()), int(times.max())
    share = f"{time_ns / evidence.busy_ns:.0%} of the busy time"
    lines = [f"{functions.label(key)} takes {duration(time_ns)}, {share}."]
    command = evidence.commands.stats(mine=True, tree=True)
    return [
        Finding(
            "hot_code", at_stake_ns=time_ns, lines=lines, command=command, **functions.place(key)
        )
    ]


def _with_hot_code_as_one(evidence: Evidence, findings: list[Finding]) -> list[Finding]:
    """Such a trace has few kinds of zones, so several are hot, and would crowd out the outliers."""
    if len(hot := [finding for finding in findings if finding.kind == "hot_code"]) < 2:
        return findings
    first, *others = hot
    parts = []
    for other in others:
        where = location(other.file, other.line)
        label = shortened(other.name) + (f" ({where})" if where and where not in other.name else "")
        share = other.at_stake_ns / evidence.busy_ns
        parts.append(f"{label} takes {duration(other.at_stake_ns)}, {share:.0%}")
    first.lines.append(f"After it, {'; '.join(parts)}.")
    return [finding for finding in findings if finding is first or finding.kind != "hot_code"]


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """One hitch shows in every set of frames, and in each zone on the path to its cause."""
    slow = [finding for finding in findings if finding.kind == "slow_call"]
    slow.sort(key=lambda finding: finding.name != "Frame" or finding.file is not None)
    kept: list[Finding] = []
    for finding in slow:
        is_part = any(frozenset() < finding.accounts_for < other.accounts_for for other in slow)
        if not is_part and not any(_is_same_hitch(finding, other) for other in kept):
            kept.append(finding)
    shown = set(map(id, kept[:_MOST_SLOW_CALLS]))
    return [f for f in findings if f.kind != "slow_call" or id(f) in shown]


def _is_same_hitch(one: Finding, other: Finding) -> bool:
    (start, end), (other_start, other_end) = (
        (f.start_ns or 0, (f.start_ns or 0) + (f.dur_ns or 0)) for f in (one, other)
    )
    shared_ns = min(end, other_end) - max(start, other_start)
    is_same_time = 2 * shared_ns >= max(end - start, other_end - other_start)
    is_same_thread = one.track == other.track or None in (one.track, other.track)
    is_same_thing = one.name == other.name and None in (one.file, other.file)
    return is_same_thing or (is_same_time and is_same_thread)
