/* The callbacks for sys.monitoring, from Python 3.12. */
#include "probe.h"

#if PY_VERSION_HEX >= 0x030C0000

/* Called straight through its vectorcall slot: a built-in function would add a recursion check,
 * which costs time and fails in a program at its recursion limit. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
} Callback;

static inline Thread *thread_for(PyObject *const *args, size_t nargsf)
{
    return likely(PyVectorcall_NARGS(nargsf) > 0 && PyCode_Check(args[0])) ? this_thread() : NULL;
}

static PyObject *on_call(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *names)
{
    Thread *thread = thread_for(args, nargsf);
    if (likely(thread))
        record_call(thread, (PyCodeObject *)args[0], true);
    Py_RETURN_NONE;
}

static PyObject *on_return(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *names)
{
    Thread *thread = thread_for(args, nargsf);
    if (likely(thread))
        record_return(thread, (PyCodeObject *)args[0]);
    Py_RETURN_NONE;
}

static PyTypeObject CallbackType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.Callback",
    .tp_basicsize = sizeof(Callback),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Callback, call),
    .tp_call = PyVectorcall_Call,
};

static int add_callback(PyObject *module, const char *name, vectorcallfunc call)
{
    Callback *callback = PyObject_New(Callback, &CallbackType);
    if (!callback)
        return -1;
    callback->call = call;
    int result = PyModule_AddObjectRef(module, name, (PyObject *)callback);
    Py_DECREF(callback);
    return result;
}

int hooks_init(PyObject *module)
{
    if (PyType_Ready(&CallbackType) < 0 || add_callback(module, "on_call", on_call) < 0)
        return -1;
    return add_callback(module, "on_return", on_return);
}

#endif
