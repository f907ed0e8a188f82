"""Estimates for muted functions in the call paths of what `--keep-slow` left out."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tracereel._analysis.left_out.sums import stored_paths
from tracereel._analysis.muting.sightings import NONE, Path, SplitStack
from tracereel._analysis.own_code.roles import Role, Roles
from tracereel._model.rows import Row
from tracereel._model.source import Source

#: The calls of these have a stored path only if they are outermost, or if another role made them.
_MAY_HAVE_NO_PATH = (Role.LIBRARY, Role.PACKAGE, Role.HIDDEN)


@dataclass(eq=False)
class _Node:
    """A stored path, which lacks most frames of libraries, and what samples saw around its end."""

    site: int = NONE
    #: What an import loaded.
    name: str | None = None
    sums: Counter[str] = field(default_factory=Counter)
    children: dict[tuple[int, str | None], "_Node"] = field(default_factory=dict)
    #: By an import's site and an own function: the children that are such imports, and ran it.
    imports: dict[tuple[int, int], list["_Node"]] = field(default_factory=dict)
    #: For a muted function: the weight that it had here, and how much of that is in `sums`.
    sampled_ns: int = 0
    recorded_share: float = 0
    #: By weight: the frames between its parent and it, and those that ran in its self time.
    above: Counter[Path] = field(default_factory=Counter)
    below: Counter[Path] = field(default_factory=Counter)


def paths_with_estimates(
    source: Source, weights: Mapping[SplitStack, int], recorded_shares: dict[int, float]
) -> Iterator[Row]:
    """All rows of `left_out_paths`, depth first. A path may have several."""
    tree = _Tree(source, recorded_shares)
    tree.note_all(weights)
    tree.refine_shares()
    tree.note_all(weights)
    waiting = [(0, child) for child in tree.root.children.values()]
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


class _Tree:
    def __init__(self, source: Source, recorded_shares: dict[int, float]) -> None:
        roles = Roles(source, (), ()).table[:, 0].tolist()
        self._is_own = [role == Role.OWN for role in roles]
        self._shapes_paths = [role not in _MAY_HAVE_NO_PATH for role in roles]
        self.root = _Node()
        self._nodes, stack = [self.root], [self.root]
        for depth, site, name, count, total_ns, self_ns in stored_paths(source):
            del stack[depth + 1 :]
            if (site, name) not in stack[-1].children:
                self._nodes.append(_Node(site, name, recorded_share=recorded_shares.get(site, 0)))
                stack[-1].children[site, name] = self._nodes[-1]
                if self._is_own[site]:
                    _note_in_imports(stack, site)
            stack.append(stack[-1].children[site, name])
            stack[-1].sums.update(count=count, total_ns=total_ns, self_ns=self_ns)

    def note_all(self, weights: Mapping[SplitStack, int]) -> None:
        for stack, weight in weights.items():
            self._note(stack, weight)
        # Where a parent and its forked child make the same call, their samples look alike.
        unsampled = {root.site for root in self.root.children.values() if not root.above}
        for stack, weight in weights.items():
            for position, (_, callee, _) in enumerate(stack):
                if callee in unsampled:
                    self._note(((NONE, callee, ()), *stack[position + 1 :]), weight)
                    break

    def refine_shares(self) -> None:
        """Give each path its own share in place of its site's, and forget the samples."""
        for node in self._nodes:
            if node.sampled_ns:
                node.recorded_share = min(1, node.sums["total_ns"] / node.sampled_ns)
            node.above.clear()
            node.below.clear()

    def _note(self, stack: SplitStack, weight: int) -> None:
        frames = [site for _, callee, path in stack for site in (*path, callee) if site != NONE]
        muted = {site for _, _, path in stack for site in path}
        waiting = [(self.root, 0, weight)]
        while waiting:
            node, first, weight = waiting.pop()
            between: Path = ()
            for position, site in enumerate(frames[first:], first):
                child = node.children.get((site, None))
                if site in muted:
                    if child and site not in between:  # Some of these calls were recorded.
                        child.sampled_ns += weight
                        if recorded := int(weight * child.recorded_share):
                            child.above[between] += recorded
                            waiting.append((child, position + 1, recorded))
                            weight -= recorded
                    if not weight:
                        break
                    between += (site,)
                elif child:
                    child.above[between] += weight
                    node, between = child, ()
                elif self._would_have_path(node, site):
                    # The call is in no total, or is an import, which only its own code tells apart.
                    own = (s for s in frames[position:] if self._is_own[s] and s not in muted)
                    for child in node.imports.get((site, next(own, NONE)), ()):
                        child.above[between] += weight
                        waiting.append((child, position + 1, weight))
                    break
                else:
                    between += (site,)
            else:
                node.below[between] += weight

    def _would_have_path(self, caller: _Node, site: int) -> bool:
        """Whether a recorded call's time cannot be part of that path's self time."""
        return caller is self.root or self._shapes_paths[caller.site] or self._shapes_paths[site]


def _note_in_imports(stack: list[_Node], own_site: int) -> None:
    for parent, node in itertools.pairwise(stack):
        if node.name is not None:
            found = parent.imports.setdefault((node.site, own_site), [])
            if node not in found:
                found.append(node)
