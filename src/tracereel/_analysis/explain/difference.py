"""Where a slow episode spent the time that its usual ones did not."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tracereel._analysis.explain.episodes import AWAITING, NO_FREE_THREAD, Episode, Node
from tracereel._analysis.explain.functions import Functions
from tracereel._analysis.own_code import roles
from tracereel._util.wording import duration, how_often, table_lines

_NOTHING = Node()
_WAITS = {AWAITING: "(awaiting)", NO_FREE_THREAD: "(waiting for a thread)"}
_MOST_TREE_ROWS = 12


@dataclass
class Step:
    """One path of calls, in the slow episode and in the usual ones."""

    key: int
    slow: Node
    usual: list[Node]
    #: The keys whose counts are not whole, and so say nothing.
    muted: frozenset[int] = frozenset()

    @property
    def is_muted(self) -> bool:
        return self.key in self.muted

    @property
    def usual_ns(self) -> int:
        return _median([node.total_ns for node in self.usual])

    @property
    def usual_count(self) -> int:
        return _median([node.count for node in self.usual])

    @property
    def extra_ns(self) -> int:
        return self.slow.total_ns - self.usual_ns

    @property
    def extra_self_ns(self) -> int:
        return self.slow.self_ns - _median([node.self_ns for node in self.usual])

    @property
    def is_mostly_self_time(self) -> bool:
        return 2 * self.extra_self_ns >= self.extra_ns

    @property
    def ran_more_often(self) -> bool:
        """Whether the number of calls grew more than the length of each."""
        count, usual_count = self.slow.count, self.usual_count
        if self.key < 0 or self.is_muted or count < max(3, 2 * usual_count):
            return False
        return not usual_count or (count / usual_count) ** 2 * self.usual_ns >= self.slow.total_ns

    def children(self) -> "list[Step]":
        """The one that grew most comes first."""
        steps = [
            Step(key, node, [usual.children.get(key, _NOTHING) for usual in self.usual], self.muted)
            for key, node in self.slow.children.items()
        ]
        return sorted(steps, key=lambda step: -step.extra_ns)


class Difference:
    """Without usual episodes, it is where the slow one spent its time."""

    def __init__(
        self, functions: Functions, slow: Episode, usual: Sequence[Episode], key: int | None = None
    ) -> None:
        """`key` is the function that the episodes are recorded calls of, if they are."""
        self._functions, self._recorded = functions, slow.recorded
        muted = frozenset(functions.are_muted.nonzero()[0].tolist()) - {key}
        self.root = Step(AWAITING, slow.tree, [episode.tree for episode in usual], muted)
        #: From the outermost call down to the one that holds the difference.
        self.path: list[Step] = []
        step = self.root
        while (inner := step.children()) and self._first_holds_most(inner, step):
            step = inner[0]
            self.path.append(step)
        self.last = step

    @property
    def keys(self) -> list[int]:
        return [step.key for step in self.path if step.key >= 0]

    @property
    def more_frequent(self) -> Step | None:
        """The outermost call on the path that ran more often."""
        return next((step for step in self.path if step.ran_more_often), None)

    @property
    def ends_in_own_code(self) -> bool:
        return bool(self.path) and self.last.key >= 0 and self._functions.is_own(self.last.key)

    @property
    def ends_in_waiting(self) -> bool:
        if not self.path or self.last.key < 0:
            return bool(self.path)
        return self._functions.category(self.last.key) in (roles.WAIT, roles.IDLE)

    @property
    def is_mostly_self_time(self) -> bool:
        return self.last.is_mostly_self_time

    def time_in(self, *categories: str) -> int:
        """How much more self time the slow episode has in zones of these categories."""
        total_ns, waiting = 0, [self.root]
        while waiting:
            step = waiting.pop()
            if step.key >= 0 and self._functions.category(step.key) in categories:
                total_ns += max(0, step.extra_self_ns)
            waiting += [
                child for child in step.children() if 50 * child.extra_ns > self.root.extra_ns
            ]
        return total_ns

    def lines(self, is_brief: bool = False) -> list[str]:
        """The path in words, and unless `is_brief` whether it ran longer or more often."""
        if not self.path:
            return self._spread(self.root, "It is spread over")
        what = "of the difference" if self.root.usual else "of it"
        amount = f"{duration(min(self.last.extra_ns, self.root.extra_ns))} {what}"
        if self.last.is_muted:
            amount = f"About {amount}"
        where = self._functions.path(self.keys)
        if self.last.key == NO_FREE_THREAD:
            return [f"{amount} is spent waiting for a free thread."]
        if self.last.key == AWAITING and not self.keys:
            may_be_muted = (self._functions.are_muted & self._functions.are_own).any()
            muted = "in a muted function or " if may_be_muted else ""
            return [f"{amount} is spent awaiting, {muted}outside own code."]
        verb = "is spent awaiting in" if self.last.key == AWAITING else "is in"
        return [f"{amount} {verb} {where}.", *([] if is_brief else self._how())]

    def tree_lines(self) -> list[str]:
        """The paths that grew most, side by side."""
        rows: list[tuple[str, ...]] = []
        waiting = [(step, 0) for step in reversed(self.root.children())]
        while waiting and len(rows) < _MOST_TREE_ROWS:
            step, depth = waiting.pop()
            if 20 * step.extra_ns < self.root.extra_ns or step.extra_ns <= 0:
                continue
            name = _WAITS.get(step.key) or self._functions.label(step.key)
            numbers = [duration(step.slow.total_ns), f"{step.slow.count:,}"]
            if step.usual:
                usual = duration(step.usual_ns) if step.usual_count else "-"
                numbers = [numbers[0], usual, numbers[1], f"{step.usual_count:,}"]
            if step.is_muted:
                half = len(numbers) // 2
                times = [step.slow.total_ns, step.usual_ns][:half]
                numbers = [*(f"~{duration(time)}" if time else "-" for time in times), *"?" * half]
            rows.append((*numbers, "  " * depth + name))
            waiting += [(child, depth + 1) for child in reversed(step.children())]
        header = ("time", "usual", "count", "usual") if self.root.usual else ("time", "count")
        numeric = [True] * len(header) + [False]
        return table_lines((*header, "name"), rows, numeric) if rows else []

    def _first_holds_most(self, children: list[Step], outer: Step) -> bool:
        """Whether it has half of the outer call's difference, or twice that of all rivals."""
        inner = children[0]
        rival_ns = max([outer.extra_self_ns, *(step.extra_ns for step in children[1:2])])
        stands_out = 2 * inner.extra_ns >= outer.extra_ns or inner.extra_ns >= 2 * rival_ns
        return stands_out and inner.extra_ns > 0 and 10 * inner.extra_ns >= 3 * self.root.extra_ns

    def _how(self) -> list[str]:
        """Whether it ran longer, or more often."""
        name = self._functions.name
        last = next((step for step in reversed(self.path) if step.key >= 0), self.last)
        if not self.root.usual:
            counted = (step for step in self.path if step.key >= 0 and not step.is_muted)
            often = [step for step in counted if step.slow.count >= 3][:1]
            counts = [f"{name(step.key)} ran {step.slow.count:,} times." for step in often]
            return counts + self._spread(self.last, "Inside it are")
        if step := self.more_frequent:
            counts_in_words = (
                f"{step.slow.count:,} times, and usually {how_often(step.usual_count)}"
            )
            return [f"{name(step.key)} ran more often: {counts_in_words}."]
        if last.is_muted:
            return [self._how_if_muted(last), *self._spread(self.last, "It is spread over")]
        if not last.usual_count:
            counted = (step for step in self.path if step.key >= 0 and not step.is_muted)
            first = next(step for step in counted if not step.usual_count)
            return [f"The usual ones do not call {name(first.key)} there."]
        times = f"{duration(last.slow.total_ns)}, and usually {duration(last.usual_ns)}"
        sentence = f"{name(last.key)} ran longer: {times}."
        if self._functions.hides_muted_time and last.is_mostly_self_time:
            sentence += " That may be in a muted function that it calls; samples would tell."
        large = (step for step in last.children() if 20 * step.extra_ns > last.extra_ns)
        if busier := [step for step in large if step.ran_more_often][:1]:
            counts_in_words = f"{busier[0].slow.count:,} times, and usually"
            usually = how_often(busier[0].usual_count)
            return [f"{sentence} It called {name(busier[0].key)} {counts_in_words} {usually}."]
        return [sentence, *self._spread(self.last, "It is spread over")]

    def _how_if_muted(self, step: Step) -> str:
        """The call that holds the difference may be among those that were recorded."""
        name, calls = self._functions.name(step.key), self._recorded.get(step.key)
        if not calls or not step.slow.count or 2 * calls.longest_ns < step.slow.total_ns:
            return f"Samples cannot tell whether {name} ran longer or more often."
        longest = duration(min(calls.longest_ns, step.slow.total_ns))
        if 0 <= 2 * calls.median_ns <= calls.longest_ns:
            return f"{name} ran longer: {longest}, and usually {duration(calls.median_ns)}."
        return f"One call of {name} took {longest}."

    def _spread(self, step: Step, opening: str) -> list[str]:
        """The largest callees of a step whose time is not mostly its own."""
        if step.key >= 0 and step.is_mostly_self_time:
            return []
        largest = [s for s in step.children()[:3] if 10 * s.extra_ns > step.extra_ns and s.key >= 0]
        parts = [f"{self._functions.label(s.key)}, {duration(s.extra_ns)}" for s in largest]
        return [f"{opening} {'; '.join(parts)}."] if parts else []


def _median(values: list[int]) -> int:
    return statistics.median_low(values) if values else 0
