"""Cutting zones to a time range, for selection.py."""

from libc.stdint cimport int32_t, int64_t

from tracereel._model.coverage cimport Cover, cover
from tracereel._util.native cimport Vector, Zones, clear_vectors, item_at, push, zones_of


# Finished siblings that wait for their parent's row.
cdef struct Siblings:
    int32_t depth
    Cover cover


cdef class Clipper:
    """Takes batches in a Source's order, since a cut zone's self time depends on its children."""

    cdef int64_t since, until
    cdef Vector tracks  # of Vectors of Siblings

    def __init__(self, since, until):
        self.since, self.until = since, until

    def __dealloc__(self):
        clear_vectors(&self.tracks)

    def clip(self, columns):
        """Cut zones to the time range, in place. All of them must touch it."""
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t row
        cdef int64_t start, end, covered
        cdef Vector *stack
        cdef Siblings *top
        with nogil:
            for row in range(zones.rows):
                stack = <Vector *>item_at(&self.tracks, zones.track[row], sizeof(Vector))
                covered = 0
                while stack.length and last_of(stack).depth > zones.depth[row]:
                    covered += last_of(stack).cover.covered
                    stack.length -= 1
                start = max(zones.start[row], self.since)
                end = min(zones.start[row] + zones.dur[row], self.until)
                if end - start != zones.dur[row]:
                    zones.start[row], zones.dur[row] = start, end - start
                    zones.self[row] = max(0, min(zones.self[row], end - start - covered))
                if not stack.length or last_of(stack).depth != zones.depth[row]:
                    top = <Siblings *>push(stack, sizeof(Siblings))
                    top[0] = Siblings(zones.depth[row], Cover(0, start))
                cover(&last_of(stack).cover, start, end)


cdef inline Siblings *last_of(Vector *stack) noexcept nogil:
    return <Siblings *>stack.items + stack.length - 1
