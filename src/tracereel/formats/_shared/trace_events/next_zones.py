"""Finding the zone that a flow ends in, where the file says only that it is the next one."""

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import sorted_unique
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.source import LATEST


class NextZones:
    """Finds for each point the first zone or instant of its track that starts no earlier."""

    def __init__(self, tracks: NumpyArray, times: NumpyArray) -> None:
        self._order = np.lexsort((times, tracks))
        self._tracks, self._times = tracks[self._order], times[self._order]
        self._used_tracks = sorted_unique(self._tracks)
        self._starts = np.full(len(times), LATEST)
        self._sites = np.full(len(times), -1, np.int32)
        self._last_ends: dict[int, int] = {}

    def see_zones(self, zones: pa.RecordBatch) -> None:
        """Search a batch that has all zones that start together. Of those, the outermost wins."""
        tracks, starts, sites = (to_numpy(zones[name]) for name in ("track", "start_ns", "site"))
        ends = np.full(len(zones), LATEST)
        if "dur_ns" in zones.column_names:
            durations = to_numpy(zones["dur_ns"], -1)
            ends = np.where(durations < 0, ends, starts + durations)
        self._see(tracks, starts, ends, sites)

    def see_instants(self, instants: pa.RecordBatch) -> None:
        """Search these instants. Call it after `see_zones`, so that a zone wins a tie."""
        tracks, times = to_numpy(instants["track"], -1), to_numpy(instants["ts_ns"])
        self._see(tracks, times, times, np.full(len(times), -1, np.int32))

    def result(self) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
        """Each point's new time, its zone's site or -1, and whether it is misplaced.

        A point is misplaced if nothing follows it, so that a viewer would take a zone around it.
        """
        has_none = self._starts == LATEST
        is_misplaced = np.zeros(len(has_none), np.bool_)
        for track, end in self._last_ends.items():
            points = self._points_on(track)
            is_misplaced[points] = has_none[points] & (self._times[points] < end)
        times, back = np.where(has_none, self._times, self._starts), np.argsort(self._order)
        return times[back], self._sites[back], is_misplaced[back]

    def _see(
        self, tracks: NumpyArray, starts: NumpyArray, ends: NumpyArray, sites: NumpyArray
    ) -> None:
        order = np.lexsort((-ends, starts, tracks))
        tracks = tracks[order]
        for track in np.intersect1d(sorted_unique(tracks), self._used_tracks).tolist():
            rows = order[slice(*np.searchsorted(tracks, [track, track + 1]))]
            points, track_starts = self._points_on(track), starts[rows]
            last_end = int(ends[rows].max())
            self._last_ends[track] = max(last_end, self._last_ends.get(track, last_end))
            # Both the points' times and what they have found so far are in order.
            first = points.start + np.searchsorted(self._starts[points], track_starts[0], "right")
            stop = points.start + np.searchsorted(self._times[points], track_starts[-1], "right")
            waiting = np.arange(first, stop)
            nearest = rows[np.searchsorted(track_starts, self._times[waiting])]
            is_nearer = starts[nearest] < self._starts[waiting]
            waiting, nearest = waiting[is_nearer], nearest[is_nearer]
            self._starts[waiting], self._sites[waiting] = starts[nearest], sites[nearest]

    def _points_on(self, track: int) -> slice:
        return slice(*np.searchsorted(self._tracks, np.array([track, track + 1], np.int32)))
