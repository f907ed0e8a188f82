/* The rare cases of a call or a return: new code, a full chunk, a pause. */
#include "probe.h"

/* Recording starts inside `site`. The rest of the interpreter's start-up is not the program's. */
static bool starts_program(PyCodeObject *code, bool frame_is_current)
{
    if (PyUnicode_CompareWithASCIIString(code->co_name, "<module>")
        && PyUnicode_CompareWithASCIIString(code->co_name, "_run_module_as_main"))
        return false;
    PyFrameObject *frame = PyEval_GetFrame();
    if (!frame || !frame_is_current)
        return !frame;
    PyFrameObject *caller = PyFrame_GetBack(frame);
    Py_XDECREF(caller);
    return !caller;
}

static void put_call(Thread *thread, PyCodeObject *code)
{
    uint64_t tag = code_define(code);
    if (!tag_is_current(tag)) {
        thread_drop(thread, 1);
        return;
    }
    if (tag_flags(tag) & TAG_HIDDEN)
        return;
    thread_look_for_name(thread);
    if (thread_make_room(thread))
        stream_put(&thread->stream, EVENT_CALL, (uint32_t)tag, thread->level);
    else
        thread_drop(thread, 1);
}

void record_call_slowly(Thread *thread, PyCodeObject *code, bool frame_is_current)
{
    if (!probe.recording || probe.paused || code_tag(code) >> 32 == (probe.epoch | TAG_HIDDEN))
        return;
    SavedError saved = error_save();
    if (probe.awaiting_main && starts_program(code, frame_is_current)) {
        probe.awaiting_main = false;
        update_gate();
    }
    if (probe.recording && !probe.awaiting_main)
        put_call(thread, code);
    error_restore(saved);
}

void record_return_slowly(Thread *thread, PyCodeObject *code, int32_t level)
{
    if (probe.paused) {
        /* A call that began before the pause still gets its true end. */
        if (level > thread->paused_level)
            return;
        thread->paused_level = level - 1;
    }
    uint64_t tag = code_tag(code);
    if (!probe.recording || !tag_is_current(tag) || tag_flags(tag) & TAG_HIDDEN)
        return;
    if (thread_make_room(thread))
        stream_put(&thread->stream, EVENT_RETURN, (uint32_t)tag, level);
    else {
        thread_drop(thread, 0);
        thread->gap_level = Py_MIN(thread->gap_level, level);
    }
    if (tag_flags(tag) & TAG_RENAMES_THREAD) {
        SavedError saved = error_save();
        threads_refresh_names();
        error_restore(saved);
    }
}
