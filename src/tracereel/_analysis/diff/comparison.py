"""`Comparison`: what became slower or faster, and whether that is more than noise."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tracereel._analysis.diff.call_graph import call_graph
from tracereel._analysis.diff.cause import Cause
from tracereel._analysis.diff.cause_search import find_causes
from tracereel._analysis.diff.change import Change, compare
from tracereel._analysis.diff.outline import Group, Outline
from tracereel._analysis.diff.run_summary import COLUMNS, COUNT, OUTER, SELF, TOTAL
from tracereel._analysis.diff.runs import MatchedRuns, Run
from tracereel._analysis.diff.unfinished import OpenStacks, cut_short
from tracereel._analysis.diff.verdict import Verdict
from tracereel._analysis.many.trace_set import TraceSet
from tracereel._analysis.part_options import Part
from tracereel._analysis.ranking import SITE_COLUMNS, Ranking
from tracereel._columnar.sampled_calls import check_profile_table
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.rows import Row
from tracereel._model.schemas import batch_from_columns, make_schema
from tracereel._model.selection import Time
from tracereel._model.values import table_of
from tracereel._util.units import parse_duration

#: The default noise floor is the larger of these.
FLOOR_NS, FLOOR_PERCENT = 1_000_000, 2
MEASURES = ("time", "self", "total", "count")
_TABLE = make_schema(
    "name:str file:str line:i64 change:str regression:bool"
    " old_self_ns:i64 new_self_ns:i64 self_percent:f64"
    " old_total_ns:i64 new_total_ns:i64 total_percent:f64"
    " old_count:i64 new_count:i64 count_percent:f64 noise_ns:i64"
    " old_outer_ns:i64 new_outer_ns:i64 outer_percent:f64 cause:str cause_row:i64 role:str"
    " muted:bool"
)


class Comparison:
    """What `tracereel.diff` found. Times and counts are the medians of each side's runs.

    A call that never finished counts, with the time that it had run.
    """

    #: A row for each site, with regressions and then the largest changes first.
    table: pa.Table
    #: A row for each site where a change begins, with those of regressions and the largest first.
    causes: pa.Table
    #: Whether there is a regression beyond `fail_above`, or only the new side hung, was killed or
    #: has losses.
    failed: bool
    #: The same in words, which is empty without `fail_above`.
    verdict: str
    #: What was compared: "zones" or "samples".
    of: str
    #: The time in all of those together.
    old_ns: int
    new_ns: int
    noise_floor_ns: int
    #: What `relative` has divided the new side's times by; else 1.
    pace: float
    #: The traces that were read.
    old_runs: list[str]
    new_runs: list[str]
    #: The traces that are damaged, lost events, were cut short, or could not be read.
    incomplete: list[str]

    def __init__(
        self,
        sides: tuple[TraceSet, TraceSet],
        fail_above: float | str | None,
        noise_floor: Time,
        on: str,
        relative: bool,
        by: str,
        match: str | None,
        selection: Part,
        of: str | None = None,
    ) -> None:
        fail_above = _parse_percent(fail_above) if isinstance(fail_above, str) else fail_above
        if fail_above is not None and not 0 <= fail_above < math.inf:
            raise UsageError(f"cannot fail above {fail_above} percent; give a number such as 10")
        if on not in MEASURES:
            raise UsageError(f"cannot judge by {on!r}; choose one of {', '.join(MEASURES)}")
        _floor_ns(noise_floor, 0)  # Refuse a bad one before the long work.
        check_profile_table(of)
        if (of, on) == ("samples", "count"):
            raise UsageError("samples tell no number of calls; judge by time, or compare zones")
        self.fail_above, self.on = fail_above, on
        of = "zones" if on == "count" else of
        self._runs = MatchedRuns(sides, Ranking(by, match=match), selection, of)
        self.of = self._runs.of
        is_uncounted = self._runs.muting.is_uncounted[: len(self._runs.places)]
        if on == "count" and fail_above is not None and is_uncounted.all():
            raise UsageError(
                "no count can be judged, since a budget muted all the functions in question;"
                " record without --budget, or judge by time"
            )
        if relative:
            self._runs.even_out_pace()
        old, new = self._runs.old, self._runs.new
        self.pace = new.pace / old.pace
        self.old_runs, self.new_runs = old.paths, new.paths
        stacks = OpenStacks(old, new)
        # Threads that wait would swell the time in zones, and idle time the run's duration.
        run_ns = np.median(np.minimum(stacks.old_busy_ns(), [run.duration_ns for run in old.runs]))
        self.noise_floor_ns = _floor_ns(noise_floor, int(run_ns))
        self.old_ns, self.new_ns = (round(np.median(s.numbers[:, SELF].sum(1))) for s in (old, new))
        self._idle_ns = [round(np.median([run.idle_ns for run in s.runs])) for s in (old, new)]
        self._call_counts = [round(np.median(s.numbers[:, COUNT].sum(1))) for s in (old, new)]

        floors, floors_of_whole = self._runs.noise_floors(self.noise_floor_ns)
        floors = floors[:, : len(old.has_site)]
        sites = compare(old.numbers, new.numbers, floors)
        changes = self._changes(sites)
        has_grown, is_regression, unsure = False, np.zeros_like(old.has_site), 0
        if fail_above is not None:
            judged = stacks.without_idle_time()
            whole = compare(judged[0].sum(2), judged[1].sum(2), floors_of_whole)
            has_grown = bool(whole.rose(fail_above)[COUNT if on == "count" else SELF])
            busy = compare(*judged, floors)
            # A new site may be an old one under another name, so it counts only with the whole.
            is_regression = _regressions(busy, fail_above, on) & (old.has_site | has_grown)
            without_spread = busy._replace(noise=floors)
            unsure = int(np.sum(_regressions(without_spread, fail_above, on) & old.has_site))
            # A shorter idle wait must not make a regression read "faster".
            changes = np.where(is_regression, self._changes(busy), changes)

        self._verdict = self._judge(stacks, relative, changes, is_regression, unsure, has_grown)
        # Nobody knows how long those calls would have taken.
        cut = [stack for run in self._verdict.cut_short for stack in run.stacks]
        cut += [child.stack for child in self._verdict.cut_children]
        for stack in cut:
            open_sites = stack.sites[stack.sites >= 0]
            changes[open_sites[changes[open_sites] == "faster"]] = "unfinished"

        is_changed = sites.direction()[COUNT] != 0 if on == "count" else changes != "same"
        graph = call_graph(self._runs, stacks.unjudged_waits(), on == "count", self.noise_floor_ns)
        cut_sites = {int(site) for stack in cut for site in stack.all_sites}
        causes = [c for c in find_causes(graph) if c.change > 0 or c.site not in cut_sites]
        self._outline = Outline(causes, is_changed, is_regression)
        self._verdict = replace(self._verdict, causes=self._causes_to_name(has_grown))
        self.causes = self._outline.cause_table()
        self._order = self._row_order(sites, is_changed, is_regression)
        self.table = self._table(sites, changes, is_regression).take(to_arrow(self._order))
        self.failed = self._verdict.failed
        self.verdict = "" if fail_above is None else self._verdict.describe()
        short = [run.path for run in self._verdict.cut_short if not run.has_losses]
        unreadable = [*sides[0].unreadable, *sides[1].unreadable]
        self.incomplete = [*old.with_losses, *new.with_losses, *short, *unreadable]

    def __repr__(self) -> str:
        outcome = ", failed" if self.failed else ""
        return f"<tracereel.Comparison of {len(self.table):,} sites{outcome}>"

    def call_paths(self) -> pa.Table:
        """Both sides' call trees as one, with their runs' medians. A parent's row comes earlier."""
        return self._runs.call_paths(self.noise_floor_ns)

    def _groups(self) -> tuple[list[Group], list[Row]]:
        """For people: each cause with the rows that it explains, and the other changed rows."""
        return self._outline.groups(self.table, self._order)

    def _changes(self, sites: Change) -> NumpyArray:
        is_in_old, is_in_new = self._runs.old.has_site, self._runs.new.has_site
        if self.of == "samples":  # A few samples may meet a function on one side by chance.
            is_in_old = is_in_old | ~sites.rose()[OUTER]
            is_in_new = is_in_new | ~sites.fell()[OUTER]
        return _changes(sites, is_in_old, is_in_new)

    def _judge(
        self,
        stacks: OpenStacks,
        relative: bool,
        changes: NumpyArray,
        is_regression: NumpyArray,
        unsure: int,
        has_grown: bool,
    ) -> Verdict:
        old, new = self._runs.old, self._runs.new
        percent, floor_ns = self.fail_above or 0, self.noise_floor_ns
        short, hangs = cut_short(old, new), stacks.hangs(percent, floor_ns)
        in_regressions = [
            found
            for found in stacks.busy(floor_ns)
            if is_regression[found.stack.sites[found.stack.sites >= 0]].any()
        ]
        return Verdict(
            percent=self.fail_above,
            of=self.of,
            on=self.on,
            is_relative=relative,
            regressions=int(is_regression.sum()),
            unsure=unsure,
            has_grown=has_grown,
            # What a run lacks would pass for time saved.
            has_lost=bool(new.with_losses) and not old.with_losses,
            cut_short=short,
            has_hung=bool(hangs),
            unfinished=stacks.at_end_of(short[0]) if short else hangs or in_regressions,
            most_grown=self._most_grown(short[0]) if short else None,
            cut_children=stacks.children_cut_short(changes == "faster"),
            uncounted=self._uncounted() if self.on == "count" else [],
            longer_idle=[] if self.on == "count" else stacks.longer_idle(percent, floor_ns),
        )

    def _uncounted(self) -> list[Row]:
        """The sites whose counts a budget has spoiled, with the most time first."""
        old, new = self._runs.old, self._runs.new
        sites = np.flatnonzero(self._runs.muting.is_uncounted[: len(old.has_site)])
        times = np.maximum(old.numbers[:, SELF].max(0), new.numbers[:, SELF].max(0))[sites]
        return [self._runs.places[site] for site in sites[np.argsort(-times, kind="stable")]]

    def _causes_to_name(self, has_grown: bool) -> list[Cause]:
        causes = self._outline.causes
        if self.fail_above is None:
            return causes
        if blamed := self._outline.of_regressions:
            return [c if c.change > 0 else replace(c, reasons=c.rises) for c in blamed]
        return [cause for cause in causes if has_grown and cause.change > 0]

    def _most_grown(self, run: Run) -> Row | None:
        """The site whose time rose most, for a run whose stack does not tell where it was.

        Python unwinds the main thread on SIGINT, and on an error.
        """
        if any(stack.is_main_thread for stack in run.stacks):
            return None
        old, new = self._runs.old, self._runs.new
        gains = new.numbers[new.paths.index(run.path), SELF] - np.median(old.numbers[:, SELF], 0)
        return self._runs.places[gains.argmax()] if gains.max() > self.noise_floor_ns else None

    def _table(self, sites: Change, changes: NumpyArray, is_regression: NumpyArray) -> pa.Table:
        columns = {"change": changes, "regression": is_regression}
        columns["noise_ns"] = sites.noise[SELF].astype(int)
        muting, matched = self._runs.muting, slice(len(changes))
        for column in (SELF, TOTAL, OUTER, *([COUNT] if self.of == "zones" else [])):
            name, old, new = COLUMNS[column], sites.old[column], sites.new[column]
            columns[f"old_{name}"], columns[f"new_{name}"] = np.round([old, new]).astype(int)
            percents = np.round(100 * (new - old) / np.where(old, old, 1), 1).astype(object)
            percents[old == 0] = None
            columns[f"{name.removesuffix('_ns')}_percent"] = percents
        if self.of == "zones":  # Their `count_percent` stays null.
            for name, counts in zip(
                ("old_count", "new_count"), muting.recorded_counts, strict=True
            ):
                columns[name] = counts[matched].round().astype(int)
        columns["muted"] = muting.is_uncounted[matched]
        lists = {name: values.tolist() for name, values in columns.items()}
        lists |= {key: [place[key] for place in self._runs.places] for key in SITE_COLUMNS}
        return table_of(batch_from_columns(_TABLE, lists | self._outline.site_columns()))

    def _row_order(
        self, sites: Change, is_changed: NumpyArray, is_regression: NumpyArray
    ) -> NumpyArray:
        sizes = np.abs(sites.delta)
        keys = [-sizes[OUTER], -sizes[SELF], *([-sizes[COUNT]] if self.on == "count" else [])]
        return np.lexsort((*keys, ~is_changed, ~is_regression))


def _parse_percent(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    raise UsageError(f"{text!r} is not a percentage; write one such as 10%")


def _floor_ns(floor: Time, run_ns: int) -> int:
    if floor is None:
        return max(FLOOR_NS, run_ns * FLOOR_PERCENT // 100)
    if isinstance(floor, str) and floor.endswith("%"):
        return min(2**62, int(run_ns * _parse_percent(floor) / 100))
    return min(2**62, parse_duration(floor))


def _regressions(sites: Change, percent: float, on: str) -> NumpyArray:
    """For each site, whether it is a regression. In total time, recursion counts once."""
    risen = sites.rose(percent)
    if on != "time":
        return risen[{"self": SELF, "total": OUTER, "count": COUNT}[on], :]
    # Work that only moved into a function from its callees is no regression.
    return risen[OUTER, :] | risen[SELF, :] & sites.rose()[OUTER, :]


def _changes(sites: Change, is_in_old: NumpyArray, is_in_new: NumpyArray) -> NumpyArray:
    rose, fell = sites.rose(), sites.fell()
    cases = [(~is_in_old, "new"), (~is_in_new, "gone")]
    for column in (OUTER, SELF):
        cases += [(rose[column], "slower"), (fell[column], "faster")]
    cases += [(rose[COUNT], "more calls"), (fell[COUNT], "fewer calls")]
    changes = np.select([case[0] for case in cases], [case[1] for case in cases], "same")
    return changes.astype(object)
