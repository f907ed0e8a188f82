"""What the gate `fail_above` found, as facts, and the words for them."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from tracereel._analysis.diff.runs import Run
from tracereel._analysis.diff.unfinished import StackInRun
from tracereel._model.rows import Row

#: Makes a name or a path safe for where the words go.
Quote = Callable[[str], str]

_MOST_STACKS, _MOST_CALLS, _LONGEST_NAME = 3, 4, 60


@dataclass(frozen=True)
class Verdict:
    #: `fail_above`. Without it there is no gate.
    percent: float | None
    on: str
    is_relative: bool
    #: How many sites are regressions, and how many more would be but for the runs' spread.
    regressions: int
    unsure: int
    #: Whether the sum of all zones is a regression.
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

    @property
    def failed(self) -> bool:
        faults = self.cut_short, self.has_hung, self.regressions, self.has_grown, self.has_lost
        return self.percent is not None and any(faults)

    def describe(self, quote: Quote = str) -> str:
        """The verdict in words. Without a gate, only what a reader must know of the runs' ends."""
        if self.percent is None:
            sentences = [f"The new run {self._how_cut(quote)}."] if self.cut_short else []
        else:
            sentences = [f"{'Failed' if self.failed else 'Passed'}: {self._reason(quote)}."]
        if self.most_grown:
            where = _shortened(self.most_grown["name"]) + _file_and_line(self.most_grown)
            sentences.append(f"Its time rose most in {quote(where)}.")
        if self.unfinished:
            sentences.append(f"At the end, {_whereabouts(self.unfinished, quote)}.")
        if self.percent is not None and not self.failed:
            sentences += self._doubts(quote)
        return " ".join(sentences)

    def _reason(self, quote: Quote) -> str:
        change = "rose in count" if self.on == "count" else "became slower"
        change += f" by more than {self.percent:g}%"
        if self.cut_short:
            return f"the new run {self._how_cut(quote)}"
        if self.regressions:
            return f"{_sites(self.regressions)} {change}"
        if self.has_grown:
            return f"the sum of all zones {change}"
        if self.has_hung:
            return "a new run hung in a call that the old side finished"
        if self.has_lost:
            return "a new run is incomplete, so it looks too fast"
        return f"nothing {change}"

    def _how_cut(self, quote: Quote) -> str:
        run, *others = self.cut_short
        assert run.ending
        more = f", as did {len(others):,} more" if others else ""
        how = quote(_shortened(run.ending.how or "the cause is unknown"))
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


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."


def _file_and_line(place: Row) -> str:
    line = f":{place['line']}" if place["line"] else ""
    return f" ({_shortened(os.path.basename(place['file']))}{line})" if place["file"] else ""


def _whereabouts(stacks: list[StackInRun], quote: Quote) -> str:
    clauses = [_where(found, quote) for found in stacks[:_MOST_STACKS]]
    if len(stacks) > _MOST_STACKS:
        clauses.append(f"`tracereel info` lists {len(stacks) - _MOST_STACKS:,} more")
    return "; ".join(clauses)


def _where(found: StackInRun, quote: Quote) -> str:
    stack, track = found.stack, found.stack.track
    who = quote(_shortened(track["name"] or f"track {track['id']}"))
    if track["pid"] and not stack.is_main_thread:
        who += f" of process {track['pid']}"
    names = [_shortened(name) for name in stack.names[-_MOST_CALLS:]]
    calls = " > ".join(["...", *names] if len(stack.names) > _MOST_CALLS else names)
    calls += _file_and_line(stack.places[-1])
    return f"{who} had been in {quote(calls)} for {stack.last_ns / 1e9:,.3f} s"
