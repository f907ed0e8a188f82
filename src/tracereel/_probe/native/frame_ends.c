/* From Python 3.12: learning of a recorded call's end without any event.
 *
 * A recursive function may be muted while its outermost calls run on for minutes. Its returns could
 * not be disabled meanwhile. So each such frame is given an object that dies with it.
 */
#include "muting.h"

#if PY_VERSION_HEX >= 0x030C0000

#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE

/* It lies in a frame object's `f_trace`, the only place there that may hold anything. */
typedef struct {
    PyObject_HEAD
    Frame *frame, *caller;
    uint32_t site;
} FrameEnd;

/* If a traceback keeps the frame object alive, this may come too late, and the call be unfinished. */
static void frame_has_ended(PyObject *self)
{
    FrameEnd *end = (FrameEnd *)self;
    if (running_frame() == end->caller) {
        ENTER(thread);
        SavedError saved = error_save();
        if (thread && probe.recording && is_innermost(&thread->calls, frame_id(end->frame)))
            leave_call(thread, frame_id(end->frame), end->site);
        error_restore(saved);
    }
    PyObject_Free(self);
}

/* `sys.settrace` takes it for the frame's trace function. */
static PyObject *trace_nothing(PyObject *self, PyObject *args, PyObject *keywords) { Py_RETURN_NONE; }

static PyTypeObject FrameEndType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.FrameEnd",
    .tp_basicsize = sizeof(FrameEnd),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = frame_has_ended,
    .tp_call = trace_nothing,
};

/* Beside its frame and the caller. It then outlives its call, and so do those of all outer frames. */
static bool has_other_owner(PyFrameObject *holder) { return Py_REFCNT(holder) > 2; }

/* Those of the thread's recorded calls of this code no longer count as open. */
void watch_frame_ends(Thread *thread, PyCodeObject *code)
{
    SavedError saved = error_save();
    PyFrameObject *holder = PyThreadState_GetFrame(PyThreadState_Get());
    for (int32_t level = thread->calls.level; holder && level && !has_other_owner(holder);) {
        Frame *frame = holder->f_frame;
        bool is_open = thread->calls.frames[level - 1] == frame_id(frame);
        level -= is_open;
        bool is_wanted = is_open && frame_code(frame) == code && frame->owner == FRAME_OWNED_BY_THREAD && !holder->f_trace;
        FrameEnd *end = is_wanted ? PyObject_New(FrameEnd, &FrameEndType) : NULL;
        if (end) {
            *end = (FrameEnd){end->ob_base, frame, frame->previous, (uint32_t)code_tag(code)};
            holder->f_trace = (PyObject *)end;
            count_return(end->site);
        }
        Py_SETREF(holder, PyFrame_GetBack(holder));
    }
    Py_XDECREF(holder);
    error_restore(saved);
}

bool frame_end_is_watched(const Frame *frame)
{
    return frame->frame_obj && frame->frame_obj->f_trace && Py_IS_TYPE(frame->frame_obj->f_trace, &FrameEndType);
}

void stop_watching_frame_end(Frame *frame)
{
    if (!frame_end_is_watched(frame))
        return;
    ((FrameEnd *)frame->frame_obj->f_trace)->frame = NULL; /* It has not ended. */
    Py_CLEAR(frame->frame_obj->f_trace);
}

int frame_ends_init(void) { return PyType_Ready(&FrameEndType); }

#endif
