"""Taking idle time out of the totals of what was left out."""

import pyarrow as pa

from tracereel._analysis.left_out.sums import NO_PATHS, added_paths, stored_paths
from tracereel._model.rows import ZONE_TOTALS_TABLES, Row
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.source import Source


def idle_corrections(view: Source, idle_site: int) -> tuple[int, dict[str, pa.RecordBatch]]:
    """The idle time in an own-code view's totals, and by table the rows that cancel it."""
    stored = ((depth, site, *sums) for depth, site, _, *sums in stored_paths(view))
    paths, all_idle_ns = added_paths(NO_PATHS, stored).tolist(), 0
    rows: list[Row] = []
    for parent, site, _, _, _, idle_ns, _ in paths:
        if site != idle_site or not idle_ns:
            continue
        all_idle_ns += idle_ns
        sites = [site]
        while parent >= 0:
            parent, site, *_ = paths[parent]
            sites.insert(0, site)
        for depth, site in enumerate(sites):
            place = {"depth": depth, "site": site, "caller": sites[depth - 1] if depth else None}
            times = {
                "total_ns": -idle_ns,
                "outer_ns": 0 if site in sites[:depth] else -idle_ns,
                "self_ns": -idle_ns if depth == len(sites) - 1 else 0,
            }
            rows.append(place | times | {"count": 0})
    tables = ZONE_TOTALS_TABLES if rows else ()
    return all_idle_ns, {table: batch_from_rows(SCHEMAS[table], rows) for table in tables}
