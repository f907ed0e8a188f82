"""Zones to and from the byte planes of a zones chunk. See docs/formats/reel.md.

Predictions are corrected by stored differences, so rows come back exactly however they nest.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from tracereel._util.native cimport Cursor, Vector, Zones, items_of, push, take, zones_of

from tracereel._model.checks import Malformed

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


cdef inline void scatter(Planes *planes, Py_ssize_t rows, Py_ssize_t first,
                         const uint64_t *values, Py_ssize_t count) noexcept nogil:
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    cdef int plane, width = 0
    cdef uint8_t *out
    for i in range(count):
        bits |= values[i]
    while width < 8 and bits >> 8 * width:
        width += 1
    while planes.width < width:
        memset(planes.data + planes.width * rows, 0, rows)
        planes.width += 1
    for plane in range(width):
        out = planes.data + plane * rows + first
        for i in range(count):
            out[i] = <uint8_t>(values[i] >> 8 * plane)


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


cdef inline uint64_t in_units(int64_t value, const Unit *unit) noexcept nogil:
    return zigzag(<int64_t>(<uint64_t>(value >> unit.shift) * unit.inverse))


cdef Unit find_unit(Zones *zones, int64_t *time_range) noexcept nogil:
    # Fills `time_range` too, since starts count from its beginning.
    cdef Unit unit = make_unit(1_000_000)
    cdef Py_ssize_t row
    cdef int64_t first = INT64_MAX, last = INT64_MIN
    for row in range(zones.rows):
        first = min(first, zones.start[row])
        last = max(last, zones.start[row] + zones.dur[row])
    for row in range(zones.rows):
        if unit.size == 1:
            break
        fit_unit(&unit, zones.start[row] - first)
        fit_unit(&unit, zones.dur[row])
        fit_unit(&unit, zones.self[row])
    time_range[0], time_range[1] = first, last
    return unit


cdef int encode_rows(Zones *zones, Planes *planes, History *history, Unit unit) except -1 nogil:
    cdef uint64_t values[COLUMNS][BLOCK]
    cdef Siblings children = Siblings(0, 0, 0)
    cdef Py_ssize_t first = 0, count, i, row
    cdef int64_t start, dur, track, depth
    cdef int column
    while first < zones.rows:
        count = min(<Py_ssize_t>BLOCK, zones.rows - first)
        for i in range(count):
            row = first + i
            track, depth = zones.track[row], zones.depth[row]
            start, dur = zones.start[row], zones.dur[row]
            if take_children(history, track, depth, &children):
                values[<int>LEAD][i] = in_units(children.start - start, &unit)
                values[<int>TAIL][i] = in_units(start + dur - history.end, &unit)
            else:
                values[<int>LEAD][i] = in_units(start - history.end, &unit)
                values[<int>TAIL][i] = in_units(dur, &unit)
            values[<int>TRACK][i] = zigzag(track - history.track)
            values[<int>SITE][i] = <uint32_t>zones.site[row]
            values[<int>DEPTH][i] = zigzag(depth - history.depth)
            values[<int>SELF][i] = in_units(dur - children.total - zones.self[row], &unit)
            values[<int>UNFINISHED][i] = not zones.finished[row]
            remember(history, track, depth, start, dur)
        for column in range(COLUMNS):
            scatter(&planes[column], zones.rows, first, values[column], count)
        first += count
    return 0


def encode(columns):
    """Returns the sections by number, the time range, and whether any zone is unfinished."""
    cdef Zones zones = zones_of(columns)
    cdef Planes planes[COLUMNS]
    cdef History history = History(Vector(NULL, 0, 0), 0, 0, 0)
    cdef int64_t time_range[2]
    cdef Unit unit
    cdef int column
    cdef uint8_t *scratch = <uint8_t *>malloc(COLUMNS * 8 * zones.rows + 1)
    if not scratch:
        raise MemoryError()
    try:
        for column in range(COLUMNS):
            planes[column] = Planes(scratch + column * 8 * zones.rows, 0)
        with nogil:
            unit = find_unit(&zones, time_range)
            history.end = time_range[0]
            encode_rows(&zones, planes, &history, unit)
        sections = {UNIT_SECTION: int(unit.size).to_bytes(8, "little")}
        for column in range(COLUMNS):
            sections[column + 1] = planes[column].data[:planes[column].width * zones.rows]
        return sections, (time_range[0], time_range[1]), planes[<int>UNFINISHED].width > 0
    finally:
        free(scratch)
        free(history.stack.items)


def encode_lengths(lengths, Py_ssize_t rows):
    """The byte planes of the lengths of some texts, which are uint32."""
    cdef const uint32_t *length = <uint32_t *>items_of(lengths, rows, 4)
    cdef bytes out = PyBytes_FromStringAndSize(NULL, 4 * rows)
    cdef Planes planes = Planes(<uint8_t *>PyBytes_AS_STRING(out), 0)
    cdef uint64_t value
    cdef Py_ssize_t row
    with nogil:
        for row in range(rows):
            value = length[row]
            scatter(&planes, rows, row, &value, 1)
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
