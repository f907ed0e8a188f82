"""One call, request or frame, and the call tree of all that ran for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tracereel._analysis.explain.context import NONE, Columns
from tracereel._analysis.explain.evidence import Call, Evidence, rows_of
from tracereel._analysis.own_code import roles
from tracereel._analysis.stretches import Stretch, stretch_of
from tracereel._columnar._calls import SUMS, CallTree
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ESTIMATED, ZoneColumns

#: Keys for time in which no zone of a request ran.
AWAITING, NO_FREE_THREAD = -1, -2
# Beyond this many zones, an async request's waits are not traced to their coroutines.
_MOST_STEP_ZONES = 200_000


@dataclass(slots=True)
class Node:
    """The calls of one function along one path."""

    count: int = 0
    total_ns: int = 0
    self_ns: int = 0
    children: "dict[int, Node]" = field(default_factory=dict)

    def child(self, key: int) -> "Node":
        if key not in self.children:
            self.children[key] = Node()
        return self.children[key]

    def time_of(self, key: int) -> int:
        """The total time of a function's calls anywhere below this node."""
        total_ns, waiting = 0, [self]
        while waiting:
            for its_key, node in waiting.pop().children.items():
                if its_key == key:
                    total_ns += node.total_ns
                else:
                    waiting.append(node)
        return total_ns

    def calls_of(self, key: int) -> "Node":
        """A tree with that function as its one root: its outermost calls, whoever made them."""
        root = Node()
        waiting: list[tuple[int, Node, Node | None]] = [(*c, None) for c in self.children.items()]
        while waiting:
            own_key, node, parent = waiting.pop()
            target = (parent or root).child(own_key) if parent or own_key == key else None
            if target:
                target.count += node.count
                target.total_ns += node.total_ns
                target.self_ns += node.self_ns
            waiting += [(*child, target) for child in node.children.items()]
        return root


@dataclass(slots=True)
class RecordedCalls:
    """Those calls of a muted function that an episode has exactly, and not from samples."""

    #: Of its recorded calls in the whole trace, or -1 if that is not known.
    median_ns: int
    longest_ns: int = 0
    total_ns: int = 0


@dataclass(eq=False)
class Episode:
    start_ns: int
    dur_ns: int
    track: int | None
    stretches: list[Stretch]
    #: Zones of less depth hold the episode, and are no part of it.
    depth: int = 0
    #: Its row of `requests`, if it is one.
    request: int | None = None
    #: `build_trees` fills it in. The root's self time is what no zone covers.
    tree: Node = field(default_factory=Node)
    #: For a frame: the usual ones, with only its own tracks.
    usual: "list[Episode]" = field(default_factory=list)
    #: Sentences that a finding about it ends with.
    remarks: list[str] = field(default_factory=list)
    #: Whether its tree has the muted functions that samples suggest.
    has_estimates: bool = True
    #: By key. `build_trees` fills it in.
    recorded: dict[int, RecordedCalls] = field(default_factory=dict)

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.dur_ns

    @property
    def is_async(self) -> bool:
        return any(stretch.task != NONE for stretch in self.stretches)

    def lacks_samples(self, evidence: Evidence) -> bool:
        """Whether the muted functions in it would be guessed from its neighbours' samples alone."""
        has_guesses = evidence.functions.are_muted.any() and evidence.samples
        return bool(has_guesses) and not len(evidence.samples.during(self.stretches))

    def rows_of(self, evidence: Evidence, table: Columns) -> NumpyArray:
        """Its rows among some statements or HTTP calls."""
        if self.request is not None:
            return evidence.context.rows_of_request(table, self.request)
        rows = table.starting_in(self.start_ns, self.end_ns)
        return np.asarray(
            rows[stretch_of(self.stretches, table["track"][rows], table["start_ns"][rows]) >= 0]
        )


def of_call(call: Call) -> Episode:
    stretch = Stretch(call.track, call.start_ns, call.start_ns + max(1, call.dur_ns))
    return Episode(call.start_ns, call.dur_ns, call.track, [stretch], call.depth)


def of_request(evidence: Evidence, request: int) -> Episode:
    requests, work = evidence.context.requests, evidence.context.work
    start_ns, end_ns = int(requests["start_ns"][request]), int(requests.end_ns[request])
    rows = evidence.context.rows_of_request(work, request)
    columns = work["track"], work["start_ns"], work.end_ns, work["task"]
    stretches = list(map(Stretch, *(column[rows].tolist() for column in columns)))
    track = requests.value("track", request)
    return Episode(start_ns, end_ns - start_ns, track, stretches, request=request)


def of_time_range(evidence: Evidence, start_ns: int, dur_ns: int) -> Episode:
    """What all threads began meanwhile."""
    stretches = [Stretch(track["id"], start_ns, start_ns + dur_ns) for track in evidence.tracks]
    return Episode(start_ns, dur_ns, None, stretches)


def build_trees(evidence: Evidence, episodes: Sequence[Episode]) -> None:
    """All in one pass over the zones, or over the chunks that hold them."""
    if not episodes:
        return
    for episode in episodes:
        # A guess about a step of microseconds would be charged with all of the wait after it.
        if episode.has_estimates and episode.is_async and episode.lacks_samples(evidence):
            episode.has_estimates = False
    is_idle = evidence.functions.having(roles.IDLE)
    builders = [_TreeBuilder(evidence, episode, is_idle) for episode in episodes]
    for zones in evidence.zones_starting_in([(e.start_ns, e.end_ns + 1) for e in episodes]):
        if zones.rows:
            first_ns, last_ns = zones.start_ns.min(), zones.start_ns.max()
            for builder in builders:
                if builder.episode.start_ns <= last_ns and builder.episode.end_ns >= first_ns:
                    builder.add(zones)
    for builder in builders:
        builder.finish()


class _TreeBuilder:
    def __init__(self, evidence: Evidence, episode: Episode, is_idle: NumpyArray) -> None:
        self._evidence, self.episode, self._is_idle = evidence, episode, is_idle
        episode.recorded = {}
        self._calls = CallTree()
        self._is_async = episode.is_async
        #: For each step of an async request, its zones' depths and keys.
        self._steps: dict[int, list[tuple[int, int]]] = {}
        self._step_zones = 0

    def add(self, zones: ZoneColumns) -> None:
        episode = self.episode
        is_near = (zones.start_ns >= episode.start_ns) & (zones.start_ns <= episode.end_ns)
        if not episode.has_estimates:
            is_near &= zones.finished != ESTIMATED
        zones = rows_of(zones, is_near & (zones.depth >= episode.depth))
        if episode.request is not None:  # A client's step in the same task goes on after it.
            lengths = np.minimum(zones.dur_ns, episode.end_ns - zones.start_ns)
            zones = zones._replace(dur_ns=lengths, self_ns=np.minimum(zones.self_ns, lengths))
        # With a track for each stretch, the zones of one are never taken for another's children.
        stretches = stretch_of(episode.stretches, zones.track, zones.start_ns)
        zones = rows_of(zones._replace(track=stretches), stretches >= 0)
        self._calls.add(zones)
        self._note_recorded(zones)
        self._step_zones += zones.rows
        if self._is_async and self._step_zones <= _MOST_STEP_ZONES:
            zones = rows_of(zones, ~self._is_idle[zones.site])
            columns = zones.track.tolist(), zones.depth.tolist(), zones.site.tolist()
            for step, depth, key in zip(*columns, strict=True):
                self._steps.setdefault(step, []).append((depth, key))

    def finish(self) -> None:
        paths = np.empty((self._calls.finish(), 3 + len(SUMS)), np.int64)
        self._calls.fill(len(paths), paths)
        root = self.episode.tree = Node(1, self.episode.dur_ns)
        fill_tree(root, paths)
        if self._is_async:
            self._add_waits(root)
        root.self_ns = max(0, root.total_ns - sum(n.total_ns for n in root.children.values()))

    def _note_recorded(self, zones: ZoneColumns) -> None:
        is_wanted = self._evidence.functions.are_muted[zones.site] & (zones.finished != ESTIMATED)
        keys, lengths = zones.site[is_wanted], zones.dur_ns[is_wanted]
        for key in np.unique(keys).tolist():
            median_ns, its = int(self._evidence.numbers["p50_ns"][key]), lengths[keys == key]
            calls = self.episode.recorded.setdefault(key, RecordedCalls(median_ns))
            calls.longest_ns = max(calls.longest_ns, int(its.max()))
            calls.total_ns += int(its.sum())

    def _add_waits(self, root: Node) -> None:
        """Charge each time in which nothing ran to the coroutines that went on after it."""
        busy_until = self.episode.start_ns
        suspended: dict[int, list[int]] = {}  # By task: where its last step ended.
        last_task = NONE
        for number, stretch in enumerate(self.episode.stretches):
            zones = self._steps.get(number, [])
            if stretch.task == NONE:
                path, kind = [], NO_FREE_THREAD
            else:
                path = _common_start(suspended.get(stretch.task, []), _first_chain(zones))
                suspended[stretch.task], kind, last_task = (
                    _last_chain(zones),
                    AWAITING,
                    stretch.task,
                )
            # A resume is a zone, but no further call.
            for node in _along(root, path):
                node.count -= 1
            _add_wait(root, [*path, kind], stretch.start_ns - busy_until)
            busy_until = max(busy_until, stretch.end_ns)
        _add_wait(root, [*suspended.get(last_task, []), AWAITING], self.episode.end_ns - busy_until)


def fill_tree(root: Node, paths: NumpyArray) -> None:
    """Add the rows of a CallTree. A recursive call counts towards the outermost of its function."""
    chains: list[dict[int, Node]] = []  # For each depth so far: the nodes on its path, by key.
    has_recursion = False
    for _, key, depth, count, total_ns, self_ns, unfinished in paths.tolist():
        chain = dict(chains[depth - 1]) if depth else {}
        if key in chain:
            has_recursion = True
            while next(reversed(chain)) != key:
                chain.popitem()
        else:
            chain[key] = next(reversed(chain.values()), root).child(key)
        chains[depth:] = [chain]
        chain[key].count += count + unfinished
        chain[key].total_ns += total_ns
        chain[key].self_ns += self_ns
    if has_recursion:
        nodes = list(root.children.values())
        for node in nodes:
            nodes += node.children.values()
        for node in reversed(nodes):
            node.total_ns = node.self_ns + sum(inner.total_ns for inner in node.children.values())


def _along(root: Node, path: list[int]) -> list[Node]:
    nodes = [root]
    for key in path:
        nodes.append(nodes[-1].child(key))
    return nodes[1:]


def _add_wait(root: Node, path: list[int], dur_ns: int) -> None:
    if dur_ns > 0:
        nodes = _along(root, path)
        for node in nodes:
            node.total_ns += dur_ns
        nodes[-1].count += 1
        nodes[-1].self_ns += dur_ns


def _first_chain(zones: list[tuple[int, int]]) -> list[int]:
    """The keys from the first outermost zone down through each first child."""
    chain, least_depth = [], None
    for depth, key in zones:
        if least_depth is None or depth < least_depth:
            chain.append(key)
            least_depth = depth
    return chain[::-1]


def _last_chain(zones: list[tuple[int, int]]) -> list[int]:
    chain, most_depth = [], -1
    for depth, key in reversed(zones):
        if depth <= most_depth:
            break
        chain.append(key)
        most_depth = depth
    return chain


def _common_start(one: list[int], other: list[int]) -> list[int]:
    length = 0
    while length < min(len(one), len(other)) and one[length] == other[length]:
        length += 1
    return one[:length]
