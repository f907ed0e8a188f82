"""What the gate `fail_above` found, as facts, and the words for them."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracereel._analysis.diff.cause import Cause
from tracereel._analysis.diff.runs import Run
from tracereel._analysis.diff.unfinished import StackInRun
from tracereel._analysis.diff.wording import Quote, file_and_line, named, shortened
from tracereel._analysis.own_code.roles import IDLE_NAME
from tracereel._model.rows import Row

_MOST_STACKS, _MOST_CALLS, _MOST_CAUSES = 3, 4, 3


@dataclass(frozen=True)
class Verdict:
    #: `fail_above`. Without it there is no gate.
    percent: float | None
    of: str
    on: str
    is_relative: bool
    #: How many sites are regressions, and how many more would be but for the runs' spread.
    regressions: int
    unsure: int
    #: Whether the sum of all zones, or samples, is a regression.
    has_grown: bool
    #: Whether only the new side is damaged or lost events.
    has_lost: bool
    cut_short: list[Run]
    has_hung: bool
    #: Where the new runs were at their end, as far as that may be to blame.
    unfinished: list[StackInRun]
    #: For a run that unwound its main thread as it was cut short: the site that gained most time.
    most_grown: Row | None
    #: Children that ended in a call which therefore looks faster. It does not fail the gate,
    #: since a pool that shuts down ends its workers wherever they are.
    cut_children: list[StackInRun]
    #: Where both sides waited at their end, and the new side for longer.
    longer_idle: list[StackInRun]
    #: If counts are judged: the sites whose counts are not whole, and so were left out.
    uncounted: Sequence[Row] = ()
    #: Where the regressions begin. Without a gate, where any change does.
    causes: Sequence[Cause] = ()

    @property
    def failed(self) -> bool:
        faults = self.cut_short, self.has_hung, self.regressions, self.has_grown, self.has_lost
        return self.percent is not None and any(faults)

    def describe(self, quote: Quote = str) -> str:
        """The verdict in words. Without a gate, only the causes and how the runs ended."""
        if self.percent is None:
            sentences = [f"The new run {self._how_cut(quote)}."] if self.cut_short else []
        else:
            sentences = [f"{'Failed' if self.failed else 'Passed'}: {self._reason(quote)}."]
        if self.causes and not self.cut_short:
            sentences.append(self._name_causes(quote))
        if self.most_grown:
            sentences.append(f"Its time rose most in {quote(named(self.most_grown))}.")
        if self.unfinished:
            sentences.append(f"At the end, {_whereabouts(self.unfinished, quote)}.")
        if self.percent is not None and not self.failed:
            sentences += self._doubts(quote)
        if self.uncounted:
            names = [quote(shortened(place["name"])) for place in self.uncounted[:_MOST_CAUSES]]
            others = len(self.uncounted) - len(names)
            sentences.append(
                f"A budget's muting left no whole count of {_sites(len(self.uncounted))}, which"
                f" went unjudged: {', '.join(names)}{f' and {others:,} more' if others else ''}."
            )
        return " ".join(sentences)

    def _reason(self, quote: Quote) -> str:
        change = "rose in count" if self.on == "count" else "became slower"
        change += f" by more than {self.percent:g}%"
        if self.cut_short:
            return f"the new run {self._how_cut(quote)}"
        if self.regressions:
            return f"{_sites(self.regressions)} {change}"
        if self.has_grown:
            return f"the sum of all {self.of} {change}"
        if self.has_hung:
            return "a new run hung in a call that the old side finished"
        if self.has_lost:
            return "a new run is incomplete, so it looks too fast"
        return f"nothing {change}"

    def _name_causes(self, quote: Quote) -> str:
        clauses = [cause.describe(quote) for cause in self.causes[:_MOST_CAUSES]]
        if len(self.causes) == 1:
            return f"The cause: {clauses[0]}."
        which = f"The {len(self.causes):,} causes"
        if len(self.causes) > _MOST_CAUSES:
            which = f"The largest of {len(self.causes):,} causes"
        return f"{which}: {'; '.join(clauses)}."

    def _how_cut(self, quote: Quote) -> str:
        run, *others = self.cut_short
        assert run.ending
        more = f", as did {len(others):,} more" if others else ""
        how = quote(shortened(run.ending.how or "the cause is unknown"))
        return f"{quote(run.path)} ended abnormally ({how}){more}, unlike the old side"

    def _doubts(self, quote: Quote) -> list[str]:
        doubts = []
        if self.unsure:
            advice = "record more runs"
            if not self.is_relative and self.on != "count":
                advice += ", or try --relative"
            doubts.append(
                f"But the runs vary too much to tell for {_sites(self.unsure)}; {advice}."
            )
        if self.cut_children:
            doubts.append(
                "A child ended in a call that the old side finished, so its time is too short:"
                f" {_whereabouts(self.cut_children, quote)}."
            )
        if self.longer_idle:
            doubts.append(
                "A wait that both sides ended in is not judged, though it grew:"
                f" {_whereabouts(self.longer_idle, quote)}."
            )
        return doubts


def _sites(count: int) -> str:
    return f"{count:,} site{'' if count == 1 else 's'}"


def _whereabouts(stacks: list[StackInRun], quote: Quote) -> str:
    clauses = [_where(found, quote) for found in stacks[:_MOST_STACKS]]
    if len(stacks) > _MOST_STACKS:
        clauses.append(f"`tracereel info` lists {len(stacks) - _MOST_STACKS:,} more")
    return "; ".join(clauses)


def _where(found: StackInRun, quote: Quote) -> str:
    stack, track = found.stack, found.stack.track
    who = quote(shortened(track["name"] or f"track {track['id']}"))
    if track["pid"] and not stack.is_main_thread:
        who += f" of process {track['pid']}"
    names = [shortened(name) for name in stack.names[-_MOST_CALLS:]]
    calls = " > ".join(["...", *names] if len(stack.names) > _MOST_CALLS else names)
    calls += file_and_line(stack.places[-1])
    if stack.names[-1] == IDLE_NAME:
        return f"{who} was in {quote(calls)}"
    return f"{who} had been in {quote(calls)} for {stack.last_ns / 1e9:,.3f} s"
