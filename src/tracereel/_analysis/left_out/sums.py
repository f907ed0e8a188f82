"""Adding the totals of the zones that were left out to those of the zones that were kept."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out.histograms import buckets_of
from tracereel._analysis.stats._site_totals import SiteTotals
from tracereel._columnar.call_paths import CallPath, depth_first
from tracereel._columnar.keys import SiteKeys
from tracereel._model.columns import ArrayOf, NumpyArray, appended, to_numpy
from tracereel._model.source import Source
from tracereel._util.ids import Interner

_Table = ArrayOf[np.int64]
#: A trace, and the key of each of its sites.
Keyed = tuple[Source, NumpyArray]
NO_PATHS = np.zeros((0, len(CallPath._fields)), np.int64)


def keyed(sources: Iterable[Source], keys: SiteKeys) -> list[Keyed]:
    """Those that may have left zones out."""
    return [
        (source, np.array([keys.key(site) for site in source.table("sites").to_pylist()], np.int32))
        for source in sources
        if source.checked_metadata.keeps_slow and source.row_count("left_out_zones")
    ]


def add_zones(totals: SiteTotals, traces: Iterable[Keyed]) -> None:
    """Call it once the kept zones have been added."""
    for source, key_of_site in traces:
        for batch in filter(len, source.batches("left_out_zones")):
            keys = key_of_site[to_numpy(batch["site"])].astype(np.int64)
            sums = _columns(batch, "count total_ns self_ns outer_ns min_ns max_ns")
            is_measured = to_numpy(batch["histogram"].is_valid())
            table = np.column_stack([keys, *sums, is_measured])
            totals.add_sums(table, np.nan_to_num(to_numpy(batch["squares"], 0)).clip(0))
            rows, numbers, counts = buckets_of(batch)
            totals.add_buckets(np.column_stack([keys[rows], numbers, counts]))


def with_calls(pairs: _Table, traces: Iterable[Keyed]) -> _Table:
    """The rows of `finished_pairs`, with the calls that were left out."""
    for source, key_of_site in traces:
        for batch in filter(len, source.batches("left_out_calls")):
            callers = appended(key_of_site, -1)[to_numpy(batch["caller"], -1)]
            callees = key_of_site[to_numpy(batch["site"])]
            sums = _columns(batch, "count total_ns self_ns all_calls")
            rows = np.concatenate([pairs, np.column_stack([callers, callees, *sums])])
            distinct, positions = np.unique(rows[:, :2], axis=0, return_inverse=True)
            pairs = np.column_stack([distinct, np.zeros((len(distinct), len(sums)), np.int64)])
            np.add.at(pairs[:, 2:], positions.ravel(), rows[:, 2:])
    return pairs


def with_paths(nodes: _Table, traces: Sequence[Keyed]) -> _Table:
    """The rows of `call_paths`, with the paths that were left out. Like those, depth first."""
    if not traces:
        return nodes
    paths = (
        (depth, int(key_of_site[site]), *sums)
        for source, key_of_site in traces
        for depth, site, _, *sums in stored_paths(source)
    )
    nodes = added_paths(nodes, paths)
    order = depth_first(np.arange(len(nodes)), nodes[:, 0])
    ordered = nodes[order]
    ordered[:, 0] = appended(np.argsort(order), -1)[ordered[:, 0]]
    return ordered


def added_paths(nodes: _Table, paths: Iterable[tuple[Any, ...]]) -> _Table:
    """`paths` come depth first, each as its depth, key, count, total and self time."""
    rows, above = nodes.tolist(), list[int]()
    positions = Interner[tuple[int, int]]()
    positions.update({(parent, key): row for row, (parent, key, *_) in enumerate(rows)})
    for depth, key, *sums in paths:
        del above[depth:]
        parent = above[-1] if above else -1
        if (row := positions[parent, key]) == len(rows):
            rows.append([parent, key, len(above), 0, 0, 0, 0])
        rows[row][3:6] = [old + new for old, new in zip(rows[row][3:6], sums, strict=True)]
        above.append(row)
    return np.array(rows, np.int64).reshape(-1, NO_PATHS.shape[1])


def stored_paths(source: Source) -> Iterator[tuple[Any, ...]]:
    """The depth, site, name, count, total and self time of each row of `left_out_paths`."""
    for batch in source.batches("left_out_paths"):
        depths, sites, *sums = (
            c.tolist() for c in _columns(batch, "depth site count total_ns self_ns")
        )
        yield from zip(depths, sites, batch["name"].to_pylist(), *sums, strict=True)


def _columns(batch: pa.RecordBatch, names: str) -> list[NumpyArray]:
    return [to_numpy(batch[name], 0).astype(np.int64) for name in names.split()]
