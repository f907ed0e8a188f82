/* What the files of --allocations share.
 *
 * They run inside malloc: on any thread, with or without the GIL, and in the middle of whatever the
 * interpreter or the rest of the probe is doing. So they make no Python object, and touch no stream
 * but their own and the definitions.
 */
#ifndef TRACEREEL_ALLOCATIONS_H
#define TRACEREEL_ALLOCATIONS_H

#include "probe.h"

#include <pthread.h>

#include "key_tables.h"

#pragma GCC visibility push(hidden)

/* For a wait for the pool: nobody expects a thread to be cancelled inside malloc. Returns the old state. */
static inline int hold_off_cancellation(void)
{
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    return state;
}

/* redirection.c */

typedef struct {
    const char *name;
    void *hook;
    void **original; /* where the function that the hook replaces is put */
} Redirect;

/* Sends every library's calls of these functions to their hooks, until `restore_calls`. */
void redirect_calls(const Redirect *redirects, size_t count);
void restore_calls(void);

/* allocators.c. False if Python's objects come from an allocator that cannot be followed. */

bool allocators_hook(void);
void allocators_unhook(void);

/* allocations.c */

#define FILTER_SIZE (1 << 20)

/* How many sampled blocks have each index. It lets nearly every free pass without a lock. */
extern uint8_t sampled_filter[FILTER_SIZE];

/* Neighbours share a cache line. Mapped blocks all have the same low bits, so higher ones count. */
static inline size_t filter_index(uintptr_t address) { return (address >> 4 ^ address >> 24) % FILTER_SIZE; }

static inline bool may_be_sampled(const void *block)
{
    return __atomic_load_n(&sampled_filter[filter_index((uintptr_t)block)], __ATOMIC_RELAXED);
}

void allocation_made(uintptr_t address, uint64_t size, uint64_t weight);
void allocation_freed(uintptr_t address);

/* allocation_stacks.c. The caller holds the lock of allocations.c. */

void allocation_stacks_forget(void);
/* Fills in the calling thread's frames, and returns how many. -1 if a site could not be defined. */
int allocation_stack(AllocationFrame frames[MOST_ALLOCATION_FRAMES]);

#pragma GCC visibility pop

#endif
