"""The lines of a hot function, and those in which a slow episode lost its time."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tracereel._analysis.explain import episodes
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.sampling import words
from tracereel._analysis.explain.sampling.spots import (
    Spot,
    Spots,
    State,
    alike,
    count_of,
    in_state,
    joined,
    only,
    time_of,
    totals_by,
)
from tracereel._util.wording import location

_MOST_LINES = 3
# The first line needs more of the time than those that follow it.
_LEAST_SHARE, _LEAST_FURTHER_SHARE = 0.15, 0.06


class HotLines(NamedTuple):
    #: The sum of each line, the hottest first.
    lines: list[Spot]
    sentences: list[str]
    #: Those of the lines.
    spots: Spots

    def place(self, evidence: Evidence, finding: Finding) -> None:
        """Give the finding the hottest line, if that is in the function that it is about."""
        for line in self.lines[:1]:
            site = evidence.functions.sites[line["key"]]
            if (site["name"], site["file"]) == (finding.name, finding.file):
                finding.line = int(line["line"])

    def beside(self, evidence: Evidence, activity: str | None) -> list[str]:
        """The sentences, unless that about a statement or an HTTP call has the line already."""
        if not activity or not self.lines:
            return self.sentences
        first = self.lines[0]
        place = location(evidence.functions.sites[first["key"]]["file"], int(first["line"]))
        is_held_up = 2 * time_of(in_state(self.spots, State.GIL, State.MUTEX)) > time_of(self.spots)
        is_repeated = re.search(rf"{re.escape(place)}\b", activity) and not is_held_up
        return [] if is_repeated else self.sentences


def spots_of_function(evidence: Evidence, key: int, time_ns: int) -> Spots:
    """Those of its busy time. No stack has a mark, or a library's function as its own code."""
    spots = only(evidence.busy_spots, evidence.busy_spots["key"] == key)
    if not evidence.samples or 2 * time_of(spots) >= time_ns or not evidence.functions.is_own(key):
        return _within(spots, time_ns)
    # So look at the time of its calls, as also where a filter has left out the calls that it made.
    pairs = evidence.pairs
    is_callee = (pairs.caller == key) & evidence.functions.are_own[pairs.callee]
    calls = sorted({*evidence.slowest(key), *evidence.sampled(key)})
    if (
        not calls
        or evidence.functions.is_muted(key)
        or 2 * pairs.total_ns[is_callee].sum() > time_ns
    ):
        return spots
    outermost = [calls[0]]
    for call in calls[1:]:
        if call.track != outermost[-1].track or call.start_ns >= outermost[-1].end_ns:
            outermost.append(call)
    found = evidence.samples.during([episodes.of_call(call).stretches[0] for call in outermost])
    found = found[found["key"] >= 0]
    # Those calls stand for all of them.
    scale = evidence.numbers["outer_ns"][key] / max(1, sum(call.dur_ns for call in outermost))
    found["weight_ns"] = found["weight_ns"] * max(1, scale)
    return found


def of_spots(evidence: Evidence, spots: Spots) -> HotLines:
    return _hottest(evidence, spots, time_of(spots), Counter())


def of_episode(
    evidence: Evidence, slow: Episode, usual: Sequence[Episode], extra_ns: int
) -> HotLines:
    """The lines that hold most of `extra_ns`."""
    usual_ns = Counter[tuple[int, int]]()
    spots = spots_of_episode(evidence, slow)
    # A few samples of far shorter episodes would change nothing.
    if len(spots) and any(10 * other.dur_ns > slow.dur_ns for other in usual):
        of_usual = joined(spots_of_episode(evidence, other) for other in usual)
        for line in totals_by(of_usual, "key", "line"):
            if line["count"] >= words.FEWEST_TO_NAME:
                usual_ns[line["key"], line["line"]] = line["weight_ns"] // len(usual)
    return _hottest(evidence, spots, extra_ns, usual_ns)


def spots_of_episode(evidence: Evidence, episode: Episode) -> Spots:
    return _within(evidence.samples.during(episode.stretches), episode.dur_ns)


def _within(spots: Spots, exact_ns: int) -> Spots:
    """By chance, samples may stand for a little more than the time that zones have measured."""
    if exact_ns < time_of(spots) < 1.25 * exact_ns:
        spots["weight_ns"] = spots["weight_ns"] * (exact_ns / time_of(spots))
    return spots


def _hottest(
    evidence: Evidence, spots: Spots, whole_ns: int, usual_ns: Counter[tuple[int, int]]
) -> HotLines:
    def extra_ns(line: Spot) -> int:
        return int(line["weight_ns"] - usual_ns[line["key"], line["line"]])

    own = spots[(spots["key"] >= 0) & (spots["line"] > 0)]
    lines = [
        line for line in totals_by(own, "key", "line") if line["count"] >= words.FEWEST_TO_NAME
    ]
    lines = sorted(lines, key=extra_ns, reverse=True)[:_MOST_LINES]
    if not lines or extra_ns(lines[0]) < max(1, _LEAST_SHARE * whole_ns):
        return HotLines([], [], joined([]))
    lines = [line for line in lines if extra_ns(line) >= max(1, _LEAST_FURTHER_SHARE * whole_ns)]
    of_each = [alike(own, line, "key", "line") for line in lines]
    sentences = [
        words.line_sentence(evidence, its, usual_ns[line["key"], line["line"]])
        for line, its in zip(lines, of_each, strict=True)
    ]
    return HotLines(lines, sentences + words.starved_lines(joined(of_each)), joined(of_each))


def without_a_hot_line(evidence: Evidence, spots: Spots) -> str | None:
    """What can still be said of a function whose time is spread over many lines."""
    if count_of(spots) < words.FEWEST_FOR_SHARES:
        return None
    return f"No one line stands out. It is {words.states_in_words(evidence, spots)}."
