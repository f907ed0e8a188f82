"""Estimates for muted functions in the totals of what `--keep-slow` left out.

Those totals have no times of their own, so each is shared out among all its samples by weight.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tracereel._analysis.left_out.sums import stored_paths
from tracereel._analysis.muting.sightings import NONE, Path, SplitStack
from tracereel._model.rows import Row
from tracereel._model.source import Source

#: The weight of each stack that was sampled outside the kept time ranges.
Weights = Counter[SplitStack]
_Kind = tuple[int, int]


def estimates(source: Source, weights: Weights) -> dict[str, list[Row]]:
    """The rows to add to `left_out_zones` and `left_out_calls`, and all of `left_out_paths`."""
    recorded_shares = _recorded_shares(source, weights)
    paths = list(_paths_with_estimates(source, weights, recorded_shares))
    return _corrections(source, weights, recorded_shares) | {"left_out_paths": paths}


def _corrections(
    source: Source, weights: Weights, recorded_shares: dict[int, float]
) -> dict[str, list[Row]]:
    """For `left_out_zones` and `left_out_calls`, the rows that move time to muted functions."""
    stored, sampled = _stored_kinds(source), Counter[_Kind]()
    # Each with those of its frames that have no caller of their own site.
    sightings = Counter[tuple[_Kind, Path, frozenset[int]]]()
    for stack, weight in weights.items():
        above: set[int] = set()
        for caller, callee, path in stack:
            left = weight
            while left:  # Part of it may have been in a recorded call of its first muted frame.
                recorded = int(left * recorded_shares[path[0]]) if path else 0
                sampled[caller, callee] += left - recorded
                if path and left > recorded:
                    sightings[(caller, callee), path, frozenset(path) - above] += left - recorded
                if left := recorded:
                    sampled[caller, path[0]] += recorded
                    above.add(path[0])
                    caller, path = path[0], path[1:]
            above.update(path, [callee])
    zones, calls = (
        defaultdict[int, Counter[str]](Counter),
        defaultdict[_Kind, Counter[str]](Counter),
    )
    for ((caller, callee), path, outermost), weight in sightings.items():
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


@dataclass(eq=False)
class _Node:
    """A stored path, which lacks most frames of libraries, and what samples saw around its end."""

    site: int = NONE
    name: str | None = None
    sums: Counter[str] = field(default_factory=Counter)
    children: dict[tuple[int, str | None], "_Node"] = field(default_factory=dict)
    #: By weight: the frames between its parent and it, and those that ran in its self time.
    above: Counter[Path] = field(default_factory=Counter)
    below: Counter[Path] = field(default_factory=Counter)


def _paths_with_estimates(
    source: Source, weights: Weights, recorded_shares: dict[int, float]
) -> Iterator[Row]:
    """All rows of `left_out_paths`, depth first. A path may have several."""
    root = _stored_tree(source)
    for stack, weight in weights.items():
        _note(root, stack, weight, recorded_shares)
    waiting = [(0, child) for child in root.children.values()]
    while waiting:
        depth, node = waiting.pop()
        # Its calls stay together, so that their count stays whole.
        for site in max(node.above, key=node.above.__getitem__, default=()):
            yield _row(depth, site, node.sums["total_ns"])
            depth += 1
        self_ns, sampled_ns = node.sums["self_ns"], node.below.total()
        shares = {path: self_ns * ns // sampled_ns for path, ns in node.below.items() if path}
        own = {"name": node.name, "count": node.sums["count"]}
        yield _row(depth, node.site, node.sums["total_ns"], self_ns - sum(shares.values())) | own
        for path, time_ns in shares.items():
            for level, site in enumerate(path if time_ns else (), 1):
                yield _row(depth + level, site, time_ns, time_ns if level == len(path) else 0)
        waiting += [(depth + 1, child) for child in node.children.values()]


def _row(depth: int, site: int, total_ns: int, self_ns: int = 0) -> Row:
    return {"depth": depth, "site": site, "count": 0, "total_ns": total_ns, "self_ns": self_ns}


def _stored_tree(source: Source) -> _Node:
    stack = [_Node()]
    for depth, site, name, count, total_ns, self_ns in stored_paths(source):
        del stack[depth + 1 :]
        stack.append(stack[-1].children.setdefault((site, name), _Node(site, name)))
        stack[-1].sums.update(count=count, total_ns=total_ns, self_ns=self_ns)
    return stack[0]


def _note(root: _Node, stack: SplitStack, weight: int, recorded_shares: dict[int, float]) -> None:
    frames = [site for _, callee, path in stack for site in (*path, callee) if site != NONE]
    muted = {site for _, _, path in stack for site in path}
    # A muted frame that has a stored path divides the weight, unless it is below an unrecorded one.
    waiting = [(root, 0, weight)]
    while waiting:
        node, first, weight = waiting.pop()
        between: Path = ()
        may_divide = True
        for position, site in enumerate(frames[first:], first):
            child = node.children.get((site, None))
            if site in muted:
                if child and may_divide and (recorded := int(weight * recorded_shares[site])):
                    child.above[between] += recorded
                    waiting.append((child, position + 1, recorded))
                    weight -= recorded
                between, may_divide = (*between, site), False
            elif child:
                child.above[between] += weight
                node, between = child, ()
            elif any(known == site for known, _ in node.children):
                break  # It is an import, and the sample does not say which.
            else:
                between += (site,)
        else:
            if weight:
                node.below[between] += weight
