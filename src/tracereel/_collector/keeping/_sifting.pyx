# distutils: extra_compile_args = -O3
"""Holding zones back, and then sifting those to keep from those to add up.

A track's zones come in the order of their ends. So walking them backwards, from the zones that are
still running, meets each parent before its children, and nothing is remembered between two walks.
"""

cimport cython
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport free
from libc.string cimport memmove

from tracereel._model.buckets cimport BUCKETS, PRECISION, bucket_of
from tracereel._util.hash_table cimport Table, find_entry, pair_key, value_at
from tracereel._util.native cimport Vector, Zones, grow, item_at, items_of, push, zones_of

from tracereel._model.rows import BATCH_ROWS, ZONE_COLUMN_SIZES, ZoneColumns

include "totals.pxi"

#: In a path, it stands for the outer frames that were cut off.
CUT = CUT_SITE
#: The byte in `shapers` of the function that imports a module.
IMPORTS = IMPORTING


cdef struct Zone:
    int64_t start, end, self
    int32_t site
    int32_t depth_and_flags


cdef enum:
    UNFINISHED = 1
    KEPT = 2
    FLAG_BITS = 2


cdef enum:
    IMPORTING = 2


cdef struct Range:
    int64_t start, end


cdef struct Import:
    int64_t start, stand_in


@cython.final
cdef class TrackZones:
    """One track's zones, in the order of their ends."""

    cdef Vector zones
    cdef dict details  # by position

    def __init__(self):
        self.details = {}

    def __dealloc__(self):
        free(self.zones.items)

    def __len__(self):
        return self.zones.length

    def append(self, int32_t site, int64_t start, int64_t end, int64_t self_ns, int32_t depth):
        self.add(Zone(start, end, self_ns, site, depth << FLAG_BITS), None)

    cdef inline int add(self, Zone zone, details) except -1:
        if details is not None:
            self.details[self.zones.length] = details
        (<Zone *>push(&self.zones, sizeof(Zone)))[0] = zone
        return 0

    cdef Py_ssize_t count_before(self, int64_t time) noexcept:
        """How many ended before this time."""
        cdef Py_ssize_t low = 0, high = self.zones.length, middle
        while low < high:
            middle = (low + high) // 2
            if (<Zone *>self.zones.items)[middle].end < time:
                low = middle + 1
            else:
                high = middle
        return low

    cdef int drop_first(self, Py_ssize_t count) except -1:
        self.zones.length -= count
        memmove(self.zones.items, <Zone *>self.zones.items + count,
                self.zones.length * sizeof(Zone))
        self.details = {at - count: texts for at, texts in self.details.items() if at >= count}
        return 0


cdef class HeldZones:
    """Zones by their track."""

    cdef readonly dict tracks

    def __init__(self):
        self.tracks = {}

    def __len__(self):
        return sum(map(len, self.tracks.values()))

    def add(self, columns, dict details):
        """Copy a batch of a ZoneSink. Returns (site, start, end) of its unfinished zones."""
        cdef Zones batch = zones_of(columns)
        cdef Py_ssize_t row, first = 0, end
        cdef TrackZones track
        cdef Zone *zone
        unfinished, detailed = [], sorted(details, reverse=True)
        while first < batch.rows:
            end = first + 1
            while end < batch.rows and batch.track[end] == batch.track[first]:
                end += 1
            track = self.of_track(batch.track[first])
            while detailed and detailed[-1] < end:
                row = detailed.pop()
                track.details[track.zones.length + row - first] = details[row]
            if track.zones.length + end - first > track.zones.capacity:
                grow(&track.zones, track.zones.length + end - first, sizeof(Zone))
            zone = <Zone *>track.zones.items + track.zones.length
            for row in range(first, end):
                zone.start, zone.end = batch.start[row], batch.start[row] + batch.dur[row]
                zone.self, zone.site = batch.self[row], batch.site[row]
                zone.depth_and_flags = batch.depth[row] << FLAG_BITS
                if not batch.finished[row]:
                    zone.depth_and_flags |= UNFINISHED
                    unfinished.append((zone.site, zone.start, zone.end))
                zone += 1
            track.zones.length += end - first
            first = end
        return unfinished

    def time_of_latest(self, Py_ssize_t count, int64_t earliest, int64_t latest):
        """The first time in this range from which on at most `count` zones ended."""
        cdef TrackZones track
        cdef Py_ssize_t later
        cdef int64_t middle
        while earliest < latest:
            middle, later = earliest + (latest - earliest) // 2, 0
            for track in self.tracks.values():
                later += track.zones.length - track.count_before(middle)
            if later > count:
                earliest = middle + 1
            else:
                latest = middle
        return earliest

    def batches(self, int64_t since=0):
        """Copies of the zones that ended from this time on, as a ZoneSink's `take` gives them."""
        cdef TrackZones track
        cdef Zones batch = Zones(0, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
        cdef Zone *zone
        cdef Py_ssize_t at, row = 0, left = 0
        cdef int32_t number
        batches = []
        for track in self.tracks.values():
            left += track.zones.length - track.count_before(since)
        for number, track in self.tracks.items():
            for at in range(track.count_before(since), track.zones.length):
                if row == batch.rows:
                    rows, details = min(left, BATCH_ROWS), {}
                    columns = ZoneColumns(rows, *[bytearray(rows * n) for n in ZONE_COLUMN_SIZES])
                    batches.append((columns, details))
                    batch, row, left = zones_of(columns), 0, left - rows
                zone = <Zone *>track.zones.items + at
                batch.track[row], batch.site[row] = number, zone.site
                batch.start[row], batch.dur[row] = zone.start, zone.end - zone.start
                batch.self[row], batch.depth[row] = zone.self, zone.depth_and_flags >> FLAG_BITS
                batch.finished[row] = not zone.depth_and_flags & UNFINISHED
                if track.details and at in track.details:
                    details[row] = track.details[at]
                row += 1
        return batches

    cpdef TrackZones of_track(self, int32_t track):
        if track not in self.tracks:
            self.tracks[track] = TrackZones()
        return self.tracks[track]


def chosen_zones(columns, are_chosen, int64_t slow_ns, int32_t most_ordinary):
    """(site, start, end) of the finished zones of chosen sites: all slow ones, and a few others."""
    cdef Zones batch = zones_of(columns)
    cdef Py_ssize_t row, site_count = len(are_chosen)
    cdef const uint8_t *is_chosen = <uint8_t *>items_of(are_chosen, site_count, 1)
    cdef int32_t site
    counts = bytearray(site_count)
    cdef uint8_t *ordinary = <uint8_t *>items_of(counts, site_count, 1)
    found = []
    for row in range(batch.rows):
        site = batch.site[row]
        if site < site_count and is_chosen[site] and batch.finished[row]:
            if batch.dur[row] < slow_ns:
                if ordinary[site] >= most_ordinary:
                    continue
                ordinary[site] += 1
            found.append((site, batch.start[row], batch.start[row] + batch.dur[row]))
    return found


# A zone that the walk is inside of.
cdef struct Level:
    int64_t start
    int64_t counted_before
    int32_t depth, site, pair, path
    uint8_t shapes
    uint8_t has_own_path  # Else `path` is that of its parent.


cdef struct SiteState:
    int32_t inside  # in how many of its zones the walk is
    # Its latest pair + 1, and that pair's caller. Most functions have the same caller again.
    int32_t pair, caller


@cython.final
cdef class Sifter:
    """One sifting. It moves the zones that ended before `horizon` to `kept` or to `left_out`.

    `ranges` has int64 starts and ends, apart and in order. A zone that touches one is kept.
    `shapers` has a byte for each site. A path has only such sites, their callees, and its root.
    """

    cdef LeftOutZones left_out
    cdef object buffers
    cdef const Range *ranges
    cdef const uint8_t *shapes
    cdef Py_ssize_t range_count, site_count
    cdef int64_t horizon
    cdef const Import *imports  # of the track that is being walked
    cdef Py_ssize_t import_count
    cdef bint keeps_any
    cdef Vector levels
    cdef Vector sites  # of SiteState

    def __init__(self, LeftOutZones left_out not None, ranges, shapers, int64_t horizon):
        self.left_out, self.buffers, self.horizon = left_out, (ranges, shapers), horizon
        self.range_count, self.site_count = len(ranges) // 2, len(shapers)
        self.ranges = <Range *>items_of(ranges, self.range_count, sizeof(Range))
        self.shapes = <uint8_t *>items_of(shapers, self.site_count, 1)

    def __dealloc__(self):
        free(self.levels.items)
        free(self.sites.items)

    def sift(self, TrackZones track not None, running, imports, TrackZones kept not None):
        """`running` has the site and the start of the track's open zones, outermost first.

        `imports` has int64 pairs in order: an import's start, and what stands for it in a path.
        """
        cdef Py_ssize_t at, decided = track.count_before(self.horizon)
        cdef Zone *zones = <Zone *>track.zones.items
        if not decided:
            return
        self.import_count = len(imports) // 2
        self.imports = <Import *>items_of(imports, self.import_count, sizeof(Import))
        for depth, zone in enumerate(running):
            self.enter(zone[0], zone[1], INT64_MAX, depth)
        self.keeps_any = False
        self.walk(zones, track.zones.length, decided)
        while self.levels.length:
            self.leave(self.top())
        for at in range(decided if self.keeps_any else 0):
            if zones[at].depth_and_flags & KEPT:
                kept.add(zones[at], track.details.get(at) if track.details else None)
        track.drop_first(decided)

    cdef int walk(self, Zone *zones, Py_ssize_t count, Py_ssize_t decided) except -1:
        cdef Py_ssize_t at, latest_range = self.range_count - 1
        cdef Zone *zone
        cdef Level *level
        cdef int32_t depth
        for at in range(count - 1, -1, -1):
            zone = zones + at
            if at >= decided and zone.start > zones[decided - 1].end:
                continue  # It is the parent of none that is decided.
            depth, level = zone.depth_and_flags >> FLAG_BITS, self.top()
            # The depth alone is wrong where a parent has since turned out to be a span.
            while self.levels.length and (level.depth >= depth or level.start > zone.start):
                self.leave(level)
                level -= 1
            level = self.enter(zone.site, zone.start, zone.end, depth)
            if at >= decided:
                continue
            while latest_range >= 0 and self.ranges[latest_range].start > zone.end:
                latest_range -= 1
            if zone.depth_and_flags & UNFINISHED or (
                latest_range >= 0 and self.ranges[latest_range].end >= zone.start
            ):
                zone.depth_and_flags |= KEPT
                self.keeps_any = True
            else:
                self.leave_out(zone, level)
        return 0

    cdef inline Level *top(self) noexcept:
        return <Level *>self.levels.items + self.levels.length - 1

    cdef inline Level *enter(self, int32_t site, int64_t start, int64_t end,
                             int32_t depth) except NULL:
        cdef Level *level = <Level *>push(&self.levels, sizeof(Level))
        cdef SiteState *state = <SiteState *>item_at(&self.sites, site, sizeof(SiteState))
        cdef bint is_root = self.levels.length == 1
        cdef int32_t caller = NONE if is_root else (level - 1).site
        if state.caller != caller or not state.pair:
            self.find_pair(state, caller, site)
        state.inside += 1
        level.start, level.depth, level.site, level.pair = start, depth, site, state.pair - 1
        level.counted_before = self.left_out.count
        level.shapes = self.shapes[site] if site < self.site_count else True
        level.path = NONE if is_root else (level - 1).path
        level.has_own_path = is_root or level.shapes or (level - 1).shapes
        if level.has_own_path:
            self.find_path(level, end)
        return level

    cdef int find_pair(self, SiteState *state, int32_t caller, int32_t site) except -1:
        state.caller, state.pair = caller, 1 + link_between(&self.left_out.by_caller, caller, site)
        return 0

    cdef int find_path(self, Level *level, int64_t end) except -1:
        cdef int32_t site = level.site
        if level.shapes == IMPORTING:
            site = self.first_import_in(level.start, end, site)
        level.path = self.left_out.path_below(level.path, site)
        return 0

    cdef int32_t first_import_in(self, int64_t start, int64_t end, int32_t default) noexcept:
        cdef Py_ssize_t low = 0, high = self.import_count, middle
        while low < high:
            middle = (low + high) // 2
            if self.imports[middle].start < start:
                low = middle + 1
            else:
                high = middle
        if low < self.import_count and self.imports[low].start <= end:
            return self.imports[low].stand_in
        return default

    cdef inline void leave(self, const Level *level) noexcept:
        cdef int64_t inner_calls = self.left_out.count - level.counted_before
        link_at(&self.left_out.by_caller, level.pair).all_calls += inner_calls
        (<SiteState *>self.sites.items)[level.site].inside -= 1
        self.levels.length -= 1

    cdef inline int leave_out(self, const Zone *zone, const Level *level) except -1:
        cdef int64_t dur = max(0, zone.end - zone.start)
        cdef Total *total = self.left_out.by_site.add_one(zone.site, dur)
        cdef Link *pair = link_at(&self.left_out.by_caller, level.pair)
        cdef Link *path = link_at(&self.left_out.by_path, level.path)
        total.self += zone.self
        if (<SiteState *>self.sites.items)[zone.site].inside == 1:
            total.outer += dur
        pair.count += 1
        pair.total += dur
        pair.self += zone.self
        path.self += zone.self
        if level.has_own_path:
            path.count += 1
            path.total += dur
        self.left_out.count += 1
        self.left_out.start_ns = min(self.left_out.start_ns, zone.start)
        self.left_out.end_ns = max(self.left_out.end_ns, zone.end)
        return 0
