"""Muted functions' time in the totals of what `--keep-slow` left out.

There are no zones to put estimated ones into. So a caller's self time is shared out in proportion
to the samples that found it, or a muted function below it, outside the kept time ranges.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out.coverage import KeptRanges
from tracereel._analysis.left_out.sums import NO_PATHS, added_paths, stored_paths
from tracereel._model.columns import to_numpy
from tracereel._model.rows import Row
from tracereel._model.samples import stacks_of, weights_of
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.source import Source, time_range_of_tables, times_of
from tracereel._util.ids import Interner

#: Sites, outermost first.
_Frames = tuple[int, ...]
_Key = TypeVar("_Key", bound=Hashable)


class EstimatedTotals:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._is_muted = [bool(flag) for flag in source.table("sites")["muted"].to_pylist()]
        self._sums = np.zeros((len(self._is_muted), 3), np.int64)
        for batch in source.batches("left_out_zones"):
            columns = [to_numpy(batch[name], 0) for name in ("count", "self_ns", "outer_ns")]
            np.add.at(self._sums, to_numpy(batch["site"]), np.column_stack(columns))
        #: For each site, whether some of its calls are in the totals.
        self.has_calls = self._sums[:, 0] > 0
        self._stacks = self._sampled_stacks()
        sampled = Counter[int]()
        for stack, weight_ns in self._stacks.items():
            sampled.update(dict.fromkeys(filter(self._is_muted.__getitem__, stack), weight_ns))
        #: By muted site: the share of its time that was in calls that were not recorded.
        self._unrecorded = {s: max(0.0, 1 - self._sums[s, 2] / ns) for s, ns in sampled.items()}

    def read(self, table: str) -> Iterator[pa.RecordBatch]:
        if table == "left_out_paths":
            rows = self._paths()
        else:
            yield from self._source.batches(table)
            rows = self._corrections()
        start_ns, end_ns = time_range_of_tables(self._source, [table]) or (0, 0)
        period = {"start_ns": start_ns, "dur_ns": end_ns - start_ns}
        yield batch_from_rows(SCHEMAS[table], [{"count": 0} | row | period for row in rows])

    def _sampled_stacks(self) -> Counter[_Frames]:
        """The time of each stack outside the kept ranges."""
        found, ranges = Counter[_Frames](), KeptRanges(self._source)
        for batch in self._source.batches("samples"):
            starts, ends = times_of(batch)
            weights = weights_of(batch) * (1 - ranges.shares_of(starts, ends - starts + 1))
            stacks = stacks_of(batch).among(len(self._is_muted))
            sites, edges = stacks.sites.tolist(), itertools.pairwise(stacks.offsets.tolist())
            for (first, stop), weight_ns in zip(edges, weights.astype(int).tolist(), strict=True):
                found[tuple(sites[first:stop][::-1])] += weight_ns
        return +found

    def _corrections(self) -> list[Row]:
        """Rows without calls, for the totals by site and by caller alike."""
        rows: list[Row] = []
        ends: dict[int, Counter[_Frames]] = defaultdict(Counter)
        middles = Counter[tuple[int, int, bool]]()
        for stack, weight_ns in self._stacks.items():
            frames = [-1, *(site for site in stack if self._is_muted[site] or self.has_calls[site])]
            last = max(n for n, site in enumerate(frames) if not n or not self._is_muted[site])
            for n in (n for n in range(1, last) if self._is_muted[frames[n]]):
                share, is_outer = self._unrecorded[frames[n]], frames[n] not in frames[:n]
                middles[frames[n - 1], frames[n], is_outer] += int(share * weight_ns)
            if last:  # With the two recorded frames above the muted ones.
                ends[frames[last]][*frames[last - 1 :],] += self._weight(
                    frames[last + 1 :], weight_ns
                )
        for (caller, site, is_outer), time_ns in middles.items():
            rows.append(_row(caller, site, total_ns=time_ns, outer_ns=time_ns * is_outer))
        for site, weights in ends.items():
            for chain, time_ns in _shared_out(int(self._sums[site, 1]), weights):
                if len(chain) > 2:
                    rows.append(_row(*chain[:2], self_ns=-time_ns))
                    rows.append(_row(*chain[-2:], self_ns=time_ns))
                for n in range(2, len(chain)):
                    outer_ns = 0 if chain[n] in chain[2:n] else time_ns
                    rows.append(_row(*chain[n - 1 : n + 1], total_ns=time_ns, outer_ns=outer_ns))
        return rows

    def _paths(self) -> list[Row]:
        """Each recorded path hangs under the muted frames that most samples had above it."""
        keys = Interner[tuple[int, str | None]]()
        stored = (
            (d, keys[site, name], *sums) for d, site, name, *sums in stored_paths(self._source)
        )
        nodes, named = added_paths(NO_PATHS, stored).tolist(), list(keys)
        children: dict[int, list[int]] = defaultdict(list)
        by_site: dict[tuple[int, int], int] = {}
        for node, (parent, key, *_) in enumerate(nodes):
            children[parent].append(node)
            by_site.setdefault((parent, named[key][0]), node)
        above, below = self._frames_around(by_site)
        rows: list[Row] = []
        waiting = [(0, node) for node in children[-1]]
        while waiting:
            depth, node = waiting.pop()
            _, key, _, count, total_ns, self_ns, _ = nodes[node]
            chain = above[node].most_common(1)[0][0] if above[node] else ()
            rows += _chain(depth, chain, total_ns, 0)
            depth += len(chain)
            shares = [share for share in _shared_out(self_ns, below[node]) if share[0]]
            self_ns -= sum(time_ns for _, time_ns in shares)
            sums = {"count": count, "total_ns": total_ns, "self_ns": self_ns}
            rows.append({"depth": depth, "site": named[key][0], "name": named[key][1], **sums})
            for chain, time_ns in shares:
                rows += _chain(depth + 1, chain, time_ns, time_ns)
            waiting += [(depth + 1, child) for child in children[node]]
        return rows

    def _frames_around(
        self, by_site: dict[tuple[int, int], int]
    ) -> tuple[dict[int, Counter[_Frames]], dict[int, Counter[_Frames]]]:
        """For each path, the time of the unrecorded frames just above its end, and below it."""
        above: dict[int, Counter[_Frames]] = defaultdict(Counter)
        below: dict[int, Counter[_Frames]] = defaultdict(Counter)
        for stack, weight_ns in self._stacks.items():
            node, chain = -1, list[int]()
            for site in stack:
                if not self._is_muted[site] and (node, site) in by_site:
                    node = by_site[node, site]
                    above[node][tuple(chain)] += self._weight(chain, weight_ns)
                    chain = []
                elif self._is_muted[site] or (chain and self.has_calls[site]):
                    chain.append(site)
            below[node][tuple(chain)] += self._weight(chain, weight_ns)
        return above, below

    def _weight(self, unrecorded_frames: list[int], weight_ns: int) -> int:
        """A sample in a recorded call of a muted function says nothing of its caller."""
        share = self._unrecorded[unrecorded_frames[0]] if unrecorded_frames else 1
        return int(share * weight_ns)


def _shared_out(time_ns: int, weights: Counter[_Key]) -> Iterator[tuple[_Key, int]]:
    all_weights = max(1, weights.total())
    shares = ((key, time_ns * weight // all_weights) for key, weight in weights.items())
    return (share for share in shares if share[1])


def _row(caller: int, site: int, **times: int) -> Row:
    return {"caller": None if caller < 0 else caller, "site": site, **times}


def _chain(depth: int, frames: _Frames, total_ns: int, self_ns: int) -> list[Row]:
    """Rows of `left_out_paths`, of which the innermost has the self time."""
    rows: list[Row] = [
        {"depth": depth + n, "site": site, "total_ns": total_ns} for n, site in enumerate(frames)
    ]
    for row in rows[-1:]:
        row["self_ns"] = self_ns
    return rows
