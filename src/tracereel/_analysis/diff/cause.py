"""A site where a change begins, and the words for it."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from tracereel._analysis.diff.wording import Quote, named, shortened
from tracereel._model.rows import Row
from tracereel._util.wording import duration, location

#: A lesser reason is mentioned from this share of the main one on.
_WORTH_A_MENTION = 0.25


class Kind(enum.StrEnum):
    RAN_LONGER = "ran longer"
    RAN_SHORTER = "ran shorter"
    CALLS_MORE = "calls more"
    CALLS_LESS = "calls less"
    RAN_MORE = "ran more often"
    RAN_LESS = "ran less often"
    NEW = "new"
    GONE = "gone"
    LIBRARY = "library"
    IMPORTS = "imports"
    SPREAD = "spread"


class Role(enum.StrEnum):
    """What a site that changed is to its cause."""

    CAUSE = "cause"
    CALLER = "caller"
    CALLEE = "callee"
    #: It waits for the thread or the process that has the cause.
    WAITER = "waiter"


class Reason(NamedTuple):
    """One way in which a cause changed. Sites are given by their name, file and line."""

    kind: Kind
    #: In nanoseconds, or in calls.
    change: float
    #: What it calls more or less often, or the library's function that it spends the time in.
    callee: Row | None = None
    #: The old and the new number of those calls, or else of its own.
    calls: tuple[int, int] | None = None
    #: Where in the library, or in which import, most of the change is.
    mostly_in: tuple[Row, ...] = ()


@dataclass
class Cause:
    site: int
    place: Row
    is_by_count: bool
    reasons: list[Reason] = field(default_factory=list)
    #: The sites that changed with it. Within a role, the nearest or the largest come first.
    folded: dict[int, Role] = field(default_factory=dict)
    #: For a library's function: the function of the user's from which the change is reached.
    own_caller: Row | None = None

    @property
    def change(self) -> int:
        return round(sum(reason.change for reason in self.reasons))

    @property
    def main_reason(self) -> Reason:
        return max(self.reasons, key=lambda reason: abs(reason.change))

    @property
    def rises(self) -> list[Reason]:
        """Only these can fail the gate. An improvement may have some too."""
        return [reason for reason in self.reasons if reason.change > 0]

    def describe(self, quote: Quote = str, with_place: bool = True) -> str:
        """Such as "dedupe (app.py:3) calls same more often, 90 times instead of 9 (+1.20 s)"."""
        main, *others = sorted(self.reasons, key=lambda reason: -abs(reason.change))
        # A rise within an improvement may be what fails the gate, however small it is.
        least = _WORTH_A_MENTION * abs(main.change)
        others = [r for r in others if abs(r.change) > least or r.change > 0 > main.change]
        reasons = [main, *others] if others else [main._replace(change=self.change)]
        text = quote(named(self.place) if with_place else shortened(self.place["name"]))
        if self.own_caller:
            text += f", under {quote(named(self.own_caller))},"
        is_mixed = sum(reason.kind == Kind.IMPORTS for reason in reasons) > 1
        clauses = (
            f"{self._words(reason, quote, is_mixed)} ({self._amount(round(reason.change))})"
            for reason in reasons
        )
        return f"{text} {' and '.join(clauses)}"

    def _words(self, reason: Reason, quote: Quote, has_other_imports: bool) -> str:
        more = "more" if reason.change > 0 else "less"
        callee = quote(shortened(reason.callee["name"])) if reason.callee else "its comprehensions"
        match reason.kind:
            case Kind.NEW | Kind.GONE:
                return f"is {reason.kind}"
            case Kind.RAN_LONGER | Kind.RAN_SHORTER:
                often = f" or {more} often (it is muted)" if self.place.get("muted") else ""
                return f"itself {reason.kind}{often}"
            case Kind.SPREAD:
                return "changed by many small amounts in what it calls"
            case Kind.LIBRARY | Kind.IMPORTS:
                calls = "more calls" if reason.change > 0 else "fewer calls"
                text = f"makes {calls}" if self.is_by_count else f"spends {more} time"
                imports = "some imports" if has_other_imports else "imports"
                text += f" in {imports if reason.kind == Kind.IMPORTS else callee}"
                places = " and ".join(quote(_in_library(place)) for place in reason.mostly_in)
                return f"{text}, above all in {places}" if places else text
        if reason.calls is None:
            return f"calls {callee} {more} often"
        old, new = reason.calls
        times = "once" if new == 1 else f"{new:,} times"
        if reason.callee is None:
            return f"{reason.kind}, {times} instead of {old:,}"
        if not old or not new:
            return f"now calls {callee} {times}" if new else f"no longer calls {callee}"
        callee = "itself" if reason.callee is self.place else callee
        return f"calls {callee} {more} often, {times} instead of {old:,}"

    def _amount(self, change: int) -> str:
        if self.is_by_count:
            return f"{change:+,} call{'' if abs(change) == 1 else 's'} in all"
        return f"{'-' if change < 0 else '+'}{duration(abs(change))}"


def _in_library(place: Row) -> str:
    """A module's code is known by its file."""
    is_module = place["name"] == "<module>" and place["file"]
    return shortened(location(place["file"], None) if is_module else place["name"])
