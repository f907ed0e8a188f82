"""Where one trace spent the time that its usual ones did not."""

from collections.abc import Sequence

import numpy as np

from tracereel._analysis.explain.difference import Difference, Step
from tracereel._analysis.explain.episodes import AWAITING, Episode, Node, fill_tree
from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.functions import Functions
from tracereel._analysis.explain.many.profiles import Profile, Site


class Contrast:
    """Functions are matched by name alone, since a format may lose their files."""

    def __init__(
        self,
        slow: Profile,
        usual: Sequence[Profile],
        behind_ns: int | None,
        keeps_longer_waits: bool = False,
    ) -> None:
        """With `behind_ns`, by which the slow one lags, the time of waiting is left out."""
        self._keeps_longer_waits = keeps_longer_waits
        self._slow, self._usual = slow, usual
        sites: dict[str, Site] = {}
        for profile in (slow, *usual):
            sites = {site.name: site for site in profile.sites} | sites
        self._sites = list(sites.values())
        muted = {site.name for profile in (slow, *usual) for site in profile.sites if site.muted}
        self.functions = Functions([s.as_row() | {"muted": s.name in muted} for s in self._sites])
        keys = {name: key for key, name in enumerate(sites)}
        episodes = [Episode(0, 0, None, [], tree=_tree(p, keys)) for p in (slow, *usual)]
        if behind_ns is not None:
            self._leave_out_waits([episode.tree for episode in episodes], behind_ns)
        self.difference = Difference(self.functions, episodes[0], episodes[1:])

    @property
    def names(self) -> set[str]:
        """Those on the path to the difference."""
        return {self.functions.names[key] for key in self.difference.keys}

    def lines(self) -> list[str]:
        is_unknown = not self.difference.last.usual_count and bool(self.difference.path)
        is_unknown &= not self.difference.last.is_muted
        if is_unknown and not all(profile.has_all_paths for profile in self._usual):
            return [*self.difference.lines(is_brief=True), "The usual ones spend next to none."]
        return self.difference.lines()

    def finding(self, kind: str, at_stake_ns: int, lines: list[str], command: str) -> Finding:
        """It is about the innermost own function on the path, or else about the trace."""
        finding = Finding(kind, self._slow.label, at_stake_ns, lines, command)
        functions, keys = self.functions, self.difference.keys
        named = [key for key in keys if functions.is_named_own(key)]
        for key in (named or keys)[-1:]:
            site = self._sites[key]
            finding.name, finding.file, finding.line = site.name, site.file, site.line
            track, start_ns, dur_ns = self._slow.slowest[self._slow.sites.index(site)].tolist()
            if track >= 0:
                finding.track, finding.start_ns, finding.dur_ns = track, start_ns, dur_ns
        return finding

    def _leave_out_waits(self, trees: list[Node], behind_ns: int) -> None:
        """The others' waits make up for the slow one's work, and would hide it from the callers.

        A wait is known by its name, or by the much less time that the slow one spends in it.
        """
        steps = [Step(AWAITING, trees[0], trees[1:])]
        for step in steps:  # It grows, and so has parents first.
            nodes = [step.slow, *step.usual]
            for key in {key for node in nodes for key in node.children}:
                slow, *usual = (node.child(key) for node in nodes)
                steps.append(Step(key, slow, usual))
        left_out: dict[int, int] = {}  # By the node's id.
        for step in reversed(steps):
            is_wait = step.key >= 0 and self._sites[step.key].is_wait
            is_wait &= not self._keeps_longer_waits or step.extra_self_ns <= 0
            is_wait |= -4 * step.extra_self_ns >= behind_ns
            for node in (step.slow, *step.usual):
                own_ns = node.self_ns if is_wait else 0
                left_out[id(node)] = own_ns + sum(left_out[id(n)] for n in node.children.values())
                node.self_ns -= own_ns
                node.total_ns = max(0, node.total_ns - left_out[id(node)])


def _tree(profile: Profile, keys: dict[str, int]) -> Node:
    root = Node(1)
    rows: list[list[int]] = []
    for parent, site, count, total_ns, _ in profile.paths.tolist():
        key, depth = keys[profile.sites[site].name], rows[parent][2] + 1 if parent >= 0 else 0
        rows.append([parent, key, depth, count, total_ns, total_ns, 0])
        if parent >= 0:  # Paths that were too short to keep thus count as their callers' own time.
            rows[parent][5] = max(0, rows[parent][5] - total_ns)
    fill_tree(root, np.array(rows, np.int64))
    root.total_ns = sum(node.total_ns for node in root.children.values())
    return root
