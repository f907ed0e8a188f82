"""Totals for `stats`, in one pass over the zones and in memory that follows the number of sites.

A key is the number by which zones are grouped. `outer` is a key's total time without counting
recursion twice: a zone adds only what the zones of its key inside it have not added.
"""

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, qsort
from libc.string cimport memset

from tracereel._columnar.siblings cimport Siblings, join_siblings
from tracereel._model.buckets cimport BUCKETS, PRECISION, bucket_of
from tracereel._util.hash_table cimport Entry, Table, pair_key, take_value, value_at
from tracereel._util.native cimport Vector, Zones, clear_vectors, item_at, items_of, push, zones_of


cdef extern from *:
    ctypedef long long int128 "__int128"


COLUMNS = (
    "count", "total_ns", "self_ns", "outer_ns", "mean_ns", "min_ns", "max_ns", "std_ns", "p50_ns",
    "p99_ns", "unfinished",
)

cdef enum:
    COUNT, TOTAL, SELF, OUTER, MEAN, MIN, MAX, STD, P50, P99, UNFINISHED, COLUMN_COUNT

cdef enum:
    # From this many zones on, a key counts in an array, which is faster than the shared table.
    OWN_BUCKETS_FROM = 4096
    MERGE_EVERY = 32
    LONGEST_RUN = 2048
    UNKNOWN = -1  # as in waiting.py
    ESTIMATED = 2  # as in rows.py


cdef struct Total:
    int64_t count, total, self, outer, shortest, longest, unfinished
    int64_t estimated  # time that belongs to the total, but to none of the counted calls
    bint lacks_histogram  # of some calls, which are known only by their sums
    # Squares are of the distance from the first duration, which keeps them exact for longer.
    int64_t first
    double squares
    # The track on which this key was last seen, and its newest Claim there.
    int64_t track
    int64_t claim
    int64_t claims_until_merge
    int64_t fresh_claim  # its row
    int64_t *buckets


# Time that a key's zones have added to `outer`, which a parent with that key would take over.
# A key's claims on a track form a stack. Now and then, those of one group of siblings are merged.
cdef struct Claim:
    int64_t row
    int64_t time
    int64_t older  # 0 for none


# Each zone of a run on one track first gets one of these, which takes no decision. Those that a
# later parent can still take over become Claims when the run ends.
cdef struct FreshClaim:
    int64_t time
    int64_t older  # its row, which may be before the run


cdef inline int64_t middle_of(int64_t bucket) noexcept nogil:
    cdef int shift = max(0, (bucket >> PRECISION) - 1)
    return ((bucket - (shift << PRECISION)) << shift) + ((<int64_t>1 << shift) >> 1)


cdef int compare_entries(const void *a, const void *b) noexcept nogil:
    return ((<Entry *>a).key > (<Entry *>b).key) - ((<Entry *>a).key < (<Entry *>b).key)


@cython.final
cdef class SiteTotals:
    """The COLUMNS for each key."""

    cdef Vector totals
    cdef Table histogram  # (key, bucket) -> count
    cdef Vector tracks  # of Vectors of Siblings
    cdef Table newest_claims  # (track, key) -> claim, where the key's Total does not have it
    cdef Vector claims
    cdef int64_t free_claim
    cdef FreshClaim fresh[LONGEST_RUN]
    cdef int64_t row  # the number of the last zone, from 1

    def __dealloc__(self):
        cdef Py_ssize_t key
        for key in range(self.totals.length):
            free((<Total *>self.totals.items)[key].buckets)
        free(self.totals.items)
        free(self.histogram.entries)
        clear_vectors(&self.tracks)
        free(self.newest_claims.entries)
        free(self.claims.items)

    def add(self, columns):
        """Take zones in a Source's order, with keys in place of their sites."""
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t start = 0, stop
        cdef Vector *stack
        with nogil:
            item_at(&self.claims, 0, sizeof(Claim))
            while start < zones.rows:
                stack = <Vector *>item_at(&self.tracks, zones.track[start], sizeof(Vector))
                stop = self.add_run(zones, start, stack)
                self.keep_claims(zones.site + start, stop - start, stack)
                self.row += stop - start
                start = stop

    cdef Py_ssize_t add_run(self, Zones zones, Py_ssize_t start, Vector *stack) except -1 nogil:
        # Adds zones from `start` on while they are on its track. Returns where it stopped.
        cdef Py_ssize_t row = start, stop = min(zones.rows, start + LONGEST_RUN)
        cdef int32_t track = zones.track[start]
        cdef int64_t run_first = self.row + 1, number, first, dur, inner
        cdef FreshClaim *fresh
        cdef Total *total
        while row < stop and zones.track[row] == track:
            number = run_first + row - start
            first = join_siblings(stack, zones.depth[row], number)
            total = <Total *>item_at(&self.totals, zones.site[row], sizeof(Total))
            if total.track != track:
                self.change_track(total, zones.site[row], track)
            fresh = &self.fresh[row - start]
            if zones.finished[row]:
                dur, inner = zones.dur[row], self.take_claims(total, first, run_first)
                fresh[0] = FreshClaim(max(dur, inner), total.fresh_claim)
                total.fresh_claim = number
                total.outer += fresh.time - inner
                total.self += zones.self[row]
                if zones.finished[row] == ESTIMATED:
                    total.estimated += dur
                else:
                    self.count_call(total, zones.site[row], dur)
            else:
                fresh.time = 0
                total.unfinished += 1
            row += 1
        return row

    cdef inline int count_call(self, Total *total, int32_t key, int64_t dur) except -1 nogil:
        if not total.count:
            total.first = total.shortest = dur
        total.count += 1
        total.total += dur
        total.shortest, total.longest = min(total.shortest, dur), max(total.longest, dur)
        cdef double distance = dur - total.first
        total.squares += distance * distance
        if total.buckets:
            total.buckets[bucket_of(dur)] += 1
        else:
            value_at(&self.histogram, pair_key(key, bucket_of(dur)))[0] += 1
            if total.count == OWN_BUCKETS_FROM:
                total.buckets = <int64_t *>calloc(BUCKETS, 8)
        return 0

    cdef int change_track(self, Total *total, int32_t key, int32_t track) except -1 nogil:
        if total.claim:
            self.merge_claims(total)
            value_at(&self.newest_claims, pair_key(total.track, key))[0] = total.claim
        total.track = track
        total.claim = take_value(&self.newest_claims, pair_key(track, key))
        return 0

    cdef inline int64_t take_claims(self, Total *total, int64_t first,
                                    int64_t run_first) noexcept nogil:
        # Takes over the claims of the rows from `first` on, which lie inside this zone.
        cdef int64_t inner = 0
        cdef FreshClaim *fresh
        while total.fresh_claim >= max(first, run_first):
            fresh = &self.fresh[total.fresh_claim - run_first]
            inner += fresh.time
            fresh.time, total.fresh_claim = 0, fresh.older
        if first < run_first:
            while (<Claim *>self.claims.items)[total.claim].row >= first:
                inner += self.drop_claim(total)
        return inner

    cdef int keep_claims(self, const int32_t *keys, Py_ssize_t count,
                         Vector *stack) except -1 nogil:
        # Turns a run's fresh claims into Claims, for one group of siblings after another.
        cdef Siblings *groups = <Siblings *>stack.items
        cdef int64_t run_first = self.row + 1
        cdef Py_ssize_t group = stack.length - 1, index, stop
        cdef Total *total
        cdef Claim *claim
        while groups[group].first > run_first and group:
            group -= 1
        for group in range(group, stack.length):
            if not groups[group].depth:  # Nothing can take over from a root.
                continue
            stop = groups[group + 1].first - run_first if group + 1 < stack.length else count
            for index in range(max(0, groups[group].first - run_first), stop):
                total = <Total *>self.totals.items + keys[index]
                claim = <Claim *>self.claims.items + total.claim
                if claim.row >= groups[group].first:  # It is a sibling's, or under one.
                    claim.time += self.fresh[index].time
                else:
                    self.add_claim(total, groups, run_first + index, self.fresh[index].time)
        return 0

    cdef int add_claim(self, Total *total, Siblings *groups, int64_t row,
                       int64_t time) except -1 nogil:
        cdef Claim *claim = <Claim *>self.claims.items + total.claim
        cdef int64_t index
        if total.claim and not groups[0].depth and claim.row < groups[1].first:
            # Its root has ended, so nothing can take it over, and it is used again.
            claim.row, claim.time = row, time
            return 0
        if not self.free_claim:
            (<Claim *>push(&self.claims, sizeof(Claim))).older = 0
            self.free_claim = self.claims.length - 1
        claim = <Claim *>self.claims.items + self.free_claim
        index, self.free_claim = self.free_claim, claim.older
        claim[0] = Claim(row, time, total.claim)
        total.claim = index
        total.claims_until_merge -= 1
        if total.claims_until_merge < 0:
            self.merge_claims(total)
        return 0

    cdef void merge_claims(self, Total *total) noexcept nogil:
        cdef Vector *stack = <Vector *>self.tracks.items + total.track
        cdef Claim *claims = <Claim *>self.claims.items
        cdef Claim *kept = &claims[total.claim]
        cdef int64_t first, index
        total.claims_until_merge = MERGE_EVERY
        while kept.older:
            first = first_of_group(stack, kept.row)
            while claims[kept.older].row >= first:
                index = kept.older
                kept.time, kept.older = kept.time + claims[index].time, claims[index].older
                claims[index].older, self.free_claim = self.free_claim, index
            kept = &claims[kept.older]
            total.claims_until_merge += 1

    cdef inline int64_t drop_claim(self, Total *total) noexcept nogil:
        cdef int64_t index = total.claim
        cdef Claim *claim = <Claim *>self.claims.items + index
        total.claim = claim.older
        claim.older, self.free_claim = self.free_claim, index
        return claim.time

    def fill(self, Py_ssize_t keys, table):
        """Write the COLUMNS into a zeroed int64 array of shape (len(COLUMNS), keys)."""
        cdef int64_t *out = <int64_t *>items_of(table, COLUMN_COUNT * keys, 8)
        cdef Py_ssize_t key, column
        cdef Total *total
        cdef double shifted
        if keys < self.totals.length:
            raise ValueError("a zone's key is out of range")
        for key in range(self.totals.length):
            total = <Total *>self.totals.items + key
            out[COUNT * keys + key], out[UNFINISHED * keys + key] = total.count, total.unfinished
            out[TOTAL * keys + key] = total.total + total.estimated
            out[SELF * keys + key] = total.self
            out[MIN * keys + key], out[MAX * keys + key] = total.shortest, total.longest
            out[OUTER * keys + key] = total.outer
            out[MEAN * keys + key] = total.total // max(1, total.count)
            if total.count > 1:
                shifted = <double>(<int128>total.total - <int128>total.first * total.count)
                shifted = max(0.0, total.squares - shifted * shifted / total.count)
                out[STD * keys + key] = <int64_t>min(sqrt(shifted / (total.count - 1)) + 0.5, 9e18)
        self.move_buckets_to_histogram()
        self.fill_percentiles(out + P50 * keys, out + P99 * keys)
        for key in range(self.totals.length):
            if (<Total *>self.totals.items)[key].lacks_histogram:
                for column in range(MIN, P99 + 1):
                    out[column * keys + key] = UNKNOWN

    def add_sums(self, table, squares):
        """Add calls that are known by their sums. No zones may be added after these.

        A row of int64 has a key, count, total, self, outer, min, max, and whether `add_buckets`
        gets its calls. `squares` has a double for each: of the distances from its mean.
        """
        cdef Py_ssize_t i, rows = len(table)
        cdef const int64_t *row = <int64_t *>items_of(table, 8 * rows, 8)
        cdef const double *around_mean = <double *>items_of(squares, rows, 8)
        cdef Total other
        cdef double rest
        for i in range(rows):
            memset(&other, 0, sizeof(Total))
            other.count, other.self, other.outer = row[1], row[3], row[4]
            if other.count > 0:
                other.total, other.shortest, other.longest = row[2], row[5], row[6]
                other.first, rest = other.total // other.count, other.total % other.count
                other.squares = around_mean[i] + rest * rest / other.count
                other.lacks_histogram = not row[7]
            else:
                other.estimated = row[2]
            add_total(<Total *>item_at(&self.totals, row[0], sizeof(Total)), &other)
            row += 8

    def add_buckets(self, table):
        """A row of int64 has a key that `add_sums` has had, a bucket and a count."""
        cdef Py_ssize_t i
        cdef const int64_t *rows = <int64_t *>items_of(table, 3 * len(table), 8)
        for i in range(0, 3 * len(table), 3):
            value_at(&self.histogram, pair_key(rows[i], rows[i + 1]))[0] += rows[i + 2]

    def exported(self):
        """The totals and the histogram as bytes, for `merge`, which may be in another process."""
        cdef uint64_t i
        cdef Vector entries = Vector(NULL, 0, 0)
        self.move_buckets_to_histogram()
        try:
            for i in range(self.histogram.mask + 1 if self.histogram.entries else 0):
                if self.histogram.entries[i].key:
                    (<Entry *>push(&entries, sizeof(Entry)))[0] = self.histogram.entries[i]
            totals = (<char *>self.totals.items)[:self.totals.length * sizeof(Total)]
            return totals, (<char *>entries.items)[:entries.length * sizeof(Entry)]
        finally:
            free(entries.items)

    def merge(self, exported, new_keys):
        """Add another's totals. `new_keys` has the key here for each of its keys."""
        cdef Py_ssize_t i, count = len(exported[0]) // sizeof(Total)
        cdef Py_ssize_t size = len(exported[1]) // sizeof(Entry)
        cdef const Total *others = <Total *>items_of(exported[0], count, sizeof(Total))
        cdef const Entry *entries = <Entry *>items_of(exported[1], size, sizeof(Entry))
        cdef const int32_t *new_key = <int32_t *>items_of(new_keys, count, 4)
        cdef uint64_t key, bucket
        for i in range(count):
            add_total(<Total *>item_at(&self.totals, new_key[i], sizeof(Total)), others + i)
        for i in range(size):
            key, bucket = (entries[i].key >> 32) - 1, entries[i].key & 0xFFFFFFFFU
            if key >= <uint64_t>count:
                raise ValueError("a zone's key is out of range")
            value_at(&self.histogram, pair_key(new_key[key], bucket))[0] += entries[i].value

    cdef int move_buckets_to_histogram(self) except -1:
        cdef Py_ssize_t key, bucket
        cdef int64_t *buckets
        for key in range(self.totals.length):
            buckets = (<Total *>self.totals.items)[key].buckets
            for bucket in range(BUCKETS if buckets else 0):
                if buckets[bucket]:
                    value_at(&self.histogram, pair_key(key, bucket))[0] += buckets[bucket]
                    buckets[bucket] = 0
        return 0

    cdef int fill_percentiles(self, int64_t *p50, int64_t *p99) except -1:
        cdef Entry *entries = <Entry *>malloc((self.histogram.used + 1) * sizeof(Entry))
        cdef uint64_t i, count = 0
        cdef int64_t key, previous = -1, seen = 0, value
        cdef Total *total
        if not entries:
            raise MemoryError()
        for i in range(self.histogram.mask + 1 if self.histogram.entries else 0):
            if self.histogram.entries[i].key:
                entries[count] = self.histogram.entries[i]
                count += 1
        qsort(entries, count, sizeof(Entry), compare_entries)
        for i in range(count):
            key = (entries[i].key >> 32) - 1
            if key != previous:
                previous, seen = key, 0
            total = <Total *>self.totals.items + key
            value = min(max(middle_of(entries[i].key & 0xFFFFFFFFU), total.shortest), total.longest)
            # The nearest rank: the last bucket to start below it holds it.
            if 2 * seen < total.count:
                p50[key] = value
            if 100 * seen < 99 * total.count:
                p99[key] = value
            seen += entries[i].value
        free(entries)
        return 0


cdef void add_total(Total *total, const Total *other) noexcept:
    total.unfinished += other.unfinished
    total.estimated += other.estimated
    total.lacks_histogram |= other.lacks_histogram
    total.self += other.self
    total.outer += other.outer
    if not other.count:
        return
    if not total.count:
        total.first, total.shortest = other.first, other.shortest
    cdef double shift = other.first - total.first
    cdef double distances = <double>(<int128>other.total - <int128>other.first * other.count)
    total.squares += other.squares + shift * (2 * distances + other.count * shift)
    total.count += other.count
    total.total += other.total
    total.shortest = min(total.shortest, other.shortest)
    total.longest = max(total.longest, other.longest)


cdef inline int64_t first_of_group(Vector *stack, int64_t row) noexcept nogil:
    # The first row of the group of siblings that this row lies in or under.
    cdef Siblings *groups = <Siblings *>stack.items
    cdef Py_ssize_t low = 0, high = stack.length, middle
    while high - low > 1:
        middle = (low + high) // 2
        if groups[middle].first <= row:
            low = middle
        else:
            high = middle
    return groups[low].first
