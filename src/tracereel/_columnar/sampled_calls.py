"""Samples in the shape of zones, so that the loops which add up zones add up samples too.

A *stretch* is a frame that a thread's samples share, one after another, with all its callers. It
may be many calls or a part of one, so no report shows how many there were or how long each was.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._columnar._calls import CallTree
from tracereel._columnar.arrays import rebatch
from tracereel._columnar.binaries import binaries
from tracereel._columnar.call_paths import finished_paths
from tracereel._columnar.keys import FunctionKeys
from tracereel._errors import UsageError
from tracereel._model.columns import ArrayOf, NumpyArray, appended, to_arrow, to_numpy
from tracereel._model.rows import Row, ZoneColumns
from tracereel._model.samples import counts_of, weighed_samples, weights_of
from tracereel._model.schemas import with_columns
from tracereel._model.source import Source
from tracereel._model.wrapper import unwrapped

#: The columns of `sampled_paths` after the parent, the key and the depth.
SUMS = ("samples", "total_ns", "self_ns", "wait_ns")
_COLUMNS = ["track", "ts_ns", "stack", "waiting", "weight_ns", "count"]
_BATCH_BYTES = 2 << 20


class Stretches(NamedTuple):
    """A batch of samples, and its stretches in the order of a Source's zones."""

    # By row of samples:
    tracks: NumpyArray
    ts_ns: NumpyArray
    counts: NumpyArray
    weights_ns: NumpyArray
    is_waiting: NumpyArray
    #: The stretch of its innermost frame, or -1 if its stack is empty.
    innermost: NumpyArray
    # By stretch:
    keys: NumpyArray
    depths: NumpyArray
    first_rows: NumpyArray
    last_rows: NumpyArray

    def zones(self, amounts: NumpyArray) -> ZoneColumns:
        """A zone for each stretch, if each row of samples lasted for its amount."""
        edges = appended(0, np.cumsum(amounts))
        rows, starts = len(self.keys), edges[self.first_rows]
        own = np.zeros(rows + 1, np.int64)  # The last is for empty stacks.
        np.add.at(own, self.innermost, amounts)
        lengths, own = edges[self.last_rows + 1] - starts, own[:-1]
        tracks, finished = np.zeros(rows, np.int32), np.ones(rows, np.uint8)
        return ZoneColumns(rows, tracks, self.keys, starts, lengths, own, self.depths, finished)


def check_profile_table(of: str | None) -> None:
    if of not in (None, "zones", "samples"):
        raise UsageError(f"`of` must be zones or samples here, not {of!r}")


def has_only_samples(source: Source) -> bool:
    """Whether the whole trace has samples and no zones."""
    whole = unwrapped(source)
    return not any(map(len, whole.zone_times())) and any(map(len, whole.batches("samples")))


def stretches(
    sources: Iterable[Source], keys: FunctionKeys, only_sums: bool = False
) -> Iterator[Stretches]:
    """With `only_sums`, a batch's equal stacks are one row. That is faster, but loses the order."""
    most_bytes = _BATCH_BYTES * (4 if only_sums else 1)
    for source in sources:
        frames = _FrameKeys(source.table("sites").to_pylist(), keys)
        for batch in rebatch(map(_needed_columns, weighed_samples(source)), most_bytes):
            batch = _by_track_and_time(batch)
            batch = _with_equal_stacks_joined(batch) if only_sums else batch
            yield _stretches_of(batch, *frames.of(batch))


def sampled_paths(sources: Iterable[Source], keys: FunctionKeys) -> ArrayOf[np.int64]:
    """Like `call_paths`, with SUMS as the last columns. Times are wall time, so waits count."""
    trees = CallTree(), CallTree()
    for found in stretches(sources, keys, only_sums=True):
        trees[0].add(found.zones(found.weights_ns))
        # A tree adds up two numbers of a zone, whatever they mean.
        waits = found.zones(found.weights_ns * found.is_waiting)
        trees[1].add(found.zones(found.counts)._replace(self_ns=waits.dur_ns))
    paths, others = map(finished_paths, trees)
    paths[:, [3, 6]] = others[:, [4, 5]]
    return paths


def _needed_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select(_COLUMNS).append_column("has_lines", batch["lines"].is_valid())


def _by_track_and_time(batch: pa.RecordBatch) -> pa.RecordBatch:
    order = np.lexsort((to_numpy(batch["ts_ns"], 0), to_numpy(batch["track"], -1)))
    return batch.take(to_arrow(order))


def _with_equal_stacks_joined(batch: pa.RecordBatch) -> pa.RecordBatch:
    sites = to_numpy(batch["stack"].flatten(), -1)
    ends = np.cumsum(to_numpy(batch["stack"].value_lengths(), 0)) * sites.itemsize
    stacks = binaries(appended(0, ends), sites.data).dictionary_encode()
    kinds = 2 * to_numpy(batch["waiting"], False) + to_numpy(batch["has_lines"])
    identities = 4 * to_numpy(stacks.indices) + kinds
    _, first_rows, groups = np.unique(identities, return_index=True, return_inverse=True)
    counts, weights = np.zeros((2, len(first_rows)), np.int64)
    np.add.at(counts, groups, counts_of(batch))
    np.add.at(weights, groups, weights_of(batch))
    joined = batch.take(to_arrow(first_rows))
    return with_columns(joined, count=to_arrow(counts), weight_ns=to_arrow(weights))


class _FrameKeys:
    """Gives a key only to the sites that were sampled."""

    def __init__(self, sites: list[Row], keys: FunctionKeys) -> None:
        self._sites, self._keys = sites, keys
        #: For each site as a line, and then as a function.
        self._known = np.full(2 * len(sites), -1, np.int32)

    def of(self, batch: pa.RecordBatch) -> tuple[NumpyArray, NumpyArray]:
        """The key and the row of each frame. In a damaged file, some have no site."""
        sites = to_numpy(batch["stack"].flatten(), -1)
        rows = np.arange(len(batch), dtype=np.int32)
        rows = rows.repeat(to_numpy(batch["stack"].value_lengths(), 0))
        if not (is_known := (sites >= 0) & (sites < len(self._sites))).all():
            sites, rows = sites[is_known], rows[is_known]
        positions = 2 * sites + to_numpy(batch["has_lines"])[rows]
        for position in np.unique(positions[self._known[positions] < 0]).tolist():
            site, is_function = divmod(position, 2)
            self._known[position] = self._keys.function_key(self._sites[site], not is_function)
        return self._known[positions], rows


def _stretches_of(batch: pa.RecordBatch, keys: NumpyArray, rows: NumpyArray) -> Stretches:
    """`keys` and `rows` are by frame: each sample's frames in turn, innermost first."""
    lengths = np.bincount(rows, minlength=len(batch))
    frames = np.arange(len(keys))
    depths = (np.cumsum(lengths)[rows] - 1 - frames).astype(np.int32)
    tracks = to_numpy(batch["track"], -1)
    is_same_track = np.diff(tracks) == 0
    # How many outer frames each sample shares with the one before it, and 0 after the last.
    shared = np.zeros(len(batch) + 1, np.int32)
    shared[1:-1] = np.minimum(lengths[1:], lengths[:-1]) * is_same_track
    differing = np.flatnonzero(keys != keys.take(frames - lengths[rows], mode="clip"))
    np.minimum.at(shared, rows[differing], depths[differing])

    opening = np.flatnonzero(depths >= shared[rows])
    closing = np.flatnonzero(depths >= shared[rows + 1])
    # At each depth, stretches close in the order in which they opened.
    by_depth = np.argsort(depths[closing], kind="stable")
    first_rows = np.empty(len(closing), np.int32)
    first_rows[by_depth] = rows[opening[np.argsort(depths[opening], kind="stable")]]
    ends = (depths[closing].astype(np.int64) << 32 | rows[closing])[by_depth]
    sampled = np.flatnonzero(lengths)
    innermost = np.full(len(batch), -1)
    innermost[sampled] = by_depth[np.searchsorted(ends, (lengths[sampled] - 1) << 32 | sampled)]
    return Stretches(
        tracks,
        to_numpy(batch["ts_ns"], 0),
        counts_of(batch),
        weights_of(batch),
        to_numpy(batch["waiting"], False),
        innermost,
        keys[closing],
        depths[closing],
        first_rows,
        rows[closing],
    )
