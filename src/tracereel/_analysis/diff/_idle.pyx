"""How much idle time lies in each zone. Children come before their parent, so it is carried up."""

from libc.stdint cimport int32_t, int64_t

from tracereel._util.native cimport Vector, Zones, clear_vectors, item_at, items_of, push, zones_of


# The idle time in finished siblings that wait for their parent's row.
cdef struct Siblings:
    int64_t idle
    int32_t depth


cdef class IdleTimes:
    cdef Vector tracks  # of Vectors of Siblings

    def __dealloc__(self):
        clear_vectors(&self.tracks)

    def fill(self, columns, int32_t idle_site, times):
        """Write an int64 for each zone: the self time of `idle_site` in it or under it."""
        cdef Zones zones = zones_of(columns)
        cdef int64_t *out = <int64_t *>items_of(times, zones.rows, 8)
        cdef Py_ssize_t row
        cdef Vector *stack
        cdef Siblings *groups
        cdef int64_t idle
        cdef int32_t depth
        with nogil:
            for row in range(zones.rows):
                stack = <Vector *>item_at(&self.tracks, zones.track[row], sizeof(Vector))
                groups, depth = <Siblings *>stack.items, zones.depth[row]
                idle = zones.self[row] if zones.site[row] == idle_site else 0
                while stack.length and groups[stack.length - 1].depth > depth:
                    stack.length -= 1
                    idle += groups[stack.length].idle
                out[row] = idle
                if stack.length and groups[stack.length - 1].depth == depth:
                    groups[stack.length - 1].idle += idle
                elif idle:
                    (<Siblings *>push(stack, sizeof(Siblings)))[0] = Siblings(idle, depth)
