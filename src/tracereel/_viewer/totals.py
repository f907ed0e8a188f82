"""Statistics, flame graphs and a site's histogram, of a whole trace or of a selection."""

import itertools

import numpy as np

from tracereel._analysis.muting.accuracy import are_called_by_muted
from tracereel._analysis.stats.site_stats import have_zones, site_numbers
from tracereel._columnar.call_paths import call_paths
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import NumpyArray, zone_columns
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._util.muted_words import explanation
from tracereel._viewer import flames
from tracereel._viewer.details import locate, site_details
from tracereel._viewer.index import Index
from tracereel._viewer.viewport import names_and_colors

_BUCKETS_PER_DOUBLING = 8
_ONLY_KEPT_DETAIL = (
    "Only the kept detail: a box lacks the calls in it that were left out. Samples cover the whole"
    " run."
)


class Statistics:
    """The numbers of `stats`, worked out once, and then cut to any number of rows."""

    def __init__(self, index: Index, source: Source) -> None:
        self._index = index
        self._numbers = site_numbers([source], keys := SiteKeys("site"))
        self._are_muted = keys.are_muted()

    def top(self, most: int) -> Row:
        numbers = self._numbers
        keys = np.flatnonzero(have_zones(numbers))
        count = len(keys)
        keys = keys[leading_rows([values[keys] for values in numbers.values()], most)]
        columns = zip(*(values[keys].tolist() for values in numbers.values()), strict=True)
        rows: list[Row] = [
            {"site": site_details(self._index, site), "values": values}
            for site, values in zip(_first_sites(self._index)[keys].tolist(), columns, strict=True)
        ]
        for row in itertools.compress(rows, self._are_muted[keys]):
            row["muted"] = True
        found = {"columns": list(numbers), "rows": rows, "count": count}
        return found | _about_muting(self._index, self._are_muted)


class FlameGraphs:
    """The call paths, worked out once, and then cut to any number of boxes."""

    def __init__(self, index: Index, source: Source) -> None:
        self._index = index
        self._paths = call_paths([source], keys := SiteKeys("site"))
        self._is_of_kept_detail = source.checked_metadata.keeps_slow
        self._has_muted_caller = are_called_by_muted(self._paths[:, 0], self._paths[:, 1], keys)
        self._are_muted = keys.are_muted()

    def widest(self, most: int) -> Row:
        """Both graphs. A box has its parent, site, width, self time and number of calls."""
        parents, keys, _, finished, total, self_, unfinished = self._paths.T
        sites, calls = _first_sites(self._index)[keys], finished + unfinished
        down = flames.top_down(parents, sites, np.column_stack([total, self_, calls]), most)
        up = flames.bottom_up(parents, sites, np.column_stack([self_, self_, calls]), most)
        labels = names_and_colors(self._index, np.union1d(down[:, 1], up[:, 1]))
        graphs = {"down": down.tolist(), "up": up.tolist(), "sites": labels}
        if self._are_muted.any():
            key_of = self._index.site_keys
            graphs["muted"] = [site for site in labels if self._are_muted[key_of[site]]]
            graphs["guessed"] = [site for site in labels if self._has_muted_caller[key_of[site]]]
        if self._is_of_kept_detail:
            graphs["note"] = _ONLY_KEPT_DETAIL
        return graphs | _about_muting(self._index, self._are_muted)


def _about_muting(index: Index, are_muted: NumpyArray) -> Row:
    if not are_muted.any():
        return {}
    has_estimates = index.estimated is not None
    return {"muting": {"note": explanation(has_estimates), "hasEstimates": has_estimates}}


def leading_rows(columns: list[NumpyArray], most: int) -> NumpyArray:
    """The `most` rows nearest to the top of any column, so that sorting by each shows its top."""
    # Rows with equal values share the last of their ranks.
    ranks = [np.searchsorted(np.sort(-values), -values, "right") for values in columns]
    return np.sort(np.argsort(np.min(ranks, axis=0), kind="stable")[:most])


def same_sites(index: Index, site: int) -> NumpyArray:
    """The sites that share a row of statistics with this one."""
    return np.flatnonzero(index.site_keys == index.site_keys[site])


def histogram(index: Index, source: Source, site: int) -> Row:
    """The lengths of a site's finished zones in buckets of a log scale, and the slowest."""
    is_wanted = index.site_keys == index.site_keys[site]
    counts = np.zeros(64 * _BUCKETS_PER_DOUBLING, np.int64)
    total, slowest = 0, [-1, 0, 0, 0]
    for zones in map(zone_columns, source.batches("zones")):
        rows = np.flatnonzero(is_wanted.take(zones.site) & zones.finished)
        if len(rows):
            lengths = zones.dur_ns[rows]
            buckets = np.log2(np.maximum(lengths, 1)) * _BUCKETS_PER_DOUBLING
            counts += np.bincount(buckets.astype(np.intp), minlength=len(counts))
            total += int(lengths.sum())
            row = rows[lengths.argmax()]
            if zones.dur_ns[row] > slowest[0]:
                fields = (zones.dur_ns, zones.start_ns, zones.track, zones.site)
                slowest = [int(field[row]) for field in fields]
    length, start, track, exact_site = slowest
    used = np.flatnonzero(counts)
    first, last = (int(used[0]), int(used[-1]) + 1) if len(used) else (0, 0)
    return {
        "site": site_details(index, site),
        "count": int(counts.sum()),
        "total": total,
        "counts": counts[first:last].tolist(),
        "edges": np.exp2(np.arange(first, last + 1) / _BUCKETS_PER_DOUBLING).tolist(),
        "slowest": locate(index, (start, start + length), track, exact_site) if last else None,
    }


def _first_sites(index: Index) -> NumpyArray:
    """For each key, the first site that has it."""
    return np.unique(index.site_keys, return_index=True)[1]
