"""The histograms in the tables of what was left out."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, appended, to_numpy

# As in buckets.pxd. No duration lies beyond the last bucket.
_PRECISION = 6
_LAST_BUCKET = ((64 - _PRECISION) << _PRECISION) - 1


class Buckets(NamedTuple):
    """The buckets that are not empty, each with the row that it belongs to."""

    rows: NumpyArray
    numbers: NumpyArray
    counts: NumpyArray


def buckets_of(batch: pa.RecordBatch) -> Buckets:
    histograms = batch["histogram"]
    lengths = to_numpy(histograms.value_lengths(), 0)
    values = to_numpy(histograms.flatten(), 0)
    rows = np.repeat(np.arange(len(batch)), lengths)
    passed = np.cumsum(np.where(values < 0, -values.clip(-_LAST_BUCKET), 1))
    before_row = appended(0, passed)[np.cumsum(lengths) - lengths]
    numbers = (passed - 1 - before_row[rows]).clip(0, _LAST_BUCKET)
    return Buckets(rows[values > 0], numbers[values > 0], values[values > 0])


def durations_of(batch: pa.RecordBatch) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
    """For each bucket: its row, the duration that stands for it, and its count."""
    rows, numbers, counts = buckets_of(batch)
    shifts = ((numbers >> _PRECISION) - 1).clip(0)
    middles = ((numbers - (shifts << _PRECISION)) << shifts) + ((1 << shifts) >> 1)
    shortest, longest = (to_numpy(batch[name], 0)[rows] for name in ("min_ns", "max_ns"))
    return rows, middles.clip(shortest, longest), counts
