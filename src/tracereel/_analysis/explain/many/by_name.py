"""`explain NAME` on many traces: how the calls of that name differ between them."""

from collections.abc import Sequence

import numpy as np

from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.many import stragglers
from tracereel._analysis.explain.many.contrast import Contrast
from tracereel._analysis.explain.many.named_calls import NamedCalls
from tracereel._analysis.explain.many.one_trace import Answer
from tracereel._analysis.explain.many.profiles import Profile
from tracereel._errors import UsageError
from tracereel._util.wording import counted, duration, table_lines

_MOST_DESCRIBED, _MOST_TABLE_ROWS = 3, 8


def find(
    answers: Sequence[Answer], least_ns: int, command_of: stragglers.CommandOf
) -> list[tuple[str, Finding]]:
    """The traces in which they stand out, or else the one in which they take longest."""
    calls = {a.profile: a.calls for a in answers if isinstance(a.calls, NamedCalls)}
    if not calls:
        raise UsageError(str(answers[0].calls))
    peers = list(calls)
    totals = np.array([calls[profile].total_ns for profile in peers])
    # All wait for the straggler, so it is the one that waits least.
    is_wait = calls[peers[0]].is_wait
    values = -totals if is_wait else totals
    odd = stragglers.excesses(values, least_ns, int(np.median(totals)) if is_wait else None)
    chosen = sorted(odd, key=lambda n: -odd[n])[:_MOST_DESCRIBED] or [int(values.argmax())]
    usual = stragglers.usual_ones(peers, values, [*odd, *chosen])
    found = []
    for n in chosen:
        slow, its = peers[n], calls[peers[n]]
        contrast = Contrast(slow, usual, None)
        lines = [f"{its.label} takes {_amount(its)} in {slow.label}"]
        if not usual:
            lines[0] += "."
        else:
            other = "the other trace" if len(peers) == 2 else "the usual trace"
            lines[0] += f", and {_amount(calls[usual[0]])} in {other}."
        if not odd and usual:
            lines.append("No trace stands out.")
        elif is_wait and usual:
            lines.append("It waits least, so the others wait for it.")
        else:
            lines += contrast.lines()
        if n == chosen[0]:
            lines += _table(calls, len(answers) - len(peers))
        at_stake_ns = abs(its.total_ns - calls[usual[0]].total_ns) if usual else its.total_ns
        command = command_of(slow, (usual or [slow])[0], contrast)
        kind = "straggler" if odd else "hot_code"
        finding = Finding(kind, at_stake_ns=at_stake_ns, lines=lines, command=command, **its.place)
        found.append((slow.label, finding))
    return found


def _amount(calls: NamedCalls) -> str:
    return f"{duration(calls.total_ns)} for {counted(calls.count_of, calls.noun)}"


def _table(calls: dict[Profile, NamedCalls], lacking: int) -> list[str]:
    """The traces with the most time and those with the least."""
    rows = [
        (
            *(duration(its.total_ns), f"{its.count_of:,}{'+' if its.is_muted else ''}"),
            *(duration(its.median_ns), duration(its.max_ns), profile.label),
        )
        for profile, its in sorted(calls.items(), key=lambda item: -item[1].total_ns)
    ]
    if len(rows) > _MOST_TABLE_ROWS + 1:
        half = _MOST_TABLE_ROWS // 2
        rows[half:-half] = [("", "", "", "", f"... {len(rows) - 2 * half:,} more")]
    lines = table_lines(("total", "count", "p50", "max", "trace"), rows, [*[True] * 4, False])
    return [*lines, f"It has no calls in {counted(lacking, 'other trace')}."] if lacking else lines
