/* The module, and the start and end of a recording. Python decides when; see recording.py. */
#include "probe.h"

Probe probe = {.open_gate = UINT32_MAX, .code_slot = -1};

static PyObject *attach(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"fd", "size", "folder", "own_prefix", "use_cycles", "wait_when_full",
                            "tracing_calls", "awaiting_main", NULL};
    int fd, use_cycles, wait_when_full, tracing_calls, awaiting_main;
    Py_ssize_t size;
    const char *folder;
    PyObject *own_prefix;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "inyUpppp", names, &fd, &size, &folder,
                                     &own_prefix, &use_cycles, &wait_when_full, &tracing_calls,
                                     &awaiting_main))
        return NULL;
    if (probe.pool)
        return PyErr_Format(PyExc_RuntimeError, "the probe has a pool already");
    if (probe.code_slot < 0 && (probe.code_slot = PyUnstable_Eval_RequestCodeExtraIndex(NULL)) < 0)
        return PyErr_Format(PyExc_RuntimeError, "other tools have taken every slot on code objects");
    if (sites_begin() < 0)
        return NULL;
    probe.use_cycles = use_cycles;
    if (pool_attach(fd, (size_t)size) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    snprintf(probe.folder, sizeof probe.folder, "%s", folder);
    Py_XSETREF(probe.own_prefix, Py_NewRef(own_prefix));
    probe.wait_when_full = wait_when_full;
    probe.tracing_calls = tracing_calls;
    probe.awaiting_main = awaiting_main;
    probe.paused = false;
    probe.epoch += EPOCH_STEP;
    probe.recording = true;
    update_gate();
    Py_RETURN_NONE;
}

/* Sends what is still owed: names that changed, and the calling thread's gap. */
static void settle(int program_state)
{
    if (probe.recording) {
        threads_refresh_names();
        if (current_thread && current_thread->gap_start)
            thread_make_room(current_thread);
    }
    if (program_state == PROGRAM_STOPPED)
        threads_leave_pool();
    STORE_RELEASE(probe.pool->program_state, program_state);
    ring_collector();
}

static PyObject *detach(PyObject *module, PyObject *unused)
{
    if (probe.pool)
        settle(PROGRAM_STOPPED);
    pool_detach();
    Py_RETURN_NONE;
}

static PyObject *note_orderly_exit(PyObject *module, PyObject *unused)
{
    if (probe.pool)
        settle(PROGRAM_EXITING);
    Py_RETURN_NONE;
}

static PyObject *ring(PyObject *module, PyObject *unused)
{
    return PyBool_FromLong(ring_collector());
}

static PyObject *describe_process(PyObject *module, PyObject *args)
{
    PyObject *name, *python, *hook;
    if (!PyArg_ParseTuple(args, "UUU", &name, &python, &hook))
        return NULL;
    if (probe.recording)
        note_define(note_pack("sOOO", "process", name, python, hook));
    Py_RETURN_NONE;
}

static PyObject *note_unrecorded(PyObject *module, PyObject *reason)
{
    if (probe.recording)
        note_send(note_pack("siO", "unrecorded", (int64_t)probe.pool->start_ticks, reason));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"attach", _PyCFunction_CAST(attach), METH_VARARGS | METH_KEYWORDS, NULL},
    {"detach", detach, METH_NOARGS, NULL},
    {"note_orderly_exit", note_orderly_exit, METH_NOARGS, NULL},
    {"ring", ring, METH_NOARGS, NULL},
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
    if (!module || hooks_init(module) < 0 || zone_init(module) < 0 || marks_init(module) < 0
        || PyModule_AddIntConstant(module, "POOL_HEADER_SIZE", POOL_HEADER_SIZE) < 0) {
        Py_XDECREF(module);
        return NULL;
    }
    threads_init();
    return module;
}
