/* Keeping the padding of armed code from the program; see arming.c.
 *
 * cloudpickle and `marshal` would send armed code to processes in which each call of it maps memory.
 */
#include "muting.h"

#if PY_VERSION_HEX < 0x030C0000

#define MOST_NESTED_CONTAINERS 4 /* They may hold themselves. */

static PyObject *true_stack_size(PyObject *object, void *unused)
{
    PyCodeObject *code = (PyCodeObject *)object;
    return PyLong_FromLong(code->co_stacksize - (is_armed(code) ? padding(code) : 0));
}

typedef struct {
    PyObject *disarmed;
    int containers;
} Search;

static int disarm_within(PyObject *value, void *argument)
{
    const Search *search = argument;
    if (PyCode_Check(value)) {
        PyCodeObject *code = (PyCodeObject *)value;
        if (is_armed(code)) {
            if (PyList_Append(search->disarmed, value) < 0)
                return -1;
            disarm(code);
        }
        return disarm_within(code->co_consts, &(Search){search->disarmed, 0});
    }
    bool is_container = PyTuple_CheckExact(value) || PyList_CheckExact(value) || PyDict_CheckExact(value);
    if (!is_container || search->containers == MOST_NESTED_CONTAINERS)
        return 0;
    return Py_TYPE(value)->tp_traverse(value, disarm_within, &(Search){search->disarmed, search->containers + 1});
}

static PyObject *write_disarmed(_PyCFunctionFast write, PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (!trapped_interpreter || !count)
        return write(module, args, count);
    Search search = {PyList_New(0)};
    if (!search.disarmed)
        return NULL;
    PyObject *result = disarm_within(args[0], &search) < 0 ? NULL : write(module, args, count);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(search.disarmed); i++)
        revive((PyCodeObject *)PyList_GET_ITEM(search.disarmed, i));
    Py_DECREF(search.disarmed);
    return result;
}

static _PyCFunctionFast plain_dump, plain_dumps;

static PyObject *dump(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    return write_disarmed(plain_dump, module, args, count);
}

static PyObject *dumps(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    return write_disarmed(plain_dumps, module, args, count);
}

int hide_padding(void)
{
    static PyGetSetDef definition = {"co_stacksize", true_stack_size};
    PyObject *marshal = PyImport_ImportModule("marshal");
    if (!marshal)
        return -1;
    PyModuleDef *module = PyModule_GetDef(marshal);
    if (module && !plain_dumps) {
        plain_dump = wrap_method(module->m_methods, "dump", METH_FASTCALL, dump);
        plain_dumps = wrap_method(module->m_methods, "dumps", METH_FASTCALL, dumps);
    }
    Py_DECREF(marshal);
    PyErr_Clear();
    PyObject *descriptor = PyDescr_NewGetSet(&PyCode_Type, &definition);
    int result = descriptor ? PyDict_SetItemString(PyCode_Type.tp_dict, definition.name, descriptor) : -1;
    Py_XDECREF(descriptor);
    PyType_Modified(&PyCode_Type);
    return result;
}

#endif
