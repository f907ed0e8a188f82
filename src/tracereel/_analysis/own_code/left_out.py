"""The totals of what `--keep-slow` left out, as the own-code view has them.

Their paths pose as a nest of zones, and go through the loop that folds zones.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out.sums import NO_PATHS, added_paths, stored_paths
from tracereel._analysis.own_code._folding import Folder, Straddlers
from tracereel._analysis.own_code.roles import Role, Roles
from tracereel._model.columns import filter_rows, new_zone_columns, to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS, batch_from_rows, with_columns
from tracereel._model.source import EARLIEST, LATEST, Source, time_range_of_tables
from tracereel._util.ids import Interner

#: What a function that stands in for others calls first, whichever it stands in for.
_HELPERS = ("get_queryset",)


@dataclass(eq=False)
class _Node:
    site: int
    count: int = 0
    total_ns: int = 0
    self_ns: int = 0
    children: list["_Node"] = field(default_factory=list)
    #: What an import loaded.
    module: str | None = None


class FoldedTotals:
    def __init__(self, source: Source, roles: Roles) -> None:
        self._source = source
        start_ns, end_ns = time_range_of_tables(source, ["left_out_paths"]) or (0, 0)
        self._period = {"start_ns": start_ns, "dur_ns": end_ns - start_ns}
        #: Depth first, as rows of `left_out_paths`, and each with its `caller`.
        self._paths = _folded(_stored_tree(source, roles), roles)
        #: The stored sites of the outermost zones that have own code in them here.
        self.roots_of_own_code = [
            path["stored_site"]
            for path in self._paths
            if not path["depth"] and path["site"] == roles.outside_site
        ]

    def read(self, table: str) -> Iterator[pa.RecordBatch]:
        if table == "left_out_zones":
            return self._zones()
        return iter(
            [self._batch(table, self._paths if table == "left_out_paths" else self._calls())]
        )

    def _batch(self, table: str, rows: list[Row]) -> pa.RecordBatch:
        return batch_from_rows(SCHEMAS[table], [row | self._period for row in rows])

    def _calls(self) -> list[Row]:
        """A pair may have several rows."""
        below = Counter[int]()  # By depth, the calls that wait for their parent.
        rows = []
        for path in reversed(self._paths):
            all_calls = path["count"] + below.pop(path["depth"] + 1, 0)
            below[path["depth"]] += all_calls
            rows.append(path | {"all_calls": all_calls})
        return rows

    def _zones(self) -> Iterator[pa.RecordBatch]:
        """A site keeps its histogram if all of its calls stay. Else only its sums are known."""
        sums: dict[tuple[int, bool], Counter[str]] = defaultdict(Counter)
        above: list[int] = []
        for path in self._paths:
            site, count, total_ns = path["site"], path["count"], path["total_ns"]
            del above[path["depth"] :]
            outer_ns = 0 if site in above else total_ns
            sums[site, count > 0].update(count=count, total_ns=total_ns, outer_ns=outer_ns)
            sums[site, False]["self_ns"] += path["self_ns"]
            above.append(site)
        stored = np.zeros((self._source.row_count("sites"), 2), np.int64)
        for batch in self._stored_with_calls():
            numbers = np.column_stack([to_numpy(batch["count"]), to_numpy(batch["total_ns"], 0)])
            np.add.at(stored, to_numpy(batch["site"]), numbers)
        is_whole = np.zeros(len(stored), np.bool_)
        for site in np.flatnonzero(stored[:, 0]).tolist():
            own = sums.get((site, True))
            if own and stored[site].tolist() == [own["count"], own["total_ns"]]:
                is_whole[site] = True
                del sums[site, True]
        for batch in self._stored_with_calls():
            whole = filter_rows(batch, is_whole[to_numpy(batch["site"])])
            yield with_columns(whole, self_ns=to_arrow(np.zeros(len(whole), np.int64)))
        rows = [
            {"site": site, "count": 0, "total_ns": 0, "self_ns": 0, **own}
            for (site, _), own in sums.items()
        ]
        yield self._batch("left_out_zones", rows)

    def _stored_with_calls(self) -> Iterator[pa.RecordBatch]:
        for batch in self._source.batches("left_out_zones"):
            yield filter_rows(batch, to_numpy(batch["count"]) > 0)


def _stored_tree(source: Source, roles: Roles) -> _Node:
    # Estimated time, which has no calls, stays apart from that of the calls.
    keys, root = Interner[tuple[int, str | None, bool]](), _Node(-1)
    stored = (
        (depth, keys[site, name, total_ns and not count], count, total_ns, self_ns)
        for depth, site, name, count, total_ns, self_ns in stored_paths(source)
    )
    paths, named_sites = added_paths(NO_PATHS, stored).tolist(), list(keys)
    nodes = [
        _Node(named_sites[key][0], count, total_ns, self_ns, module=named_sites[key][1])
        for _, key, _, count, total_ns, self_ns, _ in paths
    ]
    for node, (parent, *_) in zip(nodes, paths, strict=True):
        (nodes[parent] if parent >= 0 else root).children.append(node)
    for node in [*nodes, root]:
        node.children = [part for child in node.children for part in _split(child, roles)]
    return root


def _split(node: _Node, roles: Roles) -> list[_Node]:
    """A function that stands in for others becomes one node for each, with that as its last call.

    Its own time is shared out by the counts.
    """
    if roles.role_of(node.site) != Role.FORWARD:
        return [node]
    targets = [
        child
        for child in node.children
        if roles.role_of(child.site) == Role.LIBRARY
        and not (roles.functions[child.site] or "").endswith(_HELPERS)
    ]
    if not targets:
        return [node]
    last = max(targets, key=lambda target: target.count)
    node.children = [*(child for child in node.children if child not in targets), last]
    spare_ns, calls, self_ns = (
        node.total_ns - sum(t.total_ns for t in targets),
        node.count,
        node.self_ns,
    )
    parts = [node]
    for target in targets:
        if target is not last and target.count <= node.count:
            share = target.count / max(1, calls)
            total_ns = target.total_ns + int(share * max(0, spare_ns))
            parts.append(_Node(node.site, target.count, total_ns, int(share * self_ns), [target]))
            node.count -= target.count
            node.total_ns -= total_ns
            node.self_ns -= parts[-1].self_ns
        elif target is not last:
            node.children.insert(0, target)
    return parts


def _folded(root: _Node, roles: Roles) -> list[Row]:
    posed = _as_zones(root)
    zones = new_zone_columns(len(posed))
    zones.track[:], zones.finished[:] = 0, 1
    for row, (node, depth, start_ns, end_ns) in enumerate(posed):
        zones.site[row], zones.depth[row], zones.self_ns[row] = node.site, depth, node.self_ns
        zones.start_ns[row], zones.dur_ns[row] = start_ns, end_ns - start_ns
    straddlers = Straddlers()
    straddlers.add(zones)
    straddlers.finish()
    sites = roles.table, roles.outside_site, roles.idle_site
    folder = Folder(straddlers, *sites, (EARLIEST, LATEST))
    kept = new_zone_columns(folder.add(zones))
    folder.fill(kept, origins := np.empty(kept.rows, np.int32))
    rows, above = [], list[int]()
    columns = (column[::-1].tolist() for column in (kept.site, kept.depth, kept.self_ns, origins))
    for site, depth, self_ns, origin in zip(*columns, strict=True):
        del above[depth:]
        # A wait between a server's calls has no zone of its own, and is counted once.
        node = posed[origin][0] if origin >= 0 else _Node(site, 1, self_ns)
        if site == roles.unnamed_import_site and node.module:
            site = roles.known_import_site(node.module)
        sums = {"count": node.count, "total_ns": node.total_ns, "self_ns": self_ns}
        place = {"site": site, "stored_site": node.site, "caller": above[-1] if above else None}
        rows.append({"depth": depth, **place, **sums})
        above.append(site)
    return rows


def _as_zones(root: _Node) -> list[tuple[_Node, int, int, int]]:
    """Each with a depth, a start and an end, after its children. Its self time comes last."""
    posed, time_ns = [], 0
    stack = [(root, 0, iter(root.children))]
    while stack:
        node, start_ns, children = stack[-1]
        if child := next(children, None):
            stack.append((child, time_ns, iter(child.children)))
            continue
        stack.pop()
        time_ns += node.self_ns
        if stack:
            posed.append((node, len(stack) - 1, start_ns, time_ns))
    return posed
