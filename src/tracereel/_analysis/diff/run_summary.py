"""All that a comparison needs of one run, from one pass over its zones. A worker can send it."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.diff.matching import bare_name
from tracereel._analysis.diff.site_kinds import SiteKind, site_kinds
from tracereel._analysis.diff.without_idle import WithoutIdle
from tracereel._analysis.left_out import sums
from tracereel._analysis.ranking import Ranking
from tracereel._analysis.stats._site_totals import SiteTotals
from tracereel._analysis.stats.site_stats import columns_of
from tracereel._columnar._call_pairs import CallPairs
from tracereel._columnar.call_pairs import finished_pairs
from tracereel._columnar.keys import SiteKeys
from tracereel._columnar.sampled_calls import has_only_samples
from tracereel._model.columns import ArrayOf, NumpyArray, zone_columns
from tracereel._model.earlier_calls import EarlierCalls, still_running, which_still_run
from tracereel._model.metadata import Ending
from tracereel._model.rows import Row
from tracereel._model.samples import counts_of, weights_of
from tracereel._model.source import Source
from tracereel._model.wrapper import unwrapped
from tracereel._util.parallel import prefetch

COLUMNS = ("self_ns", "total_ns", "outer_ns", "count")
SELF, TOTAL, OUTER, COUNT = range(4)
# Each has its whole stack, and in a deep recursion most have next to no time.
_MOST_CUT_CALLS = 1000
_NO_END = Ending(False, None, "its file has no end")


class OpenStack(NamedTuple):
    """The calls that one track was in when its recording ended."""

    #: Outermost first. Stacks with the same names count as the same stack.
    names: tuple[str, ...]
    #: For each of those, its position among the run's sites; -1 if `match` leaves it out.
    sites: NumpyArray
    #: The same, whatever `match` says.
    all_sites: NumpyArray
    #: For each of those, how long it had run; and its name, file and line.
    lengths_ns: ArrayOf[np.int64]
    places: list[Row]
    #: The innermost call's self time. Every call on the stack has it in its total.
    last_ns: int
    track: Row
    is_main_thread: bool

    @property
    def is_childs_main_thread(self) -> bool:
        pid = self.track["pid"]
        return bool(pid) and pid == self.track["tid"] and not self.is_main_thread

    def down_to(self, depth: int) -> "OpenStack":
        """As if the call at that depth were the innermost, and had spent all its time itself."""
        calls = slice(depth + 1)
        return self._replace(
            names=self.names[calls],
            sites=self.sites[calls],
            all_sites=self.all_sites[calls],
            lengths_ns=self.lengths_ns[calls],
            places=self.places[calls],
            last_ns=int(self.lengths_ns[depth]),
        )


class CutCall(NamedTuple):
    """A call that a capture has only a part of. The roots that last throughout are none."""

    #: It is the innermost here.
    stack: OpenStack
    has_returned: bool


class SamplingVariance(NamedTuple):
    """How far chance may have moved a run's sampled times, in square nanoseconds."""

    #: For each site: that of its self time, and in a second row that of its total.
    by_site: NumpyArray
    #: That of the time in all the sites that `match` keeps.
    of_matched: float
    #: The square of a sample's weight.
    of_one_sample: float


class RunSummary(NamedTuple):
    #: Each site's name, file and line: those that `match` keeps and then the rest, hottest first.
    places: pa.Table
    matched: int
    #: Each site's SiteKind.
    kinds: NumpyArray
    #: By column and site. An unfinished call counts, with the time that it had run.
    numbers: ArrayOf[np.int64]
    #: The same for finished calls alone, but only SELF and COUNT.
    finished: ArrayOf[np.int64]
    #: A row for each caller and callee, as `CallPairs` gives them.
    pairs: ArrayOf[np.int64]
    #: The self time of the calls that ended by their name, even if `match` leaves them out.
    finished_by_name: Counter[str]
    stacks: list[OpenStack]
    duration_ns: int
    #: What the own-code view sets apart as idle. No other time here includes it.
    idle_ns: int
    has_losses: bool
    ending: Ending | None
    #: Whether it has samples to be compared by, and no zones.
    has_only_samples: bool = False
    #: Only a summary of samples has these.
    why_no_samples: str | None = None
    variance: SamplingVariance | None = None
    #: Only a summary of zones has these: whether each site is muted, the names of all that are,
    #: even those without time here, and a `MutedSide.sample_ns`.
    are_muted: NumpyArray | None = None
    muted_names: frozenset[str] = frozenset()
    sample_ns: int | None = 0
    cut_calls: Sequence[CutCall] = ()


def summarise_run(ranking: Ranking, is_mine: bool, whole: Source) -> RunSummary:
    source = WithoutIdle(whole)
    start, end = source.time_range() or (0, 0)
    keys = SiteKeys(ranking.by)
    numbers, pairs, parts, starts_ns = _totals(source, keys)
    earlier = EarlierCalls(unwrapped(source), source)
    still_run = np.ones(len(starts_ns), np.bool_)
    if earlier:
        still_run = which_still_run(list(source.unfinished_zones()))
    finished = np.zeros_like(numbers)
    finished[[SELF, COUNT]] = numbers[[SELF, COUNT]]
    _, _, open_keys, open_self_ns, _ = parts
    np.subtract.at(finished[SELF], open_keys, open_self_ns)
    np.subtract.at(finished[COUNT], open_keys, 1)
    unfinished = parts[:, still_run]
    ended_ns = numbers[SELF].copy()
    np.subtract.at(ended_ns, open_keys[still_run], open_self_ns[still_run])

    places = pa.table(keys.columns(np.arange(len(keys)))).to_pylist()
    names = [bare_name(**place) for place in places]
    finished_by_name = Counter[str]()
    for name, self_ns in zip(names, ended_ns.tolist(), strict=True):
        finished_by_name[name] += self_ns

    kinds = site_kinds(source, keys, is_mine or source.has_idle_site)
    if is_mine and unfinished.size:
        keep_only_last_waits(unfinished, unwrapped(whole))
    is_idle = kinds == SiteKind.IDLE
    are_muted = keys.are_muted()
    is_matched, has_only_time = keys.matching(ranking.pattern) & ~is_idle, numbers[TOTAL] > 0
    kept, matched, positions = sites_to_keep(numbers, is_matched, are_muted & has_only_time)
    numbers[COUNT, is_idle] = pairs[is_idle[pairs[:, 1]], 2:] = 0
    pairs[:, :2] = positions[pairs[:, :2]]
    pairs = pairs[pairs[:, 1] >= 0]  # Totals may name a site only as the way to others.
    tracks, cut_calls = source.table("tracks").to_pylist() if parts.size else [], []
    if earlier:
        began_earlier = list(map(earlier.began_by, parts[0].tolist(), starts_ns.tolist()))
        is_throughout, has_callees = still_run & began_earlier, open_self_ns < parts[-1]
        for rows in _stacks_of_cut_calls(parts, ~(is_throughout & has_callees)):
            (stack,) = open_stacks(tracks, parts[:, rows], places, names, positions, matched)
            cut_calls.append(CutCall(stack, not still_run[rows[-1]]))
    return RunSummary(
        pa.table(keys.columns(kept)),
        matched,
        kinds[kept],
        numbers[:, kept],
        finished[:, kept],
        pairs,
        finished_by_name,
        list(open_stacks(tracks, unfinished, places, names, positions, matched)),
        end - start,
        source.idle_ns,
        source.row_count("losses") > 0,
        ending_of(source),
        has_only_samples=not len(kept) and has_only_samples(whole),
        are_muted=(are_muted & ~is_idle)[kept],
        muted_names=frozenset(itertools.compress(names, are_muted & ~is_idle)),
        sample_ns=_sample_ns(whole) if are_muted.any() else 0,
        cut_calls=cut_calls,
    )


def _stacks_of_cut_calls(parts: NumpyArray, is_cut: NumpyArray) -> Iterator[list[int]]:
    """For each of those unfinished zones: the rows of its unfinished callers, and then its own."""
    tracks, depths, _, self_ns, _ = parts
    rows = np.flatnonzero(is_cut)
    longest = set(rows[np.argsort(-self_ns[rows], kind="stable")[:_MOST_CUT_CALLS]].tolist())
    stacks: dict[int, list[int]] = {}
    for row in reversed(range(len(tracks))):
        stack = stacks.setdefault(tracks[row], [])
        while stack and depths[stack[-1]] >= depths[row]:
            stack.pop()
        stack.append(row)
        if row in longest:
            yield stack.copy()


def _sample_ns(part: Source) -> int | None:
    """The usual weight, which is more than the interval if the collector could not keep up."""
    batches = (batch for batch in unwrapped(part).batches("samples") if len(batch))
    sums = [(weights_of(batch).sum(), counts_of(batch).sum()) for batch in batches]
    return int(sum(ns for ns, _ in sums) // sum(count for _, count in sums)) if sums else None


def sites_to_keep(
    numbers: NumpyArray, is_matched: NumpyArray, has_estimates: NumpyArray | bool = False
) -> tuple[NumpyArray, int, NumpyArray]:
    """The keys in the order of `places`, how many are matched, and each key's position or -1."""
    kept = np.flatnonzero((numbers[COUNT] > 0) | has_estimates)
    kept = kept[np.lexsort((-numbers[SELF, kept], ~is_matched[kept]))]
    positions = np.full(len(is_matched) + 1, -1)  # So that -1 stays -1.
    positions[kept] = np.arange(len(kept))
    return kept, int(is_matched[kept].sum()), positions


def ending_of(source: Source) -> Ending | None:
    metadata = source.checked_metadata
    return metadata.ending or (_NO_END if metadata.is_unfinished_recording else None)


def _totals(source: Source, keys: SiteKeys) -> tuple[NumpyArray, ...]:
    """The COLUMNS by key, the pairs of keys, the unfinished zones, and their starts.

    Of those zones it gives the track, depth, key, self time and length.
    """
    totals, pairs, unfinished = SiteTotals(), CallPairs(), [np.zeros((6, 0), np.int64)]
    for zones in prefetch(keys.zones([source])):
        if not zones.finished.all():
            rows = np.flatnonzero(zones.finished == 0)
            columns = zones.track, zones.depth, zones.site, zones.self_ns, zones.dur_ns
            unfinished.append(np.array([c[rows] for c in (*columns, zones.start_ns)], np.int64))
            zones = zones._replace(finished=np.maximum(zones.finished, 1, dtype=np.uint8))
        totals.add(zones)
        pairs.add(zones)
    sums.add_zones(totals, left_out := sums.keyed([source], keys))
    by_name, parts = columns_of(totals, keys), np.hstack(unfinished)
    return (
        np.array([by_name[name] for name in COLUMNS]),
        sums.with_calls(finished_pairs(pairs), left_out),
        parts[:-1],
        parts[-1],
    )


def keep_only_last_waits(unfinished: ArrayOf[np.int64], unfolded: Source) -> None:
    """Cut each self time down to that of its track's innermost call before the fold.

    A folded call has all that its library ever did, which must not pass for one idle wait.
    """
    innermost: dict[int, tuple[int, int]] = {}
    for zones in map(zone_columns, still_running(unfolded)):
        rows = np.column_stack([zones.track, zones.depth, zones.self_ns]).tolist()
        for track, depth, self_ns in rows:
            innermost[track] = max(innermost.get(track, (0, 0)), (depth, self_ns))
    tracks, _, _, self_times, _ = unfinished
    waits = [innermost.get(track, (0, 0))[1] for track in tracks.tolist()]
    np.minimum(self_times, waits, out=self_times)


def open_stacks(
    tracks: list[Row],
    unfinished: ArrayOf[np.int64],
    places: list[Row],
    names: list[str],
    positions: NumpyArray,
    matched: int,
) -> Iterator[OpenStack]:
    """The stack of each track that has unfinished zones. `places` and the next two are by key."""
    if not unfinished.size:
        return
    track_ids, _, open_keys, self_ns, lengths_ns = unfinished[:, np.lexsort(unfinished[1::-1])]
    main_id = next((t["id"] for t in tracks if t["tid"] and t["tid"] == t["pid"]), 0)
    ids, firsts, depths = np.unique(track_ids, return_index=True, return_counts=True)
    for id_, first, stop in np.column_stack([ids, firsts, firsts + depths]).tolist():
        stack = open_keys[first:stop].tolist()
        yield OpenStack(
            tuple(map(names.__getitem__, stack)),
            np.where(positions[stack] < matched, positions[stack], -1),
            positions[stack],
            lengths_ns[first:stop],
            list(map(places.__getitem__, stack)),
            int(self_ns[stop - 1]),
            tracks[id_],
            id_ == main_id,
        )
