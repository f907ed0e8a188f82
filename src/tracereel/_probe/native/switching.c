/* Switching zones off and on by name. */
#include "probe.h"

PyObject *SHARED switched_off;
static PyObject *all_names; /* the same set, which is never freed */

bool is_switched_off(PyObject *name)
{
    int found = name ? PySet_Contains(all_names, name) : 0;
    if (found < 0)
        PyErr_Clear();
    return found > 0;
}

static PyObject *change(PyObject *names, int (*apply)(PyObject *, PyObject *))
{
    static BriefLock lock;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(names); i++) {
        PyObject *name = PyTuple_GET_ITEM(names, i);
        if (!PyUnicode_Check(name))
            return PyErr_Format(PyExc_TypeError, "a name must be a str, not %s", Py_TYPE(name)->tp_name);
        if (apply(all_names, name) < 0)
            return NULL;
        brief_lock(&lock);
        switched_off = PySet_GET_SIZE(all_names) ? all_names : NULL;
        brief_unlock(&lock);
    }
    Py_RETURN_NONE;
}

static PyObject *disable_zones(PyObject *module, PyObject *names) { return change(names, PySet_Add); }
static PyObject *enable_zones(PyObject *module, PyObject *names) { return change(names, PySet_Discard); }

int switching_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"disable_zones", disable_zones, METH_VARARGS,
         "disable_zones(*names)\n--\n\nStop recording the zones with these names or categories."},
        {"enable_zones", enable_zones, METH_VARARGS,
         "enable_zones(*names)\n--\n\nUndo disable_zones() for these names or categories."},
        {NULL},
    };
    return (all_names = PySet_New(NULL)) ? PyModule_AddFunctions(module, functions) : -1;
}
