"""A run in short: its findings, its hottest own functions, and the rest of its time."""

from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain import standing_by
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding, as_table
from tracereel._analysis.explain.findings import all_findings
from tracereel._analysis.explain.rules.hot_code import Cost, costs
from tracereel._analysis.own_code import roles
from tracereel._model.rows import Row
from tracereel._util.wording import short_statement


class Digest(NamedTuple):
    #: The first few, and the number of the others.
    findings: list[Row]
    more_findings: int
    #: Own functions, or packages if there are none, with the most time first. Each has `name`,
    #: `file`, `line`, `count`, `self_ns`, `library_ns`, `total_ns`, `muted`, `calls_muted` and
    #: `partly_sampled`.
    hottest: list[Row]
    has_own_code: bool
    busy_ns: int
    #: The busy time that is in no row.
    import_ns: int
    outside_ns: int
    #: The time that is not busy.
    idle_ns: int
    waiting_ns: int
    #: Whether a budget muted any function, and whether samples then tell its time.
    has_muted: bool
    has_samples: bool
    #: Lines about the threads that waited throughout a capture, unless any is stuck.
    standing_by: list[str]


def digest(evidence: Evidence, most_findings: int, most_rows: int) -> Digest:
    functions = evidence.functions
    all_costs = costs(evidence)
    callers_of_muted = evidence.pairs.caller[functions.are_muted[evidence.pairs.callee]]
    hottest = [
        functions.place(cost.key)
        | {"self_ns": cost.self_ns, "library_ns": cost.library_ns}
        | {"count": evidence.call_count(cost.key)}
        | {"muted": functions.is_muted(cost.key), "calls_muted": cost.key in callers_of_muted}
        | {"partly_sampled": cost.key in evidence.partly_sampled}
        | {"total_ns": _total_ns(evidence, cost)}
        for cost in all_costs[:most_rows]
    ]

    def self_ns(category: str) -> int:
        return int(evidence.self_ns[functions.having(category)].sum())

    in_rows_ns = sum(cost.time_ns for cost in all_costs)
    findings = sorted(all_findings(evidence), key=lambda finding: not finding.is_deadlock)
    first = (findings if len(findings) <= most_findings else _without_echoes(findings))[
        :most_findings
    ]
    is_stuck = any(finding.kind == "stuck" for finding in findings)
    return Digest(
        findings=as_table(first).to_pylist(),
        more_findings=len(findings) - len(first),
        hottest=hottest,
        has_own_code=evidence.roles.has_own_code,
        busy_ns=evidence.busy_ns,
        import_ns=self_ns(roles.IMPORT),
        outside_ns=max(0, evidence.busy_ns - in_rows_ns - self_ns(roles.IMPORT)),
        idle_ns=self_ns(roles.IDLE) + int((evidence.pairs.self_ns - evidence.work_ns).sum()),
        waiting_ns=self_ns(roles.WAIT),
        has_muted=bool(functions.are_muted.any()),
        has_samples=bool(evidence.samples),
        standing_by=[] if is_stuck else standing_by.mention(evidence),
    )


def _without_echoes(findings: list[Finding]) -> list[Finding]:
    """Where room is short, a repeated query gives way to the slow request that names it too."""
    slow = [finding for finding in findings if finding.kind == "slow_call"]

    def is_echo(query: Finding) -> bool:
        statement = short_statement(query.name)
        naming = (other for other in slow if any(statement in line for line in other.lines))
        return any(2 * other.at_stake_ns > query.at_stake_ns for other in naming)

    return [f for f in findings if f.kind != "repeated_query" or not is_echo(f)]


def _total_ns(evidence: Evidence, cost: Cost) -> int:
    """With recursion counted once, and with what unfinished calls had run."""
    key, pairs = cost.key, evidence.pairs
    finished_ns, unfinished_ns = int(evidence.numbers["outer_ns"][key]), 0
    if evidence.numbers["unfinished"][key]:
        unfinished_ns = _outermost_unfinished_ns(evidence, key)
    total_ns = finished_ns + unfinished_ns
    if np.any((pairs.caller == key) & (pairs.callee == key)):
        total_ns = max(finished_ns, unfinished_ns)  # Finished calls may lie in unfinished ones.
    return max(total_ns, cost.time_ns)


def _outermost_unfinished_ns(evidence: Evidence, key: int) -> int:
    """In a capture a thread may have several: one that began earlier, and one that runs on."""
    total_ns, starts_by_track = 0, dict[int, int]()
    for zone in reversed(evidence.long_zones.unfinished):
        if zone.site == key and zone.end_ns <= starts_by_track.get(zone.track, zone.end_ns):
            starts_by_track[zone.track] = zone.start_ns
            total_ns += zone.dur_ns
    return total_ns
