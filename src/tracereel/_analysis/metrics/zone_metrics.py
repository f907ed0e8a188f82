"""What the counters did during each zone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._analysis.metrics.metric_totals import Stretches, Totals, sample_rows
from tracereel._analysis.names import named, no_such
from tracereel._analysis.ranking import check_top, sorted_table
from tracereel._columnar.keys import SiteKeys, compile_match
from tracereel._errors import UsageError
from tracereel._model.columns import to_arrow
from tracereel._model.rows import ZoneColumns
from tracereel._model.series import Metric
from tracereel._model.source import Source
from tracereel.formats._shared.metric_rules import counter_tracks_seen
from tracereel.formats._shared.series import series_of

_Numbers = npt.NDArray[Any]


class _Runs(NamedTuple):
    key: _Numbers
    track: _Numbers
    start: _Numbers
    dur: _Numbers


def zone_metrics(
    whole: Source,
    selected: Source,
    by: str,
    samples: bool,
    metric: str | Iterable[str],
    match: str | None,
    sort: str | None,
    top: int | None,
) -> pa.Table:
    """The zones are those of `selected`. Their counters may lie on any track of `whole`."""
    if by not in ("name", "site", "run"):
        raise UsageError(f"cannot group by {by!r}; choose name, site or run")
    check_top(top)
    report = _Report(whole, selected, "site" if by == "site" else "name", metric, match)
    needed = top if sort is None else None
    if samples:
        table = report.samples(with_strays=selected is whole and match is None)
    else:
        table = report.by_run(needed) if by == "run" else report.by_key(needed)
    return (table if sort is None else sorted_table(table, sort)).slice(0, top or None)


class _Report:
    def __init__(
        self,
        whole: Source,
        selected: Source,
        by: str,
        patterns: str | Iterable[str],
        match: str | None,
    ) -> None:
        self._source, self._keys, self._pattern = selected, SiteKeys(by), compile_match(match)
        self._series = series_of(whole)
        self._wanted = _chosen(whole, self._series.metrics, patterns)
        self._tracks = whole.table("tracks").to_pylist()
        self._seen: dict[int, list[int]] = {}

    def by_key(self, top: int | None) -> pa.Table:
        """A sample counts once for a name, however many of its zones hold that moment."""
        counts, lengths = np.zeros(0, np.int64), np.zeros(0, np.int64)
        parts = defaultdict(list)
        for runs in self._batches():
            counts, lengths = (np.pad(c, (0, len(self._keys) - len(c))) for c in (counts, lengths))
            np.add.at(counts, runs.key, 1)
            np.add.at(lengths, runs.key, runs.dur)
            for track, found in self._stretches(runs, runs.key).items():
                parts[track].append(found.merged())
        stretches = {track: Stretches.joined(own).merged() for track, own in parts.items()}
        keys = np.flatnonzero(counts)
        keys = keys[np.argsort(-lengths[keys], kind="stable")][: top or None]
        labels = self._keys.columns(keys)
        labels |= {"count": to_arrow(counts[keys]), "total_ns": to_arrow(lengths[keys])}
        totals = Totals(self._series, self._wanted, stretches, len(counts))
        labels["samples"] = to_arrow(totals.samples[keys])
        return self._table(labels, (column.take(to_arrow(keys)) for column in totals.columns()))

    def by_run(self, top: int | None) -> pa.Table:
        runs = self._all_runs(top)
        stretches = self._stretches(runs, np.arange(len(runs.key)))
        totals = Totals(self._series, self._wanted, stretches, len(runs.key))
        labels = self._run_labels(runs) | {"samples": to_arrow(totals.samples)}
        return self._table(labels, totals.columns())

    def samples(self, with_strays: bool) -> pa.Table:
        """A row for each sample in each run, for a run with none, and for a sample in none."""
        runs = self._all_runs(None)
        stretches = self._stretches(runs, np.arange(len(runs.key)))
        rows, columns = sample_rows(
            self._series, self._wanted, stretches, len(runs.key), with_strays
        )
        owners = to_arrow(rows.owner, rows.owner < len(runs.key))
        labels = {name: column.take(owners) for name, column in self._run_labels(runs).items()}
        is_named = (
            (rows.owner == len(runs.key)) & (rows.track >= 0) & (rows.track < len(self._tracks))
        )
        strays = self._track_names().take(to_arrow(rows.track, is_named))
        labels["track"] = labels["track"].fill_null(strays)
        return self._table(labels | {"ts_ns": to_arrow(rows.time, rows.has_time)}, columns)

    def _batches(self) -> Iterator[_Runs]:
        is_wanted = np.zeros(0, np.bool_)
        zones: ZoneColumns
        for zones in self._keys.zones([self._source]):
            runs = _Runs(zones.site, zones.track, zones.start_ns, zones.dur_ns)
            if self._pattern and len(is_wanted) < len(self._keys):
                is_wanted = self._keys.matching(self._pattern)
            yield _Runs(*(c[is_wanted[runs.key]] for c in runs)) if self._pattern else runs

    def _all_runs(self, top: int | None) -> _Runs:
        """By their start."""

        def first(parts: Sequence[_Runs]) -> _Runs:
            runs = _Runs(*map(np.concatenate, zip(*parts, strict=True)))
            order = np.lexsort((runs.track, -runs.dur, runs.start))[: top or None]
            return _Runs(*(column[order] for column in runs))

        parts = [_Runs(*[np.zeros(0, np.int64)] * 4)]
        for runs in self._batches():
            parts = [first([*parts, runs])] if top else [*parts, runs]
        return first(parts)

    def _stretches(self, runs: _Runs, owners: _Numbers) -> dict[int, Stretches]:
        """For each track of counters, the samples that these runs hold. Both ends count."""
        watchers = defaultdict(list)
        for track in np.unique(runs.track).tolist():
            if track not in self._seen:
                self._seen[track] = counter_tracks_seen(self._tracks, track, self._series.times)
            for other in self._seen[track]:
                watchers[other].append(track)
        found = {}
        for track, own in watchers.items():
            times, rows = self._series.times[track], np.flatnonzero(np.isin(runs.track, own))
            firsts = np.searchsorted(times, runs.start[rows])
            ends = np.searchsorted(times, runs.start[rows] + runs.dur[rows], "right")
            found[track] = Stretches(
                *(c[ends > firsts] for c in (owners[rows].astype(np.int64), firsts, ends))
            )
        return found

    def _track_names(self) -> Any:
        return pa.array([track["name"] for track in self._tracks], pa.string())

    def _run_labels(self, runs: _Runs) -> dict[str, Any]:
        return {
            "name": pa.array(self._keys.names, pa.string()).take(to_arrow(runs.key)),
            "track": self._track_names().take(to_arrow(runs.track)),
            "start_ns": to_arrow(runs.start),
            "dur_ns": to_arrow(runs.dur),
        }

    def _table(self, labels: dict[str, Any], columns: Iterable[Any]) -> pa.Table:
        fields, arrays = [pa.field(name, a.type) for name, a in labels.items()], [*labels.values()]
        for number, column in zip(self._wanted, columns, strict=True):
            name, unit, *_ = self._series.metrics[number]
            name = f"counter:{name}" if name in labels else name
            fields.append(pa.field(name, column.type, metadata={"unit": unit or ""}))
            arrays.append(column)
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _chosen(source: Source, metrics: Sequence[Metric], patterns: str | Iterable[str]) -> list[int]:
    names, chosen = [metric.name for metric in metrics], []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (found := set(named(pattern, names))):
            raise no_such(source, "counter", pattern, names)
        chosen += [number for number, name in enumerate(names) if name in found]
    return list(dict.fromkeys(chosen or range(len(names))))
