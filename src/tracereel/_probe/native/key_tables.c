/* hash_table.h without its Python errors, and apart from probe.h, whose names it would clash with. */
#include "tracereel/_util/hash_table.h"

#include "key_tables.h"

static Table tables[KEY_TABLES];

bool key_put(KeyTable table, uint64_t key, int64_t value)
{
    if (is_crowded(&tables[table]) && !try_to_enlarge(&tables[table]))
        return false;
    *value_at(&tables[table], key) = value;
    return true;
}

int64_t key_get(KeyTable table, uint64_t key)
{
    const Entry *entry = tables[table].used ? find_entry(&tables[table], key) : NULL;
    return entry && entry->key ? entry->value : 0;
}

int64_t key_take(KeyTable table, uint64_t key) { return take_value(&tables[table], key); }

void key_table_clear(KeyTable table)
{
    free(tables[table].entries);
    key_table_abandon(table);
}

void key_table_abandon(KeyTable table) { tables[table] = (Table){0}; }
