/* The callbacks for sys.monitoring under --budget.
 *
 * Muted code has its events disabled. Only `restart_events` could enable those again, and it would
 * reset other tools too. So a second tool hears of revived code, through local events.
 */
#include "muting.h"

#if PY_VERSION_HEX >= 0x030C0000

#define MOST_NEEDLESS_RETURNS 50021 /* A prime, so that no function in a cycle is always passed over. */

typedef enum { FIRST_TOOL, SECOND_TOOL, CANNOT_DISABLE } Listener;

static PyObject *monitoring, *disable, *revived_code;
static int second_tool = -1, local_events;

static void set_local_events(PyObject *code, int events)
{
    SavedError saved = error_save();
    int depth = step_outside(); /* Without a GIL, this stops all threads. */
    Py_XDECREF(PyObject_CallMethod(monitoring, "set_local_events", "iOi", second_tool, code, events));
    step_inside(depth);
    error_restore(saved);
}

bool is_for_trap(size_t allocated) { return false; }

bool can_revive(void) { return second_tool >= 0; }

void revive(PyCodeObject *code)
{
    if (!can_revive() || !load_of(code))
        return;
    code_set_add(revived_code, code);
    set_local_events((PyObject *)code, 0);
    set_local_events((PyObject *)code, local_events);
}

/* The listener hears no more of this place in the code. If it is wanted, the second tool will. */
static PyObject *stop_hearing(PyCodeObject *code, SiteLoad *load, Listener listener)
{
    if (listener == CANNOT_DISABLE)
        Py_RETURN_NONE;
    if (load && load->is_muted)
        remember_muted(code);
    else if (load && load->was_revived)
        revive(code);
    return Py_NewRef(disable);
}

static PyObject *hear_start(const Event *event, SiteLoad *load, Listener listener)
{
    bool is_others = listener == FIRST_TOOL && load && load->was_revived;
    if (is_muted(load) || is_others)
        return stop_hearing(event->code, load, listener);
    check_caller(event->thread, frame_id(event->frame), event->frame->previous);
    record_counted_call(event, NULL);
    Py_RETURN_NONE;
}

/* A call that was recorded gets its true end, so returns are heard while there is any. */
static PyObject *hear_return(const Event *event, SiteLoad *load, Listener listener)
{
    static THREAD_LOCAL unsigned needless_returns;
    if (frame_end_is_watched(event->frame))
        record_return_slowly(event);
    else if (!load || !load->is_muted || is_innermost(&event->thread->calls, frame_id(event->frame)))
        record_counted_return(event);
    else if (load->open_calls && ++needless_returns % MOST_NEEDLESS_RETURNS == 0)
        watch_frame_ends(event->thread, event->code);
    load = load_of(event->code); /* The recording may have ended meanwhile. */
    bool is_unwanted = load && (load->is_muted || (listener == FIRST_TOOL && load->was_revived));
    if (is_unwanted && !load->open_calls)
        return stop_hearing(event->code, load, listener);
    Py_RETURN_NONE;
}

static PyObject *hear(PyObject *const *args, size_t nargsf, Moment moment, Listener listener)
{
    bool is_start = moment == STARTS || moment == RESUMES;
    if (PyVectorcall_NARGS(nargsf) < (is_start ? 1 : 3) || !PyCode_Check(args[0]))
        Py_RETURN_NONE;
    PyCodeObject *code = (PyCodeObject *)args[0];
    ENTER(thread);
    if (!thread)
        Py_RETURN_NONE;
    SiteLoad *load = load_of(code);
    /* A child of `fork` has the local events of its parent. */
    bool is_stale = listener == SECOND_TOOL && !(load && load->was_revived);
    if (is_stale || tag_is_idle(code_tag(code)))
        return stop_hearing(code, NULL, listener);
    Frame *frame = thread->state ? current_frame(*thread->state) : running_frame();
    if (!frame) /* Code that is not Python's can fire events too. */
        Py_RETURN_NONE;
    Event event = {thread, frame, code, moment, is_start ? NULL : args[2]};
    return is_start ? hear_start(&event, load, listener) : hear_return(&event, load, listener);
}

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    Moment moment;
    Listener listener;
} MutableCallback;

static PyObject *call_back(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *names)
{
    return hear(args, nargsf, ((MutableCallback *)self)->moment, ((MutableCallback *)self)->listener);
}

static PyTypeObject MutableCallbackType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.MutableCallback",
    .tp_basicsize = sizeof(MutableCallback),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(MutableCallback, call),
    .tp_call = PyVectorcall_Call,
};

/* mutable_callback(moment, listener), with the numbers of those enums. */
static PyObject *mutable_callback(PyObject *module, PyObject *args)
{
    int moment, listener;
    if (!PyArg_ParseTuple(args, "ii", &moment, &listener))
        return NULL;
    MutableCallback *callback = PyObject_New(MutableCallback, &MutableCallbackType);
    if (callback)
        *callback = (MutableCallback){callback->ob_base, call_back, moment, listener};
    return (PyObject *)callback;
}

/* set_second_tool(id, events). The tool that it replaces is left without local events. -1 is none. */
static PyObject *set_second_tool(PyObject *module, PyObject *args)
{
    int tool, events;
    if (!PyArg_ParseTuple(args, "ii", &tool, &events))
        return NULL;
    PyObject *members = tool == second_tool ? NULL : code_set_members(revived_code);
    for (Py_ssize_t i = 0; members && i < PyList_GET_SIZE(members); i++)
        set_local_events(PyList_GET_ITEM(members, i), 0);
    if (members)
        PyDict_Clear(revived_code);
    Py_XDECREF(members);
    second_tool = tool;
    local_events = events;
    Py_RETURN_NONE;
}

int muting_hooks_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"mutable_callback", mutable_callback, METH_VARARGS, NULL},
        {"set_second_tool", set_second_tool, METH_VARARGS, NULL},
        {NULL},
    };
    monitoring = Py_XNewRef(PySys_GetObject("monitoring"));
    disable = PyObject_GetAttrString(monitoring ? monitoring : Py_None, "DISABLE");
    bool failed = !disable || !(revived_code = PyDict_New()) || PyType_Ready(&MutableCallbackType) < 0
                  || frame_ends_init() < 0;
    return failed ? -1 : PyModule_AddFunctions(module, functions);
}

#endif
