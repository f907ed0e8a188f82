"""Zones to and from the byte planes of a zones chunk. See docs/formats/reel.md.

Predictions are corrected by stored differences, so rows come back exactly however they nest.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from tracereel._util.native cimport Cursor, Vector, Zones, grow, items_of, push, take, zones_of

from tracereel._model.checks import Malformed

cdef extern from "tracereel/_util/native.h":
    bint RARELY(bint condition) nogil

UNIT_SECTION = 0

# A column's section number is 1 more than its number here.
cdef enum:
    TRACK, SITE, DEPTH, LEAD, TAIL, SELF, UNFINISHED, COLUMNS

# Rows are worked on in blocks that stay in the first-level cache.
cdef enum:
    BLOCK = 256


# Finished siblings that wait for their parent's row.
cdef struct Siblings:
    int64_t depth
    int64_t start
    int64_t total


# What earlier rows say about the next one.
cdef struct History:
    Vector stack
    int64_t track
    int64_t depth
    int64_t end


cdef inline uint64_t zigzag(int64_t value) noexcept nogil:
    return <uint64_t>value << 1 ^ <uint64_t>(value >> 63)


cdef inline int64_t unzigzag(uint64_t value) noexcept nogil:
    return <int64_t>(value >> 1) ^ -<int64_t>(value & 1)


cdef inline bint take_children(History *history, int64_t track, int64_t depth,
                               Siblings *children) noexcept nogil:
    # Returns whether the zone has any.
    cdef Siblings *stack = <Siblings *>history.stack.items
    cdef Py_ssize_t before
    if track != history.track:
        history.stack.length = 0
    before = history.stack.length
    children.total = 0
    while history.stack.length and stack[history.stack.length - 1].depth > depth:
        history.stack.length -= 1
        children.start = stack[history.stack.length].start
        children.total += stack[history.stack.length].total
    return history.stack.length < before


cdef inline int remember(History *history, int64_t track, int64_t depth, int64_t start,
                         int64_t dur) except -1 nogil:
    cdef Siblings *stack = <Siblings *>history.stack.items
    if history.stack.length and stack[history.stack.length - 1].depth == depth:
        stack[history.stack.length - 1].total += dur
    else:
        (<Siblings *>push(&history.stack, sizeof(Siblings)))[0] = Siblings(depth, start, dur)
    history.track, history.depth, history.end = track, depth, start + dur
    return 0


# A column's byte planes, least significant first. Only the first `width` are in use.
cdef struct Planes:
    uint8_t *data
    int width


cdef inline void widen(Planes *planes, Py_ssize_t rows, int width) noexcept nogil:
    while planes.width < width:
        memset(planes.data + planes.width * rows, 0, rows)
        planes.width += 1


cdef inline void put(Planes *planes, Py_ssize_t rows, Py_ssize_t row, uint64_t value,
                     int first_plane) noexcept nogil:
    # Stores the value's bytes from that plane up.
    cdef int plane = first_plane
    value >>= 8 * first_plane
    while value:
        widen(planes, rows, plane + 1)
        planes.data[plane * rows + row] = <uint8_t>value
        value >>= 8
        plane += 1


cdef void put_block(Planes *planes, Py_ssize_t rows, Py_ssize_t first, const uint16_t *values,
                    Py_ssize_t count) noexcept nogil:
    # Stores the two lowest planes of some rows.
    cdef uint16_t bits = 0
    cdef Py_ssize_t i
    cdef uint8_t *out = planes.data + first
    for i in range(count):
        bits |= values[i]
    if bits:
        widen(planes, rows, 1)
        for i in range(count):
            out[i] = <uint8_t>values[i]
    if bits >> 8:
        widen(planes, rows, 2)
        for i in range(count):
            out[rows + i] = values[i] >> 8


cdef inline void gather(const Planes *planes, Py_ssize_t rows, Py_ssize_t first,
                        uint64_t *values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int plane
    cdef uint8_t bits
    cdef const uint8_t *source
    memset(values, 0, count * 8)
    for plane in range(planes.width):
        source = planes.data + plane * rows + first
        bits = 0
        for i in range(count):
            bits |= source[i]
        if bits:
            for i in range(count):
                values[i] |= <uint64_t>source[i] << 8 * plane


# A number that divides every time. Multiplying by an inverse divides exactly, and much faster.
cdef struct Unit:
    uint64_t size
    int shift
    uint64_t inverse  # of size >> shift, modulo 2**64
    uint64_t largest  # quotient


cdef Unit make_unit(uint64_t size) noexcept nogil:
    cdef int shift = 0
    while not size >> shift & 1:
        shift += 1
    cdef uint64_t odd = size >> shift, inverse = odd
    while odd * inverse != 1:
        inverse *= 2 - odd * inverse
    return Unit(size, shift, inverse, <uint64_t>-1 // size)


cdef inline void fit_unit(Unit *unit, uint64_t value) noexcept nogil:
    # Shrinks the unit, if need be, so that it divides this value too.
    cdef uint64_t divisor = unit.size, low_bits = value & (<uint64_t>1 << unit.shift) - 1
    if low_bits or (value >> unit.shift) * unit.inverse > unit.largest:
        while value:
            divisor, value = value, divisor % value
        unit[0] = make_unit(divisor)


cdef inline int64_t in_units(int64_t value, const Unit *unit) noexcept nogil:
    return <int64_t>(<uint64_t>(value >> unit.shift) * unit.inverse)


cdef inline bint divides(const Unit *unit, int64_t value) noexcept nogil:
    cdef uint64_t size = <uint64_t>(-value if value < 0 else value)
    return not size & (<uint64_t>1 << unit.shift) - 1 and (size >> unit.shift) * unit.inverse <= unit.largest


cdef inline uint64_t small_quotient(uint64_t value, const Unit *unit) noexcept nogil:
    # If the result is small, then the unit divides the value, and the value is not negative.
    cdef uint64_t product = value * unit.inverse
    return product >> unit.shift | product << (-unit.shift & 63)


cdef void find_time_range(Zones *zones, int64_t *time_range) noexcept nogil:
    cdef Py_ssize_t row
    cdef int64_t first = INT64_MAX, last = INT64_MIN
    for row in range(zones.rows):
        first = min(first, zones.start[row])
        last = max(last, zones.start[row] + zones.dur[row])
    time_range[0], time_range[1] = first, last


cdef Unit find_unit(Zones *zones, Py_ssize_t rows, int64_t earliest) noexcept nogil:
    # That of the first `rows` rows.
    cdef Unit unit = make_unit(1_000_000)
    cdef Py_ssize_t row
    for row in range(rows):
        if unit.size == 1:
            break
        fit_unit(&unit, zones.start[row] - earliest)
        fit_unit(&unit, zones.dur[row])
        fit_unit(&unit, zones.self[row])
    return unit


# For the columns that are seldom zero: the two lowest bytes of each row of a block.
cdef struct Block:
    uint16_t site[BLOCK]
    uint16_t depth[BLOCK]
    uint16_t lead[BLOCK]
    uint16_t tail[BLOCK]


cdef Py_ssize_t encode_plain_rows(Zones *zones, Py_ssize_t first, Py_ssize_t i, Py_ssize_t count,
                                  History *history, Unit unit, Block *block) noexcept nogil:
    # Does what `encode_row` would for a block's rows from `i` on, and returns where it stopped.
    # A plain row follows its sibling, its last child or an earlier branch, has nothing hidden, and
    # needs only `block`. Nearly all of a recording's rows are plain. The stack must have room.
    cdef Siblings *bottom = <Siblings *>history.stack.items
    if history.stack.length == 0:
        return i
    cdef Siblings *top = bottom + history.stack.length - 1
    cdef Siblings *below
    cdef const int32_t *tracks = zones.track + first
    cdef const int32_t *sites = zones.site + first
    cdef const int32_t *depths = zones.depth + first
    cdef const int64_t *starts = zones.start + first
    cdef const int64_t *durs = zones.dur + first
    cdef const int64_t *selves = zones.self + first
    cdef const uint8_t *finished = zones.finished + first
    cdef int64_t track = history.track, end = history.end, last_depth = history.depth
    cdef int64_t depth, start, dur, hidden
    cdef uint64_t site, depth_change, lead, tail
    while i < count:
        site, depth, start, dur = <uint32_t>sites[i], depths[i], starts[i], durs[i]
        if depth >= last_depth:
            lead, tail, hidden = start - end, dur, dur - selves[i]
            depth_change, below = 2 * (depth - last_depth), top
        else:
            if RARELY(depth != last_depth - 1 or top == bottom):
                break
            lead, tail, hidden = top.start - start, start + dur - end, dur - top.total - selves[i]
            depth_change, below = 1, top - 1
        lead, tail = small_quotient(lead, &unit), small_quotient(tail, &unit)
        if RARELY((lead | tail) >> 15 | (site | depth_change) >> 16 | hidden
                  or tracks[i] != track or not finished[i]):
            break
        block.site[i], block.depth[i] = site, depth_change
        block.lead[i], block.tail[i] = 2 * lead, 2 * tail
        if below.depth == depth:
            top = below
            top.total += dur
        else:
            top = below + 1
            top[0] = Siblings(depth, start, dur)
        last_depth, end = depth, start + dur
        i += 1
    history.stack.length, history.depth, history.end = top - bottom + 1, last_depth, end
    return i


cdef bint encode_row(Zones *zones, Py_ssize_t row, History *history, const Unit *unit,
                     Planes *planes, Block *block, Py_ssize_t i) except -1 nogil:
    # Returns whether the unit divides its times.
    cdef Siblings children = Siblings(0, 0, 0)
    cdef int64_t track = zones.track[row], depth = zones.depth[row]
    cdef int64_t start = zones.start[row], dur = zones.dur[row]
    cdef int64_t lead = start - history.end, tail = dur
    if take_children(history, track, depth, &children):
        lead, tail = children.start - start, start + dur - history.end
    cdef int64_t hidden = dur - children.total - zones.self[row]
    if not (divides(unit, lead) and divides(unit, tail) and divides(unit, hidden)):
        return False
    block.site[i] = put_high(&planes[<int>SITE], zones.rows, row, <uint32_t>zones.site[row])
    block.depth[i] = put_high(&planes[<int>DEPTH], zones.rows, row, zigzag(depth - history.depth))
    block.lead[i] = put_high(&planes[<int>LEAD], zones.rows, row, zigzag(in_units(lead, unit)))
    block.tail[i] = put_high(&planes[<int>TAIL], zones.rows, row, zigzag(in_units(tail, unit)))
    put(&planes[<int>TRACK], zones.rows, row, zigzag(track - history.track), 0)
    put(&planes[<int>SELF], zones.rows, row, zigzag(in_units(hidden, unit)), 0)
    put(&planes[<int>UNFINISHED], zones.rows, row, not zones.finished[row], 0)
    remember(history, track, depth, start, dur)
    return True


cdef inline uint16_t put_high(Planes *planes, Py_ssize_t rows, Py_ssize_t row,
                              uint64_t value) noexcept nogil:
    # Returns the rest, which is for `put_block`.
    put(planes, rows, row, value, 2)
    return <uint16_t>value


cdef bint encode_rows(Zones *zones, Planes *planes, History *history, Unit unit,
                      int64_t earliest) except -1 nogil:
    # Returns False as soon as it meets a time that the unit does not divide.
    cdef Block block
    cdef Py_ssize_t first = 0, count, i
    cdef int column
    for column in range(COLUMNS):
        planes[column].width = 0
    history.stack.length, history.track, history.depth, history.end = 0, 0, 0, earliest
    while first < zones.rows:
        count, i = min(<Py_ssize_t>BLOCK, zones.rows - first), 0
        if history.stack.capacity < history.stack.length + BLOCK:
            grow(&history.stack, history.stack.length + BLOCK, sizeof(Siblings))
        while (i := encode_plain_rows(zones, first, i, count, history, unit, &block)) < count:
            if not encode_row(zones, first + i, history, &unit, planes, &block, i):
                return False
            i += 1
        put_block(&planes[<int>SITE], zones.rows, first, block.site, count)
        put_block(&planes[<int>DEPTH], zones.rows, first, block.depth, count)
        put_block(&planes[<int>LEAD], zones.rows, first, block.lead, count)
        put_block(&planes[<int>TAIL], zones.rows, first, block.tail, count)
        first += count
    return True


def encode(columns):
    """Returns the sections by number, the time range, and whether any zone is unfinished."""
    cdef Zones zones = zones_of(columns)
    cdef Planes planes[COLUMNS]
    cdef History history = History(Vector(NULL, 0, 0), 0, 0, 0)
    cdef int64_t time_range[2]
    cdef Unit unit
    cdef int column
    cdef Py_ssize_t room = 8 * zones.rows
    cdef bytes scratch = PyBytes_FromStringAndSize(NULL, COLUMNS * room)
    for column in range(COLUMNS):
        planes[column].data = <uint8_t *>PyBytes_AS_STRING(scratch) + column * room
    try:
        with nogil:
            find_time_range(&zones, time_range)
            # The first rows' unit is nearly always that of all.
            unit = find_unit(&zones, min(zones.rows, <Py_ssize_t>BLOCK), time_range[0])
            if not encode_rows(&zones, planes, &history, unit, time_range[0]):
                unit = find_unit(&zones, zones.rows, time_range[0])
                if not encode_rows(&zones, planes, &history, unit, time_range[0]):
                    unit = make_unit(1)  # The differences between its times have wrapped.
                    encode_rows(&zones, planes, &history, unit, time_range[0])
    finally:
        free(history.stack.items)
    sections, view = {UNIT_SECTION: int(unit.size).to_bytes(8, "little")}, memoryview(scratch)
    for column in range(COLUMNS):
        sections[column + 1] = view[column * room:column * room + planes[column].width * zones.rows]
    return sections, (time_range[0], time_range[1]), planes[<int>UNFINISHED].width > 0


def encode_lengths(lengths, Py_ssize_t rows):
    """The byte planes of the lengths of some texts, which are uint32."""
    cdef const uint32_t *length = <uint32_t *>items_of(lengths, rows, 4)
    cdef bytes out = PyBytes_FromStringAndSize(NULL, 4 * rows)
    cdef Planes planes = Planes(<uint8_t *>PyBytes_AS_STRING(out), 0)
    cdef Py_ssize_t row
    with nogil:
        for row in range(rows):
            put(&planes, rows, row, length[row], 0)
    return out[:planes.width * rows]


def split_sections(bytes payload):
    """The payload's sections by number, as views into it."""
    cdef const uint8_t *base = <const uint8_t *>PyBytes_AS_STRING(payload)
    cdef Cursor cursor = Cursor(base, base + len(payload))
    cdef const uint8_t *header
    cdef size_t size, offset
    view = memoryview(payload)
    sections = {}
    while cursor.at < cursor.end:
        if cursor.end - cursor.at < 5:
            raise Malformed("it ends in the middle of a section's header")
        header = take(&cursor, 5)
        size = header[1] | header[2] << 8 | header[3] << 16 | <size_t>header[4] << 24
        if size > <size_t>(cursor.end - cursor.at):
            raise Malformed(f"it ends in the middle of section {header[0]}")
        offset = take(&cursor, size) - base
        sections[header[0]] = view[offset:offset + size]
    return sections


cdef Planes planes_of(object section, Py_ssize_t rows) except *:
    cdef Py_ssize_t size = len(section)
    if size and (not rows or size % rows or size // rows > 8):
        raise Malformed("a column does not fit its chunk's number of rows")
    return Planes(<uint8_t *>items_of(section, size, 1), size // rows if size else 0)


cdef int decode_rows(Zones *zones, Planes *planes, History *history, int64_t unit,
                     uint64_t last_track, uint64_t last_site, int64_t last_time) except -1 nogil:
    cdef uint64_t values[COLUMNS][BLOCK]
    cdef Siblings children = Siblings(0, 0, 0)
    cdef Py_ssize_t first = 0, count, i, row, has_unknown_ids = 0
    cdef int64_t start, dur, track, depth, signs = 0, first_time = history.end
    cdef int column
    while first < zones.rows:
        count = min(<Py_ssize_t>BLOCK, zones.rows - first)
        for column in range(COLUMNS):
            gather(&planes[column], zones.rows, first, values[column], count)
        for i in range(count):
            row = first + i
            track = history.track + unzigzag(values[<int>TRACK][i])
            depth = history.depth + unzigzag(values[<int>DEPTH][i])
            if take_children(history, track, depth, &children):
                start = children.start - unit * unzigzag(values[<int>LEAD][i])
                dur = history.end + unit * unzigzag(values[<int>TAIL][i]) - start
            else:
                start = history.end + unit * unzigzag(values[<int>LEAD][i])
                dur = unit * unzigzag(values[<int>TAIL][i])
            has_unknown_ids |= <uint64_t>track >= last_track
            has_unknown_ids |= values[<int>SITE][i] >= last_site
            # Each of these must not be negative, so one sign bit checks them all.
            signs |= dur | <int32_t>depth
            signs |= (start - first_time) | (last_time - start) | (last_time - start - dur)
            zones.track[row] = min(<uint64_t>track, last_track)
            zones.site[row] = min(values[<int>SITE][i], last_site)
            zones.depth[row], zones.start[row], zones.dur[row] = depth, start, dur
            zones.self[row] = dur - children.total - unit * unzigzag(values[<int>SELF][i])
            zones.finished[row] = not values[<int>UNFINISHED][i]
            remember(history, track, depth, start, dur)
        first += count
    if signs < 0:
        with gil:
            raise Malformed(
                "a zone has a negative length or depth, or lies outside its chunk's times"
            )
    return has_unknown_ids


def decode(dict sections, time_range, columns, uint64_t track_count, uint64_t site_count):
    """Fill the columns. An id past its count becomes that count; returns whether any did."""
    cdef int64_t start_ns = time_range[0], end_ns = time_range[1]
    cdef Zones zones = zones_of(columns)
    cdef Planes planes[COLUMNS]
    cdef History history = History(Vector(NULL, 0, 0), 0, 0, start_ns)
    cdef int column, has_unknown_ids
    stated_unit = int.from_bytes(sections.get(UNIT_SECTION, b"\1"), "little")
    if stated_unit > INT64_MAX:
        raise Malformed("its unit is out of range")
    cdef int64_t unit = stated_unit
    for column in range(COLUMNS):
        planes[column] = planes_of(sections.get(column + 1, b""), zones.rows)
    try:
        with nogil:
            has_unknown_ids = decode_rows(
                &zones, planes, &history, unit, track_count, site_count, end_ns
            )
        return has_unknown_ids != 0
    finally:
        free(history.stack.items)


def decode_lengths(section, lengths, Py_ssize_t rows):
    """Fill `lengths`, which holds 64-bit integers, from what `encode_lengths` made."""
    cdef Planes planes = planes_of(section, rows)
    if planes.width > 4:
        raise Malformed("a text is longer than a chunk")
    gather(&planes, rows, 0, <uint64_t *>items_of(lengths, rows, 8), rows)
