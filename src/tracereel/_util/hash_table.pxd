# Cython's declarations of hash_table.h, which says what each is for.

from libc.stdint cimport int64_t, uint64_t


cdef extern from "tracereel/_util/hash_table.h" nogil:
    ctypedef struct Entry:
        uint64_t key
        int64_t value

    ctypedef struct Table:
        Entry *entries
        uint64_t mask, used

    uint64_t pair_key(int64_t high, int64_t low)
    Entry *find_entry(Table *table, uint64_t key)
    int64_t *value_at(Table *table, uint64_t key) except NULL
    int64_t take_value(Table *table, uint64_t key)
