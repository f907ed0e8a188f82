# distutils: extra_compile_args = -O3
"""Splitting an array of events into columns of JSON text. Only times are decoded here."""

from libc.stdint cimport INT64_MIN, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp, memcpy, memset, strchr

from tracereel._util.native cimport Vector, append, items_of, push

ctypedef const uint8_t *Text

cdef extern from *:
    enum: PY_LITTLE_ENDIAN
    int __builtin_ctzll(unsigned long long) nogil

cdef enum:
    MAX_DEPTH = 200
    MAX_EVENT_BYTES = 1 << 29
    MAX_UNKNOWN = 32

MOST_LEVELS, MOST_EVENT_BYTES = MAX_DEPTH, MAX_EVENT_BYTES

# The members of a label follow one another. So do those of a thread, and the rare ones.
cdef enum:
    OTHER, PH, TS, DUR, PID, TID, NAME, CAT, ROUNDTRIP, ARGS, ID, ID2, SCOPE, BIND_ID
    FLOW_IN, FLOW_OUT, BINDING, INSTANT_SCOPE, THREAD_TS, THREAD_DUR
    COUNTER_ID, FRAME, STACK, END_FRAME, END_STACK, MEMBERS

cdef enum:
    ROWS, EXTRAS, LABELS, THREADS, ARGUMENTS, RARE, COLUMNS

# The bits of a row's `flags`.
cpdef enum:
    HAS_ID = 1
    IS_LOCAL = 2
    FLOWS_IN = 4
    FLOWS_OUT = 8
    BINDS_ENCLOSING = 16
    OF_PROCESS = 32
    IS_GLOBAL = 64

MISSING = INT64_MIN


cdef struct Value:
    Text start
    Text end


# The keys of unknown members follow the values of the known ones.
cdef struct Event:
    int known, unknown
    Value members[<int>MEMBERS + <int>MAX_UNKNOWN]


# The three ends are offsets in the columns of text.
cdef struct Row:
    int64_t ts, dur
    uint64_t id
    int32_t label_end, thread_end, args_end
    uint8_t phase, flags


# What most files lack, so that only the rows that have it pay for it.
cdef struct Extra:
    int64_t thread_ts, thread_dur
    int32_t row, rare_end


cdef class Splitter:
    """Collects a Row for each event, and its texts in columns of JSON.

    A label is `[name,cat,tr]`, and a thread `[pid,tid]`. Args lose their white space.
    The rare members are `[a counter's id,sf,stack,esf,estack]`, and then the keys of unknown ones.
    """

    cdef Vector columns[COLUMNS]

    def __dealloc__(self):
        for column in range(COLUMNS):
            free(self.columns[column].items)

    def __len__(self):
        return self.columns[ROWS].length

    def split(self, data, Py_ssize_t position, Py_ssize_t stop):
        """Take the events that start before `stop`. Returns where it ended, and if more follow."""
        cdef Py_ssize_t size = len(data)
        cdef Text base = <Text>items_of(data, size, 1)
        cdef Text at, after
        cdef Text end = base + size
        cdef Event event
        if not 0 <= position <= size:
            raise ValueError("the position is outside the data")
        at = base + position
        with nogil:
            while True:
                while at < end and (is_space(at[0]) or at[0] == c','):
                    at += 1
                if at == end or at[0] != c'{' or at - base >= stop:
                    break
                event.known = event.unknown = 0
                memset(event.members, 0, MEMBERS * sizeof(Value))
                after = skip_object(at, at + min(end - at, MAX_EVENT_BYTES), &event, 0)
                if not after:
                    break
                if not event.members[TS].start and not ends_an_event(skip_space(after, end), end):
                    break
                if event.known or event.unknown:  # JAX ends every trace with an empty object.
                    self.add(&event)
                at = after
        return at - base, at < end and at - base >= stop

    def take(self):
        """The bytes of the rows, extras, labels, threads, args and rare members so far."""
        self.columns[EXTRAS].length *= sizeof(Extra)
        self.columns[ROWS].length *= sizeof(Row)
        taken = []
        for column in range(COLUMNS):
            taken.append((<char *>self.columns[column].items)[:self.columns[column].length])
            self.columns[column].length = 0
        return taken

    cdef int add(self, Event *event) except -1 nogil:
        cdef Value *members = event.members
        cdef Row *row = <Row *>push(&self.columns[ROWS], sizeof(Row))
        cdef Value args = members[ARGS], id = members[ID]
        row.phase = letter(members[PH])
        row.ts, row.dur = nanoseconds(members[TS]), nanoseconds(members[DUR])
        cdef int flags = 0
        if is_true(members[FLOW_IN]):
            flags |= FLOWS_IN
        if is_true(members[FLOW_OUT]):
            flags |= FLOWS_OUT
        if flags and members[BIND_ID].start:
            id = members[BIND_ID]
        elif members[ID2].start:
            id = members[ID2]
            if is_local(id):
                flags |= IS_LOCAL
        if id.start:
            flags |= HAS_ID
        if letter(members[BINDING]) == c'e':
            flags |= BINDS_ENCLOSING
        if letter(members[INSTANT_SCOPE]) == c'p':
            flags |= OF_PROCESS
        elif letter(members[INSTANT_SCOPE]) == c'g':
            flags |= IS_GLOBAL
        row.flags = flags
        row.id = hash_onto(members[SCOPE], hash_onto(id, 0xCBF29CE484222325ULL))
        row.label_end = append_array(&self.columns[LABELS], &members[NAME], 3)
        row.thread_end = append_array(&self.columns[THREADS], &members[PID], 2)
        if args.start and args.start[0] == c'{' and skip_space(args.start + 1, args.end)[0] != c'}':
            append_compact(&self.columns[ARGUMENTS], args.start, args.end)
        elif args.start and args.start[0] != c'{' and args.start[0] != c'n':
            append(&self.columns[ARGUMENTS], <char *>b'{"args":', 8)
            append_compact(&self.columns[ARGUMENTS], args.start, args.end)
            append(&self.columns[ARGUMENTS], <char *>b'}', 1)
        row.args_end = self.columns[ARGUMENTS].length
        if row.phase == c'C':
            members[COUNTER_ID] = id
        return self.add_extra(event)

    cdef inline int add_extra(self, Event *event) except -1 nogil:
        cdef Value *members = event.members
        cdef bint has_rare = event.unknown
        cdef int i
        for i in range(<int>COUNTER_ID, <int>MEMBERS):
            has_rare |= members[i].start != NULL
        if not (has_rare or members[THREAD_TS].start or members[THREAD_DUR].start):
            return 0
        cdef Extra *extra = <Extra *>push(&self.columns[EXTRAS], sizeof(Extra))
        extra.row = self.columns[ROWS].length - 1
        extra.thread_ts = nanoseconds(members[THREAD_TS])
        extra.thread_dur = nanoseconds(members[THREAD_DUR])
        if has_rare:
            append_array(
                &self.columns[RARE], &members[COUNTER_ID], MEMBERS - COUNTER_ID + event.unknown
            )
        extra.rare_end = self.columns[RARE].length
        return 0


def count_backslashes(data, Py_ssize_t position, Py_ssize_t stop):
    """Count the backslashes before `stop`, to tell whether the file's writer escaped them.

    Returns where it ended, how many are escaped, and how many start no escape of JSON.
    """
    cdef Py_ssize_t size = len(data), escaped = 0, stray = 0
    cdef Text base = <Text>items_of(data, size, 1)
    cdef Text found
    if not 0 <= position <= size:
        raise ValueError("the position is outside the data")
    stop = min(stop, size)
    with nogil:
        while position < stop:
            found = <Text>memchr(base + position, c'\\', stop - position)
            if not found or found + 1 == base + size:
                position = stop
                break
            # Two at the start of a text may be those of a network path.
            escaped += found[1] == c'\\' and found > base and found[-1] != c'"'
            stray += not is_escape(found, base + size)
            position = found + 2 - base
    return position, escaped, stray


cdef inline uint8_t letter(Value value) noexcept nogil:
    # The character of a string that has just one, or 0.
    return value.start[1] if value.end - value.start == 3 and value.start[0] == c'"' else 0


cdef inline bint is_space(uint8_t byte) noexcept nogil:
    return byte <= 32 and (byte == 32 or byte == 10 or byte == 13 or byte == 9)


cdef inline bint is_digit(uint8_t byte) noexcept nogil:
    return <uint8_t>(byte - 48) < 10


cdef inline Text skip_space(Text at, Text end) noexcept nogil:
    while at < end and is_space(at[0]):
        at += 1
    return at


cdef inline bint ends_an_event(Text at, Text end) noexcept nogil:
    # Else a brace in a name, after an unescaped quote, was taken for the event's.
    return at == end or at[0] == c',' or at[0] == c']' or at[0] == c'{'


cdef inline bint is_escape(Text at, Text end) noexcept nogil:
    cdef int i
    if end - at < 2 or not at[1] or not strchr(b'"\\/bfnrtu', at[1]):
        return False
    for i in range(2, 6 if at[1] == c'u' else 2):
        if end - at <= i or not (is_digit(at[i]) or c'a' <= at[i] | 32 <= c'f'):
            return False
    return True


# Each of these returns the end of what starts at `at`, or NULL if that is not JSON.

cdef inline Text skip_string(Text at, Text end) noexcept nogil:
    cdef uint64_t word, found, ones = 0x0101010101010101ULL
    at += 1
    while True:
        while end - at >= 8:  # until one of eight bytes is a quote, a backslash or a control
            memcpy(&word, at, 8)
            found = (word ^ 34 * ones) - ones | (word ^ 92 * ones) - ones | word - 32 * ones
            found &= ~word & 128 * ones
            if found:
                if PY_LITTLE_ENDIAN:
                    at += __builtin_ctzll(found) >> 3
                break
            at += 8
        while at < end and at[0] >= 32 and at[0] != c'"' and at[0] != c'\\':
            at += 1
        if at < end and at[0] == c'"':
            return at + 1
        if at == end or at[0] < 32 or not is_escape(at, end):
            return NULL
        at += 2


cdef inline Text skip_digits(Text at, Text end) noexcept nogil:
    if at == end or not is_digit(at[0]):
        return NULL
    while at < end and is_digit(at[0]):
        at += 1
    return at


cdef inline Text skip_number(Text at, Text end) noexcept nogil:
    at += at < end and at[0] == c'-'
    at = at + 1 if at < end and at[0] == c'0' else skip_digits(at, end)
    if at and at < end and at[0] == c'.':
        at = skip_digits(at + 1, end)
    if at and at < end and at[0] | 32 == c'e':
        at += 1
        at = skip_digits(at + (at < end and (at[0] == c'+' or at[0] == c'-')), end)
    return at


cdef inline Text skip_word(Text at, Text end, const char *word, Py_ssize_t size) noexcept nogil:
    return at + size if end - at >= size and not memcmp(at, word, size) else NULL


cdef inline Text skip_value(Text at, Text end, int depth) noexcept nogil:
    if at == end or depth > MAX_DEPTH:
        return NULL
    if at[0] == c'"':
        return skip_string(at, end)
    if at[0] == c'{':
        return skip_object(at, end, NULL, depth + 1)
    if at[0] == c'[':
        return skip_array(at, end, depth + 1)
    return (
        skip_number(at, end) or skip_word(at, end, b"true", 4) or skip_word(at, end, b"false", 5)
        or skip_word(at, end, b"null", 4) or skip_word(at, end, b"NaN", 3)
        or skip_word(at + (at[0] == c'-'), end, b"Infinity", 8)
    )


cdef Text skip_array(Text at, Text end, int depth) noexcept nogil:
    at = skip_space(at + 1, end)
    if at < end and at[0] == c']':
        return at + 1
    while True:
        at = skip_value(at, end, depth)
        at = skip_space(at, end) if at else end
        if at == end or at[0] != c',':
            return at + 1 if at < end and at[0] == c']' else NULL
        at = skip_space(at + 1, end)


cdef Text skip_object(Text at, Text end, Event *event, int depth) noexcept nogil:
    cdef Text key, key_end, value
    at = skip_space(at + 1, end)
    if at < end and at[0] == c'}':
        return at + 1
    while at < end and at[0] == c'"':
        key, key_end = at + 1, skip_string(at, end)
        at = skip_space(key_end, end) if key_end else end
        if at == end or at[0] != c':':
            return NULL
        value = skip_space(at + 1, end)
        at = skip_value(value, end, depth)
        if event and at:
            keep_member(event, Value(key - 1, key_end), Value(value, at))
        at = skip_space(at, end) if at else end
        if at == end or at[0] != c',':
            return at + 1 if at < end and at[0] == c'}' else NULL
        at = skip_space(at + 1, end)
    return NULL


cdef inline void keep_member(Event *event, Value key, Value value) noexcept nogil:
    cdef int member = member_named(key.start + 1, key.end - 1)
    if member != OTHER:
        event.members[member] = value
        event.known += 1
    elif event.unknown < MAX_UNKNOWN:
        event.members[MEMBERS + event.unknown] = key
        event.unknown += 1


cdef inline bint is_word(Text at, Text end, const char *word, Py_ssize_t size) noexcept nogil:
    return end - at == size and not memcmp(at, word, size)


cdef inline int member_named(Text at, Text end) noexcept nogil:
    return (
        PH if is_word(at, end, b"ph", 2) else TS if is_word(at, end, b"ts", 2)
        else PID if is_word(at, end, b"pid", 3) else TID if is_word(at, end, b"tid", 3)
        else DUR if is_word(at, end, b"dur", 3) else CAT if is_word(at, end, b"cat", 3)
        else NAME if is_word(at, end, b"name", 4) else ARGS if is_word(at, end, b"args", 4)
        else ROUNDTRIP if is_word(at, end, b"tr", 2) else ID if is_word(at, end, b"id", 2)
        else ID2 if is_word(at, end, b"id2", 3) else SCOPE if is_word(at, end, b"scope", 5)
        else BIND_ID if is_word(at, end, b"bind_id", 7)
        else FLOW_IN if is_word(at, end, b"flow_in", 7)
        else FLOW_OUT if is_word(at, end, b"flow_out", 8)
        else THREAD_TS if is_word(at, end, b"tts", 3)
        else THREAD_DUR if is_word(at, end, b"tdur", 4)
        else INSTANT_SCOPE if is_word(at, end, b"s", 1) else BINDING if is_word(at, end, b"bp", 2)
        else FRAME if is_word(at, end, b"sf", 2) else STACK if is_word(at, end, b"stack", 5)
        else END_FRAME if is_word(at, end, b"esf", 3)
        else END_STACK if is_word(at, end, b"estack", 6) else OTHER
    )


cdef inline bint is_true(Value value) noexcept nogil:
    return value.start and value.start[0] == c't'


cdef inline bint is_local(Value id2) noexcept nogil:
    cdef Text key = skip_space(id2.start + 1, id2.end)
    return id2.start[0] == c'{' and skip_word(key, id2.end, b'"local"', 7) != NULL


cdef inline uint64_t hash_onto(Value value, uint64_t hash) noexcept nogil:
    # Without quotes, since 7 and "7" are one id.
    cdef Py_ssize_t i
    for i in range(value.end - value.start):
        if value.start[i] > c'"':
            hash = (hash ^ value.start[i]) * 0x100000001B3ULL
    return hash * 0x100000001B3ULL


cdef inline int64_t nanoseconds(Value value) noexcept nogil:
    # Most times have at most three decimals, no sign and no exponent, and cannot overflow.
    cdef Text at = value.start, end = value.end
    cdef uint64_t us = 0
    while at < end and is_digit(at[0]):
        us, at = 10 * us + at[0] - 48, at + 1
    cdef Py_ssize_t rest = end - at
    if not 0 < at - value.start < 17 or us >> 53 or rest > 4:
        return nanoseconds_slowly(value)
    if not rest:
        return 1000 * us
    if at[0] != c'.' or (rest == 4 and not is_digit(at[2])):
        return nanoseconds_slowly(value)
    # Without branches, since the number of decimals is hard to predict.
    cdef int tens = (rest > 2) * (at[1 + (rest > 2)] - 48), units = (rest > 3) * (end[-1] - 48)
    return 1000 * us + 100 * (at[1] - 48) + 10 * tens + units


cdef int64_t nanoseconds_slowly(Value value) noexcept nogil:
    # From microseconds in decimal, which may be quoted, to the nearest. Past 2**63, the largest.
    cdef Text at = value.start, end = value.end, digits_end
    cdef int64_t wanted = 3, exponent = 0, i
    cdef uint64_t ns = 0, largest = 0x7FFFFFFFFFFFFFFFULL
    if at and at[0] == c'"':
        at, end = at + 1, end - 1
        if skip_number(at, end) != end:
            return INT64_MIN
    if not at or not is_digit(end[-1]):
        return INT64_MIN
    cdef bint is_negative = at[0] == c'-'
    at += is_negative
    digits_end = skip_digits(at, end)
    wanted += digits_end - at
    if digits_end < end and digits_end[0] == c'.':
        digits_end = skip_digits(digits_end + 1, end)
    if digits_end < end:
        for i in range(1, end - digits_end):
            if is_digit(digits_end[i]):
                exponent = min(1000, 10 * exponent + digits_end[i] - 48)
        wanted += -exponent if digits_end[1] == c'-' else exponent
    for i in range(wanted):
        if ns > largest // 10:
            ns = largest
            break
        ns = 10 * ns + (at[0] - 48 if at < digits_end else 0)
        at += at < digits_end
        at += at < digits_end and at[0] == c'.'
    ns = min(largest, ns + (wanted >= 0 and at < digits_end and at[0] >= c'5'))
    return -<int64_t>ns if is_negative else <int64_t>ns


cdef inline Py_ssize_t append_array(Vector *text, Value *values, int count) except -1 nogil:
    cdef int i
    for i in range(count):
        (<char *>push(text, 1))[0] = c',' if i else c'['
        if values[i].start:
            append(text, values[i].start, values[i].end - values[i].start)
        else:
            append(text, <char *>b"null", 4)
    (<char *>push(text, 1))[0] = c']'
    return text.length


cdef inline int append_compact(Vector *text, Text at, Text end) except -1 nogil:
    cdef Text start
    while at < end:
        start = at
        while at < end and at[0] > 32:
            at = skip_string(at, end) if at[0] == c'"' else at + 1
        append(text, start, at - start)
        at = skip_space(at, end)
    return 0
