/* Reading a watch's values from a frame, without running any of the program's code.
 *
 * A field is a tuple of paths to try. A path is a tuple of steps, and a step is a kind and an
 * operand. _collector/context/watches.py makes them.
 */
#include "watch.h"

enum { STEP_CONSTANT, STEP_LOCAL, STEP_RESULT, STEP_ATTRIBUTE, STEP_ITEM, STEP_GLOBALS };

#define LONGEST_TEXT 64000 /* as much as _collector/statements.py reads of a statement */

/* A new reference to the value of the variable with this index in `co_localsplusnames`, or NULL. */
PyObject *frame_local(Frame *frame, int index)
{
    PyObject *value = frame_slot(frame, index);
    /* At an evaluator's start, an argument has not been put into its cell yet. */
    if (value && PyCell_Check(value) && local_has_cell(frame_code(frame), index))
        return PyCell_Get(value);
    return Py_XNewRef(value);
}

static PyObject *local_named(Frame *frame, PyObject *name)
{
    PyObject *names = frame_code(frame)->co_localsplusnames;
    for (int index = 0; index < PyTuple_GET_SIZE(names); index++)
        if (PyTuple_GET_ITEM(names, index) == name) /* Both are interned. */
            return frame_local(frame, index);
    return NULL;
}

/* Whether a class's attribute only fetches what is stored: a slot, or a named tuple's field. */
static bool is_stored_field(PyObject *descriptor)
{
    const char *type = Py_TYPE(descriptor)->tp_name;
    return Py_IS_TYPE(descriptor, &PyMemberDescr_Type) || !strcmp(type, "_collections._tuplegetter")
           || !strcmp(type, "collections._tuplegetter");
}

/* A new reference to an attribute that is stored and not computed, or NULL. `name` is an exact str. */
PyObject *plain_attribute(PyObject *object, PyObject *name)
{
    PyObject *in_class = class_attribute(Py_TYPE(object), name);
    bool is_computed = in_class && Py_TYPE(in_class)->tp_descr_get && !is_stored_field(in_class);
    Py_XDECREF(in_class);
    PyObject *value = is_computed ? NULL : instance_attribute(object, name);
    if (!value)
        PyErr_Clear();
    return value;
}

/* Looking the key up would call the `__eq__` of any other key with its hash. */
static PyObject *item_named(PyObject *dict, PyObject *wanted)
{
    if (!PyDict_Check(dict))
        return NULL;
    PyObject *key, *value, *found = NULL;
    Py_BEGIN_CRITICAL_SECTION(dict);
    for (Py_ssize_t at = 0; !found && PyDict_Next(dict, &at, &key, &value);)
        if (key == wanted
            || (PyUnicode_Check(key) && PyUnicode_GET_LENGTH(key) == PyUnicode_GET_LENGTH(wanted)
                && !PyUnicode_Compare(key, wanted)))
            found = Py_NewRef(value);
    Py_END_CRITICAL_SECTION();
    return found;
}

static PyObject *take_step(PyObject *step, PyObject *from, const Event *event)
{
    PyObject *operand = PyTuple_GET_ITEM(step, 1);
    switch (PyLong_AsLong(PyTuple_GET_ITEM(step, 0))) {
    case STEP_CONSTANT:
        return Py_NewRef(operand);
    case STEP_LOCAL:
        return local_named(event->frame, operand);
    case STEP_RESULT:
        return event->moment == RETURNS ? Py_XNewRef(event->value) : NULL;
    case STEP_ATTRIBUTE:
        return plain_attribute(from, operand);
    case STEP_ITEM:
        return item_named(from, operand);
    case STEP_GLOBALS:
        return Py_NewRef(event->frame->f_globals);
    }
    return NULL;
}

static PyObject *follow_path(PyObject *path, const Event *event)
{
    PyObject *value = take_step(PyTuple_GET_ITEM(path, 0), NULL, event);
    for (Py_ssize_t i = 1; value && i < PyTuple_GET_SIZE(path); i++)
        Py_SETREF(value, take_step(PyTuple_GET_ITEM(path, i), value, event));
    return value;
}

static bool is_blank(PyObject *value)
{
    return !value || value == Py_None || (PyUnicode_Check(value) && !PyUnicode_GET_LENGTH(value));
}

/* What the first path leads to that is neither None nor empty, or else what the last one does. */
PyObject *field_value(const Watch *watch, WatchField field, const Event *event)
{
    PyObject *paths = watch->fields[field], *value = NULL;
    for (Py_ssize_t i = 0; paths && i < PyTuple_GET_SIZE(paths) && is_blank(value); i++)
        Py_XSETREF(value, follow_path(PyTuple_GET_ITEM(paths, i), event));
    return value;
}

/* The start of a str or of bytes, as an exact str. NULL for anything else, NULL included. */
PyObject *bounded_text(PyObject *value)
{
    PyObject *text = NULL;
    if (value && PyUnicode_Check(value))
        text = PyUnicode_Substring(value, 0, LONGEST_TEXT);
    else if (value && PyBytes_Check(value))
        text = PyUnicode_DecodeUTF8(PyBytes_AS_STRING(value), Py_MIN(PyBytes_GET_SIZE(value), LONGEST_TEXT), "replace");
    if (!text)
        PyErr_Clear();
    return text;
}

PyObject *field_text(const Watch *watch, WatchField field, const Event *event)
{
    PyObject *value = field_value(watch, field, event), *text = bounded_text(value);
    Py_XDECREF(value);
    return text;
}

/* For a status or a port. */
int32_t field_number(const Watch *watch, WatchField field, const Event *event)
{
    PyObject *value = field_value(watch, field, event);
    int overflow;
    long number = value && PyLong_Check(value) ? PyLong_AsLongAndOverflow(value, &overflow) : 0;
    Py_XDECREF(value);
    return 0 < number && number <= UINT16_MAX ? (int32_t)number : 0;
}

uintptr_t field_address(const Watch *watch, WatchField field, const Event *event)
{
    PyObject *value = field_value(watch, field, event);
    Py_XDECREF(value); /* The frame keeps it alive. */
    return value == Py_None ? 0 : (uintptr_t)value;
}
