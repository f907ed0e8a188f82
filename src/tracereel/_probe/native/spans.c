/* tracereel.begin and tracereel.end. */
#include "zone.h"

/* Borrowed: the spans that this thread began and nobody has ended, oldest first. */
static PyObject *open_spans(void)
{
    PyObject *locals = PyThreadState_GetDict(), *empty = locals ? PyDict_New() : PyErr_NoMemory();
    PyObject *spans = empty ? PyDict_SetDefault(locals, (PyObject *)&ZoneType, empty) : NULL;
    Py_XDECREF(empty);
    return spans;
}

static PyObject *begin(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    PyObject *spans = open_spans();
    Zone *zone = spans ? zone_make(args, count, keywords) : NULL;
    if (!zone || PyDict_SetItem(spans, (PyObject *)zone, Py_None) < 0) {
        Py_XDECREF(zone);
        return NULL;
    }
    zone->open_spans = Py_NewRef(spans);
    Py_DECREF(zone_enter(zone, NULL));
    return (PyObject *)zone;
}

/* Ends a span. False if it has been ended already, perhaps just now by another thread. */
static bool end_span(Zone *zone)
{
    brief_lock(&zone->lock);
    PyObject *spans = zone->open_spans;
    zone->open_spans = NULL;
    brief_unlock(&zone->lock);
    if (!spans)
        return false;
    Py_DECREF(zone_exit(zone, NULL, 0));
    if (PyDict_Contains(spans, (PyObject *)zone) && PyDict_DelItem(spans, (PyObject *)zone) < 0)
        PyErr_Clear(); /* Its own thread has taken it out meanwhile. */
    Py_DECREF(spans);
    return true;
}

static PyObject *end_latest(void)
{
    PyObject *spans = open_spans();
    if (!spans)
        return NULL;
    for (bool has_ended = false; !has_ended && PyDict_GET_SIZE(spans);) {
        PyObject *item = PyObject_CallMethod(spans, "popitem", NULL);
        if (!item && !PyErr_ExceptionMatches(PyExc_KeyError))
            return NULL;
        PyErr_Clear();
        has_ended = item && end_span((Zone *)PyTuple_GET_ITEM(item, 0));
        Py_XDECREF(item);
    }
    Py_RETURN_NONE;
}

static PyObject *end(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count == 0 || (count == 1 && args[0] == Py_None))
        return end_latest();
    if (count > 1 || !Py_IS_TYPE(args[0], &ZoneType))
        return PyErr_Format(PyExc_TypeError, "end() takes the span that begin() returned, or nothing");
    end_span((Zone *)args[0]);
    Py_RETURN_NONE;
}

int spans_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"begin", _PyCFunction_CAST(begin), METH_FASTCALL | METH_KEYWORDS,
         "begin" ZONE_SIGNATURE "Begin a span that fits no scope, and return it for end()."},
        {"end", _PyCFunction_CAST(end), METH_FASTCALL,
         "end(span=None, /)\n--\n\nEnd a span, on any thread; by default this thread's latest."},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
