"""Pairing a pool's events into zones.

A call's level is its position in the thread's stack, as the probe counts it. A zone's depth is its
position among the open zones here. A zone made by hand has a token instead of a level.
"""

from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memmove, memset

from tracereel._collector._pool cimport (
    CHUNK_SLOTS, KIND_BITS, NOTE_FIRST, NOTE_LAST, EVENT_CALL, EVENT_RETURN, EVENT_ZONE_BEGIN,
    EVENT_SPAN_BEGIN, EVENT_TASK, EVENT_GREENLET, EVENT_NOTE, EVENT_THREAD_END, EVENT_ROW_END,
    FIELD_NONE, FIELD_INT, FIELD_UINT, FIELD_FLOAT, FIELD_TEXT, TickConverter, Pool, Slot, ns_at,
    RESOLUTION_NS,
)
from tracereel._util.native cimport Cursor, Vector, Zones, item_at, items_of, push, take, zones_of

from mmap import MAP_PRIVATE, mmap

from tracereel._model.rows import (
    BATCH_ROWS, BEGAN_EARLIER, BEGAN_EARLIER_AND_RETURNED, ZONE_COLUMN_SIZES, ZoneColumns,
)

cdef extern from "tracereel/_util/native.h":
    bint RARELY(bint condition) nogil
    void prefetch "__builtin_prefetch"(const void *)
    ctypedef unsigned long long uint128 "unsigned __int128"


class BadNote(Exception):
    """A note is not as the probe writes it. The program may have written over its pool."""


cdef list parse_note(bytes note):
    cdef const uint8_t *data = note
    cdef Cursor cursor = Cursor(data, data + len(note))
    cdef uint8_t tag
    cdef uint64_t number
    cdef double real
    fields = []
    while cursor.at < cursor.end:
        tag = take(&cursor, 1)[0]
        if tag == FIELD_NONE:
            fields.append(None)
            continue
        if cursor.end - cursor.at < 8:
            raise BadNote("it ends inside a field")
        memcpy(&number, take(&cursor, 8), 8)
        if tag == FIELD_TEXT:
            if <uint64_t>(cursor.end - cursor.at) < number:
                raise BadNote("it ends inside a text")
            fields.append(PyUnicode_DecodeUTF8(<char *>take(&cursor, number), number, "replace"))
        elif tag == FIELD_FLOAT:
            memcpy(&real, &number, 8)
            fields.append(real)
        elif tag == FIELD_INT:
            fields.append(<int64_t>number)
        elif tag == FIELD_UINT:
            fields.append(number)
        else:
            raise BadNote("it has a field of no known type")
    return fields


cdef int deliver_note(listener, list fields) except -1:
    """Call the listener's method for the note, once its fields have passed. See notes.py."""
    signature = [type(field) for field in fields]
    signature[0] = fields[0]
    method, bounded = listener.note_handlers[tuple(signature)]
    for index, name, low, limit in <list>bounded:
        if not low <= fields[index] < limit:
            raise BadNote(f"its {name} is out of range")
    fields[0] = listener
    method(*fields)
    return 0


cdef struct Total:
    int64_t count, total, self


cdef class ZoneSink:
    """The zones that have ended since they were last taken, and running totals by site."""

    cdef list full  # of (ZoneColumns, details by row)
    cdef object columns
    cdef dict details
    cdef Zones batch  # what `columns` holds so far
    cdef Py_ssize_t capacity
    cdef int64_t earlier_rows
    cdef Vector totals
    cdef list spare
    cdef int64_t taken_rows
    #: A finished zone that is shorter than this is left out, and adds to its parent's self time.
    cdef public int64_t shortest_ns
    cdef readonly int64_t unfinished
    #: For the estimate of overhead, kept or not: calls, zones made by hand, and rows of context.
    cdef readonly int64_t call_count, mark_count, row_count

    def __init__(self):
        self.full, self.spare = [], []

    def __dealloc__(self):
        free(self.totals.items)

    def take(self):
        """The batches, as (columns, {row: details}). Give each `columns` back to `recycle`."""
        self.finish_batch()
        full, self.full, self.taken_rows = self.full, [], self.earlier_rows
        return full

    def recycle(self, columns):
        self.spare.append(columns)

    def count(self, int32_t site, int64_t dur, int64_t self_ns):
        """Add a zone to the totals that is not stored here."""
        self.add_to_totals(site, dur, self_ns)

    def site_totals(self):
        """{site: (count, total_ns, self_ns)} over finished zones."""
        cdef Total *totals = <Total *>self.totals.items
        cdef Py_ssize_t site
        return {
            site: (totals[site].count, totals[site].total, totals[site].self)
            for site in range(self.totals.length)
            if totals[site].count
        }

    def totals_of(self, Py_ssize_t site):
        """(count, total_ns) of one site's finished zones."""
        cdef Total *totals = <Total *>self.totals.items
        if not 0 <= site < self.totals.length:
            return 0, 0
        return totals[site].count, totals[site].total

    cdef inline int add_to_totals(self, int32_t site, int64_t dur, int64_t self_ns) except -1:
        cdef Total *total = <Total *>item_at(&self.totals, site, sizeof(Total))
        total.count += 1
        total.total += dur
        total.self += self_ns
        return 0

    cdef inline void add_finished_rows(self, int32_t track, Py_ssize_t count) noexcept:
        """Take in rows whose other columns have been filled."""
        cdef int32_t *tracks = self.batch.track + self.batch.rows
        cdef Py_ssize_t row
        if count:
            for row in range(count):
                tracks[row] = track
            memset(self.batch.finished + self.batch.rows, True, count)
            self.batch.rows += count

    cdef int finish_batch(self) except -1:
        if self.batch.rows:
            self.full.append((self.columns._replace(rows=self.batch.rows), self.details))
            self.earlier_rows += self.batch.rows
            self.batch.rows = self.capacity = 0
        return 0

    cdef int start_batch(self) except -1:
        self.finish_batch()
        if self.spare:
            self.columns = self.spare.pop()
        else:
            # Spares are kept for good. Mapped, they take only the pages that were ever filled.
            sizes = [BATCH_ROWS * size for size in ZONE_COLUMN_SIZES]
            self.columns = ZoneColumns(0, *[mmap(-1, size, MAP_PRIVATE) for size in sizes])
        self.details = {}
        self.capacity = BATCH_ROWS
        self.batch = zones_of(self.columns._replace(rows=self.capacity))
        self.batch.rows = 0
        return 0

    cdef int lift_descendants(self, int32_t track, int64_t first_row) except -1:
        """Take 1 from the depths of a track's rows from `first_row` on, which lost an ancestor."""
        cdef int64_t end = self.earlier_rows
        lift_rows(self.batch.track, self.batch.depth, track, first_row - end, self.batch.rows)
        for columns, _ in reversed(self.full):
            if end <= first_row:
                break
            end -= columns.rows
            lift_rows(<int32_t *>items_of(columns.track, columns.rows, 4),
                      <int32_t *>items_of(columns.depth, columns.rows, 4),
                      track, first_row - end, columns.rows)
        return 0


cdef void lift_rows(int32_t *tracks, int32_t *depths, int32_t track, int64_t first,
                    Py_ssize_t rows) noexcept:
    cdef Py_ssize_t row
    for row in range(max(first, 0), rows):
        if tracks[row] == track and depths[row] > 0:
            depths[row] -= 1


# A call has the token NO_TOKEN, and a zone made by hand has the level NO_LEVEL. A call that was
# already running when its capture began has the token EARLIER.
cdef enum:
    NO_TOKEN = -1
    EARLIER = -2
    NO_LEVEL = -(1 << 30)

cdef struct OpenZone:
    int64_t start
    int64_t covered  # by its children so far
    int64_t first_row  # of the sink, where its descendants start
    # While a call inside it runs whose start was dropped, its self time stays at `frozen_self`,
    # until the call at `hidden_level` returns. That level is 0 otherwise.
    int64_t frozen_self
    int32_t hidden_level
    # It also stays there while this many zones inside it run whose begin was dropped.
    int32_t hidden_zones
    int32_t site
    int32_t level
    int32_t token
    uint32_t task
    bint has_details


cdef enum:
    FRACTION_BITS = 23
    SLOTS_AHEAD = 48  # The program wrote them on another core.

# A TickConverter for the minutes after its known moment, which needs no float and no division.
cdef struct WholeLine:
    uint64_t ticks
    uint64_t reach  # in ticks
    uint64_t head_start  # the part of a step that has passed at `ticks`, in fractions of a tick
    uint64_t steps_per_tick  # times 2**64, where a step is RESOLUTION_NS
    int64_t steps  # at `ticks`


cdef WholeLine in_whole_numbers(TickConverter line) noexcept:
    if not 0.01 < line.slope < 2:
        return WholeLine(0, 0, 0, 0, 0)
    cdef int64_t ns = line.ns + RESOLUTION_NS // 2
    cdef uint128 slope = <uint128><uint64_t>(line.slope * 2.0**62) << 2
    return WholeLine(
        line.ticks,
        1ULL << (63 - FRACTION_BITS),
        <uint64_t>((ns % RESOLUTION_NS << FRACTION_BITS) / line.slope),
        slope // RESOLUTION_NS + 1,
        ns // RESOLUTION_NS,
    )


cdef inline bint is_near(const WholeLine *line, uint64_t ticks) noexcept:
    return ticks - line.ticks < line.reach


cdef inline int64_t near_ns_at(const WholeLine *line, uint64_t ticks) noexcept:
    """What `ns_at` gives, unless the time is within a millionth of a nanosecond of a step."""
    cdef uint64_t fractions = ((ticks - line.ticks) << FRACTION_BITS) + line.head_start
    cdef int64_t steps = (<uint128>fractions * line.steps_per_tick) >> (64 + FRACTION_BITS)
    return (line.steps + steps) * RESOLUTION_NS


cdef class Stack:
    """One stream's open zones. Whatever is not a plain begin or end goes to its listener."""

    cdef Vector open_zones
    cdef dict details  # by depth
    cdef ZoneSink sink
    cdef object listener
    cdef list note_fragments
    # How many zones were open at the last `changes`, and how many of them are still as they were.
    cdef Py_ssize_t reported, unchanged
    # When a zone last began or ended. A zone around it cannot end before that.
    cdef int64_t last_zone_time
    cdef readonly int32_t track
    cdef readonly int64_t time
    cdef readonly uint32_t task
    #: Events that made no sense, or calls whose return never came.
    cdef public int64_t faults
    #: Its process's open rows of context, if it is a stream that may have any.
    cdef public object rows

    def __init__(self, track, ZoneSink sink not None, listener):
        self.track, self.sink, self.listener = track, sink, listener
        self.details, self.note_fragments = {}, []

    def __dealloc__(self):
        free(self.open_zones.items)

    def feed(self, Pool pool not None, Py_ssize_t index, Py_ssize_t first, Py_ssize_t end,
             sites, TickConverter line not None):
        """Take a chunk's slots from `first` to `end`. `sites` maps the probe's ids to ours.

        It stops after a switch of greenlets. Returns where, and the greenlet or else None.
        """
        cdef const Slot *slots = pool.chunk_at(index).slots
        cdef size_t site_count = len(sites)
        cdef const int32_t *site_of = <int32_t *>items_of(sites, site_count, 4)
        cdef Slot slot
        cdef int kind
        cdef int32_t argument
        cdef int64_t previous_time
        cdef OpenZone *top
        cdef WholeLine whole = in_whole_numbers(line)
        if first < 0 or end > CHUNK_SLOTS:
            raise IndexError(end)
        while first < end:
            first = self.pair_plain_calls(slots + first, slots + end, site_of, site_count, whole) - slots
            if first == end:
                break
            slot = slots[first]
            first += 1
            kind, argument = slot.head & ((1 << KIND_BITS) - 1), slot.head >> KIND_BITS
            previous_time, self.time = self.time, max(self.time, ns_at(line, slot.ticks))
            top = self.top()
            if kind > EVENT_SPAN_BEGIN:
                if kind == EVENT_NOTE:
                    first += self.take_note(slots + first, end - first, slot.id, argument)
                    site_count = len(sites)
                    site_of = <int32_t *>items_of(sites, site_count, 4)
                elif kind == EVENT_ROW_END and 0 <= argument < 2**16 and self.rows is not None:
                    self.sink.row_count += 1
                    self.rows.end(slot.id, self.time, argument)
                elif kind == EVENT_TASK:
                    self.task = slot.id
                elif kind == EVENT_GREENLET and self.track >= 0:
                    return first, slot.id
                elif kind == EVENT_THREAD_END:
                    self.listener.thread_ended()
                else:
                    self.faults += 1
            elif not 0 < slot.id < site_count or self.track < 0:
                self.faults += 1
            elif kind == EVENT_CALL:
                self.sink.call_count += 1
                if top and top.level >= argument:
                    self.end_lost_calls(previous_time, argument)
                self.open(site_of[slot.id], argument, NO_TOKEN)
            elif kind == EVENT_RETURN:
                if top and top.level == argument:
                    self.close(True)
                else:
                    self.return_out_of_turn(argument, previous_time)
            elif kind == EVENT_ZONE_BEGIN:
                self.sink.mark_count += 1
                self.open(site_of[slot.id], NO_LEVEL, argument)
            elif kind == EVENT_SPAN_BEGIN:
                self.sink.mark_count += 1
                self.listener.zone_escaped(argument, site_of[slot.id], self.time, {}, self.task)
            elif top and top.token == argument:
                self.close(True)
            else:
                self.listener.zone_ended_out_of_turn(argument)
        return first, None

    cdef const Slot *pair_plain_calls(self, const Slot *slot, const Slot *end, const int32_t *site_of,
                                      size_t site_count, WholeLine line) noexcept:
        """Do what `feed` would for calls and returns in their turn, up to the first other event.

        Nearly all events are such. Since this calls nothing, its state stays in registers.
        """
        if not self.open_zones.length or not site_count or self.track < 0:
            return slot
        cdef OpenZone *outermost = <OpenZone *>self.open_zones.items
        cdef OpenZone *last_place = outermost + self.open_zones.capacity - 1
        cdef OpenZone *top = self.top()
        cdef Py_ssize_t depth = top - outermost, unchanged = self.unchanged
        cdef Zones rows = self.sink.batch
        cdef Py_ssize_t row = rows.rows, first_row = row, capacity = self.sink.capacity
        cdef Total *totals = <Total *>self.sink.totals.items
        cdef size_t total_count = self.sink.totals.length
        cdef int64_t earlier_rows = self.sink.earlier_rows, shortest_ns = self.sink.shortest_ns
        cdef int64_t time = self.time, now, dur, self_ns
        cdef const Slot *first = slot
        cdef Slot event
        cdef int32_t kind, level
        while slot < end:
            event = slot[0]
            kind, level = event.head & ((1 << KIND_BITS) - 1), event.head >> KIND_BITS
            prefetch(slot + SLOTS_AHEAD)
            if RARELY(<uint32_t>(event.id - 1) >= site_count - 1 or not is_near(&line, event.ticks)):
                break
            now = max(time, near_ns_at(&line, event.ticks))
            if kind == EVENT_CALL:
                if RARELY(top.level >= level or top == last_place):
                    break
                top += 1
                depth += 1
                top.start, top.covered, top.first_row = now, 0, earlier_rows + row
                top.site, top.level, top.token, top.task = site_of[event.id], level, NO_TOKEN, self.task
                top.hidden_level = top.hidden_zones = top.has_details = 0
            else:
                if RARELY(kind != EVENT_RETURN or top.level != level or not depth or row == capacity
                          or top.hidden_level | top.hidden_zones | top.has_details
                          or <size_t>top.site >= total_count):
                    break
                dur = now - top.start
                if dur >= shortest_ns:
                    self_ns = dur - top.covered
                    totals[top.site].count += 1
                    totals[top.site].total += dur
                    totals[top.site].self += self_ns
                    rows.site[row], rows.depth[row] = top.site, depth
                    rows.start[row], rows.dur[row], rows.self[row] = top.start, dur, self_ns
                    row += 1
                    (top - 1).covered += dur
                    unchanged = min(unchanged, depth - 1)
                else:
                    unchanged = min(unchanged, depth)
                top -= 1
                depth -= 1
            time = now
            slot += 1
        self.sink.call_count += (slot - first + depth + 1 - self.open_zones.length) // 2
        self.time, self.open_zones.length, self.unchanged = time, depth + 1, unchanged
        if slot != first:
            self.last_zone_time = time
        self.sink.add_finished_rows(self.track, row - first_row)
        return slot

    cdef inline OpenZone *top(self) noexcept:
        if not self.open_zones.length:
            return NULL
        return <OpenZone *>self.open_zones.items + self.open_zones.length - 1

    cdef inline int open(self, int32_t site, int32_t level, int32_t token) except -1:
        cdef int64_t row = self.sink.earlier_rows + self.sink.batch.rows
        self.last_zone_time = self.time
        (<OpenZone *>push(&self.open_zones, sizeof(OpenZone)))[0] = OpenZone(
            self.time, 0, row, 0, 0, 0, site, level, token, self.task, False
        )
        return 0

    cdef inline int close(self, bint finished) except -1:
        if self.sink.batch.rows == self.sink.capacity:
            self.sink.start_batch()
        cdef OpenZone *zone = self.top()
        cdef Zones *batch = &self.sink.batch
        cdef Py_ssize_t depth = self.open_zones.length - 1, row = batch.rows
        cdef int64_t dur = self.time - zone.start
        cdef bint has_ended = finished
        self.last_zone_time = self.time
        if RARELY(zone.token == EARLIER) and has_ended:
            self.mark_as_returned(depth)
            finished = False  # Its length is not known.
        if zone.hidden_level or zone.hidden_zones:
            self.stop_hiding(zone)
        if dur < self.sink.shortest_ns and finished:
            if zone.has_details:
                del self.details[depth]
            self.open_zones.length = depth
            self.mark_changed(depth)
            return 0
        batch.track[row], batch.site[row] = self.track, zone.site
        batch.start[row], batch.dur[row] = zone.start, dur
        batch.self[row] = dur - zone.covered
        batch.depth[row], batch.finished[row] = depth, finished
        batch.rows += 1
        if finished:
            self.sink.add_to_totals(zone.site, dur, dur - zone.covered)
        elif not has_ended:
            self.sink.unfinished += 1
        if zone.has_details:
            self.sink.details[row] = self.details.pop(depth)
        self.open_zones.length = depth
        if depth:
            (zone - 1).covered += dur
        self.mark_changed(depth - 1)
        return 0

    cdef int mark_as_returned(self, Py_ssize_t depth) except -1:
        details = self.details_at(depth)
        members = details.get("args", BEGAN_EARLIER).removeprefix(BEGAN_EARLIER[:-1])
        details["args"] = BEGAN_EARLIER_AND_RETURNED[:-1] + members
        return 0

    cdef inline void mark_changed(self, Py_ssize_t depth) noexcept:
        self.unchanged = max(0, min(self.unchanged, depth))

    cdef int end_lost_calls(self, int64_t last_seen, int32_t from_level) except -1:
        """End the calls from this level up as unfinished, since their returns never came."""
        cdef Py_ssize_t depth = self.open_zones.length - 1
        while depth > 0 and self.zone_at(depth).level == NO_LEVEL:
            depth -= 1
        if self.zone_at(depth).token == EARLIER:  # A hook need not hear of such a return.
            last_seen = self.time
        else:
            self.faults += 1
        self.abandon(last_seen, from_level, have_returned=True)
        return 0

    cdef int return_out_of_turn(self, int32_t level, int64_t previous_time) except -1:
        """Take a return that is not that of the innermost zone."""
        cdef OpenZone *zones = <OpenZone *>self.open_zones.items
        cdef Py_ssize_t depth = self.open_zones.length - 1
        cdef bint has_inner_calls = False
        while depth >= 0 and (zones[depth].level == NO_LEVEL or zones[depth].level > level):
            has_inner_calls |= zones[depth].level != NO_LEVEL
            if zones[depth].hidden_level >= level:
                self.stop_hiding(zones + depth)
            depth -= 1
        if depth < 0:
            return 0
        if zones[depth].level != level:  # Its start was not recorded.
            if zones[depth].hidden_level >= level:
                self.stop_hiding(zones + depth)
            return 0
        if has_inner_calls:
            self.end_lost_calls(previous_time, level + 1)
        while self.open_zones.length - 1 > depth:
            self.listener.zone_escaped(*self.evict(self.open_zones.length - 1))
        return self.close(True)

    cdef void stop_hiding(self, OpenZone *zone) noexcept:
        self.hide_until_now(zone)
        zone.hidden_level = 0

    cdef void hide_until_now(self, OpenZone *zone) noexcept:
        cdef OpenZone *inner = zone + 1
        cdef int64_t end = inner.start if inner <= self.top() else self.time
        zone.covered = max(zone.covered, end - zone.start - zone.frozen_self)
        self.mark_changed(zone - <OpenZone *>self.open_zones.items)

    def hide(self, int64_t start, int64_t end, int32_t level=0, int32_t zones=0):
        """Keep a time range that went unrecorded out of the innermost zone's self time.

        At its end, `level` calls were open. The time in those that began in it is hidden too,
        and so is that in the `zones` which it began and did not end.
        """
        cdef OpenZone *top = self.top()
        if not top:
            return
        cdef int64_t self_ns = max(0, min(start, self.time) - top.start - top.covered)
        if top.hidden_level or top.hidden_zones:
            self_ns = top.frozen_self
        top.covered = max(top.covered, min(end, self.time) - top.start - self_ns)
        cdef int32_t known_level = 0
        cdef Py_ssize_t depth
        for depth in range(self.open_zones.length):
            known_level = max(known_level, self.zone_at(depth).level)
        top.frozen_self = self_ns
        top.hidden_level = known_level + 1 if level > known_level else 0
        top.hidden_zones = max(0, top.hidden_zones + zones)
        self.mark_changed(self.open_zones.length - 1)

    def end_hidden_zone(self):
        """Take the end of a zone whose begin was dropped."""
        cdef OpenZone *top = self.top()
        if top and top.hidden_zones:
            self.hide_until_now(top)
            top.hidden_zones -= 1

    cdef Py_ssize_t take_note(self, const Slot *slots, Py_ssize_t available, size_t size,
                              int32_t flags) except -1:
        """Take a note, or a fragment of one. Returns how many slots it fills."""
        cdef Py_ssize_t count = (size + sizeof(Slot) - 1) // sizeof(Slot)
        if count > available:
            self.faults += 1
            return available
        cdef bytes note = (<const char *>slots)[:size]
        if flags == NOTE_FIRST:
            self.note_fragments = [note]
        elif flags != NOTE_FIRST | NOTE_LAST and self.note_fragments:
            self.note_fragments.append(note)
        if flags == NOTE_LAST:
            note, self.note_fragments = b"".join(self.note_fragments), []
        if not flags & NOTE_LAST or not note:
            return count
        if self.rows is not None and self.rows.begin_again(note, self.track, self.time):
            return count
        try:
            deliver_note(self.listener, parse_note(note))
        except BadNote:
            self.faults += 1
        else:
            if self.rows is not None:
                self.rows.remember_begun()
        return count

    def depth_of(self, int32_t token):
        """Where the innermost zone with this token lies, or None."""
        cdef Py_ssize_t depth
        for depth in range(self.open_zones.length - 1, -1, -1):
            if (<OpenZone *>self.open_zones.items)[depth].token == token:
                return depth
        return None

    def depth_of_call(self, int32_t level):
        """Where the innermost call lies if it has this level, or else None."""
        cdef Py_ssize_t depth
        for depth in range(self.open_zones.length - 1, -1, -1):
            if self.zone_at(depth).level != NO_LEVEL:
                return depth if self.zone_at(depth).level == level else None
        return None

    def details_at(self, Py_ssize_t depth):
        """The zone's texts, as a dict to change."""
        self.zone_at(depth).has_details = True
        self.mark_changed(depth)
        return self.details.setdefault(depth, {})

    cpdef tuple evict(self, Py_ssize_t depth):
        """Take out a zone that does not nest, and give its children to its parent.

        Returns its token, site, start, details and task.
        """
        cdef OpenZone *stored = self.zone_at(depth)
        if stored.hidden_level or stored.hidden_zones:
            self.stop_hiding(stored)
        cdef OpenZone zone = stored[0]
        details = self.details.pop(depth, {})
        if self.details:
            self.details = {d - 1 if d > depth else d: texts for d, texts in self.details.items()}
        self.open_zones.length -= 1
        memmove(stored, stored + 1, (self.open_zones.length - depth) * sizeof(OpenZone))
        if depth:
            (stored - 1).covered += zone.covered
        self.mark_changed(depth - 1)
        if zone.first_row < self.sink.taken_rows:
            self.listener.stored_zones_lost_parent(zone.start, depth)
        else:
            self.sink.lift_descendants(self.track, zone.first_row)
        return zone.token, zone.site, zone.start, details, zone.task

    def open_earlier_calls(self, int64_t time, sites):
        """Begin the calls that were already running, outermost first.

        A call that began just before them is among them, so its own zone is dropped.
        """
        self.evict_zones()
        while self.open_zones.length:
            self.evict(self.open_zones.length - 1)
        self.time = max(self.time, time)
        for depth, site in enumerate(sites):
            self.open(site, depth + 1, EARLIER)
            self.details_at(depth)["args"] = BEGAN_EARLIER

    def end_unheard_call(self, Py_ssize_t depth, int64_t last_seen):
        """End a call that was found gone, at the last time that it is known to have run."""
        cdef OpenZone *zone = self.zone_at(depth)
        cdef int64_t now = self.time
        self.time = min(now, max(last_seen, self.last_zone_time, zone.start + zone.covered))
        self.return_out_of_turn(zone.level, self.time)
        ended, self.time = self.time, now
        return ended

    def evict_zones(self):
        """Take out every zone made by hand: on another thread, it may yet end."""
        cdef Py_ssize_t depth
        for depth in range(self.open_zones.length - 1, -1, -1):
            if self.zone_at(depth).level == NO_LEVEL:
                self.listener.zone_escaped(*self.evict(depth))

    def abandon(self, int64_t time, int32_t from_level=NO_LEVEL, from_depth=None,
                bint have_returned=False):
        """End as unfinished the calls from a level up, the zone at a depth, and all inside them.

        `have_returned` says that they are known to be over, which an earlier call's `args` tell.
        """
        cdef Py_ssize_t depth = self.open_zones.length if from_depth is None else from_depth
        cdef Py_ssize_t keep = depth
        cdef int32_t level
        while depth:
            depth -= 1
            level = self.zone_at(depth).level
            if level >= from_level:
                keep = depth
            elif level != NO_LEVEL:
                break
        for depth in range(self.open_zones.length):
            time = max(time, self.zone_at(depth).start + self.zone_at(depth).covered)
        cdef int64_t latest = max(self.time, time)
        self.time = time
        while self.open_zones.length > keep:
            self.close(have_returned and self.top().token == EARLIER)
        self.time = latest

    def changes(self, bint all_again=False):
        """How many open zones are as at the last call, and the other zones. None if all are."""
        if all_again:
            return (0, self.zones()) if self.open_zones.length else None
        cdef Py_ssize_t kept = min(self.unchanged, self.open_zones.length)
        if kept == self.open_zones.length == self.reported:
            return None
        self.unchanged = self.reported = self.open_zones.length
        return kept, self.zones(kept)

    def zones(self, Py_ssize_t first=0):
        """(site, start, covered, details, level, token) for the open zones, outermost first."""
        cdef OpenZone *zones = <OpenZone *>self.open_zones.items
        cdef Py_ssize_t d
        return [
            (zones[d].site, zones[d].start, zones[d].covered, self.details.get(d, {}),
             zones[d].level, zones[d].token)
            for d in range(max(first, 0), self.open_zones.length)
        ]

    def restore(self, site, start, covered, details, level, token):
        """Push a zone that `zones` once gave."""
        self.time = max(self.time, start + covered)
        self.open(site, level, token)
        self.top().start, self.top().covered, self.top().first_row = start, covered, -1
        self.last_zone_time = INT64_MAX  # A checkpoint does not say.
        self.reported = self.unchanged = self.open_zones.length
        if details:
            self.details_at(self.open_zones.length - 1).update(details)

    cdef OpenZone *zone_at(self, Py_ssize_t depth) except NULL:
        if not 0 <= depth < self.open_zones.length:
            raise IndexError(depth)
        return <OpenZone *>self.open_zones.items + depth
