# The buckets of a histogram of durations. The tables of what was left out store their numbers.

from libc.stdint cimport int64_t, uint64_t


cdef extern from *:
    int __builtin_clzll(unsigned long long) nogil


# Each doubling of the duration has 2**6 buckets, so a bucket's middle is within 0.8% of its edges.
cdef enum:
    PRECISION = 6
    BUCKETS = (64 - PRECISION + 1) << PRECISION


cdef inline int64_t bucket_of(uint64_t dur) noexcept nogil:
    cdef int shift = max(0, 63 - PRECISION - __builtin_clzll(dur | 1))
    return (shift << PRECISION) + (dur >> shift)
