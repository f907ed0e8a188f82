"""Threads that waited long for each other, and the chains that such waits form."""

import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS
from tracereel._analysis.explain.sampling.samples import Samples
from tracereel._analysis.explain.sampling.spots import Spot, Spots, State, is_in_state, totals_by
from tracereel._analysis.explain.sampling.words import FEWEST_TO_NAME
from tracereel._analysis.stretches import Stretch
from tracereel._model.columns import NumpyArray, appended
from tracereel._model.metadata import LONGEST_WEIGHT_NS

#: Threads are not read at one instant, so a shorter overlap of waits proves nothing.
SHORTEST_NS = 200 * MS
#: The last samples of a wait may be in a row that was too short to be kept.
SLACK_NS = 150 * MS
# The interval may be long, or the collector may have had no CPU for a while.
_LONGEST_GAP_NS = 2000 * MS
# After a timeout, a thread may wait for a CPU or the GIL before it tries again.
_SAMPLES_OF_A_RETRY = 4
_MOST_GAPS_LOOKED_AT = 200
# The longest weight is rounded down to whole intervals, so over half of it remains.
_WEIGHT_AFTER_A_STALL_NS = LONGEST_WEIGHT_NS // 2
_SAME_WAIT = ("track", "state", "key", "line", "leaf", "lock", "holder_track", "is_timed")


@dataclass(eq=False)
class Wait:
    """As far as samples show, it had no break, and a lock had the same holder throughout."""

    spot: Spot
    start_ns: int
    end_ns: int
    count: int

    @functools.cached_property
    def track(self) -> int:
        return int(self.spot["track"])

    @functools.cached_property
    def is_for_a_lock(self) -> bool:
        return int(self.spot["state"]) == State.MUTEX


@dataclass
class Chain:
    """Each thread waits for a lock that the next one holds, all during one time range."""

    waits: list[Wait]
    start_ns: int
    end_ns: int

    @property
    def holder(self) -> int:
        """The track that the last one waits for, or -1 if that is not known."""
        last = self.waits[-1]
        return int(last.spot["holder_track"]) if last.is_for_a_lock else -1

    @property
    def cycle(self) -> list[Wait]:
        """Those that wait for each other. The others only lead to them."""
        tracks = [wait.track for wait in self.waits]
        return self.waits[tracks.index(self.holder) :] if self.holder in tracks else []


class LongWaits:
    def __init__(self, evidence: Evidence) -> None:
        self._by_track: dict[int, list[Wait]] = defaultdict(list)
        rows = evidence.samples.long_waits[evidence.samples.long_waits["track"] >= 0]
        if not (rows["state"] == State.MUTEX).any():
            return
        for wait in _whole_waits(evidence.samples, rows):
            self._by_track[wait.track].append(wait)
        self._extend_to_the_end(evidence)

    def for_locks(self) -> list[Wait]:
        """The longest first."""
        waits = (w for of_track in self._by_track.values() for w in of_track if w.is_for_a_lock)
        return sorted(waits, key=lambda wait: wait.start_ns - wait.end_ns)

    def latest_during(self, track: int, start_ns: int, end_ns: int) -> Wait | None:
        for wait in reversed(self._by_track.get(track, [])):
            if min(wait.end_ns, end_ns) - max(wait.start_ns, start_ns) >= SHORTEST_NS:
                return wait
        return None

    def chain_from(self, first: Wait, until_ns: int) -> Chain:
        """As it was when that wait ended, or at this time if that is earlier."""
        chain = Chain([first], first.start_ns, min(first.end_ns, until_ns))
        seen = {first.track}
        while chain.holder >= 0 and chain.holder not in seen:
            wait = self.latest_during(chain.holder, chain.start_ns, chain.end_ns)
            if not wait or wait.end_ns < chain.end_ns - SLACK_NS:
                break
            seen.add(wait.track)
            chain.waits.append(wait)
            chain.start_ns = max(chain.start_ns, wait.start_ns)
        return chain

    def _extend_to_the_end(self, evidence: Evidence) -> None:
        """For each thread that is alive, and whose last samples are of a wait."""
        alive = {z.track: z.end_ns for z in evidence.long_zones.still_running}
        spots = evidence.samples.spots
        for thread in totals_by(spots, "track"):
            waits = self._by_track.get(int(thread["track"]))
            if waits and waits[-1].track in alive and _is_last(waits[-1], thread["last_ns"], spots):
                last, end_ns = waits[-1], alive[waits[-1].track]
                if evidence.may_lack_last_samples or end_ns - last.end_ns <= _LONGEST_GAP_NS:
                    last.end_ns = max(last.end_ns, end_ns)


def _is_last(wait: Wait, last_seen_ns: int, spots: Spots) -> bool:
    """A fatal signal wakes each thread, which may then be seen for a moment where it waited."""
    if not wait.end_ns < last_seen_ns <= wait.end_ns + SLACK_NS:
        return bool(last_seen_ns <= wait.end_ns)
    later = spots[(spots["track"] == wait.track) & (spots["last_ns"] > wait.end_ns)]
    return bool(((later["key"] == wait.spot["key"]) & (later["line"] == wait.spot["line"])).all())


def _whole_waits(samples: Samples, rows: Spots) -> list[Wait]:
    """One wait may be stored as several rows."""
    rows = rows[np.lexsort((rows["first_ns"], rows["track"]))]
    # A row's weight reaches back to the sample before it, unless very many were missed.
    gap_ns = rows["weight_ns"] // rows["count"] * np.where(rows["is_timed"], _SAMPLES_OF_A_RETRY, 1)
    goes_on = (rows["last_ns"] - rows["weight_ns"] - gap_ns)[1:] <= rows["last_ns"][:-1]
    is_same = np.all([rows[name][1:] == rows[name][:-1] for name in _SAME_WAIT], axis=0)
    goes_on &= is_same
    is_near = rows["first_ns"][1:] - rows["last_ns"][:-1] <= _LONGEST_GAP_NS
    goes_on[_bridged(samples, rows, np.flatnonzero(is_same & is_near & ~goes_on))] = True
    firsts = np.flatnonzero(appended(True, ~goes_on))
    lasts = appended(firsts[1:], len(rows)) - 1
    starts, ends = rows["first_ns"][firsts], rows["last_ns"][lasts]
    counts = np.add.reduceat(rows["count"], firsts)
    return [
        Wait(rows[lasts[n]], int(starts[n]), int(ends[n]), int(counts[n]))
        for n in np.flatnonzero((ends - starts >= SHORTEST_NS) & (counts >= FEWEST_TO_NAME))
    ]


def _bridged(samples: Samples, rows: Spots, gaps: NumpyArray) -> list[int]:
    """Of the latest gaps, each after one of the rows, those with no sign that its wait ended."""
    latest = np.sort(gaps[np.argsort(-rows["last_ns"][gaps])[:_MOST_GAPS_LOOKED_AT]]).tolist()
    stretches = [
        Stretch(int(rows["track"][n]), int(rows["last_ns"][n]) + 1, int(rows["first_ns"][n + 1]))
        for n in latest
    ]
    in_gaps, found = samples.rows_during(stretches), []
    for number, gap in zip(latest, stretches, strict=True):
        is_inside = (in_gaps["first_ns"] >= gap.start_ns) & (in_gaps["first_ns"] < gap.end_ns)
        seen, wait = in_gaps[is_inside & (in_gaps["track"] == gap.track)], rows[number]
        is_waiting = np.all([seen[name] == wait[name] for name in _SAME_WAIT], axis=0)
        is_retrying = is_in_state(seen, State.CPU, State.GIL) & (wait["is_timed"] != 0)
        is_retrying &= (seen["key"] == wait["key"]) & (seen["line"] == wait["line"])
        if (is_waiting | is_retrying).all() and not _has_pause(wait, seen, rows[number + 1]):
            found.append(number)
    return found


def _has_pause(before: Spot, between: Spots, after: Spot) -> bool:
    """The sample after a stall of the sampler is heavy, and the one after a `pause()` is not."""
    end_ns = before["last_ns"]
    for row in (*between[np.argsort(between["first_ns"])], after):
        covered_from_ns = row["last_ns"] - row["weight_ns"]
        is_after_stall = row["first_ns"] - covered_from_ns > _WEIGHT_AFTER_A_STALL_NS
        # A stall within the row leaves its weight short of its length.
        silence_ns = min(row["first_ns"], covered_from_ns) - end_ns
        if silence_ns > SLACK_NS and not is_after_stall:
            return True
        end_ns = row["last_ns"]
    return False
