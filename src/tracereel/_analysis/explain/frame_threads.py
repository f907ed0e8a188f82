"""Which thread made a frame slow.

A frame belongs to no thread. In a long one every thread does more, but most only carry on.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence, rows_of
from tracereel._model.rows import ZoneColumns
from tracereel._util.wording import duration, shortened

_MOST_OUTERMOST = 1000


@dataclass
class _Share:
    """What one thread began during one frame."""

    self_ns: int = 0
    #: The depth and the number of its outermost zones.
    depth: int = 2**31
    count: int = 0
    #: The self time and the key of the zone with most of that.
    longest: tuple[int, int] = (0, -1)
    #: Whether one of its zones goes on into the next frame.
    overruns: bool = False
    #: The start, end and key of its first few outermost zones.
    outermost: list[tuple[int, int, int]] = field(default_factory=list)

    def add(self, zones: ZoneColumns) -> None:
        self.self_ns += int(zones.self_ns.sum())
        if (depth := int(zones.depth.min())) < self.depth:
            self.depth, self.count, self.outermost = depth, 0, []
        rows = np.flatnonzero(zones.depth == self.depth)
        self.count += len(rows)
        rows = rows[: _MOST_OUTERMOST - len(self.outermost)]
        columns = zones.start_ns[rows], zones.start_ns[rows] + zones.dur_ns[rows], zones.site[rows]
        self.outermost += zip(*(column.tolist() for column in columns), strict=True)
        row = int(zones.self_ns.argmax())
        self.longest = max(self.longest, (int(zones.self_ns[row]), int(zones.site[row])))


_Shares = dict[Episode, defaultdict[int, _Share]]


def narrow_to_one_thread(
    evidence: Evidence, sets: Sequence[tuple[list[Episode], list[Episode]]]
) -> None:
    """For each set's slow and usual frames: leave a slow one only the thread that held it up."""
    shares = _shares(evidence, [frame for slow, usual in sets for frame in (*slow, *usual)])
    for slow, usual in sets:
        for frame in slow:
            if frame.dur_ns > usual[0].dur_ns and frame not in usual:
                _narrow(evidence, frame, usual[0], {e: shares[e] for e in (*slow, *usual)})
                tracks = {stretch.track for stretch in frame.stretches}
                frame.usual = [
                    replace(other, stretches=[s for s in other.stretches if s.track in tracks])
                    for other in usual
                ]


def _shares(evidence: Evidence, frames: list[Episode]) -> _Shares:
    shares: _Shares = {frame: defaultdict(_Share) for frame in frames}
    windows = [(frame.start_ns, frame.end_ns) for frame in frames]
    for zones in evidence.zones_starting_in(windows) if frames else ():
        ends = zones.start_ns + zones.dur_ns
        for frame, by_track in shares.items():
            is_inside = (zones.start_ns >= frame.start_ns) & (zones.start_ns < frame.end_ns)
            if not is_inside.any():
                continue
            # A zone that far outlasts the frame did not hold it up.
            inside = rows_of(zones, is_inside & (ends <= frame.end_ns + frame.dur_ns // 10))
            for track in np.unique(inside.track).tolist():
                by_track[track].add(rows_of(inside, inside.track == track))
            for track in np.unique(zones.track[is_inside & (ends > frame.end_ns)]).tolist():
                by_track[track].overruns = True
    return shares


def _narrow(evidence: Evidence, frame: Episode, usual: Episode, shares: _Shares) -> None:
    extra_ns = frame.dur_ns - usual.dur_ns

    def only_carries_on(track: int) -> bool:
        """It does more of the same, and heeds no frame's end."""
        does_more = shares[frame][track].count >= 2 * shares[usual][track].count > 0
        overruns = sum(by_track[track].overruns for by_track in shares.values())
        return does_more and 2 * overruns >= len(shares)

    tracks = [track for track in list(shares[frame]) if not only_carries_on(track)]
    extras = {t: shares[frame][t].self_ns - shares[usual][t].self_ns for t in tracks}

    def steadiness(track: int) -> int:
        """The thread that makes the frames has as many outermost zones in each."""
        count = shares[usual][track].count
        return sum(by_track[track].count == count for by_track in shares.values()) if count else 0

    busier = [track for track, time_ns in extras.items() if 3 * time_ns >= extra_ns]
    if not busier:
        frame.stretches = []
        threads = [track for track in extras if evidence.tracks[track]["kind"] != "gpu"]
        steadiest = max(threads, key=steadiness, default=None)
        gap = (
            "" if steadiest is None else _gap(evidence, frame, steadiest, shares[frame][steadiest])
        )
        frame.remarks.append(f"Most of the difference is in no zone.{gap}")
        return
    track = max(busier, key=lambda track: (steadiness(track), extras[track]))
    frame.track = track
    frame.stretches = [stretch for stretch in frame.stretches if stretch.track == track]
    if sum(bool(share.count) for share in shares[frame].values()) == 1:
        return
    remark = f"That is on {shortened(evidence.thread_name(track))}."
    # It may be what the thread waited for.
    others = [(*shares[frame][other].longest, other) for other in busier if other != track]
    self_ns, key, other = max(others, default=(0, -1, -1))
    if 2 * self_ns >= extra_ns:
        name, label = shortened(evidence.thread_name(other)), evidence.functions.label(key)
        remark += f" Meanwhile {name} spent {duration(self_ns)} in {label}."
    frame.remarks.append(remark)


def _gap(evidence: Evidence, frame: Episode, track: int, share: _Share) -> str:
    """A sentence on the thread's longest time between zones, if that is much of the frame."""
    if not 0 < share.count <= _MOST_OUTERMOST:
        return ""
    starts, ends, keys = zip(*sorted(share.outermost), strict=True)
    gaps = np.array([*starts, frame.end_ns]) - np.array([frame.start_ns, *ends])
    longest, label = int(gaps.argmax()), evidence.functions.label
    if 3 * gaps[longest] < frame.dur_ns:
        return ""
    where = f"after {label(keys[longest - 1])}" if longest else f"before {label(keys[0])}"
    name = shortened(evidence.thread_name(track))
    return f" {name} has none for {duration(int(gaps[longest]))} {where}."
