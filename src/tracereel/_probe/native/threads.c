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

void lock_threads(void) { pthread_mutex_lock(&threads_lock); }
void unlock_threads(void) { pthread_mutex_unlock(&threads_lock); }

static uint32_t native_id(void) { return (uint32_t)syscall(SYS_gettid); }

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
    *(thread->previous ? &thread->previous->next : &threads) = thread->next;
    if (thread->next)
        thread->next->previous = thread->previous;
    unlock_threads();
    this_thread = this_python_thread = NULL;
    calls_clear(&thread->calls);
    calls_clear(&thread->thread_calls);
    free(thread->native.open);
    free(thread->given_name);
    free(thread);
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

Thread *thread_create(bool runs_python)
{
    Thread *thread = this_thread ? this_thread : calloc(1, sizeof *thread);
    if (!thread)
        return NULL;
    lock_threads();
    thread->runs_python = runs_python;
    if (!this_thread) {
        thread->ident = (unsigned long)pthread_self();
        thread->is_main = native_id() == (uint32_t)getpid();
        thread->context_version = FIRST_CONTEXT_VERSION;
        thread->stack_guard = UINTPTR_MAX; /* not measured yet */
        thread->next = threads;
        if (threads)
            threads->previous = thread;
        threads = thread;
    }
    unlock_threads();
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

/* Gives the thread a stream in the current recording, if it has none. */
void thread_join_recording(Thread *thread)
{
    if (thread->epoch == probe.epoch)
        return;
    thread->stream = (Stream){.id = ++last_stream, .tid = native_id()};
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

void threads_leave_pool(void)
{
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
    unlock_threads();
}

void threads_forget_calls(void)
{
    lock_threads();
    for (Thread *thread = threads; thread; thread = thread->next) {
        calls_clear(&thread->calls);
        calls_clear(&thread->thread_calls);
        thread->task = thread->greenlet = (TaskHandle){0};
        thread->reported_task = 0;
        thread->context_version = FIRST_CONTEXT_VERSION;
    }
    unlock_threads();
}
