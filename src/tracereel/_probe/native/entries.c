/* A zone object can be entered many times at once, and only some of those entries be recorded.
 * Each thread remembers its own, so that the end of one that was not recorded ends no other. */
#include "probe.h"

/* The running task's latest entry of a zone, or else any other's: it may end where it did not begin. */
Entry *entry_find(Thread *thread, int32_t token)
{
    Entry *latest = NULL;
    for (int index = thread->entry_count - 1; index >= 0; index--) {
        Entry *entry = &thread->entries[index];
        if (entry->token == token && entry->owner == thread->owner)
            return entry;
        if (entry->token == token && !latest)
            latest = entry;
    }
    return latest;
}

void entry_forget(Thread *thread, Entry *entry)
{
    Entry *last = &thread->entries[--thread->entry_count];
    memmove(entry, entry + 1, (size_t)(last - entry) * sizeof *entry);
}
