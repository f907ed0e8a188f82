# distutils: extra_compile_args = -O3
"""Folding zones into those that hold them.

Whether a zone stays depends on its ancestors, whose rows come after it. So each batch is walked
with a stack: a zone is entered at the first row under it, and left at its own. A zone whose first
row lies in an earlier batch is a straddler. `Straddlers` finds those in a pass of its own.
"""

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free, qsort

from tracereel._columnar.siblings cimport Siblings, join_siblings
from tracereel._util.native cimport Vector, Zones, clear_vectors, item_at, items_of, push, zones_of


# What a site is to the fold. roles.py describes each.
cdef enum:
    OWN, LIBRARY, PACKAGE, HIDDEN, IMPORT, WAIT, SERVE, SERVE_AND_WAIT, FORWARD, DECLARED

cdef enum:
    NONE = -1
    ESTIMATED = 2  # as in rows.py
    SHORTEST_IDLE_NS = 20_000


cdef struct Straddler:
    int64_t first, row, start, self
    int32_t track, site


cdef int in_order_of_entering(const void *a, const void *b) noexcept nogil:
    cdef const Straddler *one = <Straddler *>a
    cdef const Straddler *other = <Straddler *>b
    if one.first != other.first:
        return 1 if one.first > other.first else -1
    return 1 if one.row < other.row else -1


cdef class Straddlers:
    cdef Vector found  # once finished, in the order in which they are entered
    cdef Vector their_rows  # rising
    cdef Vector tracks  # of Vectors of Siblings
    cdef int64_t rows
    cdef bint lacks_parents

    def __dealloc__(self):
        free(self.found.items)
        free(self.their_rows.items)
        clear_vectors(&self.tracks)

    def add(self, columns):
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t i
        cdef Vector *stack
        cdef int64_t first, rows = self.rows
        cdef bint lacks_parents = False
        with nogil:
            for i in range(zones.rows):
                stack = <Vector *>item_at(&self.tracks, zones.track[i], sizeof(Vector))
                lacks_parents |= deepest(stack) - 1 > zones.depth[i]
                first = join_siblings(stack, zones.depth[i], rows + i)
                if first < rows:
                    (<int64_t *>push(&self.their_rows, 8))[0] = rows + i
                    (<Straddler *>push(&self.found, sizeof(Straddler)))[0] = Straddler(
                        first, rows + i, zones.start[i], zones.self[i], zones.track[i],
                        zones.site[i],
                    )
        self.rows += zones.rows
        self.lacks_parents |= lacks_parents

    def finish(self):
        cdef Py_ssize_t track
        for track in range(self.tracks.length):
            self.lacks_parents |= deepest(<Vector *>self.tracks.items + track) > 0
        if self.found.length:
            qsort(self.found.items, self.found.length, sizeof(Straddler), in_order_of_entering)


cdef inline int32_t deepest(Vector *stack) noexcept nogil:
    return (<Siblings *>stack.items)[stack.length - 1].depth if stack.length else 0


cdef struct Site:
    int32_t role
    int32_t shown_as
    int32_t import_site  # for a module's code, the site of an import that it gives its name to


cdef struct OpenZone:
    int64_t row
    int64_t self  # of all that has been folded into it
    int64_t waiting_since, unspent_self  # only for SERVE_AND_WAIT
    int64_t naming_dur  # only for FORWARD: the length of the call that it is named after
    int32_t host  # the level of the zone that it is folded into, or its own if it stays
    int32_t depth  # of that host, after the fold
    int32_t site, role
    bint is_working  # whether own code is under way, so that waiting is not idling
    bint is_named


cdef struct Row:
    int64_t start, dur, self
    int32_t track, site, depth
    int32_t origin  # its index in the batch, or NONE


cdef class Folder:
    """Takes the same batches as its Straddlers did."""

    cdef Straddlers straddlers
    cdef Py_ssize_t next_straddler, next_straddler_row
    cdef object site_table
    cdef const Site *sites
    cdef Py_ssize_t site_count
    cdef int32_t outside_site, idle_site
    cdef int64_t since, until, rows
    cdef Vector siblings  # by track: Vectors of Siblings
    cdef Vector stacks  # by track: Vectors of OpenZone
    # For each row of the batch: the outermost zone entered there, and the next one inside it.
    cdef Vector outermost, inner
    cdef Vector kept

    def __init__(self, Straddlers straddlers not None, sites, outside_site, idle_site, window):
        """`sites` has int32 rows with the fields of Site. Zones outside `window` are missing."""
        self.straddlers, self.site_table, self.site_count = straddlers, sites, len(sites)
        self.sites = <Site *>items_of(sites, self.site_count, sizeof(Site))
        self.outside_site, self.idle_site = outside_site, idle_site
        self.since, self.until = window

    def __dealloc__(self):
        clear_vectors(&self.siblings)
        clear_vectors(&self.stacks)
        free(self.outermost.items)
        free(self.inner.items)
        free(self.kept.items)

    def add(self, columns):
        """Fold a batch. Returns the number of rows that `fill` will give."""
        cdef Zones zones = zones_of(columns)
        self.kept.length = 0
        if zones.rows:
            with nogil:
                self.link(&zones)
                self.walk(&zones)
        self.rows += zones.rows
        return self.kept.length

    def pass_through(self, columns, new_depths):
        """Take a batch in which only the depths change, and write those. False if it is not such.

        This is so where own code calls only own code, and takes a tenth of the time of `add`.
        """
        cdef Zones zones = zones_of(columns)
        cdef int32_t *depths = <int32_t *>items_of(new_depths, zones.rows, 4)
        cdef Straddler *early
        cdef Py_ssize_t i
        cdef bint is_plain
        with nogil:
            is_plain = self.is_all_own(&zones) and self.shift_depths(&zones, depths)
        if not is_plain:
            return False
        self.rows += zones.rows
        for i in range(zones.rows):
            if not i or zones.track[i] != zones.track[i - 1]:
                self.drop_those_that_ended(<Vector *>self.stacks.items + zones.track[i])
        while (early := self.straddler_before(self.rows)) != NULL:
            self.enter(<Vector *>self.stacks.items + early.track, early.track, early.row,
                       early.site, early.start, early.self)
            self.next_straddler += 1
        return True

    def fill(self, columns, origins):
        """Write all columns but `finished`, and for each row its index in the batch, or -1."""
        cdef Zones out = zones_of(columns)
        cdef int32_t *origin = <int32_t *>items_of(origins, out.rows, 4)
        cdef Row *row
        cdef Py_ssize_t i
        with nogil:
            for i in range(min(out.rows, self.kept.length)):
                row = <Row *>self.kept.items + i
                out.track[i], out.site[i], out.depth[i] = row.track, row.site, row.depth
                out.start[i], out.dur[i], out.self[i] = row.start, row.dur, row.self
                origin[i] = row.origin

    cdef inline Straddler *straddler_before(self, int64_t row) noexcept nogil:
        """The next one to enter, if its first row comes before this one."""
        cdef Straddler *early = <Straddler *>self.straddlers.found.items + self.next_straddler
        if self.next_straddler < self.straddlers.found.length and early.first < row:
            return early
        return NULL

    cdef inline bint is_own(self, int32_t site) noexcept nogil:
        return 0 <= site < self.site_count and self.sites[site].role == OWN

    cdef bint is_all_own(self, Zones *zones) noexcept nogil:
        """Whether the batch's zones are, and the straddlers that begin in it."""
        cdef Straddler *straddlers = <Straddler *>self.straddlers.found.items
        cdef Py_ssize_t i
        for i in range(self.next_straddler, self.straddlers.found.length):
            if straddlers[i].first >= self.rows + zones.rows:
                break
            if not self.is_own(straddlers[i].site):
                return False
        for i in range(zones.rows):
            if not self.is_own(zones.site[i]):
                return False
        return not self.straddlers.lacks_parents

    cdef int shift_depths(self, Zones *zones, int32_t *depths) except -1 nogil:
        """False if a zone is not inside own code, or has had something folded into it."""
        cdef Vector *stack
        cdef OpenZone *zone = NULL
        cdef int32_t track = NONE, least_depth = 0, shift = 0
        cdef Py_ssize_t i
        for i in range(zones.rows):
            if zones.track[i] != track:
                track = zones.track[i]
                stack = <Vector *>item_at(&self.stacks, track, sizeof(Vector))
                least_depth = stack.length  # No parent is missing, so a level is a stored depth.
                while least_depth:
                    zone = <OpenZone *>stack.items + least_depth - 1
                    if zone.role != OWN or zone.row >= self.rows + zones.rows:
                        break
                    if zone.self:
                        return False
                    least_depth -= 1
                if least_depth and zone.role != OWN:
                    return False
                shift = least_depth - 1 - zone.depth if least_depth else 0
            depths[i] = zones.depth[i] - shift
        return True

    cdef void drop_those_that_ended(self, Vector *stack) noexcept:
        while stack.length and top_of(stack).row < self.rows:
            stack.length -= 1

    cdef int link(self, Zones *zones) except -1 nogil:
        item_at(&self.outermost, zones.rows - 1, 4)
        item_at(&self.inner, zones.rows - 1, 4)
        cdef int32_t *outermost = <int32_t *>self.outermost.items
        cdef int32_t *inner = <int32_t *>self.inner.items
        cdef int64_t *straddler_rows = <int64_t *>self.straddlers.their_rows.items
        cdef Py_ssize_t i, next_row = self.next_straddler_row
        cdef Py_ssize_t count = self.straddlers.their_rows.length
        cdef Vector *stack
        cdef int64_t first
        while next_row < count and straddler_rows[next_row] < self.rows:
            next_row += 1
        for i in range(zones.rows):
            stack = <Vector *>item_at(&self.siblings, zones.track[i], sizeof(Vector))
            if stack.length and (<Siblings *>stack.items).first < self.rows:
                stack.length = 0  # They are of an earlier batch.
            outermost[i] = NONE
            first = join_siblings(stack, zones.depth[i], self.rows + i) - self.rows
            if next_row < count and straddler_rows[next_row] == self.rows + i:
                next_row += 1
            else:
                inner[i], outermost[first] = outermost[first], i
        self.next_straddler_row = next_row
        return 0

    cdef int walk(self, Zones *zones) except -1 nogil:
        cdef Straddler *early
        cdef Vector *stack
        cdef Py_ssize_t i
        cdef int32_t j, track
        for i in range(zones.rows):
            track = zones.track[i]
            stack = <Vector *>item_at(&self.stacks, track, sizeof(Vector))
            while (early := self.straddler_before(self.rows + i + 1)) != NULL:
                self.enter(stack, track, early.row, early.site, early.start, early.self)
                self.next_straddler += 1
            j = (<int32_t *>self.outermost.items)[i]
            if j == i and stack.length and self.takes_as_leaf(stack, zones, i):
                continue
            while j != NONE:
                self.enter(stack, track, self.rows + j, zones.site[j], zones.start[j],
                           zones.self[j])
                j = (<int32_t *>self.inner.items)[j]
            if not stack.length or top_of(stack).row != self.rows + i:
                with gil:
                    raise ValueError("the zones differ from those of the first pass")
            self.leave(stack, zones, i)
        return 0

    cdef inline int takes_as_leaf(self, Vector *stack, Zones *zones, Py_ssize_t i) except -1 nogil:
        """The most common zones need no entering: own code in own code, or a library in one."""
        cdef OpenZone *parent = top_of(stack)
        if not 0 <= zones.site[i] < self.site_count:
            return False
        cdef const Site *site = self.sites + zones.site[i]
        if site.role != parent.role:
            return False
        if site.role == OWN:
            (<Row *>push(&self.kept, sizeof(Row)))[0] = Row(
                zones.start[i], zones.dur[i], zones.self[i], zones.track[i], zones.site[i],
                parent.depth + 1, i,
            )
            return True
        if site.role == LIBRARY and site.import_site == NONE:
            (<OpenZone *>stack.items)[parent.host].self += zones.self[i]
            return True
        return False

    cdef inline int enter(self, Vector *stack, int32_t track, int64_t row, int32_t site_id,
                          int64_t start, int64_t self_ns) except -1 nogil:
        if not 0 <= site_id < self.site_count:
            with gil:
                raise ValueError("a zone's site is out of range")
        cdef const Site *site = self.sites + site_id
        cdef int32_t level = stack.length, role = site.role
        cdef OpenZone *zone = <OpenZone *>push(stack, sizeof(OpenZone))
        cdef OpenZone *bottom = zone - level
        cdef OpenZone *host
        cdef bint stays = True
        zone.row, zone.self, zone.site, zone.role = row, 0, site.shown_as, role
        zone.naming_dur = 0
        zone.is_working, zone.is_named, zone.depth = False, False, 0
        if level:
            if (zone - 1).role == SERVE_AND_WAIT:
                self.idle_until(zone - 1, track, start)
            host = bottom + (zone - 1).host
            zone.is_working = (zone - 1).is_working
            if site.import_site != NONE and host.role == IMPORT and not host.is_named:
                host.site, host.is_named = site.import_site, True
            stays = stays_apart(zone, host, self.idle_site)
            if role == DECLARED and (host == bottom or host.site == self.outside_site):
                stays = stays or (host.role != IMPORT and host.role != DECLARED)
            zone.depth = host.depth + stays
        zone.host = level if stays else (zone - 1).host
        if role == OWN:
            zone.is_working = True
            if bottom.role != OWN and bottom.role != IMPORT and bottom.site != self.idle_site:
                bottom.site = self.outside_site
        elif role == IMPORT:
            zone.is_working = True
        elif role == WAIT:
            if not zone.is_working:
                zone.site = self.idle_site
        elif role == SERVE or role == SERVE_AND_WAIT:
            zone.is_working = False
            zone.waiting_since, zone.unspent_self = max(start, self.since), self_ns
        return 0

    cdef inline int leave(self, Vector *stack, Zones *zones, Py_ssize_t i) except -1 nogil:
        cdef OpenZone *zone = top_of(stack)
        cdef int64_t end = zones.start[i] + zones.dur[i], self_ns = zones.self[i]
        stack.length -= 1
        if zone.role == SERVE_AND_WAIT:
            self.idle_until(zone, zones.track[i], end)
            self_ns = zone.unspent_self
        if stack.length:
            (zone - 1).waiting_since = end
            if (zone - 1).role == FORWARD and zone.role == LIBRARY and stack.length > 1:
                # A sliver of a muted function may come from another call's sample.
                if zones.finished[i] != ESTIMATED or zones.dur[i] >= (zone - 1).naming_dur:
                    (zone - 1).site, (zone - 1).naming_dur = zone.site, zones.dur[i]
        elif zone.role == LIBRARY and (zones.start[i] < self.since or end > self.until):
            zone.site = self.outside_site  # Its own code is likely to be among the missing zones.
        (<OpenZone *>stack.items)[zone.host].self += self_ns
        if zone.host == stack.length:
            (<Row *>push(&self.kept, sizeof(Row)))[0] = Row(
                zones.start[i], zones.dur[i], zone.self, zones.track[i], zone.site, zone.depth, i
            )
        return 0

    cdef int idle_until(self, OpenZone *zone, int32_t track, int64_t end) except -1 nogil:
        """Make a zone of the time since this one's last call."""
        cdef int64_t dur = end - zone.waiting_since
        cdef int64_t self_ns = min(dur, zone.unspent_self)
        if self_ns >= SHORTEST_IDLE_NS:
            zone.unspent_self -= self_ns
            (<Row *>push(&self.kept, sizeof(Row)))[0] = Row(
                zone.waiting_since, dur, self_ns, track, self.idle_site, zone.depth + 1, NONE
            )
        return 0


cdef inline OpenZone *top_of(Vector *stack) noexcept nogil:
    return <OpenZone *>stack.items + stack.length - 1


cdef inline bint stays_apart(OpenZone *zone, OpenZone *host, int32_t idle_site) noexcept nogil:
    """Whether a zone stays, and is not folded into the innermost one around it that does."""
    if zone.role == OWN:
        return True
    if zone.role == HIDDEN or host.role == IMPORT or host.site == idle_site:
        return False
    if host.role == OWN or zone.role == IMPORT:
        return True
    if zone.role == WAIT:
        return not zone.is_working
    return zone.role == PACKAGE and zone.site != host.site
