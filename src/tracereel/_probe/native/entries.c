/* A zone object can be entered many times at once, and only some of those entries be recorded.
 * Each thread remembers its own, so that the end of one that was not recorded ends no other. */
#include "probe.h"

Entry *entry_find(Thread *thread, int32_t token)
{
    for (int index = thread->entry_count - 1; index >= 0; index--)
        if (thread->entries[index].token == token)
            return &thread->entries[index];
    return NULL;
}

void entry_forget(Thread *thread, Entry *entry)
{
    Entry *last = &thread->entries[--thread->entry_count];
    memmove(entry, entry + 1, (size_t)(last - entry) * sizeof *entry);
}
