/* Keeping other threads out of the probe, on a free-threaded build. See locks.h. */
#include "probe.h"

#ifdef Py_GIL_DISABLED

#define NAP_NS 20000
#define MOST_NAPS 1000

_Atomic bool is_excluding;
static THREAD_LOCAL int exclusion_depth; /* a finalizer may come back into the probe */

/* Once the interpreter finalizes, other threads stay where they are for good. */
static bool wait_for_others(long ns)
{
    if (Py_IsFinalizing())
        return false;
    Py_BEGIN_ALLOW_THREADS
    nanosleep(&(struct timespec){.tv_nsec = ns}, NULL);
    Py_END_ALLOW_THREADS
    return true;
}

void thread_wait_to_enter(Thread *thread)
{
    for (bool must_wait = !exclusion_depth; must_wait && is_excluding;) {
        int depth = step_outside();
        while (is_excluding && (must_wait = wait_for_others(NAP_NS)))
            ;
        thread_hold(thread, HELD_BY_PYTHON);
        thread->depth = depth;
    }
}

static bool try_to_exclude(void)
{
    while (atomic_exchange(&is_excluding, true) && wait_for_others(NAP_NS))
        ;
    for (int naps = 0; naps < MOST_NAPS; naps++)
        if (!threads_are_inside() || !wait_for_others(NAP_NS))
            return true;
    /* A finalizer may be waiting inside for a lock whose holder is being kept out. */
    is_excluding = false;
    return false;
}

int exclusion_begin(void)
{
    int depth = step_outside();
    if (!exclusion_depth++)
        while (!try_to_exclude())
            wait_for_others(50 * NAP_NS);
    return depth;
}

void exclusion_end(const int *depth)
{
    if (!--exclusion_depth)
        is_excluding = false;
    step_inside(*depth);
}

void exclusion_end_in_child(void) { is_excluding = exclusion_depth > 0; }

#endif
