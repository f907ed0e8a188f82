"""Reading a thread's records, and finding how its blocks nest."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tracereel._util.native cimport Cursor, Vector, item_at, items_of, push, take


cdef extern from *:
    ctypedef unsigned long long uint128 "unsigned __int128"


# Kinds of descriptor, as in layout.py.
cdef enum:
    BLOCK = 1
    UNUSED = 4

#: The fields of Other, which stands for a record that is not a plain block.
#: `offset` is where the record starts after its length.
OTHER_FIELDS = ("offset", "size", "descriptor", "start", "end", "row")


cdef packed struct Length:
    uint16_t size


cdef packed struct Head:
    uint64_t begin, end
    uint32_t descriptor
    uint8_t name


cdef struct Other:
    int64_t offset, size, descriptor, start, end, row


cdef class RecordReader:
    """Reads the records in a file's bytes, and converts their ticks to nanoseconds."""

    cdef object data, kinds
    cdef uint64_t frequency
    cdef double scale
    cdef bint is_exact
    cdef int64_t begin

    def __init__(self, data, kinds, frequency, begin_ticks, bint is_exact):
        """`kinds` has a byte for each descriptor."""
        self.data, self.kinds, self.frequency, self.is_exact = data, kinds, frequency, is_exact
        self.scale = 1e9 / frequency if frequency else 1.0
        self.begin = self.convert(begin_ticks)

    def to_ns(self, uint64_t ticks):
        """The time in nanoseconds, or -1 if it is out of range."""
        return self.convert(ticks)

    cdef inline int64_t convert(self, uint64_t ticks) noexcept nogil:
        # Only this very arithmetic agrees with easy_profiler to the nanosecond.
        cdef double ns = ticks * self.scale
        if ns >= 4.6e18:
            return -1
        if self.is_exact and self.frequency:
            return <int64_t>(<uint128>ticks * 1_000_000_000 // self.frequency)
        return <int64_t>ns if self.frequency else ticks

    def skip(self, Py_ssize_t offset, Py_ssize_t count, Py_ssize_t shortest, Py_ssize_t max_bytes):
        """Pass over records. Returns where it stopped, their count, and if the next is invalid."""
        cdef Cursor cursor = self.cursor_at(offset)
        cdef const uint8_t *first = cursor.at
        cdef Py_ssize_t passed = 0, size
        cdef bint is_invalid = False
        with nogil:
            while passed < count and cursor.at - first < max_bytes:
                size = cursor.at[0] | cursor.at[1] << 8 if cursor.end - cursor.at >= 2 else 0
                is_invalid = not shortest <= size <= cursor.end - cursor.at - 2
                if is_invalid:
                    break
                take(&cursor, 2 + size)
                passed += 1
        return offset + (cursor.at - first), passed, is_invalid

    def read(self, Py_ssize_t offset, Py_ssize_t count, sites, starts, durations, others,
             bint are_switches):
        """Blocks go into the columns. Other records go into `others`, and so do blocks with a name.

        Returns how many of each there are, and how many records make no sense.
        """
        cdef Cursor cursor = self.cursor_at(offset)
        cdef const uint8_t *base = cursor.at - offset
        cdef uint32_t kind_count = len(self.kinds)
        cdef const uint8_t *kinds = <uint8_t *>items_of(self.kinds, kind_count, 1)
        cdef int32_t *site = <int32_t *>items_of(sites, count, 4)
        cdef int64_t *start = <int64_t *>items_of(starts, count, 8)
        cdef int64_t *dur = <int64_t *>items_of(durations, count, 8)
        cdef Other *other = <Other *>items_of(others, count, sizeof(Other))
        cdef Py_ssize_t blocks = 0, other_count = 0, invalid = 0, size, i
        cdef const Head *head
        cdef int64_t begin, end
        cdef int kind
        with nogil:
            for i in range(count):
                size = (<Length *>take(&cursor, 2)).size
                head = <Head *>take(&cursor, max(size, <Py_ssize_t>sizeof(Head)))
                begin, end = self.convert(head.begin), self.convert(head.end)
                kind = 0
                if not are_switches:
                    kind = kinds[head.descriptor] if head.descriptor < kind_count else UNUSED
                if kind == UNUSED or not 0 <= begin <= end:
                    invalid += 1
                    continue
                if end >= self.begin:
                    begin = max(begin, self.begin)
                if kind != BLOCK or head.name:
                    other[other_count] = Other(
                        <uint8_t *>head - base, size, head.descriptor, begin, end,
                        blocks if kind == BLOCK else -1,
                    )
                    other_count += 1
                if kind == BLOCK:
                    site[blocks], start[blocks], dur[blocks] = head.descriptor, begin, end - begin
                    blocks += 1
        return blocks, other_count, invalid

    cdef Cursor cursor_at(self, Py_ssize_t offset) except *:
        cdef Py_ssize_t size = len(self.data)
        cdef const uint8_t *base = <uint8_t *>items_of(self.data, size, 1)
        if not 0 <= offset <= size:
            raise ValueError("it changed while it was being read")
        return Cursor(base + offset, base + size)


cdef struct OpenBlock:
    int64_t start, end, has_child


cdef class Ancestors:
    """Finds the depths of a thread's blocks. It reads them backwards, so parents come first."""

    cdef Vector stack  # of the blocks around the next one
    cdef Py_ssize_t base  # the depth of the first of those
    cdef readonly bint is_disordered

    def __init__(self, state=(0, b"")):
        cdef Py_ssize_t i, count = len(state[1]) // sizeof(OpenBlock)
        cdef const OpenBlock *given = <OpenBlock *>items_of(state[1], count, sizeof(OpenBlock))
        self.base = state[0]
        for i in range(count):
            (<OpenBlock *>push(&self.stack, sizeof(OpenBlock)))[0] = given[i]

    def __dealloc__(self):
        free(self.stack.items)

    def find_depths(self, Py_ssize_t rows, starts, durations, depths):
        """Fill `depths`. Returns the state from which another Ancestors can redo these rows."""
        cdef const int64_t *start = <int64_t *>items_of(starts, rows, 8)
        cdef const int64_t *dur = <int64_t *>items_of(durations, rows, 8)
        cdef int32_t *depth = <int32_t *>items_of(depths, rows, 4)
        cdef Py_ssize_t row, lowest = self.stack.length
        cdef Vector popped = Vector(NULL, 0, 0)
        cdef OpenBlock *top
        cdef int64_t end
        cdef bint is_inside
        cdef OpenBlock innermost = OpenBlock(0, 0, 0)
        if lowest:
            innermost = (<OpenBlock *>self.stack.items)[lowest - 1]
        try:
            with nogil:
                for row in range(rows - 1, -1, -1):
                    end = start[row] + dur[row]
                    while self.stack.length:
                        top = <OpenBlock *>self.stack.items + self.stack.length - 1
                        is_inside = start[row] >= top.start and end <= top.end
                        if is_inside and (end > top.start or top.has_child):
                            top.has_child = True
                            break
                        self.is_disordered |= end > top.start
                        self.stack.length -= 1
                        if self.stack.length < lowest:
                            lowest -= 1
                            (<OpenBlock *>push(&popped, sizeof(OpenBlock)))[0] = innermost
                            if lowest:
                                innermost = top[-1]
                    depth[row] = self.base + self.stack.length
                    top = <OpenBlock *>push(&self.stack, sizeof(OpenBlock))
                    top[0] = OpenBlock(start[row], end, False)
            if lowest:
                (<OpenBlock *>push(&popped, sizeof(OpenBlock)))[0] = innermost
            states = [
                (<char *>(<OpenBlock *>popped.items + row))[:sizeof(OpenBlock)]
                for row in range(popped.length)
            ]
            return self.base + max(0, lowest - 1), b"".join(reversed(states))
        finally:
            free(popped.items)


cdef class SelfTimes:
    """Finds the self times of a thread's blocks, which come children first."""

    cdef Vector covered  # by depth: the time of the siblings that wait for their parent

    def __dealloc__(self):
        free(self.covered.items)

    def fill(self, Py_ssize_t rows, durations, depths, selves):
        cdef const int64_t *dur = <int64_t *>items_of(durations, rows, 8)
        cdef const int32_t *depth = <int32_t *>items_of(depths, rows, 4)
        cdef int64_t *self_ns = <int64_t *>items_of(selves, rows, 8)
        cdef int64_t *inner
        cdef Py_ssize_t row
        with nogil:
            for row in range(rows):
                inner = <int64_t *>item_at(&self.covered, depth[row] + 1, 8)
                self_ns[row], inner[0] = dur[row] - inner[0], 0
                inner[-1] += dur[row]
