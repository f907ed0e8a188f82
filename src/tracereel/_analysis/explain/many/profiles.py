"""One trace in a size that does not follow its number of zones, to set beside other traces."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain.coverage import Coverage
from tracereel._analysis.explain.episodes import Node
from tracereel._analysis.explain.evidence import Call, Evidence, rows_of
from tracereel._analysis.explain.many.waits import is_collective
from tracereel._analysis.left_out import sums
from tracereel._analysis.own_code import roles
from tracereel._columnar._calls import SUMS, CallTree
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import Row, ZoneColumns


class Site(NamedTuple):
    name: str
    function: str | None
    file: str | None
    line: int | None
    category: str | None
    #: Whether its time is that of waiting for other ranks or threads.
    is_wait: bool
    muted: bool = False

    def as_row(self) -> Row:
        return self._asdict() | {"color": None}


@dataclass(eq=False)
class Profile:
    #: What the user calls the trace.
    label: str
    #: From the start of its first zone to the end of its last.
    span_ns: int = 0
    #: The self time of all threads, but for their waits.
    busy_ns: int = 0
    #: The time of imports, which is in both.
    import_ns: int = 0
    #: The time in which some thread was in a collective, and the one with most of that.
    collective_ns: int = 0
    collective: str = ""
    sites: list[Site] = field(default_factory=list)
    #: For each of `sites`, the track, start and length of its slowest call, or -1 three times.
    slowest: NumpyArray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    #: The longest paths of calls, parents first: parent, site, count, total and self time.
    paths: NumpyArray = field(default_factory=lambda: np.zeros((0, 5), np.int64))
    has_all_paths: bool = True

    @property
    def working_ns(self) -> int:
        """Its length without imports, which vary much and may dwarf the rest, and collectives."""
        return max(0, self.span_ns - self.import_ns - self.collective_ns)

    def waiting_ns(self, name: str) -> int:
        """How much of a function's time is in waits: its own, and those that it calls."""
        is_named, is_wait = (
            np.array(flags, np.bool_)[self.paths[:, 1]]
            for flags in ([s.name == name for s in self.sites], [s.is_wait for s in self.sites])
        )
        is_called = (self.paths[:, 0] >= 0) & is_named[self.paths[:, 0]]
        return int(self.paths[is_wait & (is_named | is_called), 4].sum())

    def keep_tree(self, evidence: Evidence, table: NumpyArray, most_paths: int) -> None:
        """`table` is like `paths`, with the evidence's keys as its sites."""
        self.has_all_paths = len(table) <= most_paths
        rows = np.sort(np.argsort(-table[:, 3], kind="stable")[:most_paths])
        new_rows = np.full(len(table) + 1, -1)  # Its last entry is for a parent of -1.
        new_rows[rows] = np.arange(len(rows))
        keys, sites = np.unique(table[rows, 1], return_inverse=True)
        self.paths = np.column_stack([new_rows[table[rows, 0]], sites, table[rows, 2:]])
        is_wait = _waits(evidence)
        fields, functions = Site._fields[:-2], evidence.functions
        self.sites = [
            Site._make(
                [
                    *(functions.sites[key][f] for f in fields),
                    bool(is_wait[key]),
                    functions.is_muted(key),
                ]
            )
            for key in keys.tolist()
        ]
        calls = [[*evidence.slowest(key), Call(-1, -1, -1, -1)][0] for key in keys.tolist()]
        self.slowest = np.array([call[:3] for call in calls], np.int64).reshape(-1, 3)


def profiles_of(
    evidence: Evidence, labels: Sequence[str], owner_of_track: NumpyArray, most_paths: int
) -> list[Profile]:
    """A profile for each label, of the tracks that have its number as their owner."""
    is_collective_key = _collectives(evidence)
    builders = [_Builder(is_collective_key) for _ in labels]
    for zones in evidence.zones_starting_in([(evidence.start_ns, evidence.end_ns + 1)]):
        owners = owner_of_track.take(zones.track)
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            builders[owner].add(zones if len(labels) == 1 else rows_of(zones, owners == owner))
    pairs = zip(builders, labels, strict=True)
    # Totals do not say which track they are of.
    left_out = evidence.left_out if len(labels) == 1 else []
    return [builder.finish(evidence, label, most_paths, left_out) for builder, label in pairs]


def table_of(tree: Node) -> NumpyArray:
    """A tree as `Profile.keep_tree` takes it."""
    rows: list[tuple[int, ...]] = []
    waiting = [(-1, key, node) for key, node in tree.children.items()]
    while waiting:
        parent, key, node = waiting.pop()
        waiting += [(len(rows), *child) for child in node.children.items()]
        rows.append((parent, key, node.count, node.total_ns, node.self_ns))
    return np.array(rows, np.int64).reshape(-1, 5)


class _Builder:
    def __init__(self, is_collective_key: NumpyArray) -> None:
        self._is_collective_key = is_collective_key
        self._tree = CallTree()
        self._edges: list[int] = []
        self._waits = Coverage()

    def add(self, zones: ZoneColumns) -> None:
        self._tree.add(zones)
        ends = zones.start_ns + zones.dur_ns
        edges = [*self._edges, int(zones.start_ns.min()), int(ends.max())]
        self._edges = [min(edges), max(edges)]
        if len(rows := np.flatnonzero(self._is_collective_key.take(zones.site))):
            self._waits.add(np.column_stack([zones.start_ns[rows], ends[rows]]))

    def finish(
        self, evidence: Evidence, label: str, most_paths: int, left_out: list[sums.Keyed]
    ) -> Profile:
        paths = np.empty((self._tree.finish(), 3 + len(SUMS)), np.int64)
        self._tree.fill(len(paths), paths)
        parents, keys, _, counts, total_ns, self_ns, unfinished = sums.with_paths(paths, left_out).T
        start_ns, end_ns = self._edges or (0, 0)
        if left_out:
            start_ns, end_ns = evidence.start_ns, evidence.end_ns
        profile = Profile(label, end_ns - start_ns, int(self_ns[~_waits(evidence)[keys]].sum()))
        import_ns = int(self_ns[evidence.functions.having(roles.IMPORT)[keys]].sum())
        profile.import_ns = min(profile.span_ns, import_ns)
        if len(rows := np.flatnonzero(self._is_collective_key[keys])):
            profile.collective_ns = self._waits.time_ns
            longest = int(np.bincount(keys[rows], total_ns[rows]).argmax())
            profile.collective = evidence.functions.name(longest)
            if profile.collective.endswith(".<locals>.wrapper"):
                profile.collective = "torch.distributed"
            elif len(np.unique(keys[rows])) > 1:
                profile.collective += " and other collectives"
        table = np.column_stack([parents, keys, counts + unfinished, total_ns, self_ns])
        profile.keep_tree(evidence, table, most_paths)
        return profile


def _collectives(evidence: Evidence) -> NumpyArray:
    """For each key. A function such as `test_all_reduce`, which holds the work, is none."""
    functions, pairs = evidence.functions, evidence.pairs
    is_named = np.array([is_collective(site) for site in functions.sites], np.bool_)
    is_work = (functions.are_own & ~is_named)[pairs.callee] & (pairs.caller >= 0)
    work_ns = np.bincount(pairs.caller[is_work], pairs.total_ns[is_work], len(functions))
    total_ns = np.bincount(pairs.callee, pairs.total_ns, len(functions))
    return np.asarray(is_named & (10 * work_ns <= total_ns))


def _waits(evidence: Evidence) -> NumpyArray:
    is_known = evidence.functions.having(roles.WAIT, roles.IDLE, "task")
    return np.asarray(is_known | _collectives(evidence))
