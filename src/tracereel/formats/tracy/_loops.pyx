"""The loops over a Tracy file's payload.

Each takes the bytes that have been decompressed so far, and says how many it used.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport (
    INT64_MAX, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport free
from libc.string cimport memcpy

from tracereel._util.native cimport (
    Cursor, Vector, Zones, clear_vectors, item_at, items_of, push, take, zones_of,
)

cdef enum:
    MAX_DEPTH = 1 << 21

GPU_COLUMNS = ("number", "submitted", "start", "end", "location", "stack", "thread", "offset")
HOLD_COLUMNS = ("thread", "shared", "asked", "obtained", "released")


cdef packed struct ZoneHead:
    uint16_t location
    int64_t start
    uint32_t extra, children


cdef packed struct ZoneTail:
    int64_t end


cdef packed struct GpuHead:
    int64_t cpu_start, start
    int16_t location
    uint16_t stack_low
    uint8_t stack_high
    uint16_t thread
    uint64_t children


cdef packed struct GpuTail:
    int64_t cpu_end, end


cdef packed struct LockEvent:
    int64_t time
    int16_t location
    uint8_t thread, action


cdef inline Cursor cursor_over(object data) except *:
    cdef const uint8_t *at = <uint8_t *>items_of(data, len(data), 1)
    return Cursor(at, at + len(data))


cdef inline size_t bytes_left(Cursor *cursor) noexcept nogil:
    return cursor.end - cursor.at


def whole_items(data, shape, Py_ssize_t max_items, ends):
    """Fill `ends` with where each whole item ends, in a list whose items vary in size.

    Returns their count, and the bytes needed to get further with the item after them.
    """
    cdef size_t prefix = shape.prefix, count_size = shape.count_size, unit = shape.unit
    cdef size_t gap = shape.gap, size = 0
    cdef int arrays = shape.arrays
    cdef int64_t *end = <int64_t *>items_of(ends, max_items, 8)
    cdef Cursor cursor = cursor_over(data)
    cdef const uint8_t *base = cursor.at
    cdef Py_ssize_t found = 0
    cdef uint64_t count
    with nogil:
        while found < max_items:
            size = prefix
            for _ in range(arrays):
                count = 0
                if size + count_size <= bytes_left(&cursor):
                    memcpy(&count, cursor.at + size, count_size)
                size += count_size + gap + min(count, <uint64_t>1 << 48) * unit
            if size > bytes_left(&cursor):
                break
            take(&cursor, size)
            end[found] = cursor.at - base
            found += 1
    return found, size


cdef struct OpenZone:
    int64_t start
    int64_t covered, latest_end  # of its children so far
    uint32_t children_left, extra
    int32_t site


cdef class ZoneTree:
    """One thread's zones, in a Source's order."""

    cdef Vector stack  # its first item stands for the thread
    cdef object sites
    cdef int32_t track
    cdef uint64_t extra_count
    cdef int64_t time, last_time
    cdef readonly int64_t count, unfinished, first
    cdef readonly str fault

    def __init__(self, track, roots, sites, extra_count, last_time):
        """`sites` has an int32 for each location's 16 bits: its site, or -1."""
        self.track, self.sites, self.last_time = track, sites, last_time
        self.extra_count = max(1, extra_count)
        self.first = INT64_MAX
        (<OpenZone *>push(&self.stack, sizeof(OpenZone)))[0] = OpenZone(0, 0, 0, roots, 0, 0)

    def __dealloc__(self):
        free(self.stack.items)

    @property
    def needed(self):
        """The size of the next record, or 0 at the tree's end."""
        if (<OpenZone *>self.stack.items)[self.stack.length - 1].children_left:
            return sizeof(ZoneHead)
        return sizeof(ZoneTail) if self.stack.length > 1 else 0

    @property
    def last(self):
        """When the last zone so far ends."""
        return (<OpenZone *>self.stack.items).latest_end

    def read(self, data, columns, extras, Py_ssize_t row):
        """Fill the columns from `row` on. Returns the bytes used, and the next row."""
        cdef Zones zones = zones_of(columns)
        cdef uint32_t *extra = <uint32_t *>items_of(extras, zones.rows, 4)
        cdef const int32_t *sites = <int32_t *>items_of(self.sites, 1 << 16, 4)
        cdef Cursor cursor = cursor_over(data)
        cdef OpenZone *top = <OpenZone *>self.stack.items + self.stack.length - 1
        cdef OpenZone zone
        cdef const ZoneHead *head = NULL
        cdef int64_t time = self.time, first = self.first, open_end
        cdef Py_ssize_t first_row = row
        cdef bint is_valid = True
        with nogil:
            while row < zones.rows:
                if top.children_left:
                    if bytes_left(&cursor) < sizeof(ZoneHead):
                        break
                    head = <ZoneHead *>take(&cursor, sizeof(ZoneHead))
                    time += head.start
                    zone = OpenZone(time, 0, time, head.children, head.extra, sites[head.location])
                    is_valid = (zone.site >= 0) & (zone.extra < self.extra_count) & is_time(time)
                    if not is_valid or self.stack.length > MAX_DEPTH:
                        is_valid = False
                        break
                    first = min(first, time)
                    top.children_left -= 1
                    if zone.children_left or bytes_left(&cursor) < sizeof(ZoneTail):
                        top = <OpenZone *>push(&self.stack, sizeof(OpenZone))
                        top[0] = zone
                        continue
                else:
                    if self.stack.length == 1 or bytes_left(&cursor) < sizeof(ZoneTail):
                        break
                    zone = top[0]
                    top -= 1
                    self.stack.length -= 1
                time += (<ZoneTail *>take(&cursor, sizeof(ZoneTail))).end
                if 0 <= time and is_time(time):
                    self.close(&zone, top, &zones, extra, row, time, True)
                else:
                    is_valid = is_time(time)
                    # See `encode_open_end` in _layout.py.
                    open_end = self.last_time
                    if is_valid and time < -1:
                        open_end = min(open_end, -2 - time)
                    open_end = max(open_end, zone.latest_end)
                    self.close(&zone, top, &zones, extra, row, open_end, False)
                row += 1
                if not is_valid:
                    break
        self.time, self.first = time, first
        self.count += row - first_row
        if not is_valid:
            if not is_time(time):
                self.fault = "a zone's time is out of range"
            elif self.stack.length > MAX_DEPTH:
                self.fault = "zones are nested without end"
            else:
                self.fault = "a zone refers to a location or a text that is not defined"
        return len(data) - bytes_left(&cursor), row

    def abandon(self, columns, extras, Py_ssize_t row):
        """End the open zones, unfinished, at the last time seen. Returns the next row."""
        cdef Zones zones = zones_of(columns)
        cdef uint32_t *extra = <uint32_t *>items_of(extras, zones.rows, 4)
        cdef OpenZone *top
        while self.stack.length > 1 and row < zones.rows:
            top = <OpenZone *>self.stack.items + self.stack.length - 1
            self.stack.length -= 1
            self.close(top, top - 1, &zones, extra, row, top.latest_end, False)
            self.count += 1
            row += 1
        return row

    cdef inline void close(self, OpenZone *zone, OpenZone *parent, Zones *zones, uint32_t *extra,
                           Py_ssize_t row, int64_t end, bint finished) noexcept nogil:
        end = max(end, zone.start)
        zones.track[row], zones.site[row], extra[row] = self.track, zone.site, zone.extra
        zones.start[row], zones.dur[row] = zone.start, end - zone.start
        zones.self[row] = max(0, end - zone.start - zone.covered)
        zones.depth[row], zones.finished[row] = self.stack.length - 1, finished
        parent.covered += max(0, end - max(zone.start, parent.latest_end))
        parent.latest_end = max(parent.latest_end, end, zone.latest_end)
        self.unfinished += not finished


cdef inline bint is_time(int64_t time) noexcept nogil:
    return <uint64_t>(time + (<int64_t>1 << 62) - 1) < (<uint64_t>1 << 63) - 1


cdef struct GpuZone:
    int64_t number, submitted, start, end, location, stack, thread, offset


cdef struct OpenGpuZone:
    GpuZone zone
    uint64_t children_left


cdef class GpuTree:
    """One timeline's GPU zones, each as it ends. `offset` is where its end's times stop."""

    cdef Vector stack
    cdef size_t tail_size
    cdef int64_t cpu_time, time, count
    cdef readonly bint is_too_deep

    def __init__(self, roots, bint has_query_ids):
        self.tail_size = sizeof(GpuTail) + (2 if has_query_ids else 0)
        (<OpenGpuZone *>push(&self.stack, sizeof(OpenGpuZone))).children_left = roots

    def __dealloc__(self):
        free(self.stack.items)

    @property
    def needed(self):
        """The size of the next record, or 0 at the tree's end."""
        if (<OpenGpuZone *>self.stack.items)[self.stack.length - 1].children_left:
            return sizeof(GpuHead)
        return self.tail_size if self.stack.length > 1 else 0

    def read(self, data, table):
        """Fill `table`, which has int64 GPU_COLUMNS. Returns the bytes used and the rows filled."""
        cdef Py_ssize_t row = 0, rows = len(table)
        cdef GpuZone *out = <GpuZone *>items_of(table, rows, sizeof(GpuZone))
        cdef Cursor cursor = cursor_over(data)
        cdef const uint8_t *base = cursor.at
        cdef OpenGpuZone *top
        cdef const GpuHead *head
        cdef const GpuTail *tail
        with nogil:
            while row < rows and not self.is_too_deep:
                top = <OpenGpuZone *>self.stack.items + self.stack.length - 1
                if top.children_left:
                    if bytes_left(&cursor) < sizeof(GpuHead):
                        break
                    head = <GpuHead *>take(&cursor, sizeof(GpuHead))
                    self.cpu_time += head.cpu_start
                    self.time += head.start
                    top.children_left -= 1
                    (<OpenGpuZone *>push(&self.stack, sizeof(OpenGpuZone)))[0] = OpenGpuZone(
                        GpuZone(self.count, self.cpu_time, self.time, 0, head.location,
                                head.stack_low | head.stack_high << 16, head.thread, 0),
                        head.children,
                    )
                    self.count += 1
                    self.is_too_deep = self.stack.length > MAX_DEPTH
                    continue
                if self.stack.length == 1 or bytes_left(&cursor) < self.tail_size:
                    break
                tail = <GpuTail *>take(&cursor, self.tail_size)
                self.cpu_time += tail.cpu_end
                self.time += tail.end
                out[row] = top.zone
                out[row].end, out[row].offset = self.time, <uint8_t *>(tail + 1) - base
                self.stack.length -= 1
                row += 1
        return cursor.at - base, row


# A lock event's `action`. Those of a shared lock follow, in the same order.
cdef enum:
    WAIT, OBTAIN, RELEASE, FIRST_SHARED


# A time of -1 means that it has not happened.
cdef struct Hold:
    int64_t thread, shared, asked, obtained, released


cdef class LockPairer:
    """Turns one lock's waits, obtains and releases into a row for each time it was wanted."""

    cdef Vector threads  # of Vectors of Hold; there are several where a lock is recursive
    cdef int64_t time
    cdef int owner

    def __init__(self, announced):
        self.time = announced

    def __dealloc__(self):
        clear_vectors(&self.threads)

    def add(self, data, table):
        """Fill `table`, which has int64 HOLD_COLUMNS and a row for each event. Returns the rows."""
        cdef Cursor cursor = cursor_over(data)
        cdef Hold *out = <Hold *>items_of(table, len(data) // sizeof(LockEvent), sizeof(Hold))
        cdef const LockEvent *event
        cdef Vector *holds
        cdef Hold *top
        cdef Py_ssize_t row = 0
        cdef int step
        with nogil:
            while bytes_left(&cursor):
                event = <LockEvent *>take(&cursor, sizeof(LockEvent))
                self.time += event.time
                step = event.action % FIRST_SHARED
                holds = <Vector *>item_at(&self.threads, event.thread, sizeof(Vector))
                top = <Hold *>holds.items + holds.length - 1
                # A timed attempt that failed leaves a wait that nothing ends.
                if holds.length and top.obtained < 0 and step != OBTAIN:
                    holds.length -= 1
                    top -= 1
                if step == RELEASE:
                    if holds.length:
                        out[row] = top[0]
                        out[row].released = self.time
                        holds.length -= 1
                        row += 1
                    elif row and out[row - 1].thread == event.thread:
                        out[row - 1].released = self.time  # The release before was another's.
                    continue
                if event.action == OBTAIN and event.thread != self.owner:
                    row += self.hand_over(event.thread, &out[row])
                if not holds.length or top.obtained >= 0:
                    top = <Hold *>push(holds, sizeof(Hold))
                    top[0] = Hold(event.thread, event.action >= FIRST_SHARED, self.time, -1, -1)
                if step == OBTAIN:
                    top.obtained = self.time
        return row

    cdef int hand_over(self, int thread, Hold *out) noexcept nogil:
        # A release is logged after the fact, so the next owner's obtain can come first.
        cdef Vector *holds = <Vector *>self.threads.items + self.owner
        cdef Hold *top = <Hold *>holds.items + holds.length - 1
        self.owner = thread
        if not holds.length or top.obtained < 0 or top.shared:
            return 0
        out[0] = top[0]
        out.released = self.time
        holds.length -= 1
        return 1

    def unfinished(self):
        """The bytes of the rows that are still waiting or holding."""
        cdef Py_ssize_t i
        cdef Vector *holds = <Vector *>self.threads.items
        return b"".join([
            (<char *>holds[i].items)[:holds[i].length * sizeof(Hold)]
            for i in range(self.threads.length) if holds[i].length
        ])


def encode_edges(Py_ssize_t rows, begins, deltas, locations, extras, children, bint is_gpu):
    """A tree's bytes, from its zones' begins and ends.

    A GPU tree has no query ids, and takes `extras` as its zones' call stacks.
    """
    cdef const uint8_t *is_begin = <uint8_t *>items_of(begins, rows, 1)
    cdef const int64_t *delta = <int64_t *>items_of(deltas, rows, 8)
    cdef const int16_t *location = <int16_t *>items_of(locations, rows, 2)
    cdef const int32_t *extra = <int32_t *>items_of(extras, rows, 4)
    cdef const int32_t *count = <int32_t *>items_of(children, rows, 4)
    cdef bytes data = PyBytes_FromStringAndSize(NULL, rows * sizeof(GpuHead))
    cdef char *base = PyBytes_AS_STRING(data)
    cdef char *at = base
    cdef Py_ssize_t row
    with nogil:
        for row in range(rows):
            if is_gpu and is_begin[row]:
                (<GpuHead *>at)[0] = GpuHead(
                    delta[row], delta[row], location[row], extra[row], extra[row] >> 16, 0,
                    count[row],
                )
                at += sizeof(GpuHead)
            elif is_gpu:
                (<GpuTail *>at)[0] = GpuTail(delta[row], delta[row])
                at += sizeof(GpuTail)
            elif is_begin[row]:
                (<ZoneHead *>at)[0] = ZoneHead(location[row], delta[row], extra[row], count[row])
                at += sizeof(ZoneHead)
            else:
                (<ZoneTail *>at).end = delta[row]
                at += sizeof(ZoneTail)
    return data[:at - base]
