"""The samples that stand in for calls, where `attach` could not start its probe."""

import re
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain.sampling.spots import Spots, only, totals_by
from tracereel._analysis.stretches import Stretch
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import ONLY_SAMPLES, Row
from tracereel._model.source import EARLIEST, LATEST, Source

_GAP = re.compile(rf"process (\d+) {ONLY_SAMPLES}")


def stretches_without_calls(
    source: Source, tracks: list[Row], without_any: set[int | None]
) -> list[Stretch]:
    """`without_any` has the pids of the processes that have no calls at all."""
    found = [
        Stretch(track["id"], start_ns, end_ns)
        for pid, start_ns, end_ns in _gaps(source, without_any)
        for track in tracks
        if track["pid"] == pid
    ]
    return sorted(found, key=lambda stretch: stretch.start_ns)


def has_gaps(source: Source) -> bool:
    """Whether its losses say that a process had only samples. It reads no zones."""
    return any(_gaps(source, set()))


def _gaps(source: Source, without_any: set[int | None]) -> Iterator[tuple[int | None, int, int]]:
    # The losses alone would not do, since a killed `attach` has written none.
    for pid in without_any:
        yield pid, EARLIEST, LATEST
    for loss in source.table("losses").to_pylist():
        gap, times = _GAP.search(loss["reason"] or ""), (loss["start_ns"], loss["end_ns"])
        if gap and int(gap[1]) not in without_any and None not in times:
            yield int(gap[1]), *times


def as_pairs(spots: Spots) -> dict[str, NumpyArray]:
    """The columns of `Pairs`. A spot says neither who called its own function, nor how often."""
    sums = totals_by(only(spots, spots["key"] >= 0), "key", "callee")
    is_own = sums["callee"] < 0
    return {
        "caller": np.where(is_own, -1, sums["key"]),
        "callee": np.where(is_own, sums["key"], sums["callee"]),
        "count_of": np.zeros(len(sums), np.int64),
        "total_ns": sums["weight_ns"],
        "self_ns": sums["weight_ns"],
    }
