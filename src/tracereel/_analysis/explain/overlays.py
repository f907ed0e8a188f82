"""Zones that other tools lay over the work, and whose time is none of its own."""

from collections.abc import Callable, Sequence

import numpy as np

from tracereel._analysis.own_code import roles
from tracereel._model.rows import Row, ZoneColumns

#: PyTorch repeats each `record_function` over the kernels that it launched.
_GPU_ANNOTATION = "gpu_user_annotation"


def with_overlays_as_waits(sites: list[Row]) -> list[Row]:
    """The rules count a wait neither as busy time nor as a slow call."""
    has_totals = any(site["name"] == "Total ExecuteCompiler" for site in sites)

    def marked(site: Row) -> Row:
        name, category = site["name"] or "", site["category"] or ""
        if category == _GPU_ANNOTATION:
            return site | {"name": f"GPU: {name}", "category": roles.WAIT}
        is_overlay = (
            category == "cuda_sync"
            or (category == "Trace" and name.startswith("PyTorch Profiler"))
            # Clang ends its trace with a zone for the sum of each name.
            or (has_totals and name.startswith("Total "))
            # Node.js has a zone for the life of each promise and timer.
            or ("node.async_hooks" in category and not name.endswith("_CALLBACK"))
        )
        return site | {"category": roles.WAIT} if is_overlay else site

    return list(map(marked, sites))


def without_async_self_time(tracks: Sequence[Row]) -> Callable[[ZoneColumns], ZoneColumns]:
    """An async zone says how long something was under way. The threads' zones have the work."""
    is_async = np.array([track["kind"] == "async" for track in tracks], np.bool_)
    if not is_async.any() or not any(track["kind"] == "thread" for track in tracks):
        return lambda zones: zones
    return lambda zones: zones._replace(self_ns=np.where(is_async[zones.track], 0, zones.self_ns))
