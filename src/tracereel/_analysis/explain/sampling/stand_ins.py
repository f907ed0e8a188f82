"""The samples that stand in for calls, where `attach` could not start its probe."""

import re
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain.sampling.spots import Spots, only, totals_by
from tracereel._analysis.stretches import Stretch
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ONLY_SAMPLES
from tracereel._model.source import Source

_GAP = re.compile(rf"process (\d+) {ONLY_SAMPLES}")


def stretches_without_probe(source: Source) -> list[Stretch]:
    return sorted(_stretches(source), key=lambda stretch: stretch.start_ns)


def _stretches(source: Source) -> Iterator[Stretch]:
    for loss in source.table("losses").to_pylist():
        gap = _GAP.match(loss["reason"] or "")
        if gap and loss["start_ns"] is not None and loss["end_ns"] is not None:
            for track in source.table("tracks").to_pylist():
                if track["pid"] == int(gap[1]):
                    yield Stretch(track["id"], loss["start_ns"], loss["end_ns"])


def as_pairs(spots: Spots) -> NumpyArray:
    """Rows for `Pairs`, without counts. A sample does not say who called its own function."""
    sums = totals_by(only(spots, spots["key"] >= 0), "key", "callee")
    is_own = sums["callee"] < 0
    callers = np.where(is_own, -1, sums["key"])
    callees = np.where(is_own, sums["key"], sums["callee"])
    times = sums["weight_ns"]
    return np.stack([callers, callees, np.zeros_like(times), times, times], 1)
