/* The rows of context. A note begins a row and gives it a number, and an event or a note ends it.
 *
 * If a begin is dropped, no end is sent. An end is never dropped, or its row would seem to be
 * running still: while the pool is full it waits here, with its time.
 */
#include "watch.h"

#include "key_tables.h"

typedef struct LateEnd {
    struct LateEnd *next;
    PyObject *packed;
} LateEnd;

static SHARED uint64_t last_row;
static BriefLock open_rows_lock; /* on OPEN_ROWS: the address of a frame or an object -> the number of its row */
static LateEnd *late_ends;
static BriefLock late_ends_lock;

static void keep_for_later(LateEnd *end)
{
    brief_lock(&late_ends_lock);
    end->next = late_ends;
    late_ends = end;
    probe.has_late_ends = true;
    brief_unlock(&late_ends_lock);
}

static LateEnd *take_late_end(void)
{
    brief_lock(&late_ends_lock);
    LateEnd *end = late_ends;
    late_ends = end ? end->next : NULL;
    probe.has_late_ends = late_ends;
    brief_unlock(&late_ends_lock);
    return end;
}

static void free_late_end(LateEnd *end)
{
    Py_DECREF(end->packed);
    free(end);
}

void rows_clear(void)
{
    key_table_clear(OPEN_ROWS);
    for (LateEnd *end; (end = take_late_end());)
        free_late_end(end);
}

void send_late_ends(Thread *thread)
{
    for (LateEnd *end; (end = take_late_end()); free_late_end(end))
        if (!note_try_to_send(thread, Py_NewRef(end->packed))) {
            keep_for_later(end);
            return;
        }
}

RowNumber row_next_number(void) { return (RowNumber)(last_row++ % (OTHERS_ROW - 1) + 1); }

/* `ended_at` is in ticks, or 0 for now. */
void row_end_by_note(Thread *thread, RowNumber row, int32_t status, PyObject *mount, PyObject *route, uint64_t ended_at)
{
    uint64_t ticks = ended_at ? ended_at : now();
    if (note_try_to_send(thread, note_pack("siiOOi", "row_end", (int64_t)row, (int64_t)status, mount, route, (int64_t)ended_at))
        || !probe.recording)
        return;
    LateEnd *end = malloc(sizeof *end);
    if (end && (end->packed = note_pack("siiOOi", "row_end", (int64_t)row, (int64_t)status, mount, route, (int64_t)ticks)))
        keep_for_later(end);
    else
        free(end);
}

void row_end(Thread *thread, RowNumber row, int32_t status)
{
    if (row && probe.recording && has_room(thread))
        stream_put(&thread->stream, EVENT_ROW_END, row, status);
    else if (row)
        row_end_by_note(thread, row, status, NULL, NULL, 0);
}

static RowNumber look_up(int64_t (*operation)(KeyTable, uint64_t), uintptr_t key)
{
    brief_lock(&open_rows_lock);
    RowNumber row = key ? (RowNumber)operation(OPEN_ROWS, key) : 0;
    brief_unlock(&open_rows_lock);
    return row;
}

RowNumber row_open_at(uintptr_t key) { return look_up(key_get, key); }

RowNumber row_take(uintptr_t key) { return look_up(key_take, key); }

/* A row that still has this address lost its end, as when a coroutine was never resumed. */
void row_keep_open(Thread *thread, uintptr_t key, RowNumber row)
{
    row_end(thread, row_take(key), 0);
    brief_lock(&open_rows_lock);
    if (row && key)
        key_put(OPEN_ROWS, key, row);
    brief_unlock(&open_rows_lock);
}
