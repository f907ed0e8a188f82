"""Reading batches of `allocations`, in which a row may be a sample that stands for many blocks."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.source import LATEST, Source
from tracereel._model.wrapper import unwrapped


class Blocks(NamedTuple):
    """What each row stands for. Amounts are doubles, whose sums cannot wrap."""

    start_ns: NumpyArray
    #: When it stopped being alive: at its free, at its process's end, or never (LATEST).
    end_ns: NumpyArray
    is_freed: NumpyArray
    size: NumpyArray
    #: While it was alive.
    live_bytes: NumpyArray
    live_count: NumpyArray
    #: With the short-lived blocks that were merged into it.
    total_bytes: NumpyArray
    total_count: NumpyArray


def blocks_of(allocations: pa.RecordBatch) -> Blocks:
    def amounts(name: str) -> NumpyArray:
        return to_numpy(allocations[name], 0).astype(np.float64)

    start_ns, is_freed = to_numpy(allocations["start_ns"], 0), to_numpy(allocations["freed"], False)
    is_sample, size = to_numpy(allocations["weight_bytes"].is_valid()), amounts("size")
    end_ns = np.where(is_freed | is_sample, start_ns + to_numpy(allocations["dur_ns"], 0), LATEST)
    live_bytes = np.where(is_sample, amounts("weight_bytes"), size)
    live_count = np.where(is_sample, live_bytes / size.clip(min=1), 1)
    totals = live_bytes + amounts("merged_bytes"), live_count + amounts("merged_count")
    return Blocks(start_ns, end_ns, is_freed, size, live_bytes, live_count, *totals)


def has_sampled_allocations(part: Source) -> bool:
    """Whether it was recorded with `--allocations`. A merged trace says so only by its rows."""
    source = unwrapped(part)
    if source.checked_metadata.options.get("allocations"):
        return True
    if source.format == "tracy":
        return False
    return any(b["weight_bytes"].null_count < len(b) for b in source.batches("allocations"))
