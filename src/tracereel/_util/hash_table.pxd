# A hash table from 64-bit keys to 64-bit values, with linear probing. No key may be 0.

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free


cdef struct Entry:
    uint64_t key
    int64_t value


cdef struct Table:
    Entry *entries
    uint64_t mask
    uint64_t used


cdef inline uint64_t pair_key(int64_t high, int64_t low) noexcept nogil:
    return <uint64_t>(high + 1) << 32 | <uint64_t>low


cdef inline uint64_t home_of(Table *table, uint64_t key) noexcept nogil:
    key *= 0x9E3779B97F4A7C15ULL
    return (key >> 32 ^ key >> 47) & table.mask


cdef inline Entry *probe(Table *table, uint64_t key) noexcept nogil:
    cdef uint64_t index = home_of(table, key)
    while table.entries[index].key != key and table.entries[index].key:
        index = (index + 1) & table.mask
    return &table.entries[index]


cdef inline int enlarge(Table *table) except -1 nogil:
    cdef Table old = table[0]
    cdef uint64_t i, size = 2 * (old.mask + 1) if old.entries else 1024
    cdef Entry *entries = <Entry *>calloc(size, sizeof(Entry))
    if not entries:
        with gil:
            raise MemoryError()
    table.entries, table.mask = entries, size - 1
    for i in range(old.mask + 1 if old.entries else 0):
        if old.entries[i].key:
            probe(table, old.entries[i].key)[0] = old.entries[i]
    free(old.entries)
    return 0


cdef inline int64_t *value_at(Table *table, uint64_t key) except NULL nogil:
    # A new key's value is 0. The pointer holds until the table next changes.
    if 2 * table.used >= table.mask:
        enlarge(table)
    cdef Entry *entry = probe(table, key)
    if not entry.key:
        entry[0] = Entry(key, 0)
        table.used += 1
    return &entry.value


cdef inline int64_t take_value(Table *table, uint64_t key) noexcept nogil:
    # Removes the key, and gives its value or 0. Later entries move back if their home allows it.
    if not table.used or not probe(table, key).key:
        return 0
    cdef uint64_t hole = probe(table, key) - table.entries
    cdef int64_t value = table.entries[hole].value
    cdef uint64_t index = (hole + 1) & table.mask
    while table.entries[index].key:
        if (index - home_of(table, table.entries[index].key)) & table.mask >= (index - hole) & table.mask:
            table.entries[hole] = table.entries[index]
            hole = index
        index = (index + 1) & table.mask
    table.entries[hole].key = 0
    table.used -= 1
    return value
