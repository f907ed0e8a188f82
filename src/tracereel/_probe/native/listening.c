/* While a program waits for a client, it times its frames. */
#include "probe.h"

void time_frame(int source, uint64_t start)
{
    if (!probe.recording || !start)
        return;
    FrameTimes *times = &probe.pool->frames[source];
    uint64_t ticks = now() - start;
    __atomic_fetch_add(&times->total, ticks, __ATOMIC_RELAXED);
    __atomic_fetch_add(&times->count, 1, __ATOMIC_RELAXED);
    if (ticks > LOAD_ACQUIRE(times->longest))
        STORE_RELEASE(times->longest, ticks);
}

/* Of several kinds of frame, only the first is timed. */
void time_marked_frame(PyObject *name)
{
    static Py_hash_t timed_name;
    static uint64_t start;
    static BriefLock lock;
    Py_hash_t hash = name ? PyUnicode_Type.tp_hash(name) : 0;
    ENTER(thread);
    brief_lock(&lock);
    if (thread && (!start || hash == timed_name)) {
        time_frame(FRAMES_BY_MARK, start);
        timed_name = hash;
        start = now();
    }
    brief_unlock(&lock);
}
