/* What a program does while it waits for a client: it times its frames, and a thread watches for
 * the file that starts a capture. No hook is installed meanwhile, so nothing else would notice. */
#include "probe.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#define WATCH_INTERVAL_NS 20000000

typedef struct {
    pthread_t thread;
    sem_t wake_up;
    _Atomic bool must_stop;
    bool exists;
    pid_t pid;
    PyObject *path, *callback;
} Watcher;

static Watcher *_Atomic running;

static void *watch_file(void *argument)
{
    Watcher *watcher = argument;
    while (!watcher->must_stop) {
        if (!access(PyBytes_AS_STRING(watcher->path), F_OK) != watcher->exists) {
            watcher->exists = !watcher->exists;
            PyGILState_STATE state = PyGILState_Ensure();
            if (!watcher->must_stop)
                Py_XDECREF(PyObject_CallNoArgs(watcher->callback));
            if (PyErr_Occurred())
                PyErr_WriteUnraisable(watcher->callback);
            /* The file may have changed again while this thread waited for the GIL. */
            if (probe.recording)
                watcher->exists = !probe.is_idle;
            PyGILState_Release(state);
        }
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += WATCH_INTERVAL_NS;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        sem_timedwait(&watcher->wake_up, &until);
    }
    return NULL;
}

/* Ends the thread, and waits for a callback that has begun, unless that is the caller. */
static void stop_watcher(Watcher *watcher)
{
    if (!watcher || watcher->pid != getpid())
        return;
    watcher->must_stop = true;
    if (pthread_equal(watcher->thread, pthread_self())) {
        pthread_detach(watcher->thread);
        return;
    }
    sem_post(&watcher->wake_up);
    Py_BEGIN_ALLOW_THREADS
    pthread_join(watcher->thread, NULL);
    Py_END_ALLOW_THREADS
    Py_DECREF(watcher->path);
    Py_DECREF(watcher->callback);
    free(watcher);
}

static PyObject *stop_watching(PyObject *module, PyObject *unused)
{
    while (running)
        stop_watcher(atomic_exchange(&running, NULL));
    Py_RETURN_NONE;
}

/* watch(path, callback): call back, on a thread of ours, when the file exists and the probe is
 * idle, or the other way round. */
static PyObject *watch(PyObject *module, PyObject *args)
{
    PyObject *path, *callback;
    if (!PyArg_ParseTuple(args, "SO", &path, &callback))
        return NULL;
    Py_DECREF(stop_watching(module, NULL));
    Watcher *watcher = malloc(sizeof *watcher);
    if (!watcher)
        return PyErr_NoMemory();
    *watcher = (Watcher){.exists = !probe.is_idle, .pid = getpid(), .path = path, .callback = callback};
    sem_init(&watcher->wake_up, 0, 0);
    /* The program's signals must go to its own threads. */
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int error = pthread_create(&watcher->thread, NULL, watch_file, watcher);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (error) {
        free(watcher);
        errno = error;
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    Py_INCREF(path);
    Py_INCREF(callback);
    stop_watcher(atomic_exchange(&running, watcher)); /* Another thread may have started one. */
    Py_RETURN_NONE;
}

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

int listening_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"watch", watch, METH_VARARGS, NULL},
        {"stop_watching", stop_watching, METH_NOARGS, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
