# distutils: extra_compile_args = -O3 --param=max-inline-insns-single=600
"""Decoding stream files, by executing a plan (see _plan.py). Positions in a packet are in bits."""

cimport cython
from libc.errno cimport errno
from libc.stdint cimport (
    INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport calloc, free
from libc.string cimport memchr, memcmp, memcpy, memset
from posix.mman cimport MADV_DONTNEED, MAP_FAILED, MAP_PRIVATE, PROT_READ, madvise, mmap, munmap

from tracereel._util.hash_table cimport Table, find_entry, value_at
from tracereel._util.native cimport Vector, grow, items_of, push

import os


cdef extern from *:
    uint64_t __builtin_bswap64(uint64_t) nogil
    int __builtin_ctzll(uint64_t) nogil
    void __builtin_prefetch(const void *) nogil
    ctypedef unsigned long long uint128 "unsigned __int128"


cpdef enum Code:
    END, SKIP, COPY, PLAIN_NUMBER, NUMBER, VARINT, STRING, BYTES, LOOP, REPEAT, SWITCH, JUMP
    TAG, RECALL, ASSIGN, FORGET

cpdef enum Flag:
    SIGNED = 1
    BIG_ENDIAN = 2
    REVERSED = 4
    IS_CLOCK = 8
    IS_TEXT = 16
    BEGINS_FLAT = 32

cpdef enum Fault:
    SOUND, OVERRUN, NO_OPTION, TOO_LONG, NO_CLASS, EMPTY_EVENT, BAD_TIME
    BAD_MAGIC, BAD_UUID, NO_STREAM_CLASS, BAD_SIZE, CUT_HEADER, CUT

# As Role in _types.py. Each numbers the slot that holds the last value of a field with that role.
cdef enum:
    NO_ROLE, MAGIC, UUID_AT, STREAM_CLASS, STREAM, TOTAL_SIZE, CONTENT_SIZE, SEQUENCE, DISCARDED,
    END_CLOCK, EVENT_CLASS, CLOCK

cdef enum:
    MAX_IDLE_TURNS = 4096
    MAX_EVENT_BYTES = 1 << 28
    ID_BITS = 40
    ID_SHIFT = 22

OP_FIELDS = ("code", "align", "gap", "size", "flags", "column", "slot", "role", "target", "count")
PACKET_FIELDS = (
    "offset", "size", "content", "clock", "stream_class", "stream", "sequence", "discarded",
    "begin_ns", "end_ns", "first_ns", "last_ns", "events", "classes", "fault", "fault_offset",
)

cdef uint64_t UNSET = <uint64_t>-1


cdef struct Op:
    int64_t code, align, gap, size, flags, column, slot, role, target, count

cdef struct Choice:
    uint64_t low, high, target

cdef struct TraceClass:
    int64_t header, default_stream, has_uuid
    uint8_t uuid[16]

cdef struct StreamClass:
    int64_t trace, id, context, header, default_event, frequency, seconds_ns, cycles

cdef struct EventClass:
    int64_t stream_class, id, body, is_wanted

cdef struct Packet:
    int64_t offset, size, content
    uint64_t clock
    int64_t stream_class, stream, sequence, discarded
    int64_t begin_ns, end_ns, first_ns, last_ns, events
    uint64_t classes  # a bit for each class's number, modulo 64
    int64_t fault, fault_offset

cdef struct Stream:
    const uint8_t *file
    int64_t file_size, released, trace
    int32_t file_number
    const uint8_t *base
    uint64_t at, end, clock
    uint64_t *slots
    const StreamClass *kind
    const Packet *packets
    int64_t packets_left
    # Of the event whose header has been read.
    int64_t event_class, time
    uint64_t class_minus_id  # as last looked up
    # Of the last program. One that reads nothing can fill a column all the same.
    uint64_t steps


class ChangedFile(Exception):
    """The decoder has refused a packet that the survey found sound."""


cdef class MappedFile:
    """A file in memory. Unlike `mmap.mmap` it keeps no descriptor: a trace can have thousands."""

    cdef const uint8_t *data
    cdef readonly int64_t size

    def __init__(self, file):
        cdef int64_t size = os.fstat(file.fileno()).st_size
        cdef void *data = mmap(NULL, max(1, size), PROT_READ, MAP_PRIVATE, file.fileno(), 0)
        if data == MAP_FAILED:
            raise OSError(errno, os.strerror(errno))
        self.data, self.size = <uint8_t *>data, size

    def __dealloc__(self):
        if self.data:
            munmap(<void *>self.data, max(1, self.size))

    def read(self, int64_t offset, int64_t size):
        offset = min(max(0, offset), self.size)
        data = self.data[offset:offset + min(max(0, size), self.size - offset)]
        release_pages(self.data, offset, offset + len(data))
        return data


cdef inline void release_pages(const uint8_t *file, int64_t start, int64_t end) noexcept nogil:
    # The kernel maps a fault's neighbours too, so this goes back over them.
    start = max(0, start - (2 << 20)) & ~0xFFFF
    madvise(<void *>(file + start), end - start, MADV_DONTNEED)


cdef inline void release_behind(Stream *s, int64_t max_resident) noexcept nogil:
    cdef int64_t offset = s.base - s.file + (s.at >> 3)
    if offset - s.released > max_resident:
        release_pages(s.file, s.released, offset)
        s.released = offset


cdef inline void release_rest(Stream *s) noexcept nogil:
    # Not the whole file, since other threads may be reading other parts of it.
    cdef int64_t offset = s.base - s.file + (s.at >> 3)
    cdef int64_t end = min(s.file_size, offset + (1 << 16))
    release_pages(s.file, min(s.released, end), end)


cdef inline uint8_t *extend(Vector *column, size_t size) except NULL nogil:
    if column.length + <Py_ssize_t>size + 8 > column.capacity:
        grow(column, column.length + size + 8, 1)
    column.length += size
    return <uint8_t *>column.items + column.length - size


cdef inline int put(Vector *column, uint64_t value, size_t size) except -1 nogil:
    memcpy(extend(column, size), &value, 8)  # There is room for the excess.
    return 0


cdef inline uint64_t load(const uint8_t *source, size_t size) noexcept nogil:
    cdef uint64_t value = 0
    cdef uint32_t four
    cdef uint16_t two
    if size == 4:
        memcpy(&four, source, 4)
        return four
    if size == 8:
        memcpy(&value, source, 8)
    elif size == 2:
        memcpy(&two, source, 2)
        return two
    elif size == 1:
        return source[0]
    else:
        memcpy(&value, source, size)
    return value


cdef inline uint64_t load_with_excess(const uint8_t *source, size_t size,
                                      const uint8_t *limit) noexcept nogil:
    # Above its `size` bytes the result may have those that follow, which spares a branch.
    return load(source, 8) if limit - source >= 8 else load(source, size)


cdef inline uint64_t read_bits(const uint8_t *base, uint64_t at, int size,
                               int flags) noexcept nogil:
    cdef const uint8_t *source = base + (at >> 3)
    cdef int i, shift = at & 7, count = (shift + size + 7) >> 3
    cdef uint64_t value, mirrored = 0
    cdef uint128 bits = 0
    if not (shift | size & 7):
        value = load(source, count)
        if flags & BIG_ENDIAN:
            value = __builtin_bswap64(value) >> 64 - size
    else:
        for i in range(count):
            bits = bits << 8 | source[i if flags & BIG_ENDIAN else count - 1 - i]
        value = <uint64_t>(bits >> (8 * count - shift - size if flags & BIG_ENDIAN else shift))
        value &= UNSET >> 64 - size
    if flags & REVERSED:
        for i in range(size):
            mirrored = mirrored << 1 | value >> i & 1
        return mirrored
    return value


cdef inline uint64_t text_length(const uint8_t *text, uint64_t size, uint64_t unit) noexcept nogil:
    # The bytes before the first NUL, or `size` without one.
    cdef const uint8_t *nul
    cdef uint64_t length = 0, word
    if unit == 1:
        if size >= 8:  # Most texts are short. This sets the top bit of the first byte that is 0.
            word = load(text, 8)
            word = (word - 0x0101010101010101ULL) & ~word & 0x8080808080808080ULL
            if word:
                return __builtin_ctzll(word) >> 3
        nul = <uint8_t *>memchr(text, 0, size)
        return nul - text if nul else size
    while length + unit <= size:
        if not load(text + length, unit):
            return length
        length += unit
    return size


cdef inline uint64_t advance_clock(uint64_t clock, uint64_t value, int size) noexcept nogil:
    # `value` has the clock's low `size` bits, which may have wrapped round once.
    if size >= 64:
        return value
    cdef uint64_t mask = (<uint64_t>1 << size) - 1
    return (clock & ~mask | value) + (<uint64_t>(value < clock & mask) << size)


cdef inline int copy_run(Vector *columns, const Op *op, const uint8_t *source,
                         const uint8_t *limit) except -1 nogil:
    # Does a COPY and the `target` others that follow it. Its size covers them all.
    cdef size_t size
    for _ in range(op.target + 1):
        size = op.count
        put(&columns[op.column], load_with_excess(source, size, limit), size)
        source += size
        op += 1
    return 0


cdef inline int put_bytes(Vector *ends, const uint8_t *source, size_t size,
                          const uint8_t *limit) except -1 nogil:
    # The column after `ends` has the bytes.
    if size <= 8 and limit - source >= 8:
        put(ends + 1, load(source, 8), size)
    else:
        memcpy(extend(ends + 1, size), source, size)
    return put(ends, ends[1].length, 4)


cdef inline void keep_number(Stream *s, const Op *op, const uint8_t *source,
                             const uint8_t *limit) noexcept nogil:
    cdef uint64_t value = load_with_excess(source, op.count, limit) & <uint64_t>-1 >> 64 - op.size
    if op.flags & IS_CLOCK:
        s.clock = advance_clock(s.clock, value, op.size)
    s.slots[op.slot] = s.slots[op.role] = value


cdef inline int execute_flat(Stream *s, const Op *op, Vector *columns) except -1 nogil:
    # A faster `Decoder.execute_any`, for a program of only whole bytes and no jumps.
    cdef const uint8_t *base = s.base
    cdef const uint8_t *limit = s.file + s.file_size
    cdef uint64_t at = s.at + 7 & ~7, end = s.end, size, length
    cdef const Op *first = op
    while True:
        at += op.gap
        if at + op.size > end:
            return OVERRUN
        if op.code == STRING:
            size = (end - at) >> 3
            length = text_length(base + (at >> 3), size, 1)
            if length == size:
                return OVERRUN
            if op.column >= 0:
                put_bytes(&columns[op.column], base + (at >> 3), length, limit)
            at += (length + 1) << 3
        elif op.code == END:
            s.at, s.steps = at, op - first + 1
            return SOUND
        elif op.code == COPY:
            copy_run(columns, op, base + (at >> 3), limit)
            at += op.size
            op += op.target
        else:
            keep_number(s, op, base + (at >> 3), limit)
            at += op.size
        op += 1


cdef inline int64_t nanoseconds(const StreamClass *kind, uint64_t clock) noexcept nogil:
    # INT64_MIN without a clock, and INT64_MAX for what does not fit.
    if not kind.frequency:
        return INT64_MIN
    cdef uint128 ns = <uint128>clock + <uint64_t>kind.cycles
    if kind.frequency != 1_000_000_000:
        ns = ns * 1_000_000_000 // <uint64_t>kind.frequency
    if ns >= <uint64_t>INT64_MAX - <uint64_t>kind.seconds_ns:
        return INT64_MAX
    return <uint64_t>ns + kind.seconds_ns


@cython.final
cdef class Decoder:
    """Either surveys files for their packets, or merges streams into columns by time."""

    cdef object plan, files
    cdef const Op *ops
    cdef const Choice *choices
    cdef const TraceClass *traces
    cdef const StreamClass *stream_classes
    cdef const EventClass *event_classes
    cdef Py_ssize_t slot_count, column_count, class_count, trace_count
    cdef Table stream_class_ids, event_class_ids
    cdef Vector *columns
    cdef Vector streams
    cdef Vector heap  # of the streams that have an event to come

    def __init__(self, plan):
        """`plan` has int64 arrays that the compiler has made consistent."""
        cdef Py_ssize_t i
        cdef uint64_t key
        self.plan, self.files = plan, []
        self.slot_count, self.column_count = plan.slot_count, plan.column_count
        self.class_count, self.trace_count = len(plan.event_classes), len(plan.traces)
        self.ops = <Op *>items_of(plan.ops, len(plan.ops), sizeof(Op))
        self.choices = <Choice *>items_of(plan.choices, len(plan.choices), sizeof(Choice))
        self.traces = <TraceClass *>items_of(plan.traces, self.trace_count, sizeof(TraceClass))
        self.stream_classes = <StreamClass *>items_of(
            plan.stream_classes, len(plan.stream_classes), sizeof(StreamClass)
        )
        self.event_classes = <EventClass *>items_of(
            plan.event_classes, self.class_count, sizeof(EventClass)
        )
        self.columns = <Vector *>calloc(self.column_count + 1, sizeof(Vector))
        if not self.columns:
            raise MemoryError()
        value_at(&self.stream_class_ids, UNSET)  # `find_entry` needs a table that is not empty.
        value_at(&self.event_class_ids, UNSET)
        for i in range(len(plan.stream_classes)):
            key = id_key(self.stream_classes[i].id, self.stream_classes[i].trace)
            value_at(&self.stream_class_ids, key)[0] = i + 1
        for i in range(self.class_count):
            if self.event_classes[i].body >= 0:
                key = id_key(self.event_classes[i].id, self.event_classes[i].stream_class)
                value_at(&self.event_class_ids, key)[0] = i + 1

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.column_count if self.columns else 0):
            free(self.columns[i].items)
        self.free_streams()
        free(self.columns)
        free(self.streams.items)
        free(self.heap.items)
        free(self.stream_class_ids.entries)
        free(self.event_class_ids.entries)

    cdef void free_streams(self) noexcept:
        cdef Py_ssize_t i
        for i in range(self.streams.length):
            free((<Stream *>self.streams.items)[i].slots)
        self.streams.length = self.heap.length = 0

    def drop_streams(self):
        """Get ready for other streams. The columns keep their memory."""
        self.free_streams()
        self.files = []

    cdef Stream *new_stream(self, MappedFile file, Py_ssize_t trace) except NULL:
        if not 0 <= trace < self.trace_count:
            raise IndexError(trace)
        cdef Stream *s = <Stream *>push(&self.streams, sizeof(Stream))
        memset(s, 0, sizeof(Stream))
        self.files.append(file)
        s.file, s.base, s.file_size, s.trace = file.data, file.data, file.size, trace
        s.slots = <uint64_t *>calloc(self.slot_count, 8)
        if not s.slots:
            raise MemoryError()
        return s

    cdef inline int execute(self, Stream *s, int64_t start) except -1 nogil:
        # Executes the operations from `start` to the next END. Returns a Fault.
        if self.ops[start].flags & BEGINS_FLAT:
            return execute_flat(s, self.ops + start, self.columns)
        return self.execute_any(s, start)

    cdef int execute_any(self, Stream *s, int64_t start) except -1 nogil:
        cdef const Op *op = self.ops + start - 1
        cdef const uint8_t *base = s.base
        cdef const uint8_t *limit = s.file + s.file_size
        cdef const uint8_t *source
        cdef Vector *columns = self.columns
        cdef uint64_t *slots = s.slots
        cdef uint64_t at = s.at, end = s.end, value, size, kept, idle_turns = 0, steps = 0
        cdef const Choice *choice
        cdef int64_t code, i
        while True:
            op += 1
            steps += 1
            code = op.code
            at = ((at + op.align - 1) & -op.align) + op.gap
            if at + op.size > end:
                return OVERRUN
            if code == COPY:
                copy_run(columns, op, base + (at >> 3), limit)
                at += op.size
                steps += op.target
                op += op.target
            elif code == PLAIN_NUMBER:
                keep_number(s, op, base + (at >> 3), limit)
                at += op.size
            elif code == SKIP:
                at += op.size
            elif code == END:
                s.at, s.steps = at, steps
                return SOUND
            elif code == NUMBER or code == VARINT:
                if code == NUMBER:
                    size = op.size
                    value = read_bits(base, at, size, op.flags)
                    at += size
                else:
                    value = size = 0
                    while True:
                        if at + 8 > end:
                            return OVERRUN
                        if size > 63:
                            return TOO_LONG
                        value |= <uint64_t>(base[at >> 3] & 0x7F) << size
                        size += 7
                        at += 8
                        if base[(at >> 3) - 1] < 0x80:
                            break
                    # A tenth byte has the top bit, and above it only the sign.
                    if size > 63:
                        if base[(at >> 3) - 1] not in (0, 0x7F if op.flags & SIGNED else 1):
                            return TOO_LONG
                if op.flags & IS_CLOCK:
                    s.clock = advance_clock(s.clock, value, size)
                if op.flags & SIGNED and size < 64:
                    value = <int64_t>(value << 64 - size) >> 64 - size
                slots[op.slot] = slots[op.role] = value
                if op.column >= 0:
                    put(&columns[op.column], value, op.count)
            elif code == STRING or code == BYTES:
                source, size = base + (at >> 3), (end - at) >> 3
                if code == STRING:
                    kept = text_length(source, size, op.count)
                    if kept == size:
                        return OVERRUN
                    size = kept + op.count
                else:
                    value = slots[op.slot] if op.slot else op.target
                    if value > size or value * op.count > size:
                        return OVERRUN
                    kept = size = value * op.count
                    slots[op.role] = at >> 3
                    if op.flags & IS_TEXT and op.column >= 0:
                        kept = text_length(source, size, op.flags >> 8)
                at += size << 3
                if op.column >= 0:
                    put_bytes(&columns[op.column], source, kept, limit)
            elif code == SWITCH:
                value = slots[op.slot] ^ <uint64_t>(op.flags & SIGNED) << 63
                choice = self.choices + op.target
                for i in range(op.count):
                    if choice[i].low <= value <= choice[i].high:
                        op += choice[i].target - 1
                        break
                else:
                    return NO_OPTION
            elif code == JUMP:
                op += op.target - 1
            elif code == RECALL:
                put(&columns[op.column], slots[op.slot], op.count)
            elif code == TAG:
                put(&columns[op.column], op.target, 4)
            elif code == LOOP:
                # Its two slots, from `role` on, have the turns left and where this one began.
                value = slots[op.slot] if op.slot else op.count
                if value > end - at + MAX_IDLE_TURNS:
                    return OVERRUN
                if op.column >= 0:
                    put(&columns[op.column], value, 4)
                slots[op.role], slots[op.role + 1] = value, at
                if not value:
                    op += op.target - 1
            elif code == ASSIGN:
                slots[op.role] = slots[op.slot]
            elif code == FORGET:
                slots[op.slot] = UNSET
            else:  # REPEAT
                idle_turns += slots[op.role + 1] == at
                if idle_turns > MAX_IDLE_TURNS:
                    return TOO_LONG
                slots[op.role] -= 1
                slots[op.role + 1] = at
                if slots[op.role]:
                    op += op.target - 1

    cdef int open_packet(self, Stream *s, int64_t offset) except -1 nogil:
        cdef const TraceClass *trace = self.traces + s.trace
        cdef uint64_t *slots = s.slots
        s.base, s.at, s.end = s.file + offset, 0, (s.file_size - offset) << 3
        memset(slots, 0xFF, 8 * (CLOCK + 1))
        slots[<int>STREAM_CLASS] = trace.default_stream
        cdef int fault = self.execute(s, trace.header)
        cdef uint64_t magic = slots[<int>MAGIC], uuid_at = slots[<int>UUID_AT]
        if magic != UNSET and <uint32_t>magic != 0xC1FC1FC1U:
            return BAD_MAGIC
        if fault:
            return CUT_HEADER
        if trace.has_uuid and uuid_at != UNSET and memcmp(s.base + uuid_at, trace.uuid, 16):
            return BAD_UUID
        cdef int64_t number = look_up(&self.stream_class_ids, slots[<int>STREAM_CLASS], s.trace)
        if number < 0:
            return NO_STREAM_CLASS
        s.kind = self.stream_classes + number
        return CUT_HEADER if self.execute(s, s.kind.context) else SOUND

    cdef inline int read_header(self, Stream *s) except -1 nogil:
        __builtin_prefetch(s.base + (s.at >> 3) + 2048)  # The processor's own stops at each page.
        s.slots[<int>EVENT_CLASS] = s.kind.default_event
        cdef int fault = self.execute(s, s.kind.header)
        if fault:
            return fault
        s.event_class = self.event_class_of(s, s.slots[<int>EVENT_CLASS])
        s.time = nanoseconds(s.kind, s.clock)
        if s.event_class < 0:
            return NO_CLASS
        return BAD_TIME if s.time == INT64_MAX else SOUND

    cdef inline int64_t event_class_of(self, Stream *s, uint64_t id) noexcept nogil:
        # Ids mostly count up as the classes do. The processor need not wait to check that guess,
        # as it must for a hash table.
        cdef int64_t stream_class = s.kind - self.stream_classes
        cdef uint64_t number = id + s.class_minus_id
        cdef const EventClass *guess
        if number < <uint64_t>self.class_count and not id >> ID_BITS:
            guess = self.event_classes + number
            if guess.id == <int64_t>id and guess.stream_class == stream_class and guess.body >= 0:
                return number
        number = look_up(&self.event_class_ids, id, stream_class)
        s.class_minus_id = number - id
        return number

    def survey(self, MappedFile file, trace, int64_t offset, int64_t stop, uint64_t clock, counts):
        """Find the packets that begin from `offset` on and before `stop`, up to the first bad
        header. Returns bytes of Packets.

        The plan has no columns. `counts` gains the sound packets' events, for each class.
        """
        cdef int64_t *count = <int64_t *>items_of(counts, self.class_count, 8)
        cdef Stream *s = self.new_stream(file, trace)
        cdef Vector packets = Vector(NULL, 0, 0)
        cdef Packet *packet
        s.clock, s.released = clock, offset
        try:
            with nogil:
                while 0 <= offset < min(stop, s.file_size):
                    packet = <Packet *>push(&packets, sizeof(Packet))
                    packet.offset, packet.clock = offset, s.clock
                    packet.fault = self.open_packet(s, offset) or self.read_sizes(s, packet)
                    if packet.fault:
                        break
                    self.survey_events(s, packet, count)
                    offset += packet.size
                release_rest(s)
            return (<char *>packets.items)[:packets.length * sizeof(Packet)]
        finally:
            free(packets.items)

    cdef int read_sizes(self, Stream *s, Packet *packet) noexcept nogil:
        cdef uint64_t total = s.slots[<int>TOTAL_SIZE], content = s.slots[<int>CONTENT_SIZE]
        packet.stream_class, packet.stream = s.kind - self.stream_classes, s.slots[<int>STREAM]
        packet.sequence, packet.discarded = s.slots[<int>SEQUENCE], s.slots[<int>DISCARDED]
        packet.begin_ns = packet.end_ns = INT64_MIN
        if s.slots[<int>CLOCK] != UNSET:
            packet.begin_ns = nanoseconds(s.kind, s.clock)
        if s.slots[<int>END_CLOCK] != UNSET:
            packet.end_ns = nanoseconds(s.kind, s.slots[<int>END_CLOCK])
        if total == UNSET:
            total = s.end if content == UNSET else content + 7 & ~7
        if content == UNSET:
            content = total
        if total & 7 or not s.at <= content <= total or not 0 < total < <uint64_t>1 << 60:
            return BAD_SIZE
        packet.size, packet.content = total >> 3, content
        if content > s.end:
            return CUT
        s.end = content
        return SOUND

    cdef int survey_events(self, Stream *s, Packet *packet, int64_t *count) except -1 nogil:
        cdef uint64_t start = s.at, clock = s.clock
        packet.first_ns, packet.last_ns = INT64_MAX, INT64_MIN
        packet.fault = self.count_events(s, packet, count, 1)
        if not packet.fault:
            return 0
        if s.slots[<int>TOTAL_SIZE] == UNSET and s.slots[<int>CONTENT_SIZE] == UNSET:
            packet.content = packet.fault_offset  # The file is one packet, so its start is kept.
        else:  # The whole packet is dropped, so its events are taken off the counts again.
            s.at, s.clock = start, clock
            self.count_events(s, packet, count, -1)
            s.clock = clock
        packet.fault_offset = packet.offset + (packet.fault_offset >> 3)
        return 0

    cdef int count_events(self, Stream *s, Packet *packet, int64_t *count,
                          int step) except -1 nogil:
        cdef int fault
        while s.at < s.end:
            packet.fault_offset = s.at
            fault = self.read_header(s) or self.execute(s, self.event_classes[s.event_class].body)
            if fault:
                return fault
            if not 0 < s.at - packet.fault_offset <= 8 * <uint64_t>MAX_EVENT_BYTES:
                return TOO_LONG if s.at > <uint64_t>packet.fault_offset else EMPTY_EVENT
            count[s.event_class] += step
            packet.events += step
            packet.classes |= <uint64_t>1 << (s.event_class & 63)
            packet.first_ns = min(packet.first_ns, s.time)
            packet.last_ns = max(packet.last_ns, s.time)
            release_behind(s, 4 << 20)
        return SOUND

    def add_stream(self, MappedFile file, file_number, trace, packets):
        """Add a file to those that `merge` reads. `packets` are sound ones from the survey."""
        cdef Stream *s = self.new_stream(file, trace)
        self.files.append(packets)
        s.file_number = file_number
        s.packets_left = len(packets)
        s.packets = <Packet *>items_of(packets, s.packets_left, sizeof(Packet))
        s.released = s.packets.offset if s.packets_left else 0
        cdef int32_t *heap
        cdef Py_ssize_t index = self.heap.length
        if self.next_event(s):
            push(&self.heap, 4)
            heap = <int32_t *>self.heap.items
            while index and self.is_earlier(self.streams.length - 1, heap[(index - 1) // 2]):
                heap[index] = heap[(index - 1) // 2]
                index = (index - 1) // 2
            heap[index] = self.streams.length - 1
        release_rest(s)

    @property
    def is_done(self):
        return not self.heap.length

    def merge(self, Py_ssize_t max_events, classes, times, files):
        """Decode the next wanted events by time into the columns. Returns how many, or 0."""
        cdef int32_t *class_of = <int32_t *>items_of(classes, max_events, 4)
        cdef int64_t *time_of = <int64_t *>items_of(times, max_events, 8)
        cdef int32_t *file_of = <int32_t *>items_of(files, max_events, 4)
        cdef int32_t *heap = <int32_t *>self.heap.items
        cdef int64_t bits_left = 8 * (16 << 20)
        cdef int64_t resident = max(1 << 16, (16 << 20) // (self.streams.length + 1))
        cdef Py_ssize_t count = 0
        cdef const EventClass *kind
        cdef Stream *s
        cdef uint64_t start
        with nogil:
            while self.heap.length and count < max_events and bits_left > 0:
                s = <Stream *>self.streams.items + heap[0]
                kind, start = self.event_classes + s.event_class, s.at
                check_unchanged(self.execute(s, kind.body))
                if kind.is_wanted:
                    class_of[count], time_of[count] = s.event_class, s.time
                    file_of[count] = s.file_number
                    count += 1
                    bits_left -= max(s.at - start, 32 * s.steps)
                release_behind(s, resident)
                if not self.next_event(s):
                    release_rest(s)
                    self.heap.length -= 1
                    heap[0] = heap[self.heap.length]
                self.sift_down()
        return count

    def take(self, Py_ssize_t index, allocate):
        """Move a column into a buffer that `allocate(size)` makes."""
        if not 0 <= index < self.column_count:
            raise IndexError(index)
        cdef Vector *column = &self.columns[index]
        buffer = allocate(column.length)
        cdef void *target = items_of(buffer, column.length, 1)
        if column.length:
            with nogil:
                memcpy(target, column.items, column.length)
        column.length = 0
        return buffer

    cdef inline bint next_event(self, Stream *s) except -1 nogil:
        while s.at >= s.end:
            if not s.packets_left:
                return False
            check_unchanged(not 0 <= s.packets.offset < s.file_size)
            s.clock = s.packets.clock
            check_unchanged(self.open_packet(s, s.packets.offset))
            s.end = min(s.end, <uint64_t>s.packets.content)
            s.packets += 1
            s.packets_left -= 1
        check_unchanged(self.read_header(s))
        return True

    cdef inline bint is_earlier(self, int32_t a, int32_t b) noexcept nogil:
        cdef Stream *streams = <Stream *>self.streams.items
        return (streams[a].time < streams[b].time) | (streams[a].time == streams[b].time) & (a < b)

    cdef inline void sift_down(self) noexcept nogil:
        cdef int32_t *heap = <int32_t *>self.heap.items
        cdef Py_ssize_t index = 0, child = 1
        while child < self.heap.length:
            child += child + 1 < self.heap.length and self.is_earlier(heap[child + 1], heap[child])
            if not self.is_earlier(heap[child], heap[index]):
                return
            heap[index], heap[child] = heap[child], heap[index]
            index, child = child, 2 * child + 1


cdef inline uint64_t id_key(uint64_t id, int64_t owner) noexcept nogil:
    return id << ID_SHIFT | owner + 1


cdef inline int64_t look_up(Table *table, uint64_t id, int64_t owner) noexcept nogil:
    return -1 if id >> ID_BITS else find_entry(table, id_key(id, owner)).value - 1


cdef inline int check_unchanged(int fault) except -1 nogil:
    if fault:
        with gil:
            raise ChangedFile("it changed while it was being read")
    return 0
