"""Splitting each site's time into working and waiting, by the threads' context switches."""

import numpy as np
import numpy.typing as npt

from tracereel._analysis._waiting import Timelines
from tracereel._model.arrays import to_numpy
from tracereel._model.rows import ZoneColumns
from tracereel._model.source import EARLIEST, Source

COLUMNS = ("on_cpu_ns", "off_cpu_ns")
UNKNOWN = -1


class Waiting:
    def __init__(self) -> None:
        self._totals = np.zeros((0, 3), np.int64)
        self._timelines: Timelines | None = None
        self._first_track = 0

    def turn_to(self, source: Source, first_track: int) -> None:
        """Its zones come next, with its tracks numbered from `first_track`."""
        self._first_track = first_track
        self._timelines = _timelines(source) if source.has_switches() else None

    def add(self, zones: ZoneColumns, key_count: int) -> None:
        if self._timelines:
            self._grow(key_count)
            self._timelines.add(zones, self._first_track, self._totals)

    def columns(self, key_count: int) -> dict[str, npt.NDArray[np.int64]]:
        """A key with no zone on a track whose switches are known has UNKNOWN."""
        self._grow(key_count)
        zones, *times = self._totals.T
        return {n: np.where(zones, t, UNKNOWN) for n, t in zip(COLUMNS, times, strict=True)}

    def _grow(self, key_count: int) -> None:
        if key_count > len(self._totals):
            self._totals = np.pad(self._totals, ((0, key_count - len(self._totals)), (0, 0)))


def _timelines(source: Source) -> Timelines:
    names = ["track", "start_ns", "dur_ns"]
    parts = [np.zeros((3, 0), np.int64)]
    for batch in source.batches("switches"):
        parts.append(np.array([to_numpy(c) for c in batch.select(names).drop_null().columns]))
    switches = np.concatenate(parts, axis=1)
    del parts
    kinds = source.table("tracks")["kind"].to_pylist()
    order = np.lexsort((switches[1], switches[0]))
    order = order[(switches[0, order] >= 0) & (switches[0, order] < len(kinds))]
    tracks, starts, lengths = (column[order] for column in switches)
    # A task waits while its thread runs others, so the thread's switches say little about it.
    is_followed = np.array([kind == "thread" for kind in kinds], np.bool_)
    is_followed[tracks] = True
    since = source.metadata.get("kept_since_ns")
    since = since if isinstance(since, int) and abs(since) < 2**63 else EARLIEST
    return Timelines(since, is_followed, tracks.astype(np.int32), starts, starts + lengths)
