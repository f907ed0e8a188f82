"""Merging the zones that are too short to draw, for the levels of detail.

Time is cut into cells of 2**shift ns. On each row of each track, a zone that is as long as a cell
is an item of its own, and all shorter ones that start in one cell are merged into one item.
Items merge further in the same way, so a coarse level can be made from a finer one.
"""

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free

from tracereel._util.hash_table cimport Table, pair_key, value_at
from tracereel._util.native cimport Vector, Zones, item_at, items_of, push, zones_of

from tracereel._errors import UsageError

cdef enum:
    MAX_ROWS = 1 << 22


# The same as ITEM in detail_levels.py.
# `site`, `piece` and `row` name the zone that stands for the rest.
cdef struct Item:
    int64_t start, end
    int32_t track, depth, site, piece, row
    uint32_t count
    float weight
    uint32_t unfinished


cdef struct Row:
    int64_t latest_end  # of its items so far
    int64_t cell  # of the newest merged item
    int32_t item  # that item's number, plus 1
    int32_t number  # 0 until the row is used


cdef struct Track:
    Vector rows
    bint overlaps


def survey(columns):
    """Each site's count as bytes of uint32, the first and last end, and the rows to draw."""
    cdef Zones zones = zones_of(columns)
    cdef Vector counts = Vector(NULL, 0, 0)
    cdef int64_t end, first = INT64_MAX, last = INT64_MIN, rows = 0
    cdef int32_t shallowest = 0, deepest = -1, track = -1
    cdef Py_ssize_t row
    try:
        with nogil:
            for row in range(zones.rows):
                (<uint32_t *>item_at(&counts, zones.site[row], 4))[0] += 1
                end = zones.start[row] + zones.dur[row]
                first, last = min(first, end), max(last, end)
                if zones.track[row] != track:
                    rows += deepest - shallowest + 1
                    track = zones.track[row]
                    shallowest = deepest = zones.depth[row]
                shallowest = min(shallowest, zones.depth[row])
                deepest = max(deepest, zones.depth[row])
        rows += deepest - shallowest + 1
        return (<char *>counts.items)[:4 * counts.length], first, last, rows
    finally:
        free(counts.items)


cdef class Cells:
    """Merges the zones and items that lie in a time range and on the wanted rows."""

    cdef Vector merged
    cdef Vector tracks
    cdef Table by_cell  # (row, cell) -> item, for zones that do not come in order
    cdef int32_t row_count
    cdef int64_t rows_held
    cdef int shift
    cdef int64_t since, until
    cdef object wanted_owner
    cdef int32_t *wanted
    cdef Py_ssize_t wanted_tracks

    def __init__(self, int shift, int64_t since=INT64_MIN, int64_t until=INT64_MAX, wanted=None):
        """`wanted` has two int32 for each track: its first row to keep, and one past its last."""
        self.shift, self.since, self.until = min(max(shift, 0), 62), since, until
        self.wanted_tracks = -1
        if wanted is not None:
            self.wanted_owner, self.wanted_tracks = wanted, len(wanted)
            self.wanted = <int32_t *>items_of(wanted, len(wanted), 8)

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.tracks.length):
            free((<Track *>self.tracks.items)[i].rows.items)
        free(self.tracks.items)
        free(self.merged.items)
        free(self.by_cell.entries)

    def add_zones(self, columns, int32_t piece, site_weights):
        """Merge in zones. A cell shows its heaviest zone, by length times its site's weight."""
        cdef Zones zones = zones_of(columns)
        cdef size_t sites = len(site_weights)
        cdef float *weights = <float *>items_of(site_weights, sites, 4)
        cdef Py_ssize_t row
        cdef Item item
        item.piece, item.count = piece, 1
        with nogil:
            for row in range(zones.rows):
                item.start, item.end = zones.start[row], zones.start[row] + zones.dur[row]
                item.track, item.depth = zones.track[row], zones.depth[row]
                if not self.is_in_view(&item):
                    continue
                item.site, item.row, item.unfinished = zones.site[row], row, not zones.finished[row]
                item.weight = weights[item.site] if <size_t>item.site < sites else 0
                item.weight *= <float>zones.dur[row] + 1
                self.add(&item)

    def add_items(self, data):
        """Merge in the bytes of other Items, whose cells must be no larger than these."""
        cdef Py_ssize_t i, count = len(data) // sizeof(Item)
        cdef const Item *items = <Item *>items_of(data, count, sizeof(Item))
        for i in range(count):
            if self.is_in_view(&items[i]):
                self.add(&items[i])

    def shows_merged(self, data):
        """Whether any Item in these bytes is in view and stands for several zones."""
        cdef Py_ssize_t i, count = len(data) // sizeof(Item)
        cdef const Item *items = <Item *>items_of(data, count, sizeof(Item))
        for i in range(count):
            if items[i].count > 1 and self.is_in_view(&items[i]):
                return True
        return False

    def items(self):
        """The bytes of the Items so far."""
        return (<char *>self.merged.items)[:self.merged.length * sizeof(Item)]

    def shapes(self):
        """Bytes of three int32 for each track seen: its id, its rows, whether any row overlaps."""
        cdef Vector found = Vector(NULL, 0, 0)
        cdef Track *tracks = <Track *>self.tracks.items
        cdef int32_t *shape
        cdef Py_ssize_t i
        try:
            for i in range(self.tracks.length):
                if tracks[i].rows.length:
                    shape = <int32_t *>push(&found, 12)
                    shape[0], shape[1], shape[2] = i, tracks[i].rows.length, tracks[i].overlaps
            return (<char *>found.items)[:12 * found.length]
        finally:
            free(found.items)

    cdef inline bint is_in_view(self, const Item *item) noexcept nogil:
        if item.start > self.until or item.end < self.since:
            return False
        return self.wanted_tracks < 0 or (
            0 <= item.track < self.wanted_tracks
            and self.wanted[2 * item.track] <= item.depth < self.wanted[2 * item.track + 1]
        )

    cdef inline int add(self, const Item *item) except -1 nogil:
        cdef Track *track = <Track *>item_at(&self.tracks, item.track, sizeof(Track))
        if item.depth >= track.rows.length:
            self.count_new_rows(<int64_t>item.depth + 1 - track.rows.length)
        cdef Row *row = <Row *>item_at(&track.rows, item.depth, sizeof(Row))
        cdef int64_t cell = item.start >> self.shift
        cdef Item *target
        if not row.number:
            self.row_count += 1
            row.number, row.latest_end = self.row_count, INT64_MIN
        track.overlaps |= item.start < row.latest_end
        row.latest_end = max(row.latest_end, item.end)
        if item.unfinished or (item.count == 1 and <uint64_t>(item.end - item.start) >> self.shift):
            (<Item *>push(&self.merged, sizeof(Item)))[0] = item[0]
            return 0
        if (not row.item or row.cell != cell) and self.begin_cell(row, cell, item):
            return 0
        target = <Item *>self.merged.items + row.item - 1
        target.start, target.end = min(target.start, item.start), max(target.end, item.end)
        target.count += item.count
        if item.weight > target.weight:
            target.weight, target.site = item.weight, item.site
            target.piece, target.row = item.piece, item.row
        return 0

    cdef int count_new_rows(self, int64_t rows) except -1 nogil:
        # The rows above a zone take memory also where its parents are missing.
        self.rows_held += rows
        if self.rows_held > MAX_ROWS:
            with gil:
                raise UsageError(f"the zones lie on more rows than can be drawn ({MAX_ROWS:,})")
        return 0

    cdef int begin_cell(self, Row *row, int64_t cell, const Item *item) except -1 nogil:
        # Makes this the row's newest cell. Returns whether it is new, and so holds the item.
        cdef uint64_t key = pair_key(row.number, cell & 0xFFFFFFFFU)
        cdef int64_t *item_number = value_at(&self.by_cell, key)
        row.cell, row.item = cell, item_number[0]
        if row.item and (<Item *>self.merged.items)[row.item - 1].start >> self.shift == cell:
            return False
        (<Item *>push(&self.merged, sizeof(Item)))[0] = item[0]
        row.item = item_number[0] = self.merged.length
        return True
