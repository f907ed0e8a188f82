"""The runs on the two sides of a comparison, with their sites matched."""

import functools
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.diff.change import compare
from tracereel._analysis.diff.matching import FileMatcher, SiteIdentity, bare_name
from tracereel._analysis.diff.muting import MutedSide, Muting
from tracereel._analysis.diff.run_summary import (
    COLUMNS,
    COUNT,
    OUTER,
    SELF,
    TOTAL,
    CutCall,
    OpenStack,
    RunSummary,
    summarise_run,
)
from tracereel._analysis.diff.sample_summary import summarise_samples
from tracereel._analysis.diff.site_kinds import SiteKind
from tracereel._analysis.diff.without_idle import SamplesWithoutIdle, WithoutIdle
from tracereel._analysis.many.trace_set import TraceSet, run_on_each
from tracereel._analysis.part_options import Part
from tracereel._analysis.ranking import SITE_COLUMNS, Ranking
from tracereel._analysis.stats.calls import call_tree
from tracereel._analysis.stats.sample_stats import sample_tree
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.metadata import Ending
from tracereel._model.rows import Row
from tracereel._model.schemas import batch_from_columns, make_schema
from tracereel._model.source import Source
from tracereel._model.values import table_of, whole_column
from tracereel._util.ids import Interner

_SHARE_OF_A_LARGE_SITE, _FEWEST_LARGE_SITES = 0.005, 3
#: Dozens of functions are judged at once, so three standard errors would fail equal runs too often.
_SAMPLING_ERRORS = 4
_PATHS = make_schema(
    "parent:i64 depth:i32 name:str file:str line:i64"
    " old_total_ns:i64 new_total_ns:i64 old_self_ns:i64 new_self_ns:i64 noise_ns:i64"
)


class Run(NamedTuple):
    """One execution of the program."""

    path: str
    duration_ns: int
    idle_ns: int
    #: Whether it is damaged, or lost events.
    has_losses: bool
    ending: Ending | None
    finished_by_name: Counter[str]
    #: Their `sites` are numbered as both sides' are.
    stacks: list[OpenStack]
    #: Those of its `RunSummary`, with the sites numbered likewise.
    pairs: NumpyArray
    #: Likewise. Only a capture has any.
    cut_calls: list[CutCall]
    #: What its times in `RunSet.numbers` have been divided by.
    pace: float = 1


class RunSet(NamedTuple):
    """The old runs, or the new ones."""

    runs: list[Run]
    #: Those of each run's `RunSummary`, by run, column and site.
    all_numbers: NumpyArray
    #: These two have only the sites that `match` keeps, which come first.
    finished: NumpyArray
    #: For each site, whether any of the runs has it.
    has_site: NumpyArray
    #: What sampling adds to the variance of the side's figures, by column and site, and in a last
    #: column for all matched sites together. For zones it is 0.
    variances: NumpyArray

    @property
    def numbers(self) -> NumpyArray:
        """Those of the sites that `match` keeps."""
        return self.all_numbers[..., : len(self.has_site)]

    @property
    def paths(self) -> list[str]:
        return [run.path for run in self.runs]

    @property
    def pace(self) -> float:
        return float(np.median([run.pace for run in self.runs]))

    @property
    def with_losses(self) -> list[str]:
        return [run.path for run in self.runs if run.has_losses]


class MatchedRuns:
    """Reads the old and the new runs, and gives a site the same number in all of them."""

    def __init__(
        self, sides: tuple[TraceSet, TraceSet], ranking: Ranking, part: Part, of: str | None
    ) -> None:
        """Without `of`, zones are compared, unless all runs have only samples."""
        self._traces, self._ranking, self._part = sides, ranking, part
        self._is_mine = any(part.get(option) for option in ("mine", "include", "exclude"))
        self._files = FileMatcher()
        self._sites = Interner[SiteIdentity]()
        #: Each site's name, file and line, as the last run that has it gives them.
        self.all_places: list[Row] = []
        self.kinds: list[int] = []
        self.of = of or "zones"
        old, new = self._summaries()
        if of is None and all(run.has_only_samples for _, run in old + new):
            self.of = "samples"
            old, new = self._summaries()
        summaries = [run for _, run in old + new]
        matched = [self._site_ids(run, slice(0, run.matched)) for run in summaries]
        #: Those of the sites that `match` keeps. The others are there to find the causes.
        self.places = self.all_places.copy()
        sites = [
            kept + self._site_ids(run, slice(run.matched, None))
            for run, kept in zip(summaries, matched, strict=True)
        ]
        self.old = self._run_set(old, sites[: len(old)])
        self.new = self._run_set(new, sites[len(old) :])
        self.muting = self._muting(summaries, sites)
        self._set_aside_muted_counts(summaries)
        for site in np.flatnonzero(self.muting.is_muted).tolist():
            self.all_places[site]["muted"] = True

    def noise_floors(self, floor_ns: int) -> tuple[NumpyArray, NumpyArray]:
        """The changes that chance explains: by column and site, and by column for all together."""
        floors = np.array([floor_ns if name.endswith("_ns") else 0 for name in COLUMNS], float)
        errors = _SAMPLING_ERRORS * np.sqrt(self.old.variances + self.new.variances)
        errors[COUNT] = 0
        floors = np.maximum(floors[:, np.newaxis], errors + self._muting_floors)
        return floors[:, :-1], floors[:, -1]

    @functools.cached_property
    def _muting_floors(self) -> NumpyArray:
        return self.muting.noise_floors(_SAMPLING_ERRORS)

    def even_out_pace(self) -> None:
        """Scale each run, so that its typical site takes as long for a call as in the old runs."""
        # Only a finished call's length tells the machine's speed.
        usual = np.median(self.old.finished, 0)
        is_large = usual[SELF] > _SHARE_OF_A_LARGE_SITE * usual[SELF].sum()

        def pace_of(run: Run, finished: NumpyArray) -> float:
            sites = np.flatnonzero(is_large & (finished[SELF] > 0))
            if len(sites) >= _FEWEST_LARGE_SITES:
                ratios = finished[:, sites] / usual[:, sites].clip(1)
                return float(np.median(ratios[SELF] / ratios[COUNT]))
            was_stopped_early = run.stacks or (run.ending and run.ending.is_abnormal)
            if was_stopped_early and is_large.sum() >= _FEWEST_LARGE_SITES:
                return 1  # It never came to those sites, which is no fault of the options.
            raise UsageError(
                f"{run.path}: it has {len(sites)} of the old side's large sites, and telling"
                f" the machine's pace takes {_FEWEST_LARGE_SITES}; leave `relative` out"
            )

        def scaled(side: RunSet) -> RunSet:
            pairs = zip(side.runs, side.finished, strict=True)
            runs = [run._replace(pace=pace_of(run, finished)) for run, finished in pairs]
            numbers = side.all_numbers.astype(float)
            numbers[:, :COUNT] /= np.reshape([run.pace for run in runs], (-1, 1, 1))
            return side._replace(runs=runs, all_numbers=numbers)

        self.old, self.new = scaled(self.old), scaled(self.new)

    def call_paths(self, floor_ns: int) -> pa.Table:
        """The medians of each path's times. A run that lacks a path has no time in it."""
        nodes = Interner[tuple[int, SiteIdentity]]()
        places: dict[int, Row] = {}
        job = functools.partial(_call_tree_of, self.of, self._ranking.by)

        def paths_in(tree: pa.Table, pace: float) -> tuple[NumpyArray, NumpyArray]:
            """Each row's node, and its total and self time."""
            stack, found = [-1], []
            for row, identity in self._with_identities(tree.select(["depth", *SITE_COLUMNS])):
                del stack[row["depth"] + 1 :]
                node = nodes[stack[-1], identity]
                places[node] = row | {"parent": stack[-1]}
                stack.append(node)
                found.append(node)
            times = [to_numpy(whole_column(tree[name])) for name in ("total_ns", "self_ns")]
            return np.array(found, np.int64), np.array(times) / pace

        sides = []
        for side, traces in zip((self.old, self.new), self._traces, strict=True):
            paces = {run.path: run.pace for run in side.runs}
            trees = run_on_each(traces, job, self._part, estimates=self.of == "zones")
            sides.append([paths_in(tree, paces.get(path, 1)) for path, tree in trees])
        old, new = (
            np.array([[np.bincount(ids, t, len(nodes)) for t in times] for ids, times in side])
            for side in sides
        )
        floors = appended(self.noise_floors(floor_ns)[0][OUTER], floor_ns)
        times = compare(old, new, floors[[self._sites.get(site, -1) for _, site in nodes]])
        columns = {name: [place[name] for place in places.values()] for name in _PATHS.names[:5]}
        numbers = times.old[0], times.new[0], times.old[1], times.new[1], times.noise[0]
        for name, values in zip(_PATHS.names[5:], numbers, strict=True):
            columns[name] = values.round().astype(np.int64).tolist()
        return table_of(batch_from_columns(_PATHS, columns))

    def _summaries(self) -> tuple[list[tuple[str, RunSummary]], ...]:
        summarise = summarise_samples if self.of == "samples" else summarise_run
        job = functools.partial(summarise, self._ranking, self._is_mine)
        estimates = self.of == "zones"
        return tuple(list(run_on_each(side, job, self._part, estimates)) for side in self._traces)

    def _muting(self, summaries: list[RunSummary], site_ids: list[list[int]]) -> Muting:
        is_muted = np.zeros(len(self.all_places), np.bool_)
        for run, sites in zip(summaries, site_ids, strict=True):
            if run.muted_names and run.are_muted is not None:
                lacks = ~np.isin(np.arange(len(is_muted)), sites)
                is_muted |= lacks & [place["name"] in run.muted_names for place in self.all_places]
                is_muted[np.array(sites, np.int64)[run.are_muted]] = True
        # Which library function the own-code view shows depends on the muted frames above it.
        is_library = np.isin(self.kinds, (SiteKind.LIBRARY, SiteKind.WAIT, SiteKind.DISPATCHER))
        is_view_inexact = self._is_mine and any(run.muted_names for run in summaries)
        sample_ns = iter([run.sample_ns for run in summaries])
        sides = (
            MutedSide(
                s.all_numbers.copy(), [r.pairs for r in s.runs], [next(sample_ns) for _ in s.runs]
            )
            for s in (self.old, self.new)
        )
        return Muting(is_muted, is_muted | is_library & is_view_inexact, *sides)

    def _set_aside_muted_counts(self, summaries: list[RunSummary]) -> None:
        """A muted function that no sample met may have run all the same."""
        is_uncounted = self.muting.is_uncounted
        is_matched_and_uncounted = is_uncounted[: len(self.places)]
        count = len(self.old.runs)
        for side, runs in ((self.old, summaries[:count]), (self.new, summaries[count:])):
            side.all_numbers[:, COUNT, is_uncounted] = 0
            side.finished[:, COUNT, is_matched_and_uncounted] = 1
            if names := frozenset().union(*(run.muted_names for run in runs)):
                side.has_site[[place["name"] in names for place in self.places]] = True
                side.has_site[
                    is_matched_and_uncounted & ~self.muting.is_muted[: len(self.places)]
                ] = True

    def _with_identities(self, table: pa.Table) -> list[tuple[Row, SiteIdentity]]:
        rows = [r | {"name": bare_name(r["name"], r["file"], r["line"])} for r in table.to_pylist()]
        sites = [(row["name"], row["file"] if self._ranking.by == "site" else None) for row in rows]
        return list(zip(rows, self._files.identities(sites), strict=True))

    def _site_ids(self, run: RunSummary, rows: slice) -> list[int]:
        """The number of each of those sites of the run."""
        found = self._with_identities(run.places[rows])
        sites = [self._sites[identity] for _, identity in found]
        added = len(self._sites) - len(self.all_places)
        self.all_places += [{}] * added
        self.kinds += [0] * added
        entries = list(zip(sites, found, run.kinds[rows].tolist(), strict=True))
        for site, (place, _), kind in reversed(entries):  # The hottest wins.
            self.all_places[site], self.kinds[site] = place, kind
        return sites

    def _run_set(self, found: list[tuple[str, RunSummary]], site_ids: list[list[int]]) -> RunSet:
        numbers = np.zeros((len(found), len(COLUMNS), len(self.all_places)), np.int64)
        finished = np.zeros((len(found), len(COLUMNS), len(self.places)), np.int64)
        has_site = np.zeros(len(self.places), np.bool_)
        variances = np.zeros((len(COLUMNS), len(self.all_places) + 1))
        runs = []
        for row, ((path, run), sites) in enumerate(zip(found, site_ids, strict=True)):
            # Else a recording that went wrong would pass for a fast one.
            if not run.matched:
                raise self._nothing_to_compare(path, run)
            renumbered = np.array([*sites, -1])  # So that -1 stays -1.
            matched = renumbered[: run.matched]
            # An address in its name may let a site match in one run alone. Its row has that run.
            is_counted = renumbered[:-1] >= len(self.places)
            is_counted[: run.matched] = True
            np.add.at(numbers[row].T, renumbered[:-1][is_counted], run.numbers.T[is_counted])
            np.add.at(finished[row].T, matched, run.finished.T[: run.matched])
            has_site[matched] = True
            if run.variance:
                by_site, of_matched, of_one_sample = run.variance
                np.add.at(variances[SELF], renumbered[:-1], by_site[0])
                np.add.at(variances[OUTER], renumbered[:-1], by_site[1])
                variances[SELF, -1] += of_matched
                variances += of_one_sample  # Also where the run has no sample.
                # A function that no sample met may have run all the same.
                has_site |= [place["name"] in run.finished_by_name for place in self.places]
                numbers[row, COUNT] = finished[row, COUNT] = 1
            stacks = [_renumber(stack, renumbered) for stack in run.stacks]
            cut_calls = [c._replace(stack=_renumber(c.stack, renumbered)) for c in run.cut_calls]
            pairs = np.hstack([renumbered[run.pairs[:, :2]], run.pairs[:, 2:]])
            facts = run.duration_ns, run.idle_ns, run.has_losses, run.ending, run.finished_by_name
            runs.append(Run(path, *facts, stacks, pairs, cut_calls))
        variances[TOTAL] = variances[OUTER]
        return RunSet(runs, numbers, finished, has_site, variances / len(runs) ** 2)

    def _nothing_to_compare(self, path: str, run: RunSummary) -> UsageError:
        match, ending = self._ranking.match, run.ending
        what = f"no {self.of}" if match is None else f"no {self.of} that match {match!r}"
        if any(self._part.values()):
            what += " in the chosen part"
        cause = f"; it ended abnormally ({ending.how})" if ending and ending.is_abnormal else ""
        if run.why_no_samples:
            cause += f"; {run.why_no_samples}"
        if run.has_only_samples:
            cause += "; --of samples compares its samples"
        return UsageError(f"{path}: it has {what}, so there is nothing to compare{cause}")


def _renumber(stack: OpenStack, numbers: NumpyArray) -> OpenStack:
    return stack._replace(sites=numbers[stack.sites], all_sites=numbers[stack.all_sites])


def _call_tree_of(of: str, by: str, source: Source) -> pa.Table:
    if of == "samples":
        return sample_tree([SamplesWithoutIdle(source)], Ranking(by))
    return call_tree([WithoutIdle(source)], Ranking(by))
