"""Splitting the time of zones into `on_cpu_ns` and `off_cpu_ns`."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free

from tracereel._util.native cimport Vector, Zones, item_at, items_of, push, zones_of


# A time off the CPU, and how long its track had been off until then.
cdef struct Switch:
    int64_t start, end, off_before


# Where a track's switches lie. A search starts at the one found last, which it usually finds again.
cdef struct Track:
    Py_ssize_t first, stop, last_found
    bint is_followed


cdef class Timelines:
    """When each track was off the CPU."""

    cdef Vector switches
    cdef Vector tracks
    cdef int64_t since

    def __init__(self, int64_t since, is_followed, tracks, starts, ends):
        """`is_followed` has a byte for each track. The switches are sorted by track and start.

        Nothing is known of the time before `since`.
        """
        cdef Py_ssize_t row, rows = len(tracks)
        cdef const uint8_t *followed = <uint8_t *>items_of(is_followed, len(is_followed), 1)
        cdef const int32_t *track_ids = <int32_t *>items_of(tracks, rows, 4)
        cdef const int64_t *start = <int64_t *>items_of(starts, rows, 8)
        cdef const int64_t *end = <int64_t *>items_of(ends, rows, 8)
        cdef Track *track
        cdef Switch *last
        cdef int64_t off_before
        self.since = since
        for row in range(len(is_followed)):
            (<Track *>item_at(&self.tracks, row, sizeof(Track))).is_followed = followed[row]
        for row in range(rows):
            track = <Track *>item_at(&self.tracks, track_ids[row], sizeof(Track))
            last = <Switch *>self.switches.items + self.switches.length - 1
            if track.first == track.stop:
                track.first = track.last_found = self.switches.length
                off_before = 0
            elif start[row] <= last.end:
                last.end = max(last.end, end[row])
                continue
            else:
                off_before = last.off_before + last.end - last.start
            last = <Switch *>push(&self.switches, sizeof(Switch))
            last[0] = Switch(start[row], end[row], off_before)
            track.stop = self.switches.length

    def __dealloc__(self):
        free(self.switches.items)
        free(self.tracks.items)

    def add(self, columns, int32_t first_track, totals, times_of_zones):
        """Add finished zones to `totals`, which has int64 (zones, on, off) for each key.

        `times_of_zones` gets each zone's time on the CPU, and then each one's time off it.
        """
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t row, index, keys = len(totals)
        cdef int64_t *sums = <int64_t *>items_of(totals, 3 * keys, 8)
        cdef int64_t *times = <int64_t *>items_of(times_of_zones, 2 * zones.rows, 8)
        cdef int64_t start, end, off
        cdef Track *track
        with nogil:
            for row in range(zones.rows):
                index = zones.track[row] - first_track
                track = <Track *>item_at(&self.tracks, index, sizeof(Track))
                if not (track.is_followed and zones.finished[row] and 0 <= zones.site[row] < keys):
                    continue
                start = max(zones.start[row], self.since)
                end = max(zones.start[row] + zones.dur[row], start)
                off = -self.off_until(track, start)
                off += self.off_until(track, end)
                sums[3 * zones.site[row]] += 1
                sums[3 * zones.site[row] + 1] += end - start - off
                sums[3 * zones.site[row] + 2] += off
                times[row], times[zones.rows + row] = end - start - off, off

    cdef inline int64_t off_until(self, Track *track, int64_t time) noexcept nogil:
        # How long the track had been off the CPU by this time.
        cdef const Switch *switches = <Switch *>self.switches.items
        cdef Py_ssize_t low = track.last_found, high = low + 1, middle
        if track.first == track.stop or time < switches[track.first].start:
            return 0
        if time < switches[low].start:
            low, high = track.first, low
        elif high < track.stop and time >= switches[high].start:
            low, high = high, track.stop
        while high - low > 1:
            middle = (low + high) // 2
            if switches[middle].start <= time:
                low = middle
            else:
                high = middle
        track.last_found = low
        return switches[low].off_before + min(time, switches[low].end) - switches[low].start
