"""The loops of nesting.py and selection.py."""

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free

from tracereel._model.native cimport (
    Vector, Zones, clear_vectors, item_at, items_of, push, zones_of,
)


# Time that a run of siblings covers. They come by their start, and may overlap.
cdef struct Cover:
    int64_t covered
    int64_t reach


cdef inline void cover(Cover *siblings, int64_t start, int64_t end) noexcept nogil:
    if end > siblings.reach:
        siblings.covered += end - max(start, siblings.reach)
        siblings.reach = end


cdef struct Open:
    int64_t row
    int64_t end
    Cover children


cdef class Nester:
    cdef Vector stack
    cdef int32_t track

    def __dealloc__(self):
        free(self.stack.items)

    def nest(self, Py_ssize_t rows, tracks, starts, durations, orders, selves, depths, bint last):
        """Take rows sorted parents first, led by those that the last call left open.

        Fills `orders` with the rows that closed and then the open ones. Returns how many closed.
        """
        cdef int32_t *track = <int32_t *>items_of(tracks, rows, 4)
        cdef int64_t *start = <int64_t *>items_of(starts, rows, 8)
        cdef int64_t *dur = <int64_t *>items_of(durations, rows, 8)
        cdef int64_t *order = <int64_t *>items_of(orders, rows, 8)
        cdef int64_t *self_ns = <int64_t *>items_of(selves, rows, 8)
        cdef int32_t *depth = <int32_t *>items_of(depths, rows, 4)
        cdef Py_ssize_t row, closed = 0
        cdef Open *top
        if rows < self.stack.length:
            raise ValueError("the open rows are missing")
        with nogil:
            for row in range(self.stack.length, rows + last):
                while self.stack.length:
                    top = <Open *>self.stack.items + self.stack.length - 1
                    if row < rows and track[row] == self.track and start[row] + dur[row] <= top.end:
                        cover(&top.children, start[row], start[row] + dur[row])
                        break
                    self.stack.length -= 1
                    order[closed] = top.row
                    self_ns[closed] = dur[top.row] - top.children.covered
                    depth[closed] = self.stack.length
                    closed += 1
                if row < rows:
                    self.track = track[row]
                    top = <Open *>push(&self.stack, sizeof(Open))
                    top[0] = Open(row, start[row] + dur[row], Cover(0, start[row]))
            for row in range(self.stack.length):
                top = <Open *>self.stack.items + row
                order[closed + row] = top.row
                top.row = row
        return closed


# Finished siblings that wait for their parent's row.
cdef struct Siblings:
    int32_t depth
    Cover cover


cdef class Clipper:
    cdef int64_t low, high
    cdef Vector tracks  # of Vectors of Siblings

    def __init__(self, low, high):
        self.low, self.high = low, high

    def __dealloc__(self):
        clear_vectors(&self.tracks)

    def clip(self, columns):
        """Cut zones to the window, in place. All of them must touch it."""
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
                start = max(zones.start[row], self.low)
                end = min(zones.start[row] + zones.dur[row], self.high)
                if end - start != zones.dur[row]:
                    zones.start[row], zones.dur[row] = start, end - start
                    zones.self[row] = max(0, min(zones.self[row], end - start - covered))
                if not stack.length or last_of(stack).depth != zones.depth[row]:
                    top = <Siblings *>push(stack, sizeof(Siblings))
                    top[0] = Siblings(zones.depth[row], Cover(0, start))
                cover(&last_of(stack).cover, start, end)


cdef inline Siblings *last_of(Vector *stack) noexcept nogil:
    return <Siblings *>stack.items + stack.length - 1
