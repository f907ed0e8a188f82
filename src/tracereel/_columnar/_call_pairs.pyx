# distutils: extra_compile_args = -O3
"""Sums for each pair of a caller and a callee, in memory that follows the number of pairs.

Children come before their parent, so a call waits on its track until a zone of less depth comes.
"""

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from tracereel._util.hash_table cimport Table, pair_key, value_at
from tracereel._util.native cimport Vector, Zones, item_at, items_of, push, zones_of

#: A caller of -1 is none. `all_calls` counts the calls themselves and all that ran inside them.
COLUMNS = ("caller", "callee", "count", "total_ns", "self_ns", "all_calls")

cdef enum:
    NO_CALLER = -1
    FEWEST_TO_MERGE = 64
    ESTIMATED = 2  # as in rows.py


cdef struct Sums:
    int64_t count, total, self, all_calls


cdef struct Pair:
    int64_t caller, callee
    Sums sums


cdef struct Waiting:
    int32_t depth, key
    Sums sums


cdef struct Track:
    Vector waiting  # Their depths never fall from one to the next.
    Py_ssize_t length_after_merge


cdef inline void add_sums(Sums *target, const Sums *more) noexcept nogil:
    target.count += more.count
    target.total += more.total
    target.self += more.self
    target.all_calls += more.all_calls


cdef class CallPairs:
    """The COLUMNS for each pair of keys. An unfinished call counts as any other."""

    cdef Vector tracks
    cdef Vector pairs
    cdef Table positions  # (caller + 1, callee) -> position in `pairs` + 1
    cdef Vector last_kept  # by key, while merging: where its latest entry may be

    def __dealloc__(self):
        cdef Py_ssize_t track
        for track in range(self.tracks.length):
            free((<Track *>self.tracks.items)[track].waiting.items)
        free(self.tracks.items)
        free(self.pairs.items)
        free(self.positions.entries)
        free(self.last_kept.items)

    def add(self, columns):
        """Take zones in a Source's order, with keys in place of their sites."""
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t row
        cdef Track *track
        cdef Waiting call
        cdef Waiting *last
        cdef bint is_call
        with nogil:
            for row in range(zones.rows):
                track = <Track *>item_at(&self.tracks, zones.track[row], sizeof(Track))
                call.depth, call.key = zones.depth[row], zones.site[row]
                is_call = zones.finished[row] != ESTIMATED
                call.sums = Sums(is_call, zones.dur[row], zones.self[row], is_call)
                call.sums.all_calls += self.credit_caller(track, call.depth, call.key)
                last = <Waiting *>track.waiting.items + track.waiting.length - 1
                if track.waiting.length and last.depth == call.depth and last.key == call.key:
                    add_sums(&last.sums, &call.sums)  # A loop's calls take one entry.
                    continue
                (<Waiting *>push(&track.waiting, sizeof(Waiting)))[0] = call
                if track.waiting.length > 2 * track.length_after_merge + FEWEST_TO_MERGE:
                    self.merge_siblings(track)

    def finish(self):
        """Zones whose parents never came have no caller. Returns the number of pairs."""
        cdef Py_ssize_t track
        for track in range(self.tracks.length):
            self.credit_caller(<Track *>self.tracks.items + track, -1, NO_CALLER)
        return self.pairs.length

    def fill(self, table):
        """Write the COLUMNS into a row of int64 for each pair."""
        if self.pairs.length:
            memcpy(
                items_of(table, self.pairs.length * (sizeof(Pair) // 8), 8),
                self.pairs.items,
                self.pairs.length * sizeof(Pair),
            )

    cdef inline int64_t credit_caller(self, Track *track, int32_t depth,
                                      int32_t caller) except -1 nogil:
        # Takes the calls that wait below this depth, and returns their `all_calls`.
        cdef Waiting *waiting = <Waiting *>track.waiting.items
        cdef Waiting *call
        cdef int64_t *position
        cdef int64_t all_calls = 0
        while track.waiting.length and waiting[track.waiting.length - 1].depth > depth:
            track.waiting.length -= 1
            call = waiting + track.waiting.length
            position = value_at(&self.positions, pair_key(<int64_t>caller + 1, call.key))
            if not position[0]:
                (<Pair *>push(&self.pairs, sizeof(Pair)))[0] = Pair(
                    caller, call.key, Sums(0, 0, 0, 0)
                )
                position[0] = self.pairs.length
            add_sums(&(<Pair *>self.pairs.items)[position[0] - 1].sums, &call.sums)
            all_calls += call.sums.all_calls
        return all_calls

    cdef int merge_siblings(self, Track *track) except -1 nogil:
        # Leaves one entry for each depth and key.
        cdef Waiting *waiting = <Waiting *>track.waiting.items
        cdef Waiting call
        cdef Py_ssize_t *last
        cdef Py_ssize_t index, kept = 0
        for index in range(track.waiting.length):
            call = waiting[index]
            last = <Py_ssize_t *>item_at(&self.last_kept, call.key, sizeof(Py_ssize_t))
            if (
                last[0] < kept
                and waiting[last[0]].key == call.key
                and waiting[last[0]].depth == call.depth
            ):
                add_sums(&waiting[last[0]].sums, &call.sums)
            else:
                waiting[kept], last[0] = call, kept
                kept += 1
        track.waiting.length = track.length_after_merge = kept
        return 0
