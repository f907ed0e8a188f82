"""The runs on the two sides of a comparison, with their sites matched."""

import functools
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.calls import call_tree
from tracereel._analysis.many import Traces
from tracereel._analysis.matching import Files, Identity, bare_name
from tracereel._analysis.ranking import PLACE
from tracereel._analysis.stats import site_stats
from tracereel._errors import UsageError
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._model.tables import batch_from_rows, make_schema

COLUMNS = ("self_ns", "total_ns", "outer_ns", "count")
SELF, TOTAL, OUTER, COUNT = range(4)
_SHARE_OF_A_LARGE_SITE, _FEWEST_LARGE_SITES = 0.005, 3
_PATHS = make_schema(
    "parent:i64 depth:i32 name:str file:str line:i64"
    " old_total_ns:i64 new_total_ns:i64 old_self_ns:i64 new_self_ns:i64"
)


class Side(NamedTuple):
    paths: list[str]
    numbers: Any  # by run, column and site
    has_site: Any
    spans_ns: list[int]
    #: The runs that are damaged, or lost events.
    with_losses: list[str]
    #: What each run's times have been divided by.
    paces: Any


class _Run(NamedTuple):
    stats: pa.Table
    span_ns: int
    has_losses: bool


class Runs:
    def __init__(
        self, sides: tuple[Traces, Traces], by: str, match: str | None, selection: dict[str, Any]
    ) -> None:
        self._traces, self._by, self._selection = sides, by, selection
        self._files = Files()
        self._sites: dict[Identity, int] = {}
        #: Each site's name, file and line, as the last run that has it gives them.
        self.places: list[Row] = []
        job = functools.partial(_run_of, by, match)
        found = [
            [(path, run, *self._numbered(run.stats)) for path, run in side._each(job, selection)]
            for side in sides
        ]
        self.old, self.new = (self._side(runs, match) for runs in found)

    def even_out_pace(self) -> None:
        """Scale each run, so that its typical site takes as long for a call as in the old runs."""
        usual = np.median(self.old.numbers, 0)
        is_large = usual[SELF] > _SHARE_OF_A_LARGE_SITE * usual[SELF].sum()

        def scaled(side: Side) -> Side:
            paces = []
            for path, run in zip(side.paths, side.numbers, strict=True):
                sites = np.flatnonzero(is_large & (run[SELF] > 0))
                if len(sites) < _FEWEST_LARGE_SITES:
                    raise UsageError(
                        f"{path}: it has {len(sites)} of the old side's large sites, and telling"
                        f" the machine's pace takes {_FEWEST_LARGE_SITES}; leave `relative` out"
                    )
                ratios = run[:, sites] / usual[:, sites].clip(1)
                paces.append(np.median(ratios[SELF] / ratios[COUNT]))
            numbers = side.numbers.astype(float)
            numbers[:, :COUNT] /= np.reshape(paces, (-1, 1, 1))
            return side._replace(numbers=numbers, paces=np.array(paces))

        self.old, self.new = scaled(self.old), scaled(self.new)

    def call_paths(self) -> pa.Table:
        nodes: dict[tuple[int, Identity], int] = {}
        places: dict[int, Row] = {}
        times: dict[int, Counter[str]] = defaultdict(Counter)
        job = functools.partial(_tree, self._by)
        for name, side, traces in zip(
            ("old", "new"), (self.old, self.new), self._traces, strict=True
        ):
            paces = dict(zip(side.paths, side.paces, strict=True))
            for path, tree in traces._each(job, self._selection):
                weight = 1 / len(side.paths) / paces.get(path, 1)
                stack = [-1]
                for row, identity in self._identified(tree):
                    del stack[row["depth"] + 1 :]
                    node = nodes.setdefault((stack[-1], identity), len(nodes))
                    places[node] = row | {"parent": stack[-1]}
                    for column in ("total_ns", "self_ns"):
                        times[node][f"{name}_{column}"] += round(row[column] * weight)
                    stack.append(node)
        rows = [places[n] | {key: times[n][key] for key in _PATHS.names[-4:]} for n in places]
        return pa.table(batch_from_rows(_PATHS, rows))

    def _identified(self, table: pa.Table) -> list[tuple[Row, Identity]]:
        rows = [r | {"name": bare_name(r["name"], r["file"], r["line"])} for r in table.to_pylist()]
        sites = [(row["name"], row["file"] if self._by == "site" else None) for row in rows]
        return list(zip(rows, self._files.identities(sites), strict=True))

    def _numbered(self, table: pa.Table) -> tuple[list[int], Any]:
        """The number of each row's site, and the rows' COLUMNS."""
        found = self._identified(table.select(PLACE))
        sites = [self._sites.setdefault(identity, len(self._sites)) for _, identity in found]
        self.places += [{}] * (len(self._sites) - len(self.places))
        for site, (place, _) in zip(sites[::-1], found[::-1], strict=True):  # The hottest wins.
            self.places[site] = place
        return sites, np.array([table[name].to_pylist() for name in COLUMNS], np.int64)

    def _side(self, runs: list[tuple[str, _Run, list[int], Any]], match: str | None) -> Side:
        numbers = np.zeros((len(runs), len(COLUMNS), len(self.places)), np.int64)
        has_site = np.zeros(len(self.places), np.bool_)
        for dense, (path, _, sites, columns) in zip(numbers, runs, strict=True):
            # Else a recording that went wrong would pass for a fast one.
            if not sites:
                what = "no zones" if match is None else f"no zones that match {match!r}"
                what += " in the chosen part" * any(self._selection.values())
                raise UsageError(f"{path}: it has {what}, so there is nothing to compare")
            np.add.at(dense.T, sites, columns.T)
            has_site[sites] = True
        paths, spans_ns = [path for path, *_ in runs], [run.span_ns for _, run, *_ in runs]
        with_losses = [path for path, run, *_ in runs if run.has_losses]
        return Side(paths, numbers, has_site, spans_ns, with_losses, np.ones(len(runs)))


def _run_of(by: str, match: str | None, source: Source) -> _Run:
    start, end = source.span() or (0, 0)
    stats = site_stats([source], by, match, "self", None)
    return _Run(stats, end - start, source.row_count("losses") > 0)


def _tree(by: str, source: Source) -> pa.Table:
    return call_tree([source], by, None, "total", None)
