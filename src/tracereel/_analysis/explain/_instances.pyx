"""A few single calls of each key, in memory that follows the number of keys."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free

from tracereel._util.native cimport Vector, Zones, item_at, push, zones_of


cdef enum:
    SLOWEST = 8
    SAMPLED = 32
    LATEST = 8


cdef struct Call:
    int64_t start, dur
    int32_t track, depth


cdef struct Key:
    int64_t count
    int64_t to_beat  # the length that a call must exceed to be among the slowest
    uint64_t random
    int64_t next_sampled  # the number of the next call to sample
    int32_t halvings
    Vector slowest, sampled
    Call latest[LATEST]


cdef class Instances:
    """The slowest calls, a sample of the whole run that begins with the first, and the latest."""

    cdef Vector keys

    def __dealloc__(self):
        cdef Py_ssize_t key
        for key in range(self.keys.length):
            free((<Key *>self.keys.items)[key].slowest.items)
            free((<Key *>self.keys.items)[key].sampled.items)
        free(self.keys.items)

    def add(self, columns):
        """Take zones with keys in place of their sites. Only finished calls count."""
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t row
        cdef Key *key
        cdef Call call
        with nogil:
            for row in range(zones.rows):
                if zones.finished[row] != 1:
                    continue
                key = <Key *>item_at(&self.keys, zones.site[row], sizeof(Key))
                call = Call(zones.start[row], zones.dur[row], zones.track[row], zones.depth[row])
                if call.dur > key.to_beat or not key.count:
                    keep_slow(key, call)
                if key.count == key.next_sampled:
                    sample(key, call)
                key.latest[key.count & (LATEST - 1)] = call
                key.count += 1

    def slowest(self, Py_ssize_t key):
        """Each call as (track, start, dur, depth), in no order. So are the other methods'."""
        cdef Key *found = <Key *>item_at(&self.keys, key, sizeof(Key))
        return as_tuples(<Call *>found.slowest.items, found.slowest.length)

    def sampled(self, Py_ssize_t key):
        cdef Key *found = <Key *>item_at(&self.keys, key, sizeof(Key))
        return as_tuples(<Call *>found.sampled.items, found.sampled.length)

    def latest(self, Py_ssize_t key):
        cdef Key *found = <Key *>item_at(&self.keys, key, sizeof(Key))
        return as_tuples(found.latest, min(found.count, <int64_t>LATEST))


cdef int keep_slow(Key *key, Call call) except -1 nogil:
    if key.slowest.length < SLOWEST:
        (<Call *>push(&key.slowest, sizeof(Call)))[0] = call
    else:
        fastest_of(key)[0] = call
    if key.slowest.length == SLOWEST:
        key.to_beat = fastest_of(key).dur
    return 0


cdef Call *fastest_of(Key *key) noexcept nogil:
    cdef Call *calls = <Call *>key.slowest.items
    cdef Call *fastest = calls
    cdef Py_ssize_t i
    for i in range(1, key.slowest.length):
        if calls[i].dur < fastest.dur:
            fastest = calls + i
    return fastest


cdef int sample(Key *key, Call call) except -1 nogil:
    cdef Call *calls = <Call *>key.sampled.items
    cdef Py_ssize_t i
    if key.sampled.length == SAMPLED:
        for i in range(SAMPLED // 2):
            calls[i] = calls[2 * i]
        key.sampled.length = SAMPLED // 2
        key.halvings += 1
    (<Call *>push(&key.sampled, sizeof(Call)))[0] = call
    # An even stride would see only one phase of a program that repeats itself.
    key.random = key.random * 6364136223846793005ULL + 1442695040888963407ULL
    key.next_sampled += 1 + (key.random >> 16) % ((<uint64_t>2 << key.halvings) - 1)
    return 0


cdef list as_tuples(Call *calls, Py_ssize_t count):
    cdef Py_ssize_t i
    return [(calls[i].track, calls[i].start, calls[i].dur, calls[i].depth) for i in range(count)]
