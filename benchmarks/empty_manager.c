/* A context manager that does nothing: the floor for a zone. */
#include <Python.h>

static PyObject *enter(PyObject *self, PyObject *unused) { return Py_NewRef(self); }

static PyObject *leave(PyObject *self, PyObject *const *args, Py_ssize_t count) { Py_RETURN_NONE; }

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))leave, METH_FASTCALL, NULL},
    {NULL},
};

static PyTypeObject Empty = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "empty_manager.Empty",
    .tp_basicsize = sizeof(PyObject),
    .tp_new = PyType_GenericNew,
    .tp_methods = methods,
};

PyMODINIT_FUNC PyInit_empty_manager(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "empty_manager"};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &Empty) < 0)
        Py_CLEAR(module);
    return module;
}
