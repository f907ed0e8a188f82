/* A hash table from 64-bit keys to 64-bit values, with linear probing. No key may be 0.
 * hash_table.pxd declares it for Cython.
 */
#pragma once

#include "native.h"

typedef struct {
    uint64_t key;
    int64_t value;
} Entry;

/* It starts all zero. Its owner frees `entries`. */
typedef struct {
    Entry *entries;
    uint64_t mask, used;
} Table;

/* A key for two numbers of 32 bits. */
static inline uint64_t pair_key(int64_t high, int64_t low)
{
    return (uint64_t)(high + 1) << 32 | (uint64_t)low;
}

static inline uint64_t home_of(const Table *table, uint64_t key)
{
    key *= 0x9E3779B97F4A7C15ULL;
    return (key >> 32 ^ key >> 47) & table->mask;
}

/* The key's entry, or the empty one where it would go. The table must have been added to. */
static inline Entry *find_entry(const Table *table, uint64_t key)
{
    uint64_t index = home_of(table, key);
    while (table->entries[index].key != key && table->entries[index].key)
        index = (index + 1) & table->mask;
    return &table->entries[index];
}

static inline int is_crowded(const Table *table) { return 2 * table->used >= table->mask; }

/* 0 if there is no memory. It sets no Python error. */
OUT_OF_LINE int try_to_enlarge(Table *table)
{
    uint64_t old_size = table->entries ? table->mask + 1 : 0, size = Py_MAX(2 * old_size, 1024);
    Table larger = {calloc(size, sizeof(Entry)), size - 1, table->used};
    if (!larger.entries)
        return 0;
    for (uint64_t i = 0; i < old_size; i++)
        if (table->entries[i].key)
            *find_entry(&larger, table->entries[i].key) = table->entries[i];
    free(table->entries);
    *table = larger;
    return 1;
}

/* The key's value, which is 0 for a new key. The pointer holds until the table next changes. */
static inline int64_t *value_at(Table *table, uint64_t key)
{
    if (RARELY(is_crowded(table)) && !try_to_enlarge(table)) {
        set_error(PyExc_MemoryError, NULL);
        return NULL;
    }
    Entry *entry = find_entry(table, key);
    if (!entry->key) {
        *entry = (Entry){key, 0};
        table->used++;
    }
    return &entry->value;
}

/* Removes the key, and gives its value or 0. */
static inline int64_t take_value(Table *table, uint64_t key)
{
    if (!table->used || !find_entry(table, key)->key)
        return 0;
    Entry *entries = table->entries;
    uint64_t mask = table->mask, hole = find_entry(table, key) - entries;
    int64_t value = entries[hole].value;
    /* Later entries move back into the hole, unless that would put them before their home. */
    for (uint64_t i = (hole + 1) & mask; entries[i].key; i = (i + 1) & mask) {
        if (((i - home_of(table, entries[i].key)) & mask) >= ((i - hole) & mask)) {
            entries[hole] = entries[i];
            hole = i;
        }
    }
    entries[hole].key = 0;
    table->used--;
    return value;
}
