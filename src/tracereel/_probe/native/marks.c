/* The marks that are not zones, and pausing. */
#include "probe.h"

/* A new reference to an int or a float. NumPy's scalars are neither. */
PyObject *as_number(PyObject *value)
{
    if (PyLong_Check(value) || PyFloat_Check(value))
        return Py_NewRef(value);
    PyObject *integer = PyIndex_Check(value) ? PyNumber_Index(value) : NULL;
    if (integer)
        return integer;
    PyErr_Clear();
    double real = PyFloat_AsDouble(value);
    return PyErr_Occurred() ? NULL : PyFloat_FromDouble(real);
}

static void send_mark(PyObject *note)
{
    ENTER(thread);
    if (thread && taking_marks())
        note_send(thread, note);
    else
        Py_XDECREF(note);
}

static PyObject *counter(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"name", "value", "unit", NULL};
    PyObject *name, *value, *unit = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "UO|O:counter", names, &name, &value, &unit))
        return NULL;
    if (unit != Py_None && !PyUnicode_Check(unit))
        return PyErr_Format(PyExc_TypeError, "unit must be a str, not %s", Py_TYPE(unit)->tp_name);
    PyObject *number = as_number(value);
    if (!number)
        return NULL;
    if (taking_marks())
        send_mark(note_pack("sOOO", "counter", name, number, unit));
    Py_DECREF(number);
    Py_RETURN_NONE;
}

static PyObject *message(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"text", "level", NULL};
    PyObject *subject;
    const char *level = "info";
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|s:message", names, &subject, &level))
        return NULL;
    if (!taking_marks())
        Py_RETURN_NONE;
    PyObject *text = PyObject_Str(subject);
    if (!text)
        return NULL;
    send_mark(note_pack("sOs", "message", text, level));
    Py_DECREF(text);
    Py_RETURN_NONE;
}

static PyObject *note_log(PyObject *module, PyObject *args)
{
    PyObject *text, *level, *logger, *file, *line, *error;
    if (!PyArg_UnpackTuple(args, "note_log", 6, 6, &text, &level, &logger, &file, &line, &error))
        return NULL;
    if (taking_marks())
        send_mark(note_pack("sOOOOOO", "log", text, level, logger, file, line, error));
    Py_RETURN_NONE;
}

static PyObject *frame(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"name", NULL};
    PyObject *name = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|U:frame", names, &name))
        return NULL;
    if (probe.is_listening)
        time_marked_frame(name);
    if (taking_marks())
        send_mark(name ? note_pack("sO", "frame", name) : note_pack("ss", "frame", "frame"));
    Py_RETURN_NONE;
}

static PyObject *set_thread_name(PyObject *module, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"name", NULL};
    PyObject *name;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "U:set_thread_name", names, &name))
        return NULL;
    ENTER(thread);
    if (thread && thread_set_name(thread, name) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *pause_recording(PyObject *module, PyObject *unused)
{
    EXCLUDE_OTHERS();
    probe.pauses += !probe.paused;
    probe.paused = true;
    update_gate();
    Py_RETURN_NONE;
}

static PyObject *resume_recording(PyObject *module, PyObject *unused)
{
    EXCLUDE_OTHERS();
    probe.paused = false;
    update_gate();
    Py_RETURN_NONE;
}

int marks_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"counter", _PyCFunction_CAST(counter), METH_VARARGS | METH_KEYWORDS,
         "counter(name, value, unit=None)\n--\n\nRecord a counter's value at this moment."},
        {"message", _PyCFunction_CAST(message), METH_VARARGS | METH_KEYWORDS,
         "message(text, level='info')\n--\n\nRecord a line of text at this moment."},
        {"frame", _PyCFunction_CAST(frame), METH_VARARGS | METH_KEYWORDS,
         "frame(name='frame')\n--\n\nEnd one frame of a loop, and begin the next."},
        {"set_thread_name", _PyCFunction_CAST(set_thread_name), METH_VARARGS | METH_KEYWORDS,
         "set_thread_name(name)\n--\n\nName the calling thread's track."},
        {"pause", pause_recording, METH_NOARGS,
         "pause()\n--\n\nRecord nothing new on any thread until resume()."},
        {"resume", resume_recording, METH_NOARGS, "resume()\n--\n\nGo on recording after pause()."},
        {"note_log", note_log, METH_VARARGS, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
