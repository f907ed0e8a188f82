/* Garbage collections, as zones and as rows of context. In Python, these callbacks could swallow a Ctrl-C.
 *
 * Even without the GIL there is one collection at a time, whose thread runs the callbacks.
 */
#include "probe.h"

#define GENERATIONS 3
#define TOKEN 0
#define SHORTEST_ROW_NS 100000

static struct {
    uint32_t epoch, site;
} generations[GENERATIONS];

static uint32_t open_epoch; /* of the running collection, as an Entry has it */

static uint32_t site_of(long generation)
{
    if (generations[generation].epoch != probe.epoch || !generations[generation].site) {
        PyObject *name = PyUnicode_FromFormat("gc generation %ld", generation);
        generations[generation].site = site_define_named(name, "gc", NULL);
        generations[generation].epoch = probe.epoch;
    }
    return generations[generation].site;
}

static void begin_collection(Thread *thread, uint32_t site)
{
    thread_look_for_name(thread);
    if (site && thread_make_room(thread)) {
        stream_put(&thread->stream, EVENT_ZONE_BEGIN, site, TOKEN);
        open_epoch = probe.epoch;
    }
    else {
        thread_drop_zone(thread);
        open_epoch = dropped_epoch();
    }
}

static void end_collection(Thread *thread, uint32_t site, PyObject *info)
{
    note_send(thread, note_pack("siOO", "collected", (int64_t)TOKEN, PyDict_GetItemString(info, "collected"),
                                PyDict_GetItemString(info, "uncollectable")));
    thread_end_zone(thread, site, TOKEN);
}

static PyObject *on_collection(PyObject *module, PyObject *args)
{
    PyObject *phase, *info;
    if (!PyArg_ParseTuple(args, "UO!", &phase, &PyDict_Type, &info))
        return NULL;
    PyObject *number = PyDict_GetItemString(info, "generation");
    long generation = number ? PyLong_AsLong(number) : -1;
    PyErr_Clear();
    ENTER(thread);
    bool was_open = open_epoch == probe.epoch, was_dropped = open_epoch == dropped_epoch();
    open_epoch = 0;
    if (!thread || !probe.recording || probe.awaiting_main || generation < 0 || generation >= GENERATIONS)
        Py_RETURN_NONE;
    if (PyUnicode_CompareWithASCIIString(phase, "start")) {
        if (was_open)
            end_collection(thread, site_of(generation), info);
        else if (was_dropped)
            thread_end_dropped_zone(thread);
    }
    else if (taking_marks())
        begin_collection(thread, site_of(generation));
    Py_RETURN_NONE;
}

/* Most collections are short, so a row is sent whole, once its length is known. */
static PyObject *time_collection(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    static struct {
        uint32_t epoch;
        uint64_t ticks, ns;
    } start;
    if (count != 2 || !PyUnicode_Check(args[0]) || !PyDict_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "time_collection() takes a phase and a dict");
    if (!PyUnicode_CompareWithASCIIString(args[0], "start")) {
        start.epoch = taking_marks() && !probe.awaiting_main ? probe.epoch : 0;
        start.ticks = now();
        start.ns = monotonic_ns();
    }
    else if (start.epoch == probe.epoch && monotonic_ns() - start.ns >= SHORTEST_ROW_NS) {
        ENTER(thread);
        if (thread && start.epoch == probe.epoch)
            note_try_to_send(thread, note_pack("siOO", "collection", (int64_t)start.ticks,
                                               PyDict_GetItemString(args[1], "generation"),
                                               PyDict_GetItemString(args[1], "collected")));
    }
    Py_RETURN_NONE;
}

int collections_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"on_collection", on_collection, METH_VARARGS, NULL},
        {"time_collection", _PyCFunction_CAST(time_collection), METH_FASTCALL, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
