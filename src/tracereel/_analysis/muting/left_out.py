"""Estimates for muted functions in the totals of what `--keep-slow` left out.

Those totals have no times of their own, so each is shared out among all its samples by weight.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container

from tracereel._analysis.muting.left_out_paths import paths_with_estimates
from tracereel._analysis.muting.sightings import NONE, Path, SplitStack
from tracereel._model.rows import Row
from tracereel._model.source import Source

#: The weight of each stack that was sampled outside the kept time ranges.
Weights = Counter[SplitStack]
_Kind = tuple[int, int]
#: With its muted frames, and those of them that have no caller of their own site.
_Sighting = tuple[_Kind, Path, frozenset[int]]
# Dividing a sample's weight more finely, or further down a run of muted frames, would be slow.
_LEAST_SHARE, _MOST_DIVIDING_FRAMES = 0.02, 80


def estimates(source: Source, weights: Weights) -> dict[str, list[Row]]:
    """The rows to add to `left_out_zones` and `left_out_calls`, and all of `left_out_paths`."""
    stored = _stored_kinds(source)
    weights = _without_inherited_frames(weights, stored)
    recorded_shares = _recorded_shares(source, weights)
    paths = list(paths_with_estimates(source, weights, recorded_shares))
    return _corrections(stored, weights, recorded_shares) | {"left_out_paths": paths}


def _without_inherited_frames(weights: Weights, stored: Container[_Kind]) -> Weights:
    """A forked process has its parent's frames on its stacks, but only the parent has their zones.

    They end at a call that the totals have as an outermost one, and never under that caller.
    """
    found = Weights()
    for stack, weight in weights.items():
        own = stack
        for position, (caller, callee, path) in enumerate(stack):
            has_caller = any((site, callee) in stored for site in (caller, *path))
            if (NONE, callee) in stored and not has_caller:
                own = ((NONE, callee, path), *stack[position + 1 :])
        found[own] += weight
    return found


def _corrections(
    stored: dict[_Kind, Counter[str]], weights: Weights, recorded_shares: dict[int, float]
) -> dict[str, list[Row]]:
    """For `left_out_zones` and `left_out_calls`, the rows that move time to muted functions."""
    # A share depends on the caller, since functions are often on trial together.
    _, reached = _divided(weights, lambda kind: recorded_shares[kind[1]] if kind in stored else 0)
    shares = {
        kind: min(1, stored[kind]["total_ns"] / weight)
        for kind, weight in reached.items()
        if kind in stored
    }
    sightings, _ = _divided(weights, lambda kind: shares.get(kind, 0))
    sampled = Counter[_Kind]()
    for (kind, _, _), weight in sightings.items():
        sampled[kind] += weight
    zones, calls = (
        defaultdict[int, Counter[str]](Counter),
        defaultdict[_Kind, Counter[str]](Counter),
    )
    for ((caller, callee), path, outermost), weight in sightings.items():
        if not path:
            continue
        share = {
            name: n * weight // sampled[caller, callee]
            for name, n in stored[caller, callee].items()
        }
        time_ns = share.get("total_ns", 0)
        for outer, inner in zip((caller, *path), path, strict=False):
            zones[inner]["total_ns"] += time_ns
            calls[outer, inner].update(total_ns=time_ns, all_calls=share.get("all_calls", 0))
        for site in outermost:
            zones[site]["outer_ns"] += time_ns
        if callee != NONE:
            calls[caller, callee].subtract(share)
            calls[path[-1], callee].update(share)
        elif time_ns:
            zones[caller]["self_ns"] -= time_ns
            zones[path[-1]]["self_ns"] += time_ns
            calls[(caller, *path)[-2:]]["self_ns"] += time_ns  # type: ignore[index]
    _take_from_callers_pairs(stored, zones, calls)
    return {
        "left_out_zones": [{"site": site, "count": 0, **sums} for site, sums in zones.items()],
        "left_out_calls": [
            {"caller": None if caller == NONE else caller, "site": site, "count": 0, **sums}
            for (caller, site), sums in calls.items()
            if any(sums.values())
        ],
    }


def _divided(
    weights: Weights, recorded_share: Callable[[_Kind], float]
) -> tuple[Counter[_Sighting], Counter[_Kind]]:
    """The sightings, given that any muted frame may have been a recorded call after all.

    Also, for each muted site under each recorded caller, the weight that it has there.
    """
    sightings, reached = Counter[_Sighting](), Counter[_Kind]()
    for stack, weight in weights.items():
        above: set[int] = set()
        for caller, callee, path in stack:
            # By position in `callers`: the weight for which that call was recorded.
            callers, as_caller = (caller, *path), [weight] + [0] * len(path)
            for first, outer in enumerate(callers):
                above.add(outer)
                if not (left := as_caller[first]):
                    continue
                passed: set[int] = set()
                for position, site in enumerate(path[first:_MOST_DIVIDING_FRAMES], first):
                    if site in passed:
                        continue
                    reached[outer, site] += left
                    recorded = int(left * recorded_share((outer, site)))
                    if recorded > weight * _LEAST_SHARE:
                        between = path[first:position]
                        sightings[(outer, site), between, frozenset(passed - above)] += recorded
                        as_caller[position + 1] += recorded
                        left -= recorded
                    if left <= weight * _LEAST_SHARE:
                        break
                    passed.add(site)
                if left:
                    rest = path[first:]
                    sightings[(outer, callee), rest, frozenset(rest) - above] += left
    return sightings, reached


def _recorded_shares(source: Source, weights: Weights) -> dict[int, float]:
    """By muted site: how much of its sampled time is in the totals already, from 0 to 1."""
    sampled, stored = Counter[int](), Counter[int]()
    for stack, weight in weights.items():
        sampled.update({site: weight for _, _, path in stack for site in path})
    for batch in source.batches("left_out_zones"):
        for row in batch.select(["site", "outer_ns"]).to_pylist():
            stored[row["site"]] += row["outer_ns"] or 0
    return {site: min(1, max(0, stored[site] / ns)) for site, ns in sampled.items()}


def _stored_kinds(source: Source) -> dict[_Kind, Counter[str]]:
    """The sums of each pair, and each site's self time as the total of its pair with NONE."""
    found = defaultdict[_Kind, Counter[str]](Counter)
    for batch in source.batches("left_out_calls"):
        for row in batch.to_pylist():
            caller = NONE if row["caller"] is None else row["caller"]
            sums = {name: row[name] or 0 for name in ("count", "total_ns", "self_ns", "all_calls")}
            found[caller, row["site"]].update(sums)
            found[row["site"], NONE]["total_ns"] += sums["self_ns"]
    return found


def _take_from_callers_pairs(
    stored: dict[_Kind, Counter[str]],
    zones: dict[int, Counter[str]],
    calls: dict[_Kind, Counter[str]],
) -> None:
    """Make each site's pairs add up to its new self time, each giving in proportion to its own."""
    by_callee = defaultdict[int, dict[_Kind, int]](dict)
    for kind in {*stored, *calls}:
        by_callee[kind[1]][kind] = sum(
            sums[kind]["self_ns"] for sums in (stored, calls) if kind in sums
        )
    for site, sums in zones.items():
        held_ns = sum(by_callee[site].values())
        surplus_ns = held_ns - stored[site, NONE]["total_ns"] - sums["self_ns"]
        for kind, self_ns in sorted(by_callee[site].items()):
            taken_ns = surplus_ns * self_ns // max(1, held_ns)
            calls[kind]["self_ns"] -= taken_ns
            surplus_ns, held_ns = surplus_ns - taken_ns, held_ns - self_ns
