"""Sorting zones into lanes on which they nest strictly, for lanes.py.

It takes zones last to first, so that a parent precedes its children. An edge is a begin or an end.
"""

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t
from libc.stdlib cimport free

from tracereel._util.native cimport Vector, clear_vectors, item_at, items_of, push


cdef struct Lane:
    int64_t earliest  # of its edges so far
    int64_t zones, roots, parents
    int32_t track
    int32_t depth  # of the zones that have their end and await their begin


# A zone whose end has been written, but not yet its begin.
cdef struct OpenZone:
    int64_t row, start
    int32_t given_depth, lane, children


cdef struct Edges:
    Py_ssize_t free  # They are filled from the back.
    int64_t *row
    int64_t *ts
    int32_t *lane
    int32_t *depth
    int32_t *children
    uint8_t *begins


cdef class LaneFinder:
    cdef Vector lanes
    cdef Vector lanes_of  # for each track, a Vector of int32
    cdef Vector stacks  # for each track, a Vector of OpenZone
    cdef int32_t max_depth
    cdef readonly Py_ssize_t open_count, overlapping, too_deep

    def __init__(self, max_depth):
        self.max_depth = max_depth

    def __dealloc__(self):
        free(self.lanes.items)
        clear_vectors(&self.lanes_of)
        clear_vectors(&self.stacks)

    def add(self, Py_ssize_t rows, zones, edges, still_open, bint last):
        """Find the lanes and edges of a batch. Returns the number of edges.

        `zones` are track, start, dur and depth, and end with the rows that the last call left open.
        Fills the end of `edges` (row, ts, lane, depth, children, begins), and `still_open` last to
        first.
        """
        cdef const int32_t *track = <int32_t *>items_of(zones[0], rows, 4)
        cdef const int64_t *start = <int64_t *>items_of(zones[1], rows, 8)
        cdef const int64_t *dur = <int64_t *>items_of(zones[2], rows, 8)
        cdef const int32_t *depth = <int32_t *>items_of(zones[3], rows, 4)
        cdef int64_t *open_rows = <int64_t *>items_of(still_open, rows, 8)
        cdef Edges out = Edges(
            2 * rows,
            <int64_t *>items_of(edges[0], 2 * rows, 8),
            <int64_t *>items_of(edges[1], 2 * rows, 8),
            <int32_t *>items_of(edges[2], 2 * rows, 4),
            <int32_t *>items_of(edges[3], 2 * rows, 4),
            <int32_t *>items_of(edges[4], 2 * rows, 4),
            <uint8_t *>items_of(edges[5], 2 * rows, 1),
        )
        cdef Py_ssize_t row, i
        cdef Vector *stack
        cdef OpenZone zone
        if rows < self.open_count:
            raise ValueError("the open rows are missing")
        with nogil:
            for i in range(self.stacks.length):
                stack = <Vector *>self.stacks.items + i
                for row in range(stack.length):
                    (<OpenZone *>stack.items)[row].row += rows
            for row in range(rows - self.open_count - 1, -1, -1):
                stack = <Vector *>item_at(&self.stacks, track[row], sizeof(Vector))
                # A zone that lies wholly before the open one has lost its own parent.
                while stack.length and (
                    top_of(stack).given_depth >= depth[row]
                    or start[row] + max(1, dur[row]) <= top_of(stack).start
                ):
                    self.write_begin(stack, &out)
                zone = OpenZone(row, start[row], depth[row], 0, 0)
                self.write_end(stack, zone, start[row] + dur[row], track[row], &out)
            self.open_count = 0
            for i in range(self.stacks.length):
                stack = <Vector *>self.stacks.items + i
                while last and stack.length:
                    self.write_begin(stack, &out)
                for row in range(stack.length):
                    open_rows[self.open_count] = (<OpenZone *>stack.items)[row].row
                    self.open_count += 1
                    (<OpenZone *>stack.items)[row].row = -self.open_count
        return 2 * rows - out.free

    def found(self):
        """Each lane's track, and how many zones, outermost zones and parents it has."""
        return [
            (lane.track, lane.zones, lane.roots, lane.parents)
            for lane in (<Lane *>self.lanes.items)[:self.lanes.length]
        ]

    cdef inline Lane *at(self, int32_t lane) noexcept nogil:
        return <Lane *>self.lanes.items + lane

    cdef inline void write_begin(self, Vector *stack, Edges *out) noexcept nogil:
        cdef OpenZone *zone = top_of(stack)
        cdef Lane *lane = self.at(zone.lane)
        stack.length -= 1
        lane.depth -= 1
        lane.earliest = zone.start
        lane.parents += zone.children > 0
        emit(out, zone, zone.start, lane.depth, True)

    cdef inline int write_end(self, Vector *stack, OpenZone zone, int64_t end, int32_t track,
                              Edges *out) except -1 nogil:
        cdef OpenZone *parent = top_of(stack) if stack.length else NULL
        cdef bint fits = (
            stack.length and zone.start >= parent.start and end <= self.at(parent.lane).earliest
        )
        if fits and self.at(parent.lane).depth < self.max_depth:
            zone.lane = parent.lane
            parent.children += 1
        else:
            zone.lane = self.free_lane(track, end)
            self.at(zone.lane).roots += 1
            if fits:
                self.too_deep += 1
            elif zone.lane != (<int32_t *>(<Vector *>self.lanes_of.items)[track].items)[0]:
                self.overlapping += 1  # It is not on its track's first lane.
        cdef Lane *lane = self.at(zone.lane)
        emit(out, &zone, end, lane.depth, False)
        lane.earliest = end
        lane.depth += 1
        lane.zones += 1
        (<OpenZone *>push(stack, sizeof(OpenZone)))[0] = zone
        return 0

    cdef int32_t free_lane(self, int32_t track, int64_t end) except -1 nogil:
        cdef Vector *lanes = <Vector *>item_at(&self.lanes_of, track, sizeof(Vector))
        cdef Py_ssize_t i
        cdef int32_t lane
        for i in range(lanes.length):
            lane = (<int32_t *>lanes.items)[i]
            if not self.at(lane).depth and end <= self.at(lane).earliest:
                return lane
        lane = self.lanes.length
        (<Lane *>push(&self.lanes, sizeof(Lane)))[0] = Lane(INT64_MAX, 0, 0, 0, track, 0)
        (<int32_t *>push(lanes, 4))[0] = lane
        return lane


cdef inline OpenZone *top_of(Vector *stack) noexcept nogil:
    return <OpenZone *>stack.items + stack.length - 1


cdef inline void emit(Edges *out, OpenZone *zone, int64_t ts, int32_t depth,
                      bint begins) noexcept nogil:
    out.free -= 1
    out.row[out.free], out.ts[out.free], out.lane[out.free] = zone.row, ts, zone.lane
    out.depth[out.free], out.children[out.free] = depth, zone.children
    out.begins[out.free] = begins
