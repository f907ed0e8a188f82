"""The loop behind `on_cpu_ns` and `off_cpu_ns`."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free

from tracereel._util.native cimport Vector, Zones, item_at, items_of, push, zones_of


# A stretch off the CPU, and how long its track had been off before it.
cdef struct Stretch:
    int64_t start, end, before


# A track's stretches, and the one that was found last: the next is usually the same.
cdef struct Track:
    Py_ssize_t first, stop, latest
    bint is_followed


cdef class Timelines:
    cdef Vector stretches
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
        cdef Stretch *last
        cdef int64_t before
        self.since = since
        for row in range(len(is_followed)):
            (<Track *>item_at(&self.tracks, row, sizeof(Track))).is_followed = followed[row]
        for row in range(rows):
            track = <Track *>item_at(&self.tracks, track_ids[row], sizeof(Track))
            last = <Stretch *>self.stretches.items + self.stretches.length - 1
            if track.first == track.stop:
                track.first = track.latest = self.stretches.length
                before = 0
            elif start[row] <= last.end:
                last.end = max(last.end, end[row])
                continue
            else:
                before = last.before + last.end - last.start
            (<Stretch *>push(&self.stretches, sizeof(Stretch)))[0] = Stretch(start[row], end[row], before)
            track.stop = self.stretches.length

    def __dealloc__(self):
        free(self.stretches.items)
        free(self.tracks.items)

    def add(self, columns, int32_t first_track, totals):
        """Add finished zones to `totals`, which has int64 (zones, on, off) for each key."""
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t row, keys = len(totals)
        cdef int64_t *out = <int64_t *>items_of(totals, 3 * keys, 8)
        cdef int64_t start, end, off
        cdef Track *track
        with nogil:
            for row in range(zones.rows):
                track = <Track *>item_at(&self.tracks, zones.track[row] - first_track, sizeof(Track))
                if not (track.is_followed and zones.finished[row] and 0 <= zones.site[row] < keys):
                    continue
                start = max(zones.start[row], self.since)
                end = max(zones.start[row] + zones.dur[row], start)
                off = -self.off_until(track, start)
                off += self.off_until(track, end)
                out[3 * zones.site[row]] += 1
                out[3 * zones.site[row] + 1] += end - start - off
                out[3 * zones.site[row] + 2] += off

    cdef inline int64_t off_until(self, Track *track, int64_t time) noexcept nogil:
        cdef const Stretch *stretches = <Stretch *>self.stretches.items
        cdef Py_ssize_t low = track.latest, high = low + 1, middle
        if track.first == track.stop or time < stretches[track.first].start:
            return 0
        if time < stretches[low].start:
            low, high = track.first, low
        elif high < track.stop and time >= stretches[high].start:
            low, high = high, track.stop
        while high - low > 1:
            middle = (low + high) // 2
            if stretches[middle].start <= time:
                low = middle
            else:
                high = middle
        track.latest = low
        return stretches[low].before + min(time, stretches[low].end) - stretches[low].start
