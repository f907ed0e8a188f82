/* A thread that watches for what no hook would notice: the file that starts a capture, while a
 * program listens; the collector's wish to hear of muted code again, under a budget; and the end of
 * `tracereel attach`. */
#include "probe.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#define FILE_INTERVAL_NS 20000000
#define BUDGET_INTERVAL_NS 200000000
#define MOST_DELAYS_AFTER_FORK 10000

typedef struct {
    pthread_t thread;
    sem_t wake_up;
    _Atomic bool must_stop, has_lost_interpreter;
    bool exists, has_left;
    pid_t pid;
    GilFields gil;
    PyObject *path, *callback;      /* The path may be NULL. */
    PyObject *session_path, *leave; /* and so may this one */
} Watcher;

static Watcher *_Atomic running;
static _Atomic bool has_watched;

static void call_back(PyObject *callback)
{
    Py_XDECREF(PyObject_CallNoArgs(callback));
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(callback);
}

/* These three run with the GIL. */

static void follow_file(void *argument)
{
    Watcher *watcher = argument;
    if (!watcher->must_stop)
        call_back(watcher->callback);
    /* The file may have changed again while this thread waited for the GIL. */
    if (probe.recording)
        watcher->exists = !probe.is_idle;
}

static void follow_limits(void *argument)
{
    const Watcher *watcher = argument;
    if (!watcher->must_stop)
        muting_follow_limits();
}

static void leave(void *argument)
{
    Watcher *watcher = argument;
    watcher->has_left = true;
    call_back(watcher->leave);
    has_watched = false; /* From now on, a fork runs no code of ours in the parent. */
}

static bool has_file_changed(const Watcher *watcher)
{
    return watcher->path && !access(PyBytes_AS_STRING(watcher->path), F_OK) != watcher->exists;
}

static bool is_visit_over(const Watcher *watcher)
{
    return watcher->session_path && (access(PyBytes_AS_STRING(watcher->session_path), F_OK) || !collector_is_there());
}

static void *keep_watch(void *argument)
{
    Watcher *watcher = argument;
    bool has_file = watcher->path || watcher->session_path;
    if (watcher->session_path) /* `attach` waits until no thread has this name. */
        pthread_setname_np(pthread_self(), "tracereel-probe");
    while (!watcher->has_lost_interpreter) {
        /* Also if it must stop, as it always must in a program that forks all the time. */
        if (is_visit_over(watcher))
            run_with_gil(watcher->gil, leave, watcher);
        if (watcher->must_stop || watcher->has_left)
            break;
        if (has_file_changed(watcher)) {
            watcher->exists = !watcher->exists;
            run_with_gil(watcher->gil, follow_file, watcher);
        }
        if (muting_has_news())
            run_with_gil(watcher->gil, follow_limits, watcher);
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += has_file ? FILE_INTERVAL_NS : BUDGET_INTERVAL_NS;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        sem_timedwait(&watcher->wake_up, &until);
    }
    return NULL;
}

static void free_watcher(Watcher *watcher)
{
    Py_XDECREF(watcher->path);
    Py_XDECREF(watcher->session_path);
    Py_DECREF(watcher->callback);
    Py_DECREF(watcher->leave);
    free(watcher);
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
    free_watcher(watcher);
}

static PyObject *stop_watching(PyObject *module, PyObject *unused)
{
    while (running)
        stop_watcher(atomic_exchange(&running, NULL));
    Py_RETURN_NONE;
}

/* For a program that begins a recording of its own. */
static PyObject *end_visit(PyObject *module, PyObject *unused)
{
    Watcher *watcher = running;
    if (!watcher || !watcher->session_path || watcher->pid != getpid())
        Py_RETURN_NONE;
    PyObject *on_end = Py_NewRef(watcher->leave);
    Py_DECREF(stop_watching(module, NULL));
    PyObject *result = probe.pool ? PyObject_CallNoArgs(on_end) : Py_NewRef(Py_None);
    Py_DECREF(on_end);
    return result;
}

static bool hears_of_exit;

/* A watcher that was started during `atexit` is still running when the interpreter has gone. */
static void abandon_watcher(void)
{
    Watcher *watcher = atomic_exchange(&running, NULL);
    if (watcher)
        watcher->has_lost_interpreter = true;
    hears_of_exit = false;
}

static int encode_path(PyObject *path, PyObject **encoded)
{
    return path == Py_None || (*encoded = PyUnicode_EncodeFSDefault(path));
}

/* watch(path, callback, session_path, leave) starts a thread. It calls `callback` when the first file
 * exists and the probe is idle, or the other way round. Once the second file or the collector has
 * gone, it calls `leave` and ends. With None for both paths, it serves only the budget. */
static PyObject *watch(PyObject *module, PyObject *args)
{
    PyObject *path, *callback, *session_path, *on_end;
    if (!PyArg_ParseTuple(args, "OOOO", &path, &callback, &session_path, &on_end))
        return NULL;
    Py_DECREF(stop_watching(module, NULL));
    Watcher *watcher = malloc(sizeof *watcher);
    if (!watcher)
        return PyErr_NoMemory();
    *watcher = (Watcher){
        .exists = !probe.is_idle, .pid = getpid(), .callback = Py_NewRef(callback), .leave = Py_NewRef(on_end),
        .gil = find_gil_fields(),
    };
    if (!encode_path(path, &watcher->path) || !encode_path(session_path, &watcher->session_path)) {
        free_watcher(watcher);
        return NULL;
    }
    sem_init(&watcher->wake_up, 0, 0);
    /* The program's signals must go to its own threads. */
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int error = pthread_create(&watcher->thread, NULL, keep_watch, watcher);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (error) {
        free_watcher(watcher);
        errno = error;
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    has_watched = true;
    hears_of_exit = hears_of_exit || !Py_AtExit(abandon_watcher);
    stop_watcher(atomic_exchange(&running, watcher)); /* Another thread may have started one. */
    Py_RETURN_NONE;
}

static Frame *forking_frame;
static int delays_left;

static bool is_inside_fork(void)
{
    for (Frame *frame = running_frame(); frame; frame = frame->previous)
        if (frame->previous == forking_frame)
            return true;
    return false;
}

/* Other modules' handlers of the fork run pending calls too. */
static int call_once_fork_returns(void *callback)
{
    if (delays_left-- > 0 && is_inside_fork() && !Py_AddPendingCall(call_once_fork_returns, callback))
        return 0;
    PyObject *result = PyObject_CallNoArgs(callback);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *call_after_fork(PyObject *callback, PyObject *unused)
{
    if (!has_watched)
        Py_RETURN_NONE;
    /* 3.11 never warns. Only the main thread runs pending calls, and another's fork is warned of anyway. */
    if (PY_VERSION_HEX >= 0x030C0000 && (pid_t)PyThread_get_thread_native_id() == getpid()) {
        forking_frame = running_frame();
        delays_left = MOST_DELAYS_AFTER_FORK;
        if (!Py_AddPendingCall(call_once_fork_returns, callback))
            Py_RETURN_NONE;
    }
    return PyObject_CallNoArgs(callback);
}

/* deferred_after_fork(callback): a handler for the parent of a fork, which calls back once `os.fork`
 * has returned. Python counts the threads for its warning after the handlers. */
static PyObject *deferred_after_fork(PyObject *module, PyObject *callback)
{
    static PyMethodDef definition = {"call_after_fork", call_after_fork, METH_NOARGS, NULL};
    return PyCFunction_New(&definition, callback);
}

int watcher_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"watch", watch, METH_VARARGS, NULL},
        {"stop_watching", stop_watching, METH_NOARGS, NULL},
        {"end_visit", end_visit, METH_NOARGS, NULL},
        {"deferred_after_fork", deferred_after_fork, METH_O, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
