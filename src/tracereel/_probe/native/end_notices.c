/* Python 3.11: learning of the end of a frame that no hook of ours started.
 *
 * Once a frame has begun, the interpreter never looks at its function again, and only lets go of it
 * at the end. So an object of ours holds the function in its place, and dies with the frame. Unlike
 * `f_trace`, that place needs no frame object, and no attribute of a frame shows it. Only the
 * functions of `gc` that list objects do.
 */
#include "muting.h"

#if PY_VERSION_HEX < 0x030C0000

typedef struct {
    PyObject_HEAD
    PyFunctionObject *function; /* NULL once the frame has it back */
    Frame *frame, *caller;      /* only to compare with */
} EndNotice;

/* The interpreter clears a frame before it gives the frame's memory back. */
static bool is_being_cleared(const Frame *frame)
{
    const PyThreadState *state = PyThreadState_Get();
    uintptr_t address = (uintptr_t)frame;
    return (uintptr_t)state->datastack_chunk < address && address < (uintptr_t)state->datastack_top;
}

static void check_thread(Frame *frame)
{
    SavedError saved = error_save();
    ENTER(thread);
    if (thread && is_being_cleared(frame))
        earlier_calls_end_frame(thread, frame_id(frame));
    else if (thread)
        earlier_calls_check(thread, 0);
    error_restore(saved);
}

/* A traceback may keep what the frame held, so this can come at any later time, on any thread. */
static void frame_has_ended(PyObject *self)
{
    EndNotice *notice = (EndNotice *)self;
    PyObject_GC_UnTrack(self);
    if (notice->function && probe.recording) {
        Frame *running = running_frame();
        /* Python 3.11.0 clears a frame while that is still the running one. */
        bool is_still_linked = running && running->f_func == (PyFunctionObject *)self;
        if (is_still_linked || running == notice->caller)
            check_thread(notice->frame);
    }
    Py_XDECREF(notice->function);
    PyObject_GC_Del(self);
}

static int visit_function(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((EndNotice *)self)->function);
    return 0;
}

static PyTypeObject EndNoticeType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.EndNotice",
    .tp_basicsize = sizeof(EndNotice),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = frame_has_ended,
    .tp_traverse = visit_function,
};

static bool has_notice(const Frame *frame) { return Py_IS_TYPE((PyObject *)frame->f_func, &EndNoticeType); }

/* A generator's frame outlives its yield, and the evaluator needs its function when it resumes. */
void end_notice_add(Frame *frame)
{
    if (frame->owner != FRAME_OWNED_BY_THREAD || has_notice(frame))
        return;
    EndNotice *notice = PyObject_GC_New(EndNotice, &EndNoticeType);
    if (!notice) {
        PyErr_Clear();
        return;
    }
    *notice = (EndNotice){notice->ob_base, frame->f_func, frame, frame->previous};
    frame->f_func = (PyFunctionObject *)notice;
    PyObject_GC_Track(notice);
}

void end_notice_remove(Frame *frame)
{
    if (!has_notice(frame))
        return;
    EndNotice *notice = (EndNotice *)frame->f_func;
    frame->f_func = notice->function;
    notice->function = NULL;
    Py_DECREF(notice);
}

int end_notices_init(void) { return PyType_Ready(&EndNoticeType); }

#else

void end_notice_add(Frame *frame) {}

/* A budget may have given the frame one of those in frame_ends.c. */
void end_notice_remove(Frame *frame) { stop_watching_frame_end(frame); }

int end_notices_init(void) { return 0; }

#endif
