"""The threads that were in one wait throughout a capture.

Unless a rule finds one stuck, nothing tells it from a thread that waits for work. So it is no
finding, and is only mentioned.
"""

from collections import defaultdict

from tracereel._analysis.explain.earlier_stacks import EarlierStacks
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.last_moments import Stack, last_moments, own_work
from tracereel._util.wording import counted

_MOST_STACKS = 5


def waiting_stacks(evidence: Evidence) -> list[Stack]:
    """Those that have own code."""
    found = []
    for moment in last_moments(evidence) if evidence.earlier_calls else ():
        earlier = EarlierStacks(evidence, moment)
        stacks = (own_work(evidence, stack) for stack in moment.stacks)
        found += [s for s in stacks if s and s[-1].began_earlier and earlier.is_in_one_wait(s)]
    return found


def mention(evidence: Evidence) -> list[str]:
    threads_by_path = defaultdict(list)
    for stack in waiting_stacks(evidence):
        path = evidence.functions.path([zone.site for zone in stack])
        threads_by_path[path].append(evidence.thread_label(stack[0].track))
    if not threads_by_path:
        return []
    lines = ["These threads were in one wait throughout, perhaps only for work:"]
    for path, (first, *others) in list(threads_by_path.items())[:_MOST_STACKS]:
        who = f"{first} and {counted(len(others), 'other')}" if others else first
        lines.append(f"  {who} in {path}")
    if len(threads_by_path) > _MOST_STACKS:
        lines.append("  `tracereel info` lists the rest.")
    return lines
