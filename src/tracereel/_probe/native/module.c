/* The module, and the start and end of a recording. Python decides when; see recording.py. */
#include "probe.h"

Probe probe = {.open_gate = UINT32_MAX, .code_slot = -1};

/* `tracereel attach` may load a second probe, which must not take the first one's tags for its own. */
static uint32_t epoch_before_first(void)
{
    return (uint32_t)((uintptr_t)&probe * 0x9E3779B97F4A7C15ULL >> 33) / EPOCH_STEP * EPOCH_STEP;
}

static PyObject *attach(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"path", "pid_namespace", "own_prefix", "awaiting_main", "is_idle",
                            "is_listening", "use_cycles", "longest_wait_ns", "tracing_calls",
                            "c_calls", "tasks", "has_budget", "max_depth", "include", "exclude", "args", NULL};
    int awaiting_main, is_idle, is_listening;
    const char *path;
    unsigned long long pid_namespace;
    PyObject *own_prefix, *include, *exclude, *functions;
    EXCLUDE_OTHERS();
    if (probe.pool)
        return PyErr_Format(PyExc_RuntimeError, "the probe has a pool already");
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "yKUppppKppppiOOO!", names, &path, &pid_namespace,
                                     &own_prefix, &awaiting_main, &is_idle, &is_listening,
                                     &probe.use_cycles, &probe.longest_wait_ns, &probe.tracing_calls,
                                     &probe.c_calls, &probe.tasks, &probe.has_budget, &probe.max_depth,
                                     &include, &exclude, &PyTuple_Type, &functions))
        return NULL;
    if (probe.code_slot < 0 && (probe.code_slot = PyUnstable_Eval_RequestCodeExtraIndex(NULL)) < 0)
        return PyErr_Format(PyExc_RuntimeError, "other tools have taken every slot on code objects");
    probe.is_idle = is_idle;
    probe.is_listening = is_listening;
    probe.tracing_calls &= !is_idle;
    probe.tasks &= !is_idle;
    probe.has_budget &= !is_idle;
    sites_begin();
    tasks_begin();
    if (pool_attach(path, pid_namespace) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_XSETREF(probe.own_prefix, Py_NewRef(own_prefix));
    Py_XSETREF(probe.include, Py_NewRef(include));
    Py_XSETREF(probe.exclude, Py_NewRef(exclude));
    Py_XSETREF(probe.args, Py_NewRef(functions));
    probe.sees_every_await = probe.tracing_calls && include == Py_None && exclude == Py_None
                             && probe.max_depth == INT32_MAX && !probe.has_budget;
    probe.awaiting_main = awaiting_main && probe.tracing_calls;
    threads_forget_calls();
    look_for_greenlets();
    probe.epoch = (probe.epoch ? probe.epoch : epoch_before_first()) + EPOCH_STEP;
    layout_publish(&probe.pool->layout);
    probe.recording = true;
    update_gate();
    Py_RETURN_NONE;
}

/* Sends what is pending: tasks that are done, names that changed, ends of rows, and this thread's gap. */
static void send_pending(void)
{
    ENTER(thread);
    if (!thread || !probe.recording)
        return;
    tasks_end_done();
    threads_refresh_names();
    end_unread_requests(thread);
    send_late_ends(thread);
    if (thread->gap.start)
        thread_make_room(thread);
}

static void set_program_state(int program_state)
{
    allocations_stop();
    send_pending();
    EXCLUDE_OTHERS();
    if (!probe.pool)
        return;
    if (program_state == PROGRAM_STOPPED)
        threads_leave_pool();
    STORE_RELEASE(probe.pool->program_state, program_state);
    ring_collector();
    if (program_state == PROGRAM_STOPPED) {
        pool_detach();
        watches_forget_work();
    }
}

static PyObject *detach(PyObject *module, PyObject *unused)
{
    set_program_state(PROGRAM_STOPPED);
    Py_RETURN_NONE;
}

static PyObject *note_orderly_exit(PyObject *module, PyObject *unused)
{
    set_program_state(PROGRAM_EXITING);
    Py_RETURN_NONE;
}

static PyObject *is_recording(PyObject *module, PyObject *unused)
{
    ENTER(thread);
    return PyBool_FromLong(thread && probe.recording && !LOAD_ACQUIRE(probe.pool->is_closed));
}

static PyObject *describe_process(PyObject *module, PyObject *args)
{
    PyObject *name, *python, *hook, *library_folders;
    if (!PyArg_ParseTuple(args, "UUUU", &name, &python, &hook, &library_folders))
        return NULL;
    ENTER(thread);
    if (thread && probe.recording)
        note_define(note_pack("sOOOO", "process", name, python, hook, library_folders));
    Py_RETURN_NONE;
}

static PyObject *note_unrecorded(PyObject *module, PyObject *reason)
{
    ENTER(thread);
    if (thread && probe.recording)
        note_send(thread, note_pack("siO", "unrecorded", (int64_t)probe.pool->start_ticks, reason));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"attach", _PyCFunction_CAST(attach), METH_VARARGS | METH_KEYWORDS, NULL},
    {"detach", detach, METH_NOARGS, NULL},
    {"note_orderly_exit", note_orderly_exit, METH_NOARGS, NULL},
    {"is_recording", is_recording, METH_NOARGS, NULL},
    {"describe_process", describe_process, METH_VARARGS, NULL},
    {"note_unrecorded", note_unrecorded, METH_O, NULL},
    {NULL},
};

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "tracereel._probe._native",
        .m_size = -1,
        .m_methods = functions,
    };
    PyObject *module = PyModule_Create(&definition);
    if (!module || imported_init() < 0 || hooks_init(module) < 0 || zone_init(module) < 0 || spans_init(module) < 0
        || marks_init(module) < 0 || switching_init(module) < 0 || collections_init(module) < 0
        || watcher_init(module) < 0 || doorbell_init(module) < 0 || shared_memory_init(module) < 0
        || exit_init(module) < 0 || layout_init(module) < 0 || watches_init(module) < 0
        || muting_init(module) < 0 || allocations_init(module) < 0 || sites_init() < 0 || tasks_init() < 0
        || earlier_calls_init(module) < 0
        || PyModule_AddIntConstant(module, "POOL_HEADER_SIZE", POOL_HEADER_SIZE) < 0) {
        Py_XDECREF(module);
        return NULL;
    }
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    static bool is_loaded; /* The program may import, by another path, what `attach` has loaded. */
    if (!is_loaded)
        threads_init();
    is_loaded = true;
    if (extensions_init() < 0)
        Py_CLEAR(module);
    return module;
}
