"""Choosing the sites that a process mutes, and those that it tries again."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tracereel._collector.budget.loads import Loads
from tracereel._collector.tables import Tables

# A site is never muted before it has had this many calls, or while they are this long on average
# and not crowded.
FEWEST_CALLS = 100
LONG_CALL_NS = 1_000_000
# A call of own code counts as this many times as long, so libraries are muted first.
_OWN_CODE_WEIGHT = 30
# This share of the calls is set aside for own code's rarest functions, such as handlers.
_OWN_CODE_SHARE = 0.5
# A site whose trial has calls this long is worth whatever they cost, until the credit runs out.
_WORTHWHILE_CALL_NS = 100_000
_TRIAL_CALLS = range(100, 2000 + 1)


class _Activity(NamedTuple):
    """A site since the last review."""

    site: int
    calls: int
    #: None if all of the calls are still running.
    mean_ns: float | None
    #: The time from one call's start to the next one's.
    spacing_ns: float

    @property
    def is_crowded(self) -> bool:
        """Its calls are long only because many threads or greenlets wait in them at once."""
        mean_ns = self.mean_ns or 0
        return mean_ns >= _WORTHWHILE_CALL_NS and self.spacing_ns < min(mean_ns, LONG_CALL_NS) / 2


class Muter:
    def __init__(self, loads: Loads, file_sites: Sequence[int], tables: Tables) -> None:
        """`file_sites` has the file's id for each of the probe's sites, and grows with them."""
        self._loads, self._file_sites, self._tables = loads, file_sites, tables
        self._calls: list[int] = []
        #: By site, at its last review: how many zones had ended, and their total time.
        self._totals: dict[int, tuple[int, int]] = {}
        #: Own code and libraries, each in the order in which they were muted.
        self._muted: dict[bool, dict[int, None]] = {True: {}, False: {}}
        #: How many calls each may have between two reviews.
        self._on_trial: dict[int, int] = {}
        #: Those that were crowded when they were muted.
        self._crowded: set[int] = set()
        self._has_raised_limits = False

    @property
    def has_reviewed(self) -> bool:
        return bool(self._calls)

    def take_has_raised_limits(self) -> bool:
        has_raised, self._has_raised_limits = self._has_raised_limits, False
        return has_raised

    def review(self, calls: list[int], elapsed_ns: int, affordable_calls: float | None) -> None:
        """Judge the trials, and mute all but so many of the calls since the last review."""
        pairs = enumerate(itertools.zip_longest(calls, self._calls, fillvalue=0))
        counts = [(site, now - before) for site, (now, before) in pairs if now > before and site]
        active = [self._activity(site, count, elapsed_ns) for site, count in counts]
        self._calls = calls
        for activity in active:
            if activity.site in self._on_trial:
                self._judge_trial(activity)
        if affordable_calls is not None:
            self._mute_down_to(affordable_calls, active)

    def begin_trials(self, affordable_calls: float) -> None:
        """Allow some calls to those that were muted longest ago."""
        count = max(2, int(affordable_calls) // _TRIAL_CALLS.start)
        own, library = self._muted[True], self._muted[False]
        chosen = list(itertools.islice(own, max(count // 2, count - len(library))))
        chosen += itertools.islice(library, count - len(chosen))
        for site in chosen:
            (own if site in own else library).pop(site)
            # A trial that is cut short cannot show a crowd, so it is long enough to hold any less.
            is_crowded = site in self._crowded
            allowance = _TRIAL_CALLS[-1] if is_crowded else int(affordable_calls) // len(chosen)
            self._on_trial[site] = min(max(allowance, _TRIAL_CALLS.start), _TRIAL_CALLS[-1])
            self._loads.allow(site, self._on_trial[site])
            self._has_raised_limits = True

    def _activity(self, site: int, calls: int, elapsed_ns: int) -> _Activity:
        earlier_count, earlier_ns = self._totals.get(site, (0, 0))
        count, total_ns = self._totals[site] = self._tables.zones.totals_of(self._file_sites[site])
        # The totals are those of all processes, but lack the calls that `--min-duration` left out.
        ended = max(count - earlier_count, calls - self._loads.open_calls(site))
        mean_ns = (total_ns - earlier_ns) / ended if ended > 0 else None
        return _Activity(site, calls, mean_ns, elapsed_ns / calls)

    def _judge_trial(self, activity: _Activity) -> None:
        site = activity.site
        is_worthwhile = activity.mean_ns is None or activity.mean_ns >= _WORTHWHILE_CALL_NS
        if is_worthwhile and not (site in self._crowded and self._loads.is_at_limit(site)):
            self._crowded.discard(site)
            del self._on_trial[site]
            self._has_raised_limits |= self._loads.is_at_limit(site)
            self._loads.allow_all(site)
        elif self._loads.is_at_limit(site):
            self._mute(site)
        else:
            self._loads.allow(site, self._on_trial[site])

    def _mute_down_to(self, affordable_calls: float, active: list[_Activity]) -> None:
        recorded = [each for each in active if not self._is_muted(each.site)]
        excess = sum(each.calls for each in recorded) - affordable_calls
        spared = self._rarest_own(recorded, _OWN_CODE_SHARE * affordable_calls)
        candidates = [each for each in recorded if self._may_mute(each) and each.site not in spared]
        for activity in sorted(candidates, key=self._cost_for_what_it_tells, reverse=True):
            if excess <= 0:
                break
            self._mute(activity.site)
            if activity.is_crowded:
                self._crowded.add(activity.site)
            excess -= activity.calls

    def _rarest_own(self, recorded: list[_Activity], most_calls: float) -> set[int]:
        own = sorted((each.calls, each.site) for each in recorded if self._is_own(each.site))
        sums = itertools.accumulate(calls for calls, _ in own)
        return {site for (_, site), total in zip(own, sums, strict=True) if total <= most_calls}

    def _may_mute(self, activity: _Activity) -> bool:
        site, mean_ns = activity.site, activity.mean_ns
        if self._tables.is_chosen(self._file_sites[site]):
            return False
        is_short = activity.is_crowded or (mean_ns is not None and mean_ns < LONG_CALL_NS)
        return is_short and self._calls[site] >= FEWEST_CALLS and not self._loads.is_pinned(site)

    def _cost_for_what_it_tells(self, activity: _Activity) -> float:
        weight = _OWN_CODE_WEIGHT if self._is_own(activity.site) else 1
        return activity.calls / (weight * max(activity.mean_ns or 0, 1))

    def _mute(self, site: int) -> None:
        self._on_trial.pop(site, None)
        self._muted[self._is_own(site)][site] = None
        self._tables.mark_muted(self._file_sites[site])
        self._loads.mute(site)

    def _is_muted(self, site: int) -> bool:
        return site in self._muted[True] or site in self._muted[False]

    def _is_own(self, site: int) -> bool:
        file = self._tables.sites[self._file_sites[site]].file or ""
        libraries = (f"{folder}/" for folder in self._tables.library_folders)
        return not file.startswith(("<frozen ", *libraries))
