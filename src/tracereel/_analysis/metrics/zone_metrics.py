"""What the counters did during each zone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.metrics.metric_totals import SampleRanges, Totals, sample_rows
from tracereel._analysis.names import names_matching, no_such
from tracereel._analysis.ranking import Ranking, sorted_table
from tracereel._analysis.stats.outer_times import OuterTimes
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.series import Metric
from tracereel._model.source import Source
from tracereel._model.values import array_of
from tracereel.formats._shared.metric_rules import counter_tracks_seen
from tracereel.formats._shared.series import series_of


class _Zones(NamedTuple):
    key: NumpyArray
    track: NumpyArray
    start: NumpyArray
    dur: NumpyArray

    def take(self, rows: NumpyArray) -> "_Zones":
        return _Zones(*(column[rows] for column in self))


def zone_metrics(
    whole: Source,
    part: Source,
    ranking: Ranking,
    metric: str | Iterable[str],
    *,
    by_zone: bool,
    samples: bool,
) -> pa.Table:
    """The zones are those of `part`. Their counters may lie on any track of `whole`."""
    tables = _MetricTables(whole, part, ranking, metric)
    needed = ranking.top if ranking.sort is None else None
    if samples:
        table = tables.samples(with_strays=part is whole and ranking.match is None)
    else:
        table = tables.by_zone(needed) if by_zone else tables.by_key(needed)
    return ranking.top_rows(table if ranking.sort is None else sorted_table(table, ranking.sort))


class _MetricTables:
    def __init__(
        self, whole: Source, part: Source, ranking: Ranking, patterns: str | Iterable[str]
    ) -> None:
        self._source, self._keys, self._pattern = part, SiteKeys(ranking.by), ranking.pattern
        self._outer_times = OuterTimes() if ranking.counts_recursion_once else None
        self._series = series_of(whole)
        self._wanted = _chosen_metrics(whole, self._series.metrics, patterns)
        self._tracks = whole.table("tracks").to_pylist()
        #: For a track of zones, the tracks whose counters apply to it.
        self._counter_tracks: dict[int, list[int]] = {}

    def by_key(self, top: int | None) -> pa.Table:
        """A row for each name or site. A sample counts once, however many of its zones hold it."""
        counts, lengths = np.zeros(0, np.int64), np.zeros(0, np.int64)
        pieces = defaultdict(list)
        for zones in self._batches(self._outer_times):
            counts, lengths = (np.pad(c, (0, len(self._keys) - len(c))) for c in (counts, lengths))
            np.add.at(counts, zones.key, 1)
            np.add.at(lengths, zones.key, zones.dur)
            for track, found in self._sample_ranges(zones, zones.key).items():
                pieces[track].append(found.merged())
        ranges = {track: SampleRanges.joined(pieces[track]).merged() for track in pieces}
        if self._outer_times:
            lengths = self._outer_times.by_key(len(self._keys))
        keys = np.flatnonzero(counts)
        keys = keys[np.argsort(-lengths[keys], kind="stable")][: top or None]
        labels = self._keys.columns(keys)
        labels |= {"count": to_arrow(counts[keys]), "total_ns": to_arrow(lengths[keys])}
        if (are_muted := self._keys.are_muted()).any():  # All their figures are of some calls.
            labels["muted"] = to_arrow(are_muted[keys])
        totals = Totals(self._series, self._wanted, ranges, len(counts))
        labels["samples"] = to_arrow(totals.samples[keys])
        return self._table(labels, (column.take(to_arrow(keys)) for column in totals.columns()))

    def by_zone(self, top: int | None) -> pa.Table:
        zones = self._all_zones(top)
        ranges = self._sample_ranges(zones, np.arange(len(zones.key)))
        totals = Totals(self._series, self._wanted, ranges, len(zones.key))
        labels = self._zone_labels(zones) | {"samples": to_arrow(totals.samples)}
        return self._table(labels, totals.columns())

    def samples(self, with_strays: bool) -> pa.Table:
        """A row for each sample in each zone, for a zone with none, and for a sample in none."""
        zones = self._all_zones(None)
        ranges = self._sample_ranges(zones, np.arange(len(zones.key)))
        rows, columns = sample_rows(self._series, self._wanted, ranges, len(zones.key), with_strays)
        groups = to_arrow(rows.group, rows.group < len(zones.key))
        labels = {name: column.take(groups) for name, column in self._zone_labels(zones).items()}
        is_named = (
            (rows.group == len(zones.key)) & (rows.track >= 0) & (rows.track < len(self._tracks))
        )
        strays = self._track_names().take(to_arrow(rows.track, is_named))
        labels["track"] = labels["track"].fill_null(strays)
        return self._table(labels | {"ts_ns": to_arrow(rows.time, rows.has_time)}, columns)

    def _batches(self, outer_times: OuterTimes | None = None) -> Iterator[_Zones]:
        is_wanted = np.zeros(0, np.bool_)
        for batch in self._keys.zones([self._source]):
            if outer_times:
                outer_times.add(batch._replace(finished=np.ones(batch.rows, np.uint8)))
            zones = _Zones(batch.site, batch.track, batch.start_ns, batch.dur_ns)
            if self._pattern and len(is_wanted) < len(self._keys):
                is_wanted = self._keys.matching(self._pattern)
            yield zones.take(is_wanted[zones.key]) if self._pattern else zones

    def _all_zones(self, top: int | None) -> _Zones:
        """The wanted zones by their start, or only the first `top` of them."""

        def first(pieces: Sequence[_Zones]) -> _Zones:
            zones = _Zones(*map(np.concatenate, zip(*pieces, strict=True)))
            return zones.take(np.lexsort((zones.track, -zones.dur, zones.start))[: top or None])

        pieces = [_Zones(*[np.zeros(0, np.int64)] * 4)]
        for zones in self._batches():
            pieces = [first([*pieces, zones])] if top else [*pieces, zones]
        return first(pieces)

    def _sample_ranges(self, zones: _Zones, groups: NumpyArray) -> dict[int, SampleRanges]:
        """For each track of counters, the samples that these zones hold. Both ends count."""
        watchers = defaultdict(list)
        for track in np.unique(zones.track).tolist():
            if track not in self._counter_tracks:
                self._counter_tracks[track] = counter_tracks_seen(
                    self._tracks, track, self._series.times
                )
            for other in self._counter_tracks[track]:
                watchers[other].append(track)
        found = {}
        for track, watching in watchers.items():
            times, rows = self._series.times[track], np.flatnonzero(np.isin(zones.track, watching))
            firsts = np.searchsorted(times, zones.start[rows])
            ends = np.searchsorted(times, zones.start[rows] + zones.dur[rows], "right")
            ranges = SampleRanges(groups[rows].astype(np.int64), firsts, ends)
            found[track] = ranges.take(ends > firsts)
        return found

    def _track_names(self) -> pa.Array:
        return array_of([track["name"] for track in self._tracks], pa.string())

    def _zone_labels(self, zones: _Zones) -> dict[str, pa.Array]:
        return {
            "name": array_of(self._keys.names, pa.string()).take(to_arrow(zones.key)),
            "track": self._track_names().take(to_arrow(zones.track)),
            "start_ns": to_arrow(zones.start),
            "dur_ns": to_arrow(zones.dur),
        }

    def _table(self, labels: dict[str, pa.Array], columns: Iterable[pa.Array]) -> pa.Table:
        fields, arrays = [pa.field(name, a.type) for name, a in labels.items()], [*labels.values()]
        for number, column in zip(self._wanted, columns, strict=True):
            name, unit, *_ = self._series.metrics[number]
            name = f"counter:{name}" if name in labels else name
            fields.append(pa.field(name, column.type, metadata={"unit": unit or ""}))
            arrays.append(column)
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _chosen_metrics(
    source: Source, metrics: Sequence[Metric], patterns: str | Iterable[str]
) -> list[int]:
    names, chosen = [metric.name for metric in metrics], []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (found := set(names_matching(pattern, names))):
            raise no_such(source, "counter", pattern, names)
        chosen += [number for number, name in enumerate(names) if name in found]
    return list(dict.fromkeys(chosen or range(len(names))))
