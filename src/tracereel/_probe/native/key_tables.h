/* Hash tables from keys that are not 0 to values that are not 0. */
#ifndef TRACEREEL_KEY_TABLES_H
#define TRACEREEL_KEY_TABLES_H

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

/* The first two are those of --allocations, and the last is that of rows.c. */
typedef enum { LIVE_BLOCKS, CODE_SITES, OPEN_ROWS, KEY_TABLES } KeyTable;

bool key_put(KeyTable table, uint64_t key, int64_t value); /* false if there is no memory */
int64_t key_get(KeyTable table, uint64_t key);             /* 0 if it is not there */
int64_t key_take(KeyTable table, uint64_t key);
void key_table_clear(KeyTable table);
/* For a child of fork, whose parent may have been in the middle of a change. */
void key_table_abandon(KeyTable table);

#pragma GCC visibility pop

#endif
