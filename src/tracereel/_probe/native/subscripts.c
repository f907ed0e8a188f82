/* Python 3.11: keeping `x[i]` from calling `__getitem__` behind the evaluator's back.
 *
 * An instruction that was specialised for that does so while the function keeps its version. Before
 * 3.11.4 it is also specialised under an evaluator, unless that version needs more than 16 bits.
 */
#include "evaluation.h"

#if PY_VERSION_HEX < 0x030C0000

static PyObject *getitem_name;
static uint32_t next_large_version = INT32_MAX; /* The interpreter counts up from 1. */

int subscripts_init(void) { return (getitem_name = PyUnicode_InternFromString("__getitem__")) ? 0 : -1; }

static void guard(PyObject *getitem)
{
    PyFunctionObject *function = (PyFunctionObject *)getitem;
    if (getitem && PyFunction_Check(getitem) && function->func_version <= UINT16_MAX)
        function->func_version = SUBSCRIPTS_IGNORE_EVALUATOR ? next_large_version-- : 0;
    Py_XDECREF(getitem);
}

void subscripts_guard_members(PyObject *members) { guard(dict_get(members, getitem_name)); }

/* For a `__getitem__` that no class statement has made. An exception may be on its way. */
void subscripts_guard_class(PyTypeObject *type)
{
    SavedError saved = error_save();
    guard(class_attribute(type, getitem_name));
    error_restore(saved);
}

static void guard_with_subclasses(PyTypeObject *type)
{
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        subscripts_guard_members(type->tp_dict);
    PyObject *reference;
    for (Py_ssize_t i = 0; type->tp_subclasses && PyDict_Next(type->tp_subclasses, &i, NULL, &reference);) {
        PyObject *subclass = PyWeakref_GET_OBJECT(reference);
        if (subclass != Py_None && ((PyTypeObject *)subclass)->tp_base == type)
            guard_with_subclasses((PyTypeObject *)subclass);
    }
}

void subscripts_guard_all(void) { guard_with_subclasses(&PyBaseObject_Type); }

#endif
