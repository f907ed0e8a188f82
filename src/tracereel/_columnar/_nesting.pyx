"""Finding the depths and self times of zones from their times alone, for nesting.py."""

from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint8_t

from tracereel._model.coverage cimport Cover, cover
from tracereel._util.native cimport (
    Vector, Zones, clear_vectors, item_at, items_of, push, zones_of,
)


cdef struct OpenZone:
    int64_t row
    int64_t end
    Cover children


cdef class Nester:
    cdef Vector stacks  # for each track, a Vector of OpenZone
    cdef Py_ssize_t open_count, closed
    cdef Zones given, nested
    cdef int64_t *order

    def __dealloc__(self):
        clear_vectors(&self.stacks)

    def nest(self, unnested, new_rows, columns, orders):
        """Nest a batch. Returns how many zones closed, which with no `new_rows` is all.

        `unnested` are track, site, start, dur and finished, led by the rows that were left open.
        `new_rows` numbers the others, parents first, and later calls' zones start later. Fills
        `columns` with the zones that closed, and `orders` with their rows and then the open ones.
        """
        self.nested = zones_of(columns)
        cdef Py_ssize_t rows = self.nested.rows, count = len(new_rows), i, row
        cdef const int64_t *new = <int64_t *>items_of(new_rows, count, 8)
        self.given.track = <int32_t *>items_of(unnested[0], rows, 4)
        self.given.site = <int32_t *>items_of(unnested[1], rows, 4)
        self.given.start = <int64_t *>items_of(unnested[2], rows, 8)
        self.given.dur = <int64_t *>items_of(unnested[3], rows, 8)
        self.given.finished = <uint8_t *>items_of(unnested[4], rows, 1)
        self.order = <int64_t *>items_of(orders, rows, 8)
        cdef int64_t start, end, latest = INT64_MIN
        cdef Vector *stack
        if rows != self.open_count + count:
            raise ValueError("the open rows are missing")
        with nogil:
            self.closed = self.open_count = 0
            for i in range(count):
                row = new[i]
                stack = <Vector *>item_at(&self.stacks, self.given.track[row], sizeof(Vector))
                start = self.given.start[row]
                end, latest = start + self.given.dur[row], max(latest, start)
                while stack.length and innermost(stack).end < end:
                    self.close(stack)
                if stack.length:
                    cover(&innermost(stack).children, start, end)
                (<OpenZone *>push(stack, sizeof(OpenZone)))[0] = OpenZone(row, end, Cover(0, start))
            for i in range(self.stacks.length):
                stack = <Vector *>self.stacks.items + i
                while stack.length and (not count or innermost(stack).end <= latest):
                    self.close(stack)
            for i in range(self.stacks.length):
                stack = <Vector *>self.stacks.items + i
                for row in range(stack.length):
                    self.order[self.closed + self.open_count] = (<OpenZone *>stack.items)[row].row
                    (<OpenZone *>stack.items)[row].row = self.open_count
                    self.open_count += 1
        return self.closed

    cdef inline void close(self, Vector *stack) noexcept nogil:
        cdef OpenZone *zone = innermost(stack)
        cdef Py_ssize_t row = zone.row, at = self.closed
        stack.length -= 1
        self.closed += 1
        self.order[at] = row
        self.nested.track[at], self.nested.site[at] = self.given.track[row], self.given.site[row]
        self.nested.start[at], self.nested.dur[at] = self.given.start[row], self.given.dur[row]
        self.nested.self[at] = self.given.dur[row] - zone.children.covered
        self.nested.depth[at], self.nested.finished[at] = stack.length, self.given.finished[row]


cdef inline OpenZone *innermost(Vector *stack) noexcept nogil:
    return <OpenZone *>stack.items + stack.length - 1
