/* Each thread's state: its birth, its name, its end, and what a fork does to it. */
#include "probe.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

/* `threading` registers a new thread after about ten calls of its own. */
#define NAME_TRIES 64
/* A thread that still has this one has run no task and no greenlet. */
#define FIRST_CONTEXT_VERSION 1

THREAD_LOCAL Thread *own_thread, *current_thread;

/* Guards the list and the pool's lifetime against threads that end, which hold no GIL. */
static pthread_mutex_t threads_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t end_key;
static Thread *threads;
static _Atomic uint32_t last_stream;

static void lock_threads(void) { pthread_mutex_lock(&threads_lock); }
static void unlock_threads(void) { pthread_mutex_unlock(&threads_lock); }

static uint32_t native_id(void) { return (uint32_t)syscall(SYS_gettid); }

static void thread_ended(void *argument)
{
    Thread *thread = argument;
    lock_threads();
    if (probe.recording && thread->epoch == probe.epoch
        && (has_room(thread) || stream_make_room(&thread->stream, false)))
        stream_put(&thread->stream, EVENT_THREAD_END, 0, 0);
    stream_seal(&thread->stream);
    *(thread->previous ? &thread->previous->next : &threads) = thread->next;
    if (thread->next)
        thread->next->previous = thread->previous;
    unlock_threads();
    own_thread = current_thread = NULL;
    free(thread->native.open);
    free(thread->given_name);
    free(thread);
}

/* The child shares the parent's mapping, and must never write to it. */
static void leave_pool_in_child(void)
{
    probe.recording = false;
    update_gate();
    pool_detach();
    definitions_unlock_in_child();
    threads = own_thread;
    if (threads) {
        threads->previous = threads->next = NULL;
        threads->stream = (Stream){0};
        threads->is_main = true;
    }
    unlock_threads();
}

void threads_init(void)
{
    pthread_key_create(&end_key, thread_ended);
    pthread_atfork(lock_threads, unlock_threads, leave_pool_in_child);
}

Thread *thread_create(bool runs_python)
{
    Thread *thread = own_thread ? own_thread : calloc(1, sizeof *thread);
    if (!thread)
        return NULL;
    lock_threads();
    thread->runs_python = runs_python;
    if (!own_thread) {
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
    if (runs_python)
        current_thread = thread;
    return own_thread = thread;
}

void thread_join_recording(Thread *thread)
{
    if (thread->epoch == probe.epoch)
        return;
    thread->epoch = probe.epoch;
    thread->stream = (Stream){.id = ++last_stream, .tid = native_id()};
    thread->gap_start = 0;
    thread->name_hash = -1;
    thread->name_tries = NAME_TRIES;
}

/* A caller that may lack the GIL leaves Python's threads alone. It waits for no lock either, since
 * the holder may be waiting for it. */
void threads_seal(void)
{
    bool has_gil = !own_thread || !LOAD_ACQUIRE(own_thread->is_busy);
    if (has_gil ? pthread_mutex_lock(&threads_lock) : pthread_mutex_trylock(&threads_lock))
        return;
    for (Thread *thread = threads; thread; thread = thread->next)
        if ((has_gil || !thread->runs_python) && thread_try_to_hold(thread)) {
            stream_seal(&thread->stream);
            thread_release(thread);
        }
    unlock_threads();
}

void threads_leave_pool(void)
{
    lock_threads();
    probe.recording = false;
    update_gate();
    for (Thread *thread = threads; thread; thread = thread->next) {
        thread_hold(thread);
        stream_seal(&thread->stream);
        thread_release(thread);
    }
    unlock_threads();
}

void threads_forget_calls(void)
{
    lock_threads();
    for (Thread *thread = threads; thread; thread = thread->next) {
        thread->calls = thread->own_calls = (Calls){.profiled_frames = thread->calls.profiled_frames};
        thread->task = thread->greenlet = (TaskHandle){0};
        thread->told_task = 0;
        thread->context_version = FIRST_CONTEXT_VERSION;
    }
    unlock_threads();
}

/* The name in `threading`'s own records. Asking current_thread() would import the module, run
 * Python code inside a hook, and register dummy threads. */
static PyObject *threading_name(unsigned long ident)
{
    PyObject *modules = PySys_GetObject("modules");
    PyObject *module = modules && PyDict_Check(modules) ? PyDict_GetItemString(modules, "threading") : NULL;
    if (!module || !PyModule_Check(module))
        return NULL;
    PyObject *active = PyDict_GetItemString(PyModule_GetDict(module), "_active");
    PyObject *key = PyLong_FromUnsignedLong(ident), *attribute = PyUnicode_InternFromString("_name");
    PyObject *thread = active && key && PyDict_Check(active) ? PyDict_GetItem(active, key) : NULL;
    PyObject *name = thread && attribute ? PyObject_GenericGetAttr(thread, attribute) : NULL;
    Py_XDECREF(key);
    Py_XDECREF(attribute);
    PyErr_Clear();
    if (name && !PyUnicode_Check(name))
        Py_CLEAR(name);
    return name;
}

/* The note that gives a thread this name, or NULL if it has it already. */
static PyObject *rename_note(Thread *thread, PyObject *name)
{
    Py_hash_t hash = PyUnicode_Type.tp_hash(name);
    if (hash == thread->name_hash)
        return NULL;
    thread->name_hash = hash;
    thread->name_tries = 0;
    return note_pack("siO", "thread_name", (int64_t)thread->stream.id, name);
}

static PyObject *refresh_note(Thread *thread)
{
    const char *given = thread->given_name;
    PyObject *name = given ? PyUnicode_DecodeUTF8(given, (Py_ssize_t)strlen(given), "replace")
                           : threading_name(thread->ident);
    PyObject *note = name ? rename_note(thread, name) : NULL;
    Py_XDECREF(name);
    return note;
}

void thread_look_for_name(Thread *thread)
{
    thread_join_recording(thread);
    if (thread->name_tries) {
        thread->name_tries--;
        note_define(refresh_note(thread));
    }
}

void thread_keep_name(Thread *thread, const char *name)
{
    lock_threads();
    free(thread->given_name);
    thread->given_name = strdup(name);
    unlock_threads();
}

int thread_set_name(Thread *thread, PyObject *name)
{
    PyObject *bytes = PyUnicode_AsEncodedString(name, "utf-8", "backslashreplace");
    if (!bytes)
        return -1;
    thread_keep_name(thread, PyBytes_AS_STRING(bytes));
    Py_DECREF(bytes);
    if (probe.recording) {
        thread_join_recording(thread);
        note_define(refresh_note(thread));
    }
    return 0;
}

void threads_refresh_names(void)
{
    /* Writing may take the lock, so the notes are gathered first. */
    size_t count = 0;
    lock_threads();
    for (Thread *thread = threads; thread; thread = thread->next)
        count++;
    PyObject **notes = calloc(count + 1, sizeof *notes), **note = notes;
    for (Thread *thread = threads; notes && thread; thread = thread->next, note++) {
        thread_hold(thread);
        if (thread->epoch == probe.epoch && thread->runs_python)
            *note = refresh_note(thread);
        thread_release(thread);
    }
    unlock_threads();
    for (size_t i = 0; notes && i < count; i++)
        note_define(notes[i]);
    free(notes);
}
