/* A plain library for ctypes, which releases the GIL around each call. */
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdlib.h>
#include <tracereel.h>

static volatile int must_stop;
static pthread_t threads[1000];
static int thread_count;
static long pairs_done;
static pthread_barrier_t everyone;

void pairs(long count)
{
    for (long i = 0; i < count && !must_stop; i++) {
        TRACEREEL_ZONE("outer");
        TRACEREEL_ZONE("inner");
        __atomic_add_fetch(&pairs_done, 1, __ATOMIC_SEQ_CST);
    }
}

void around(void (*callback)(void))
{
    TRACEREEL_FUNCTION();
    callback();
}

void descend(int levels)
{
    TRACEREEL_FUNCTION();
    if (levels > 1)
        descend(levels - 1);
}

void open_span(void)
{
    TRACEREEL_ZONE("scope");
    TRACEREEL_BEGIN("span");
}

void close_span(void) { TRACEREEL_END(); }

void marks(const char *text)
{
    TRACEREEL_THREAD_NAME("renamed \xff");
    TRACEREEL_COUNTER("half", 0.5);
    TRACEREEL_COUNTER_INT("large", INT64_MAX);
    TRACEREEL_MESSAGE(text);
    TRACEREEL_MESSAGE(NULL);
}

static void *work(void *count)
{
    pairs(1);
    pthread_barrier_wait(&everyone);
    pairs((long)count - 1);
    return NULL;
}

void start_threads(int count, long pairs_each)
{
    pthread_barrier_init(&everyone, NULL, count);
    for (thread_count = 0; thread_count < count; thread_count++)
        if (pthread_create(&threads[thread_count], NULL, work, (void *)pairs_each))
            abort();
}

/* Each thread may be inside one pair, so only more than that show a new one. */
void wait_for_a_new_pair(void)
{
    long before = __atomic_load_n(&pairs_done, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&pairs_done, __ATOMIC_SEQ_CST) <= before + thread_count)
        sched_yield();
}

void join_threads(int stop_them)
{
    must_stop = stop_them;
    while (thread_count)
        pthread_join(threads[--thread_count], NULL);
}
