"""How much of the calls at a capture's edges is left unjudged.

The moment of attaching decides how much of such a call is in the trace. So its time counts
only beyond what a whole call takes on the other side.
"""

from collections.abc import Container

import numpy as np

from tracereel._analysis.diff.run_summary import COUNT, SELF, OpenStack
from tracereel._analysis.diff.runs import Run, RunSet
from tracereel._model.columns import NumpyArray, appended


def seen_only_in_part(side: RunSet) -> NumpyArray:
    """For each site: whether it has cut calls and no whole one, so that its length is unknown."""
    found = np.zeros(len(side.has_site) + 1, np.bool_)
    found[[call.stack.sites[-1] for run in side.runs for call in run.cut_calls]] = True
    return np.asarray(found[:-1] & ~side.finished[:, COUNT].any(0))


def unjudged_times(
    side: RunSet, other: RunSet, run: Run, gains_ns: NumpyArray, idle: Container[tuple[str, ...]]
) -> list[tuple[OpenStack, float]]:
    """For a run's cut calls. No site loses more self time than it has gained over the `other`."""
    whole = other.finished.sum(0)
    is_unknown = seen_only_in_part(other)
    usual_ns = np.where(is_unknown, np.inf, whole[SELF] / whole[COUNT].clip(1))
    gains_ns, found = gains_ns.clip(0), []
    for stack, has_returned in run.cut_calls:
        site = stack.sites[-1]
        if site >= 0 and (has_returned or stack.names not in idle):
            time_ns = min(stack.last_ns / run.pace, usual_ns[site], gains_ns[site])
            gains_ns[site] -= time_ns
            found.append((stack, float(time_ns)))
    # Where the other side has only parts, the first whole call here is no more than it would have.
    own = side.finished.sum(0)
    stacks = {call.stack.sites[-1]: call.stack for r in other.runs for call in r.cut_calls}
    for site, stack in stacks.items():
        if site >= 0 and is_unknown[site] and own[COUNT, site]:
            found.append((stack, float(min(own[SELF, site] / own[COUNT, site], gains_ns[site]))))
    return found


def further_calls(old: RunSet, run: Run, numbers: NumpyArray, whole: NumpyArray) -> NumpyArray:
    """By column and site: how much of a new run's `numbers` is calls that its edges let in.

    Those are its cut calls, whose time is dealt with above, and one more of its `whole` calls.
    """
    if not run.cut_calls:
        return np.zeros(numbers.shape)
    usual, usual_whole = np.median(old.numbers, 0), np.median(old.finished[:, COUNT], 0)
    most = np.where(whole > usual_whole, usual / usual_whole.clip(1), 0)
    sites = np.array([call.stack.sites[-1] for call in run.cut_calls], np.int64)
    most[COUNT] = np.bincount(sites[sites >= 0], minlength=len(whole)).clip(1)
    return np.asarray((numbers - usual).clip(0, most))


def long_calls(old: RunSet, new: RunSet) -> set[tuple[str, ...]]:
    """The stacks whose innermost call was seen to end, and was never seen whole."""
    has_whole = appended(old.finished[:, COUNT].any(0) | new.finished[:, COUNT].any(0), True)
    calls = (call for side in (old, new) for run in side.runs for call in run.cut_calls)
    return {c.stack.names for c in calls if c.has_returned and not has_whole[c.stack.sites[-1]]}
