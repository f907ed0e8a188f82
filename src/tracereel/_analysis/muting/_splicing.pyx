"""Putting estimated zones of muted functions between the recorded ones, for estimates.py.

Each stretch of a zone's self time, and each call that it made, takes the muted frames of the
nearest sighting of its kind. Neighbours that take the same frames share their zones.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t
from libc.stdlib cimport free

from tracereel._util.hash_table cimport Table, pair_key, value_at
from tracereel._util.native cimport (
    Vector, Zones, append, clear_vectors, item_at, items_of, push, zones_of,
)


# As in sightings.py and rows.py.
cdef enum:
    NONE = -1
    ANY_TRACK = 0x7FFFFFFF
    UNFINISHED = 0
    ESTIMATED = 2


cdef struct Sighting:
    int64_t caller, callee, track, first, last, until, left, path, is_last_wait


cdef struct Cut:
    int64_t track, time


cdef struct Zone:
    int64_t start, end, self
    int64_t done_until  # for a recorded one: how far its time has been dealt with
    int64_t next_cut  # for an estimated one: from when on it takes no more
    int64_t batch
    int32_t row, track, site, depth
    int32_t host  # the level of the innermost recorded zone: itself, or one around it
    uint8_t finished


cdef class Splicer:
    """Takes zones by their start, parents first, and gives them in a Source's order."""

    cdef Vector sightings, path_offsets, path_sites, cuts
    cdef Table kinds  # (caller + 1, callee + 1) -> first sighting << 32 | the one after the last
    cdef Vector stacks  # for each track, a Vector of Zone. The first stands for the track itself.
    cdef Vector closed
    cdef int64_t low, high, batch

    def __init__(self, sightings, window):
        """Self time is given away only within the time range `window`."""
        cdef Py_ssize_t i
        cdef Sighting *seen
        cdef int64_t *found
        self.low, self.high = window
        copy(&self.sightings, sightings.rows, sizeof(Sighting))
        copy(&self.path_offsets, sightings.path_offsets, 8)
        copy(&self.path_sites, sightings.path_sites, 8)
        copy(&self.cuts, sightings.cuts, sizeof(Cut))
        for i in range(len(sightings.rows)):
            seen = <Sighting *>self.sightings.items + i
            found = value_at(&self.kinds, pair_key(seen.caller + 1, seen.callee + 1))
            found[0] = (found[0] or <int64_t>i << 32 | i) + 1
        for track, (start, end) in sightings.lives.items():
            stack = self.stack_of(track)
            top_of(stack).start, top_of(stack).end = start, end
            top_of(stack).self = end - start

    def __dealloc__(self):
        free(self.sightings.items)
        free(self.path_offsets.items)
        free(self.path_sites.items)
        free(self.cuts.items)
        free(self.kinds.entries)
        clear_vectors(&self.stacks)
        free(self.closed.items)

    def add(self, columns, batches, rows, int64_t batch):
        """Returns the number of zones for `fill`: those stored in `batch`, and estimated ones.

        `batches` and `rows` say where each of the given zones is stored, which may be later.
        """
        cdef Zones zones = zones_of(columns)
        cdef const int64_t *its_batch = <int64_t *>items_of(batches, zones.rows, 8)
        cdef const int64_t *its_row = <int64_t *>items_of(rows, zones.rows, 8)
        cdef Vector *stack
        cdef Py_ssize_t i
        self.closed.length, self.batch = 0, batch
        with nogil:
            for i in range(zones.rows):
                self.enter(self.stack_of(zones.track[i]), Zone(
                    zones.start[i], zones.start[i] + zones.dur[i], zones.self[i], zones.start[i],
                    0, its_batch[i], its_row[i], zones.track[i], zones.site[i], zones.depth[i], 0,
                    zones.finished[i],
                ))
            for i in range(self.stacks.length):
                stack = <Vector *>self.stacks.items + i
                while stack.length and host_of(stack).batch <= batch:
                    self.leave(stack)
        return self.closed.length

    def finish(self):
        """Like `add`, for the time after each track's last zone."""
        cdef Vector *stack
        cdef Py_ssize_t i
        self.closed.length = 0
        for i in range(self.stacks.length):
            stack = <Vector *>self.stacks.items + i
            while stack.length:
                self.leave(stack)
        return self.closed.length

    def fill(self, columns, origins):
        """Write the zones, and for each its row in the stored batch, or -1."""
        cdef Zones out = zones_of(columns)
        cdef int32_t *origin = <int32_t *>items_of(origins, out.rows, 4)
        cdef Zone *zone
        cdef Py_ssize_t i
        with nogil:
            for i in range(min(out.rows, self.closed.length)):
                zone = <Zone *>self.closed.items + i
                out.track[i], out.site[i], out.depth[i] = zone.track, zone.site, zone.depth
                out.start[i], out.dur[i], out.self[i] = zone.start, zone.end - zone.start, zone.self
                out.finished[i] = zone.finished
                origin[i] = zone.row if zone.batch == self.batch else NONE

    cdef inline Vector *stack_of(self, int32_t track) except NULL nogil:
        cdef Vector *stack = <Vector *>item_at(&self.stacks, track, sizeof(Vector))
        if not stack.length:
            (<Zone *>push(stack, sizeof(Zone)))[0] = Zone(
                INT64_MIN, INT64_MIN, 0, INT64_MIN, 0, INT64_MAX, NONE, track, NONE, NONE, 0, True
            )
        return stack

    cdef inline int enter(self, Vector *stack, Zone zone) except -1 nogil:
        while stack.length > 1 and top_of(stack).host and host_of(stack).depth >= zone.depth:
            self.leave(stack)
        self.spend_self_time(stack, zone.start, False)
        cdef int64_t middle = zone.start + (zone.end - zone.start) // 2
        cdef Sighting *seen = self.nearest(host_of(stack).site, zone.site, zone.track, middle)
        if not zone.finished:  # So are its callers, but not their earlier calls.
            self.show(stack, NULL, zone.start, ESTIMATED)
        self.show(stack, seen, zone.start, ESTIMATED if zone.finished else UNFINISHED)
        host_of(stack).done_until = max(host_of(stack).done_until, zone.end)
        zone.host = stack.length
        (<Zone *>push(stack, sizeof(Zone)))[0] = zone
        return 0

    cdef int leave(self, Vector *stack) except -1 nogil:
        self.spend_self_time(stack, host_of(stack).end, not host_of(stack).finished)
        self.show(stack, NULL, 0, ESTIMATED)
        return self.close(stack)

    cdef inline int close(self, Vector *stack) except -1 nogil:
        cdef Zone *zone = top_of(stack)
        stack.length -= 1
        zone.depth = stack.length - 1
        if stack.length:
            (<Zone *>push(&self.closed, sizeof(Zone)))[0] = zone[0]
        return 0

    cdef int spend_self_time(self, Vector *stack, int64_t until, bint is_cut_off) except -1 nogil:
        """Deal with the innermost recorded zone's time up to its next call, or its end."""
        cdef Zone *host = host_of(stack)
        cdef int64_t at = max(host.done_until, host.start, self.low), stop, given, start
        cdef int64_t end = min(until, host.end, self.high)
        cdef Sighting *seen
        while at < end and host.self > 0:
            seen = self.nearest(host.site, NONE, host.track, at)
            if not seen:
                break
            stop = min(end, seen.until, self.cut_after(host.track, at))
            given = min(stop - at, seen.left, host.self)
            if given > 0 and self.path_length(seen):
                start = seen.first + (seen.last - seen.first - given) // 2
                start = max(at, min(start, stop - given))
                self.show_from(stack, seen, start, is_cut_off and seen.is_last_wait)
                top_of(stack).self += given
                host = host_of(stack)
                host.self, host.done_until = host.self - given, start + given
                seen.left -= given
            at = stop
        if host.done_until < until:
            self.show(stack, NULL, 0, ESTIMATED)
        return 0

    cdef inline int show_from(self, Vector *stack, Sighting *seen, int64_t start,
                              bint is_unfinished) except -1 nogil:
        cdef uint8_t finished = UNFINISHED if is_unfinished else ESTIMATED
        if start > host_of(stack).done_until or top_of(stack).finished != finished:
            self.show(stack, NULL, 0, ESTIMATED)
        return self.show(stack, seen, start, finished)

    cdef inline int show(self, Vector *stack, Sighting *seen, int64_t start,
                         uint8_t finished) except -1 nogil:
        """Make the sighting's muted frames the only open zones in the innermost recorded one."""
        cdef int32_t host = top_of(stack).host, track = top_of(stack).track
        cdef Py_ssize_t length = self.path_length(seen) if seen else 0, shared = 0, i
        cdef const int64_t *sites = <int64_t *>self.path_sites.items
        cdef Zone *estimated = <Zone *>stack.items + host + 1
        cdef int64_t end = host_of(stack).done_until
        if length:
            sites += (<int64_t *>self.path_offsets.items)[seen.path]
        while shared < min(length, stack.length - host - 1):
            if estimated[shared].site != sites[shared] or estimated[shared].next_cut <= start:
                break
            shared += 1
        while stack.length > host + 1 + shared:
            top_of(stack).end = end
            self.close(stack)
        cdef int64_t next_cut = self.cut_after(track, start) if shared < length else 0
        for i in range(shared, length):
            (<Zone *>push(stack, sizeof(Zone)))[0] = Zone(
                start, start, 0, start, next_cut, NONE, NONE, track, sites[i], 0, host, finished
            )
        return 0

    cdef inline int64_t cut_after(self, int32_t track, int64_t time) noexcept nogil:
        cdef const Cut *cuts = <Cut *>self.cuts.items
        cdef Py_ssize_t count = self.cuts.length // sizeof(Cut), low = 0, high = count, middle
        while low < high:
            middle = (low + high) // 2
            if cuts[middle].track < track or (
                cuts[middle].track == track and cuts[middle].time <= time
            ):
                low = middle + 1
            else:
                high = middle
        return cuts[low].time if low < count and cuts[low].track == track else INT64_MAX

    cdef inline Py_ssize_t path_length(self, Sighting *seen) noexcept nogil:
        cdef int64_t *offsets = <int64_t *>self.path_offsets.items
        return offsets[seen.path + 1] - offsets[seen.path]

    cdef inline Sighting *nearest(self, int32_t caller, int32_t callee, int32_t track,
                                  int64_t time) except? NULL nogil:
        """One of this track if there is any, and else another's."""
        cdef int64_t found = value_at(&self.kinds, pair_key(caller + 1, callee + 1))[0]
        if not found:
            return NULL
        cdef Sighting *first = <Sighting *>self.sightings.items + (found >> 32)
        cdef Sighting *stop = <Sighting *>self.sightings.items + (found & 0xFFFFFFFFU)
        return search(first, stop, track, time) or search(first, stop, ANY_TRACK, time)


cdef inline Sighting *search(Sighting *low, Sighting *stop, int32_t track,
                             int64_t time) noexcept nogil:
    cdef Sighting *high = stop
    cdef Sighting *middle
    while low < high:
        middle = low + (high - low) // 2
        if middle.track < track or (middle.track == track and middle.until <= time):
            low = middle + 1
        else:
            high = middle
    return low if low < stop and low.track == track else NULL


cdef inline Zone *top_of(Vector *stack) noexcept nogil:
    return <Zone *>stack.items + stack.length - 1


cdef inline Zone *host_of(Vector *stack) noexcept nogil:
    return <Zone *>stack.items + top_of(stack).host


cdef int copy(Vector *target, rows, Py_ssize_t size) except -1:
    if len(rows):
        append(target, items_of(rows, len(rows), size), len(rows) * size)
    return 0
