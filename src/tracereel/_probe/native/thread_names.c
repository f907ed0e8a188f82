/* The names of threads: those that `threading` has, and those that the program gives us. */
#include "probe.h"

/* The name in `threading`'s own records. Asking current_thread() would import the module, run
 * Python code inside a hook, and register dummy threads. */
static PyObject *threading_name(unsigned long ident)
{
    PyObject *module = imported("threading");
    PyObject *active = module && PyModule_Check(module) ? dict_get_named(PyModule_GetDict(module), "_active") : NULL;
    PyObject *key = PyLong_FromUnsignedLong(ident), *attribute = PyUnicode_InternFromString("_name");
    PyObject *thread = dict_get(active, key);
    PyObject *name = thread && attribute ? PyObject_GenericGetAttr(thread, attribute) : NULL;
    Py_XDECREF(thread);
    Py_XDECREF(key);
    Py_XDECREF(attribute);
    Py_XDECREF(active);
    Py_XDECREF(module);
    PyErr_Clear();
    if (name && !PyUnicode_Check(name))
        Py_CLEAR(name);
    return name;
}

static PyObject *name_of(const char *given, unsigned long ident)
{
    return given ? PyUnicode_DecodeUTF8(given, (Py_ssize_t)strlen(given), "replace") : threading_name(ident);
}

static Py_hash_t hash_of(PyObject *name) { return PyUnicode_Type.tp_hash(name); }

static void send_name(uint32_t stream, PyObject *name)
{
    note_define(note_pack("siO", "thread_name", (int64_t)stream, name));
}

static void refresh_own_name(Thread *thread)
{
    PyObject *name = name_of(thread->given_name, thread->ident);
    if (!name)
        return;
    thread->name_tries = 0;
    if (atomic_exchange(&thread->name_hash, hash_of(name)) != hash_of(name))
        send_name(thread->stream.id, name);
    Py_DECREF(name);
}

void thread_look_for_name(Thread *thread)
{
    thread_join_recording(thread);
    if (thread->name_tries) {
        thread->name_tries--;
        refresh_own_name(thread);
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
        refresh_own_name(thread);
    }
    return 0;
}

/* Python must not be called while the list of threads is locked, so it works on copies. */
typedef struct {
    uint32_t stream;
    unsigned long ident;
    char *given_name;
    Py_hash_t name_hash;
} ThreadCopy;

static bool is_recorded(Thread *thread) { return thread->epoch == probe.epoch && thread->runs_python; }

/* The recorded threads, and after them one with stream 0. The caller frees the array. */
static ThreadCopy *copy_threads(void)
{
    size_t count = 0;
    lock_threads();
    for (Thread *thread = threads; thread; thread = thread->next)
        count++;
    ThreadCopy *copies = calloc(count + 1, sizeof *copies), *copy = copies;
    for (Thread *thread = threads; copies && thread; thread = thread->next)
        if (is_recorded(thread))
            *copy++ = (ThreadCopy){thread->stream.id, thread->ident,
                             thread->given_name ? strdup(thread->given_name) : NULL, thread->name_hash};
    unlock_threads();
    return copies;
}

static void keep_hash(uint32_t stream, Py_hash_t hash)
{
    lock_threads();
    for (Thread *thread = threads; thread; thread = thread->next)
        if (is_recorded(thread) && thread->stream.id == stream)
            thread->name_hash = hash;
    unlock_threads();
}

void threads_refresh_names(void)
{
    EXCLUDE_OTHERS(); /* Else a name that another thread has read could be sent after a newer one. */
    ThreadCopy *copies = probe.recording ? copy_threads() : NULL;
    for (ThreadCopy *copy = copies; copy && copy->stream; copy++) {
        PyObject *name = name_of(copy->given_name, copy->ident);
        if (name && hash_of(name) != copy->name_hash) {
            keep_hash(copy->stream, hash_of(name));
            send_name(copy->stream, name);
        }
        Py_XDECREF(name);
        free(copy->given_name);
    }
    free(copies);
}
