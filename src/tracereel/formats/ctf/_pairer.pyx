"""The loop that pairs begins and ends on a stack for each track."""

from libc.stdint cimport int32_t, int64_t, uint8_t

from tracereel._util.native cimport Vector, Zones, clear_vectors, item_at, items_of, push, zones_of

cdef enum:
    ANY_KEY = -1
    # An end looks this far down the stack for its begin.
    FURTHEST = 1024


cdef struct Open:
    int64_t row, key, start, covered
    int32_t site


cdef class StackPairer:
    cdef Vector stacks
    cdef readonly Py_ssize_t open_count, unmatched_ends

    def __dealloc__(self):
        clear_vectors(&self.stacks)

    def add(self, halves, columns, begin_rows, last_time):
        """`halves` are track, site, key, time and begins, led by the rows that are still open.

        Fills `columns` with zones, and `begin_rows` with their rows and then the open ones. With a
        `last_time`, all zones end. Returns how many did.
        """
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t rows = zones.rows, row, i, count = 0
        cdef const int32_t *track = <int32_t *>items_of(halves[0], rows, 4)
        cdef const int32_t *site = <int32_t *>items_of(halves[1], rows, 4)
        cdef const int64_t *key = <int64_t *>items_of(halves[2], rows, 8)
        cdef const int64_t *time = <int64_t *>items_of(halves[3], rows, 8)
        cdef const uint8_t *begins = <uint8_t *>items_of(halves[4], rows, 1)
        cdef int64_t *origin = <int64_t *>items_of(begin_rows, rows, 8)
        cdef bint is_last = last_time is not None
        cdef int64_t end = last_time or 0
        cdef Vector *stack
        if rows < self.open_count:
            raise ValueError("the open rows are missing")
        with nogil:
            for row in range(self.open_count, rows):
                stack = <Vector *>item_at(&self.stacks, track[row], sizeof(Vector))
                if begins[row]:
                    (<Open *>push(stack, sizeof(Open)))[0] = Open(row, key[row], time[row], 0, site[row])
                    continue
                i = find(stack, key[row])
                self.unmatched_ends += i < 0
                # The zones above it have lost their ends.
                while 0 <= i < stack.length:
                    origin[count] = close(stack, track[row], time[row], stack.length == i + 1, &zones, count)
                    count += 1
            self.open_count = 0
            for i in range(self.stacks.length):
                stack = <Vector *>self.stacks.items + i
                while is_last and stack.length:
                    origin[count] = close(stack, i, end, False, &zones, count)
                    count += 1
                for row in range(stack.length):
                    origin[count + self.open_count] = (<Open *>stack.items)[row].row
                    (<Open *>stack.items)[row].row = self.open_count
                    self.open_count += 1
        return count


cdef inline Py_ssize_t find(Vector *stack, int64_t key) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(stack.length - 1, max(-1, stack.length - FURTHEST), -1):
        if key == ANY_KEY or (<Open *>stack.items)[i].key == key:
            return i
    return -1


cdef inline int64_t close(Vector *stack, int32_t track, int64_t end, bint finished, Zones *zones,
                          Py_ssize_t row) noexcept nogil:
    stack.length -= 1
    cdef Open *zone = <Open *>stack.items + stack.length
    cdef int64_t dur = max(0, end - zone.start)
    zones.track[row], zones.site[row], zones.start[row], zones.dur[row] = track, zone.site, zone.start, dur
    zones.self[row], zones.depth[row], zones.finished[row] = max(0, dur - zone.covered), stack.length, finished
    if stack.length:
        (zone - 1).covered += dur
    return zone.row
