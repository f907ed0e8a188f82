/* Looking for a module in `sys.modules`, which runs no code and imports nothing. */
#include "probe.h"

/* PyImport_GetModuleDict would abort once the interpreter has let go of its modules, and
 * PySys_GetObject makes and hashes a text each time. */
static PyObject *sys_members, *modules_key;

int imported_init(void)
{
    PyObject *sys = PyImport_ImportModule("sys");
    sys_members = sys ? Py_XNewRef(PyModule_GetDict(sys)) : NULL;
    Py_XDECREF(sys);
    return sys_members && (modules_key = PyUnicode_InternFromString("modules")) ? 0 : -1;
}

PyObject *imported_as(PyObject *name)
{
    PyObject *modules = dict_get(sys_members, modules_key), *module = dict_get(modules, name);
    Py_XDECREF(modules);
    return module;
}

PyObject *imported(const char *name)
{
    PyObject *key = PyUnicode_FromString(name), *module = imported_as(key);
    if (!key)
        PyErr_Clear();
    Py_XDECREF(key);
    return module;
}
