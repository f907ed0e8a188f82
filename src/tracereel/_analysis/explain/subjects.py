"""Things that happen many times, so that a slow one has usual ones to compare with."""

import itertools
from dataclasses import dataclass

import numpy as np

from tracereel._analysis.explain import episodes
from tracereel._analysis.explain.context import Columns, whole_table
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Call, Evidence
from tracereel._analysis.explain.frame_threads import narrow_to_one_thread
from tracereel._analysis.left_out.routes import Lengths
from tracereel._model.columns import NumpyArray

_MOST_SLOW, _MOST_USUAL = 8, 3


@dataclass
class Subject:
    """The calls of a function, the requests of a route, or a set of frames."""

    noun: str
    name: str
    count: int
    median_ns: int
    #: The slowest come first. There are none if `--keep-slow` kept the detail of none.
    slowest: list[Episode]
    #: A few whose lengths are near the median.
    usual: list[Episode]
    first_start_ns: int
    #: For a function.
    key: int | None = None
    #: The lengths of all, where they are known.
    lengths: Lengths | None = None
    #: Whether these are only the calls that a budget let be recorded.
    is_muted: bool = False

    @property
    def counted_noun(self) -> str:
        return f"recorded {self.noun}" if self.is_muted else self.noun


def of_function(evidence: Evidence, key: int) -> Subject:
    median_ns, sampled = int(evidence.numbers["p50_ns"][key]), evidence.sampled(key)
    if median_ns < 0:  # Only its sums are known.
        median_ns = int(evidence.numbers["mean_ns"][key])
    usual = sorted(_with_detail(evidence, sampled), key=lambda call: abs(call.dur_ns - median_ns))
    return Subject(
        "call",
        evidence.functions.names[key],
        int(evidence.numbers["count"][key]),
        median_ns,
        list(map(episodes.of_call, _with_detail(evidence, evidence.slowest(key)))),
        list(map(episodes.of_call, usual[:_MOST_USUAL])),
        sampled[0].start_ns if sampled else -1,
        key,
        is_muted=evidence.functions.is_muted(key),
    )


def routes(evidence: Evidence) -> list[NumpyArray]:
    """For each route, its finished rows of `requests`."""
    requests = evidence.context.requests
    return requests.groups("name", np.flatnonzero(requests["finished"]))


def of_route(evidence: Evidence, rows: NumpyArray) -> Subject:
    requests = evidence.context.requests
    lengths = evidence.context.lengths_of_route(rows)
    median_ns = lengths.median_ns
    slowest, usual = _slowest_and_usual(evidence, requests, rows, median_ns)
    return Subject(
        "request",
        requests.value("name", rows[0]),
        lengths.number,
        median_ns,
        [episodes.of_request(evidence, row) for row in rows[slowest].tolist()],
        [episodes.of_request(evidence, row) for row in rows[usual].tolist()],
        int(requests["start_ns"][rows[0]]),
        lengths=lengths,
    )


def of_frames(evidence: Evidence) -> list[Subject]:
    """A frame that begins before the first zone is the start-up. The last one is the exit."""
    frames = whole_table(evidence.source, "frames", "name start_ns dur_ns")
    if not len(frames):
        return []
    is_whole = (frames["dur_ns"] >= 0) & (frames.end_ns < evidence.end_ns)
    is_whole &= frames["start_ns"] > evidence.first_zone_ns
    if evidence.source.format == "tracy" and not evidence.numbers["count"].any():
        is_whole[:2] = False  # Tracy makes up two frames for the time before the first mark.
    found = []
    for rows in frames.groups("name", np.flatnonzero(is_whole)):
        starts, lengths = frames["start_ns"][rows], frames["dur_ns"][rows]
        median_ns = Lengths.of(lengths).median_ns
        chosen = _slowest_and_usual(evidence, frames, rows, median_ns)
        slowest, usual = (
            [episodes.of_time_range(evidence, int(starts[n]), int(lengths[n])) for n in numbers]
            for numbers in chosen
        )
        name = frames.value("name", rows[0]) or "frame"
        found.append(
            Subject(
                "frame", name, len(rows), median_ns, slowest, usual, -1, None, Lengths.of(lengths)
            )
        )
    found = [subject for subject in found if subject.slowest]
    narrow_to_one_thread(evidence, [(subject.slowest, subject.usual) for subject in found])
    return found


def _slowest_and_usual(
    evidence: Evidence, table: Columns, rows: NumpyArray, median_ns: int
) -> tuple[NumpyArray, NumpyArray]:
    """Among those rows that have their detail: the slowest, and those nearest to the median."""
    positions = np.flatnonzero(evidence.have_detail(table["start_ns"][rows], table["dur_ns"][rows]))
    lengths = table["dur_ns"][rows[positions]]
    slowest = np.argsort(-lengths, kind="stable")[:_MOST_SLOW]
    usual = np.argsort(np.abs(lengths - median_ns), kind="stable")[:_MOST_USUAL]
    return positions[slowest], positions[usual]


def _with_detail(evidence: Evidence, calls: list[Call]) -> list[Call]:
    times = np.array([(call.start_ns, call.dur_ns) for call in calls], np.int64).reshape(-1, 2)
    return list(itertools.compress(calls, evidence.have_detail(*times.T)))
