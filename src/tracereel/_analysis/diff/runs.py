"""The runs on the two sides of a comparison, with their sites matched."""

import functools
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.diff.matching import FileMatcher, SiteIdentity, bare_name
from tracereel._analysis.diff.run_summary import (
    COLUMNS,
    COUNT,
    SELF,
    OpenStack,
    RunSummary,
    summarise_run,
)
from tracereel._analysis.many.trace_set import TraceSet, run_on_each
from tracereel._analysis.part_options import Part
from tracereel._analysis.ranking import Ranking
from tracereel._analysis.stats.calls import call_tree
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray
from tracereel._model.metadata import Ending
from tracereel._model.rows import Row
from tracereel._model.schemas import batch_from_rows, make_schema
from tracereel._model.source import Source
from tracereel._util.ids import Interner

_SHARE_OF_A_LARGE_SITE, _FEWEST_LARGE_SITES = 0.005, 3
_PATHS = make_schema(
    "parent:i64 depth:i32 name:str file:str line:i64"
    " old_total_ns:i64 new_total_ns:i64 old_self_ns:i64 new_self_ns:i64"
)


class Run(NamedTuple):
    """One execution of the program."""

    path: str
    duration_ns: int
    #: Whether it is damaged, or lost events.
    has_losses: bool
    ending: Ending | None
    finished_by_name: Counter[str]
    #: Their `sites` are numbered as both sides' are.
    stacks: list[OpenStack]
    #: What its times in `RunSet.numbers` have been divided by.
    pace: float = 1


class RunSet(NamedTuple):
    """The old runs, or the new ones."""

    runs: list[Run]
    #: Those of each run's `RunSummary`, by run, column and site.
    numbers: NumpyArray
    finished: NumpyArray
    #: For each site, whether any of the runs has it.
    has_site: NumpyArray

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

    def __init__(self, sides: tuple[TraceSet, TraceSet], ranking: Ranking, part: Part) -> None:
        self._traces, self._ranking, self._part = sides, ranking, part
        self._files = FileMatcher()
        self._sites = Interner[SiteIdentity]()
        #: Each site's name, file and line, as the last run that has it gives them.
        self.places: list[Row] = []
        job = functools.partial(summarise_run, ranking)
        found = [
            [(path, run, self._site_ids(run.places)) for path, run in run_on_each(side, job, part)]
            for side in sides
        ]
        self.old, self.new = map(self._run_set, found)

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
            numbers = side.numbers.astype(float)
            numbers[:, :COUNT] /= np.reshape([run.pace for run in runs], (-1, 1, 1))
            return side._replace(runs=runs, numbers=numbers)

        self.old, self.new = scaled(self.old), scaled(self.new)

    def call_paths(self) -> pa.Table:
        nodes = Interner[tuple[int, SiteIdentity]]()
        places: dict[int, Row] = {}
        times: dict[int, Counter[str]] = defaultdict(Counter)
        job = functools.partial(_call_tree_of, self._ranking.by)
        old_traces, new_traces = self._traces
        for name, side, traces in (("old", self.old, old_traces), ("new", self.new, new_traces)):
            paces = {run.path: run.pace for run in side.runs}
            for path, tree in run_on_each(traces, job, self._part):
                weight = 1 / len(side.paths) / paces.get(path, 1)
                stack = [-1]
                for row, identity in self._with_identities(tree):
                    del stack[row["depth"] + 1 :]
                    node = nodes[stack[-1], identity]
                    places[node] = row | {"parent": stack[-1]}
                    for column in ("total_ns", "self_ns"):
                        times[node][f"{name}_{column}"] += round(row[column] * weight)
                    stack.append(node)
        rows = [places[n] | {key: times[n][key] for key in _PATHS.names[-4:]} for n in places]
        return pa.table(batch_from_rows(_PATHS, rows))

    def _with_identities(self, table: pa.Table) -> list[tuple[Row, SiteIdentity]]:
        rows = [r | {"name": bare_name(r["name"], r["file"], r["line"])} for r in table.to_pylist()]
        sites = [(row["name"], row["file"] if self._ranking.by == "site" else None) for row in rows]
        return list(zip(rows, self._files.identities(sites), strict=True))

    def _site_ids(self, places: pa.Table) -> list[int]:
        """The number of each row's site."""
        found = self._with_identities(places)
        sites = [self._sites[identity] for _, identity in found]
        self.places += [{}] * (len(self._sites) - len(self.places))
        for site, (place, _) in zip(sites[::-1], found[::-1], strict=True):  # The hottest wins.
            self.places[site] = place
        return sites

    def _run_set(self, found: list[tuple[str, RunSummary, list[int]]]) -> RunSet:
        numbers, finished = np.zeros((2, len(found), len(COLUMNS), len(self.places)), np.int64)
        has_site = np.zeros(len(self.places), np.bool_)
        runs = []
        for row, (path, run, sites) in enumerate(found):
            # Else a recording that went wrong would pass for a fast one.
            if not sites:
                raise self._nothing_to_compare(path, run.ending)
            np.add.at(numbers[row].T, sites, run.numbers.T)
            np.add.at(finished[row].T, sites, run.finished.T)
            has_site[sites] = True
            renumbered = np.array([*sites, -1])  # So that -1 stays -1.
            stacks = [stack._replace(sites=renumbered[stack.sites]) for stack in run.stacks]
            runs.append(
                Run(path, run.duration_ns, run.has_losses, run.ending, run.finished_by_name, stacks)
            )
        return RunSet(runs, numbers, finished, has_site)

    def _nothing_to_compare(self, path: str, ending: Ending | None) -> UsageError:
        match = self._ranking.match
        what = "no zones" if match is None else f"no zones that match {match!r}"
        if any(self._part.values()):
            what += " in the chosen part"
        cause = f"; it ended abnormally ({ending.how})" if ending and ending.is_abnormal else ""
        return UsageError(f"{path}: it has {what}, so there is nothing to compare{cause}")


def _call_tree_of(by: str, source: Source) -> pa.Table:
    return call_tree([source], Ranking(by))
