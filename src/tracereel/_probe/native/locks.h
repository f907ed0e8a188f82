/* What stands in for the GIL on a free-threaded build. With the GIL, all of this is empty.
 *
 * A thread is *inside* the probe from ENTER to the end of that block. Any number can be inside at
 * once. Each has its own stream and state to itself, and sees the pool, the epoch, the options and
 * the pause stand still, because those change only between EXCLUDE_OTHERS and the end of its block.
 *
 * The interpreter can suspend a thread in any call of its API, to collect garbage or to fork, and
 * waits meanwhile for all that are attached. So a thread detaches to wait for one that is inside,
 * and calls no API while it holds a brief lock or a pthread mutex.
 */
#ifndef TRACEREEL_LOCKS_H
#define TRACEREEL_LOCKS_H

#include <Python.h>
#include <sched.h>
#include <stdbool.h>

#ifdef Py_GIL_DISABLED
#define FREE_THREADED 1
#define SHARED _Atomic /* for a variable that the GIL would guard */
#define AT_BLOCK_END(function) __attribute__((cleanup(function), unused))
#else
#define FREE_THREADED 0
#define SHARED
#define AT_BLOCK_END(function) __attribute__((unused))
#endif

/* Declares the calling thread's `Thread *`, which is NULL if there is no memory for it. */
#define ENTER(thread) Thread *thread AT_BLOCK_END(thread_leave) = thread_enter()

#ifdef Py_GIL_DISABLED
#define EXCLUDE_OTHERS() int saved_depth AT_BLOCK_END(exclusion_end) = exclusion_begin()
#else
#define EXCLUDE_OTHERS() ((void)0)
#endif

typedef bool BriefLock;

static inline void brief_lock(BriefLock *lock)
{
    while (FREE_THREADED && __atomic_exchange_n(lock, true, __ATOMIC_ACQUIRE))
        sched_yield();
}

static inline void brief_unlock(BriefLock *lock)
{
    if (FREE_THREADED)
        __atomic_store_n(lock, false, __ATOMIC_RELEASE);
}

#endif
