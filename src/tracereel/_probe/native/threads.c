/* Each thread's state: its birth, its end, and what a fork does to it. */
#include "probe.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `threading` registers a new thread after about ten calls of its own. */
#define NAME_TRIES 64
/* A thread that still has this one has run no task and no greenlet. */
#define FIRST_CONTEXT_VERSION 1

THREAD_LOCAL Thread *this_thread, *this_python_thread;

static pthread_mutex_t threads_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t end_key;
Thread *threads;
static _Atomic uint32_t last_stream;
static bool has_reserved;

void lock_threads(void) { pthread_mutex_lock(&threads_lock); }
void unlock_threads(void) { pthread_mutex_unlock(&threads_lock); }

static uint32_t native_id(void) { return (uint32_t)syscall(SYS_gettid); }

/* The list must be locked for these two. */

static Thread *add_thread(unsigned long ident, uint32_t tid)
{
    Thread *thread = calloc(1, sizeof *thread);
    if (!thread)
        return NULL;
    thread->ident = ident;
    thread->is_main = tid == (uint32_t)getpid();
    thread->context_version = FIRST_CONTEXT_VERSION;
    thread->stack_guard = UINTPTR_MAX; /* not measured yet */
    thread->next = threads;
    if (threads)
        threads->previous = thread;
    return threads = thread;
}

static void remove_thread(Thread *thread)
{
    *(thread->previous ? &thread->previous->next : &threads) = thread->next;
    if (thread->next)
        thread->next->previous = thread->previous;
    calls_clear(&thread->calls);
    calls_clear(&thread->thread_calls);
    free(thread->native.open);
    free(thread->given_name);
    free(thread);
}

static void thread_ended(void *argument)
{
    Thread *thread = argument;
    lock_threads();
    if (probe.recording && thread->epoch == probe.epoch
        && (has_room(thread) || stream_make_room(&thread->stream, false))) {
        thread_report_gap(thread);
        stream_put(&thread->stream, EVENT_THREAD_END, 0, 0);
    }
    stream_seal(&thread->stream);
    this_thread = this_python_thread = NULL;
    remove_thread(thread);
    unlock_threads();
}

/* The child shares the parent's mapping, and must never write to it. */
static void leave_pool_in_child(void)
{
    probe.recording = false;
    pool_detach();
    update_gate();
    definitions_unlock_in_child();
    if (FREE_THREADED)
        exclusion_end_in_child();
    threads = this_thread;
    if (threads) {
        threads->previous = threads->next = NULL;
        threads->stream = (Stream){0};
        threads->is_main = true;
    }
    unlock_threads();
}

void threads_init(void)
{
    state_variable_init();
    pthread_key_create(&end_key, thread_ended);
    pthread_atfork(lock_threads, unlock_threads, leave_pool_in_child);
}

/* The list must be locked. */
static Thread *claim_or_add_thread(void)
{
    uint32_t tid = native_id();
    for (Thread *thread = has_reserved ? threads : NULL; thread; thread = thread->next)
        if (thread->reserved_for == tid) {
            thread->reserved_for = 0;
            return thread;
        }
    return add_thread((unsigned long)pthread_self(), tid);
}

Thread *thread_create(bool runs_python)
{
    lock_threads();
    Thread *thread = this_thread ? this_thread : claim_or_add_thread();
    if (thread)
        thread->runs_python |= runs_python;
    unlock_threads();
    if (!thread)
        return NULL;
    pthread_setspecific(end_key, thread);
    if (runs_python) {
        PyThreadState *state = PyThreadState_Get();
        thread->own_frames = state->context_ver == FIRST_CONTEXT_VERSION ? first_frame_block(state) : NULL;
        thread->own_state_id = state->id;
        thread->state = state_variable();
        this_python_thread = thread;
    }
    return this_thread = thread;
}

/* The list must be locked. A thread that ends may leave its `ident` to a later one, which is listed first. */
static Thread *thread_with(unsigned long ident)
{
    Thread *thread = threads;
    while (thread && thread->ident != ident)
        thread = thread->next;
    return thread;
}

/* These two are for another thread, which must be in a Python call and so cannot end. */

Thread *thread_find(unsigned long ident)
{
    lock_threads();
    Thread *thread = thread_with(ident);
    unlock_threads();
    return thread;
}

/* If it does not claim the state by calling the probe, that is freed when the recording ends. */
Thread *thread_find_or_reserve(unsigned long ident, uint32_t tid)
{
    lock_threads();
    Thread *thread = thread_with(ident);
    if (!thread && (thread = add_thread(ident, tid))) {
        thread->reserved_for = tid;
        has_reserved = true;
    }
    if (thread)
        thread->runs_python = true;
    unlock_threads();
    return thread;
}

/* Gives the calling thread a stream in the current recording, if it has none. */
void thread_join_recording(Thread *thread)
{
    if (thread->epoch != probe.epoch)
        thread_join_recording_as(thread, native_id());
}

void thread_join_recording_as(Thread *thread, uint32_t tid)
{
    thread->stream = (Stream){.id = ++last_stream, .tid = tid};
    thread->gap.start = 0;
    thread->name_hash = -1;
    thread->name_tries = NAME_TRIES;
    thread->epoch = probe.epoch; /* last, since others then read the stream's id */
}

/* Seals every thread's chunk, so that the collector can free it. A caller that may lack the GIL
 * leaves alone the threads that rely on it. It waits for no lock either, since the holder may be
 * waiting for it. */
void threads_seal(void)
{
    if (is_inside_malloc) /* It may have been called in the middle of writing an event. */
        return;
    bool has_gil = !FREE_THREADED && (!this_thread || !LOAD_ACQUIRE(this_thread->holder));
    if (has_gil ? pthread_mutex_lock(&threads_lock) : pthread_mutex_trylock(&threads_lock))
        return;
    for (Thread *thread = threads; thread; thread = thread->next)
        if ((FREE_THREADED || has_gil || !thread->runs_python) && thread_try_to_hold(thread, HELD_BRIEFLY)) {
            stream_seal(&thread->stream);
            thread_release(thread);
        }
    unlock_threads();
}

static bool is_inside(Thread *thread)
{
    return __atomic_load_n(&thread->holder, __ATOMIC_SEQ_CST) == HELD_BY_PYTHON;
}

bool threads_are_inside(void)
{
    lock_threads();
    Thread *thread = threads;
    while (thread && !is_inside(thread))
        thread = thread->next;
    unlock_threads();
    return thread;
}

/* The list must be locked. */
static void remove_reserved_threads(void)
{
    for (Thread *thread = threads, *next; thread; thread = next) {
        next = thread->next;
        if (thread->reserved_for)
            remove_thread(thread);
    }
    has_reserved = false;
}

void threads_leave_pool(void)
{
    earlier_calls_release();
    lock_threads();
    probe.recording = false;
    update_gate();
    for (Thread *thread = threads; thread; thread = thread->next) {
        bool is_held;
        /* At the interpreter's end, a daemon thread may have been stopped inside for good. */
        while (!(is_held = thread_try_to_hold(thread, HELD_BRIEFLY)) && !(is_inside(thread) && Py_IsFinalizing()))
            sched_yield();
        stream_seal(&thread->stream);
        if (is_held)
            thread_release(thread);
    }
    remove_reserved_threads();
    unlock_threads();
}

void threads_forget_calls(void)
{
    earlier_calls_release(); /* A child of `fork` has its parent's. */
    lock_threads();
    for (Thread *thread = threads; thread; thread = thread->next) {
        calls_clear(&thread->calls);
        calls_clear(&thread->thread_calls);
        thread->task = thread->greenlet = (TaskHandle){0};
        thread->earlier_frames = NULL;
        thread->reported_task = 0;
        thread->context_version = FIRST_CONTEXT_VERSION;
    }
    unlock_threads();
}
