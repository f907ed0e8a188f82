# distutils: extra_compile_args = -O3
"""Protobuf's wire format, for many messages at a time."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from tracereel._util.native cimport Cursor, Vector, append, items_of, take

import pyarrow as pa

cdef enum:
    VARINT = 0
    FIXED_64 = 1
    BYTES = 2
    FIXED_32 = 5
    # A packet of an event, without its body and extras, is never longer.
    MAX_OVERHEAD_BYTES = 64

cpdef enum:
    # Higher numbers of fields count as the last of these.
    NUMBERS = 2048


# A field of bytes has their offset as its `value`. Other fields have a negative `end`.
cdef struct Field:
    uint64_t value
    int64_t end
    int32_t owner, number


cdef inline int read_varint(Cursor *cursor, uint64_t *value) except -1 nogil:
    cdef int shift = 0
    cdef uint8_t byte = 128
    value[0] = 0
    while byte >= 128:
        byte = take(cursor, 1)[0]
        if shift > 63:
            with gil:
                raise ValueError("a number is too long")
        value[0] |= <uint64_t>(byte & 127) << shift
        shift += 7
    return 0


cdef inline int read_field(Cursor *cursor, const uint8_t *base, Field *field) except -1 nogil:
    cdef uint64_t tag, size
    read_varint(cursor, &tag)
    field.number, field.value, field.end = tag >> 3, 0, -1
    if not 0 < tag >> 3 < 1 << 29 or tag & 7 not in (VARINT, FIXED_64, BYTES, FIXED_32):
        with gil:
            raise ValueError("a field has no valid tag")
    if tag & 7 == VARINT:
        return read_varint(cursor, &field.value)
    if tag & 7 == BYTES:
        read_varint(cursor, &size)
        field.value = take(cursor, size) - base
        field.end = cursor.at - base
    else:
        size = 8 if tag & 7 == FIXED_64 else 4
        memcpy(&field.value, take(cursor, size), size)
    return 0


cdef Cursor cursor_of(data) except *:
    cdef const uint8_t *base = <uint8_t *>items_of(data, len(data), 1)
    return Cursor(base, base + <Py_ssize_t>len(data))


def whole_packets(data, Py_ssize_t position, Py_ssize_t stop):
    """Where the whole packets end that follow on from `position` and start before `stop`."""
    cdef Cursor cursor = cursor_of(data)
    cdef const uint8_t *base = cursor.at
    cdef Field field
    take(&cursor, position)
    try:
        with nogil:
            while position < stop and cursor.at < cursor.end and cursor.at[0] == 10:
                read_field(&cursor, base, &field)
                position = field.end
    except ValueError:
        pass
    return position


cdef class MessageRanges:
    """Messages of one type: where each starts and ends in the data."""

    cdef object kept_alive
    cdef Cursor whole
    cdef Py_ssize_t count
    cdef const int64_t *start
    cdef int64_t *end

    def __cinit__(self, data, starts, ends):
        self.kept_alive, self.whole, self.count = (data, starts, ends), cursor_of(data), len(starts)
        self.start = <int64_t *>items_of(starts, self.count, 8)
        self.end = <int64_t *>items_of(ends, self.count, 8)

    cdef inline int enter(self, Cursor *cursor, Py_ssize_t row) except -1 nogil:
        cursor[0] = self.whole
        take(cursor, self.start[row])
        cursor.at = take(cursor, self.end[row] - self.start[row])
        cursor.end = self.whole.at + self.end[row]
        return 0

    def split(self, wanted, counts):
        """Split the messages into a column for each wanted number that occurs.

        A column has the last such field's value in every row, and then the ends. `wanted` and
        `counts` have an entry for each of NUMBERS. A malformed message becomes empty, and the
        second result counts those.
        """
        cdef const uint8_t *is_wanted = <uint8_t *>items_of(wanted, NUMBERS, 1)
        cdef int64_t *count = <int64_t *>items_of(counts, NUMBERS, 8)
        cdef int64_t *cells[NUMBERS]
        cdef Py_ssize_t row = 0, malformed = 0, number
        cdef Cursor cursor
        cdef Field field
        memset(cells, 0, sizeof(cells))
        columns = {}
        while row < self.count:
            try:
                with nogil:
                    while row < self.count:
                        self.enter(&cursor, row)
                        while cursor.at < cursor.end:
                            read_field(&cursor, self.whole.at, &field)
                            number = min(field.number, NUMBERS - 1)
                            count[number] += 1
                            if not is_wanted[number]:
                                continue
                            if not cells[number]:
                                with gil:
                                    column = columns[number] = bytearray(16 * self.count)
                                    cells[number] = <int64_t *>items_of(column, self.count, 16)
                            cells[number][row] = field.value
                            cells[number][self.count + row] = field.end
                        row += 1
            except ValueError:
                for number in columns:
                    cells[number][row] = cells[number][self.count + row] = 0
                self.end[row], row, malformed = self.start[row], row + 1, malformed + 1
        return columns, malformed

    def occurrences(self, int32_t number):
        """The bytes of every Field of this number."""
        cdef Vector found = Vector(NULL, 0, 0)
        cdef Cursor cursor
        cdef Field field
        cdef Py_ssize_t row
        try:
            with nogil:
                for row in range(self.count):
                    self.enter(&cursor, row)
                    field.owner = row
                    while cursor.at < cursor.end:
                        read_field(&cursor, self.whole.at, &field)
                        if field.number == number:
                            append(&found, &field, sizeof(Field))
            return (<char *>found.items)[:found.length]
        finally:
            free(found.items)

    def gather(self, wanted, offsets):
        """The messages with only the fields whose entry in `wanted` is set. Fills `offsets`."""
        cdef const uint8_t *is_wanted = <uint8_t *>items_of(wanted, NUMBERS, 1)
        cdef int64_t *offset = <int64_t *>items_of(offsets, self.count + 1, 8)
        cdef Vector text = Vector(NULL, 0, 0)
        cdef const uint8_t *start
        cdef Cursor cursor
        cdef Field field
        cdef Py_ssize_t row
        try:
            with nogil:
                offset[0] = 0
                for row in range(self.count):
                    self.enter(&cursor, row)
                    while cursor.at < cursor.end:
                        start = cursor.at
                        read_field(&cursor, self.whole.at, &field)
                        if is_wanted[min(field.number, NUMBERS - 1)]:
                            append(&text, start, cursor.at - start)
                    offset[row + 1] = text.length
            return (<char *>text.items)[:text.length]
        finally:
            free(text.items)


def fields(data):
    """One message, as pairs of a number and an unsigned integer or bytes."""
    cdef Cursor cursor = cursor_of(data)
    cdef const uint8_t *base = cursor.at
    cdef Field field
    found = []
    while cursor.at < cursor.end:
        read_field(&cursor, base, &field)
        found.append((field.number, field.value if field.end < 0 else base[field.value:field.end]))
    return found


def unpacked(data):
    """The varints of a packed repeated field."""
    cdef Cursor cursor = cursor_of(data)
    cdef uint64_t value
    found = []
    while cursor.at < cursor.end:
        read_varint(&cursor, &value)
        found.append(value)
    return found


cdef inline uint8_t *put_varint(uint8_t *at, uint64_t value) noexcept nogil:
    while value >= 128:
        at[0], value = value | 128, value >> 7
        at += 1
    at[0] = value
    return at + 1


cdef inline int varint_size(uint64_t value) noexcept nogil:
    cdef int size = 1
    while value >= 128:
        size, value = size + 1, value >> 7
    return size


def varints(Py_ssize_t count, values, offsets):
    """The bytes of 64-bit numbers. Fills `offsets` with where each starts, and the last ends."""
    cdef const uint64_t *value = <uint64_t *>items_of(values, count, 8)
    cdef int64_t *offset = <int64_t *>items_of(offsets, count + 1, 8)
    data = bytearray(10 * count)
    cdef uint8_t *base = <uint8_t *>items_of(data, 10 * count, 1)
    cdef Py_ssize_t row
    offset[0] = 0
    for row in range(count):
        offset[row + 1] = put_varint(base + offset[row], value[row]) - base
    return base[:offset[count]]


cdef struct Texts:
    Py_ssize_t count
    const int64_t *offsets
    const uint8_t *data


cdef Texts texts_of(pair) except *:
    cdef Py_ssize_t row, count = len(pair[0]) - 1
    cdef const int64_t *offsets = <int64_t *>items_of(pair[0], count + 1, 8)
    for row in range(count):
        if not 0 <= offsets[row] <= offsets[row + 1]:
            raise ValueError("the offsets go back")
    return Texts(count, offsets, <uint8_t *>items_of(pair[1], offsets[count], 1))


def event_packets(Py_ssize_t count, times, tracks, bodies, table, extras):
    """A Perfetto packet for each row, whose event has its track, a body and perhaps extras.

    `bodies` are rows of `table`. That and `extras` are offsets and data. It is here because a
    module of its own would add to the time to build.
    """
    cdef const uint64_t *time = <uint64_t *>items_of(times, count, 8)
    cdef const uint64_t *track = <uint64_t *>items_of(tracks, count, 8)
    cdef const int32_t *body = <int32_t *>items_of(bodies, count, 4)
    cdef Texts body_texts = texts_of(table)
    cdef Texts extra_texts = texts_of(extras) if extras else Texts(0, NULL, NULL)
    cdef Py_ssize_t row, size = MAX_OVERHEAD_BYTES * count
    cdef Py_ssize_t body_size, extra_size = 0, event_size, packet_size
    if extras and extra_texts.count != count:
        raise ValueError("a column is shorter than its batch")
    for row in range(count):
        if not 0 <= body[row] < body_texts.count:
            raise ValueError("an id is out of range")
        size += body_texts.offsets[body[row] + 1] - body_texts.offsets[body[row]]
    if extras:
        size += extra_texts.offsets[count] - extra_texts.offsets[0]
    packets = pa.allocate_buffer(size)
    cdef uint8_t *base = <uint8_t *>items_of(packets, size, 1)
    cdef uint8_t *at = base
    with nogil:
        for row in range(count):
            body_size = body_texts.offsets[body[row] + 1] - body_texts.offsets[body[row]]
            if extra_texts.offsets:
                extra_size = extra_texts.offsets[row + 1] - extra_texts.offsets[row]
            event_size = 1 + varint_size(track[row]) + body_size + extra_size
            packet_size = 4 + varint_size(time[row]) + varint_size(event_size) + event_size
            at[0] = 1 << 3 | BYTES  # packet
            at = put_varint(at + 1, packet_size)
            at[0] = 8 << 3 | VARINT  # timestamp
            at = put_varint(at + 1, time[row])
            at[0], at[1] = 10 << 3 | VARINT, 1  # trusted_packet_sequence_id
            at[2] = 11 << 3 | BYTES  # track_event
            at = put_varint(at + 3, event_size)
            at[0] = 11 << 3 | VARINT  # track_uuid
            at = put_varint(at + 1, track[row])
            memcpy(at, body_texts.data + body_texts.offsets[body[row]], body_size)
            at += body_size
            if extra_size:
                memcpy(at, extra_texts.data + extra_texts.offsets[row], extra_size)
                at += extra_size
    return packets[:at - base]
