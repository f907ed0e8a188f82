"""From what each trace has to say, the findings about them all."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from tracereel._analysis.explain.commands import Commands
from tracereel._analysis.explain.finding import Finding, as_table
from tracereel._analysis.explain.many import by_name, stragglers
from tracereel._analysis.explain.many.contrast import Contrast
from tracereel._analysis.explain.many.one_trace import Answer, Question
from tracereel._analysis.explain.many.peers import peer_groups
from tracereel._analysis.explain.many.profiles import Profile, Site
from tracereel._analysis.explain.many.stragglers import Straggler
from tracereel._model.values import array_of


@dataclass
class _Shared:
    """One finding, in the trace where most time is at stake, and how many traces have it."""

    worst: Finding
    profile: Profile
    count: int = 0


def findings_table(question: Question, answers: Iterable[Answer], top: int | None) -> pa.Table:
    """The stragglers come first, and then the traces' own findings, by the time at stake."""
    kept: dict[Profile, Answer] = {}
    shared: dict[tuple[str, str, str], _Shared] = {}
    sites: dict[Site, Site] = {}
    for answer in answers:
        # Each worker sends its own copies.
        answer.profile.sites = [sites.setdefault(site, site) for site in answer.profile.sites]
        _note_findings(shared, answer)
        kept[answer.profile] = replace(answer, findings=[])

    def command_of(slow: Profile, usual: Profile, contrast: Contrast) -> str:
        return _command(question, kept[slow], kept[usual], contrast)

    def least_ns(peers: Iterable[Profile]) -> int:
        is_python = any(kept[profile].is_python for profile in peers)
        return stragglers.LEAST_IN_A_RECORDING_NS if is_python else 0

    if question.name is None:
        lagging = [
            straggler
            for peers in peer_groups(kept)
            for straggler in stragglers.find(peers, least_ns(peers), command_of)
        ]
        lagging.sort(key=lambda straggler: -straggler.finding.at_stake_ns)
        found = [(straggler.profile.label, straggler.finding) for straggler in lagging]
        found += _own_findings(shared.values(), lagging, len(kept))
    else:
        found = by_name.find(list(kept.values()), least_ns(kept) // 5, command_of)
    found = found[: top or None]
    labels = array_of([label for label, _ in found], pa.string())
    return as_table(finding for _, finding in found).append_column("trace", labels)


def _note_findings(shared: dict[tuple[str, str, str], _Shared], answer: Answer) -> None:
    seen = set()
    for finding in answer.findings:  # They are ranked, so the first of equals is the worst.
        key = finding.kind, finding.name, os.path.basename(finding.file or "")
        if key not in seen:
            seen.add(key)
            entry = shared.setdefault(key, _Shared(finding, answer.profile))
            entry.count += 1
            if finding.at_stake_ns > entry.worst.at_stake_ns:
                entry.worst, entry.profile = finding, answer.profile


def _own_findings(
    shared: Iterable[_Shared], lagging: list[Straggler], trace_count: int
) -> Iterator[tuple[str, Finding]]:
    for entry in sorted(shared, key=lambda entry: -entry.worst.at_stake_ns):
        finding, label = entry.worst, entry.profile.label
        if any(_accounts_for(straggler, entry) for straggler in lagging):
            continue
        headline, *details = finding.lines
        if entry.count > 1:
            which = "All" if entry.count == trace_count else f"{entry.count:,} of"
            which = "Both" if trace_count == 2 else f"{which} {trace_count:,}"
            details.append(f"{which} traces have this, and it costs most in this one.")
        yield label, replace(finding, lines=[f"{label}: {headline}", *details])


def _accounts_for(straggler: Straggler, entry: _Shared) -> bool:
    """Whether the finding is only the straggler's extra work, or the others' waiting for it."""
    finding = entry.worst
    if finding.kind not in ("hot_code", "slow_call"):
        return False
    if 2 * entry.profile.waiting_ns(finding.name) >= finding.at_stake_ns:
        return True
    if entry.profile is not straggler.profile:
        return finding.name in straggler.waits
    is_same = finding.kind == "hot_code" and finding.name in straggler.work
    return is_same and 2 * straggler.finding.at_stake_ns >= finding.at_stake_ns


def _command(question: Question, slow: Answer, usual: Answer, contrast: Contrast) -> str:
    commands = Commands(slow.path, 0, question.opening, question.part)
    if slow.is_member or usual.is_member or slow is usual:
        # `diff` cannot choose one trace of a collection.
        keys = contrast.difference.keys[-1:]
        return commands.by_trace([contrast.functions.names[key] for key in keys])
    return commands.diff_from(usual.path)
