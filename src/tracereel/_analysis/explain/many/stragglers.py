"""The traces that lag behind their peers.

Ranks that meet at a barrier all last equally long, so a trace's length is only one of the signs.
"""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.many.contrast import Contrast
from tracereel._analysis.explain.many.profiles import Profile, Site
from tracereel._analysis.explain.many.waits import sounds_like_a_wait
from tracereel._analysis.own_code import roles
from tracereel._model.columns import NumpyArray
from tracereel._util.wording import duration, shortened

#: Starting Python, or losing the processor once, takes this long.
LEAST_IN_A_RECORDING_NS = 50 * MS
_LEAST_IN_IMPORTS_NS = 500 * MS
_MOST_DESCRIBED, _MOST_USUAL = 5, 3
_LEAST_SHARE_OF_SPAN, _TIMES_THE_SPREAD = 0.05, 4

#: From the straggler, a usual trace and the difference: the command that shows more.
CommandOf = Callable[[Profile, Profile, Contrast], str]


class Straggler(NamedTuple):
    profile: Profile
    finding: Finding
    #: The functions whose time it accounts for: in its own trace, and where others seem to wait.
    work: set[str]
    waits: set[str]


class _Lag(NamedTuple):
    profile: Profile
    behind_ns: int
    #: What shows it, such as "takes 3 s", and the same of the usual one, such as "2 s".
    sign: str
    usual_sign: str
    usual: list[Profile]
    #: Whether it stands even if no zone holds the difference.
    is_certain: bool = False
    waits: frozenset[str] = frozenset()


def find(peers: Sequence[Profile], least_ns: int, command_of: CommandOf) -> list[Straggler]:
    if len(peers) < 2:
        return []
    for lags_by in (_by_the_clock, _by_busy_time, _by_an_unnamed_wait, _by_imports):
        lags = sorted(lags_by(peers, least_ns), key=lambda lag: -lag.behind_ns)
        contrasts = [
            (lag, Contrast(lag.profile, lag.usual, lag.behind_ns)) for lag in lags[:_MOST_DESCRIBED]
        ]
        # One that only idled for longer is no straggler.
        shown = [
            (lag, contrast)
            for lag, contrast in contrasts
            if lag.is_certain or 2 * contrast.difference.root.extra_ns >= lag.behind_ns
        ]
        if shown:
            count = len(shown) + len(lags) - len(contrasts)
            return [_described(*pair, count, len(peers), command_of) for pair in shown]
    return []


def excesses(values: NumpyArray, least_ns: int, base_ns: int | None = None) -> dict[int, int]:
    """For each value that stands out above the usual one, its position and by how much.

    It must do so by a share of `base_ns`, which is the usual value unless it is given.
    """
    above = values - statistics.median_low(values.tolist())
    # With few values their spread says little, so more is asked.
    share = 0.3 if len(values) == 2 else 0.2 if len(values) < 8 else 0.1
    base_ns = statistics.median_low(values.tolist()) if base_ns is None else base_ns
    spread_ns = statistics.median_low(np.abs(above).tolist())
    bar_ns = max(1, least_ns, share * base_ns, min(_TIMES_THE_SPREAD * spread_ns, 2 * base_ns))
    return {n: int(above[n]) for n in np.flatnonzero(above >= bar_ns).tolist()}


def usual_ones(peers: Sequence[Profile], values: NumpyArray, odd: Sequence[int]) -> list[Profile]:
    """The few that are nearest to the median, the nearest first."""
    distances = np.abs(values - statistics.median_low(values.tolist()))
    order = np.argsort(distances, kind="stable")
    return [peers[n] for n in order[~np.isin(order, odd)][:_MOST_USUAL].tolist()]


def _by_the_clock(peers: Sequence[Profile], least_ns: int) -> Iterator[_Lag]:
    """It takes longest, not counting imports and collectives."""
    values = np.array([profile.working_ns for profile in peers])
    found = excesses(values, _least_of_span_ns(peers, least_ns))
    usual = usual_ones(peers, values, list(found))
    for n, behind_ns in found.items():
        waits = peers[n].collective_ns, usual[0].collective_ns
        if 2 * (waits[1] - waits[0]) >= behind_ns:
            how_long = f"waits only {duration(waits[0])}" if waits[0] else "spends no time"
            sign = f"{how_long} in {usual[0].collective}"
            yield _Lag(peers[n], behind_ns, sign, duration(waits[1]), usual, is_certain=True)
        else:
            sign = f"takes {duration(peers[n].span_ns)}"
            yield _Lag(peers[n], behind_ns, sign, duration(usual[0].span_ns), usual)


def _by_busy_time(peers: Sequence[Profile], least_ns: int) -> Iterator[_Lag]:
    """It works while the others wait for a message, or do what no zone shows."""
    values = np.array([profile.busy_ns - profile.import_ns for profile in peers])
    found = excesses(values, _least_of_span_ns(peers, least_ns))
    usual = usual_ones(peers, values, list(found))
    for n, behind_ns in found.items():
        # A recording that was only left on for longer is busy for longer too.
        if abs(peers[n].span_ns - usual[0].span_ns) <= max(behind_ns, usual[0].span_ns // 10):
            sign = f"is busy for {duration(peers[n].busy_ns)}"
            yield _Lag(peers[n], behind_ns, sign, f"for {duration(usual[0].busy_ns)}", usual)


def _by_an_unnamed_wait(peers: Sequence[Profile], least_ns: int) -> Iterator[_Lag]:
    """All last equally long, and it spends much less time in one place than the others do."""
    places = [_large_places(profile) for profile in peers]
    counts = Counter(path for own in places for path in own)
    span_ns = statistics.median_low(profile.working_ns for profile in peers)
    lags: dict[int, _Lag] = {}
    for path in (path for path, count in counts.items() if 2 * count >= len(peers)):
        values = -np.array([_self_ns(profile, path) for profile in peers])
        work_ns = max(0, span_ns + statistics.median_low(values.tolist()))
        found = excesses(values, _least_of_span_ns(peers, least_ns), work_ns)
        usual = usual_ones(peers, values, list(found))
        sites = next(own[path] for own in places if path in own)
        is_wait = any(sounds_like_a_wait(site.as_row()) for site in sites[-2:])
        if not is_wait and 2 * len(found) >= len(peers):
            continue  # Either half could be the one that waits.
        for n, behind_ns in found.items():
            longer_ns = (
                peers[n].span_ns - usual[0].span_ns,
                peers[n].working_ns - usual[0].working_ns,
            )
            is_as_long = 3 * min(map(abs, longer_ns)) <= behind_ns
            is_largest = n not in lags or behind_ns > lags[n].behind_ns
            if is_as_long and is_largest and not _waits_more(peers[n], usual, behind_ns):
                where = " > ".join(map(shortened, path[-2:]))
                sign = f"spends only {duration(-int(values[n]))} in {where}"
                usually = f"{duration(_self_ns(usual[0], path))}, which looks like waiting"
                lags[n] = _Lag(
                    peers[n], behind_ns, sign, usually, usual, waits=frozenset(path[-2:])
                )
    return iter(lags.values())


def _by_imports(peers: Sequence[Profile], least_ns: int) -> Iterator[_Lag]:
    """Its imports take much longer, as they do from a slow disk."""
    values = np.array([profile.import_ns for profile in peers])
    span_ns = statistics.median_low(profile.span_ns for profile in peers)
    found = excesses(values, max(least_ns, _LEAST_IN_IMPORTS_NS), 2 * span_ns)
    usual = usual_ones(peers, values, list(found))
    for n, behind_ns in found.items():
        sign = f"spends {duration(peers[n].import_ns)} in imports"
        yield _Lag(peers[n], behind_ns, sign, duration(usual[0].import_ns), usual)


def _waits_more(profile: Profile, usual: list[Profile], behind_ns: int) -> bool:
    """Whether it only had less to do than the others, and spent the time waiting for them."""
    if 2 * (usual[0].working_ns - profile.working_ns) >= behind_ns:
        return True
    contrast = Contrast(profile, usual, behind_ns)
    sites = [contrast.functions.sites[key] for key in contrast.difference.keys[-2:]]
    return any(map(sounds_like_a_wait, sites))


def _large_places(profile: Profile) -> dict[tuple[str, ...], list[Site]]:
    """The paths whose self time could hide a lag, by their names."""
    found = {}
    least_ns = max(1, _LEAST_SHARE_OF_SPAN * (profile.span_ns - profile.import_ns))
    for row in np.flatnonzero(profile.paths[:, 4] >= least_ns):
        innermost = profile.sites[profile.paths[row, 1]]
        if innermost.is_wait or innermost.category == roles.IMPORT:
            continue
        sites = []
        while row >= 0:
            row, site = profile.paths[row, :2].tolist()
            sites.append(profile.sites[site])
        found[tuple(site.name for site in reversed(sites))] = sites[::-1]
    return found


def _self_ns(profile: Profile, path: tuple[str, ...]) -> int:
    rows = np.array([-1])
    for name in path:
        children = np.flatnonzero(np.isin(profile.paths[:, 0], rows)).tolist()
        rows = np.array([r for r in children if profile.sites[profile.paths[r, 1]].name == name])
    return int(profile.paths[rows.astype(np.int64), 4].sum())


def _least_of_span_ns(peers: Sequence[Profile], least_ns: int) -> int:
    span_ns = statistics.median_low(profile.span_ns - profile.import_ns for profile in peers)
    return max(least_ns, int(_LEAST_SHARE_OF_SPAN * span_ns))


def _described(
    lag: _Lag, contrast: Contrast, count: int, peer_count: int, command_of: CommandOf
) -> Straggler:
    which = "the straggler" if count == 1 else f"one of {count:,} stragglers"
    other = "the other one" if peer_count == 2 else "the usual one"
    sign = f"{lag.sign}, and {other} {lag.usual_sign}"
    lines = [f"{lag.profile.label} is {which} among {peer_count:,} traces: it {sign}."]
    if 4 * contrast.difference.root.extra_ns < lag.behind_ns:
        # It may have waited for something that the others do not need, such as its data.
        contrast = Contrast(lag.profile, lag.usual, lag.behind_ns, keeps_longer_waits=True)
    if 4 * contrast.difference.root.extra_ns < lag.behind_ns:
        lines.append(f"It is {duration(lag.behind_ns)} behind, and no zone holds that time.")
        contrast.difference.path.clear()
    else:
        lines += contrast.lines()
    command = command_of(lag.profile, lag.usual[0], contrast)
    finding = contrast.finding("straggler", lag.behind_ns, lines, command)
    return Straggler(lag.profile, finding, contrast.names, set(lag.waits))
