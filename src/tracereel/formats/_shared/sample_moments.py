"""Single samples, for the formats in which none can stand for several."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import slices_within
from tracereel._model.columns import NumpyArray
from tracereel._model.samples import counts_of
from tracereel._model.source import times_of

# Whatever count a damaged file states, a row gives no more samples than this.
_MOST_IN_A_ROW = 1 << 20


def single_samples(
    samples: pa.RecordBatch, most: int
) -> Iterator[tuple[pa.RecordBatch, NumpyArray, NumpyArray]]:
    """Slices of about `most` samples, each with every sample's row in it and its moment."""
    all_counts = np.minimum(counts_of(samples), _MOST_IN_A_ROW)
    for some in slices_within(all_counts, most):
        batch, counts = samples[some], all_counts[some]
        first_ns, last_ns = times_of(batch)
        rows = np.arange(len(batch)).repeat(counts)
        steps = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        step_ns = (last_ns - first_ns) // np.maximum(1, counts - 1)
        yield batch, rows, first_ns[rows] + steps * step_ns[rows]
