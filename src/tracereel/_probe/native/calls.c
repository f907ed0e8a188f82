/* The rare cases of a call or a return: new code, watched code, a full chunk, a pause. */
#include "probe.h"

/* Whether this is the program's first call. The probe starts earlier, inside the module `site`. */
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

static void notice_pause(Calls *calls)
{
    if (calls->pause != probe.pauses) {
        calls->pause = probe.pauses;
        calls->paused_level = calls->level;
    }
}

/* Counts a call. True if it is to be recorded, with put_call. */
bool enter_call(Thread *thread, FrameId frame)
{
    Calls *calls = &thread->calls;
    earlier_calls_check(thread, frame);
    if (!calls_make_room(calls)) {
        thread_drop(thread, 1);
        return false;
    }
    if (probe.paused)
        notice_pause(calls);
    calls->frames[calls->level++] = frame;
    return calls->level <= probe.max_depth && taking_marks();
}

void put_call(Thread *thread, uint32_t site)
{
    thread_look_for_name(thread);
    if (site && thread_make_room(thread))
        stream_put(&thread->stream, EVENT_CALL, site, thread->calls.level);
    else
        thread_drop(thread, 1);
}

void leave_call(Thread *thread, FrameId frame, uint32_t site)
{
    Calls *calls = &thread->calls;
    if (!calls_return_to(calls, frame))
        return; /* Its start was not reported, or came before the recording's. */
    int32_t level = calls->level;
    if (probe.paused)
        notice_pause(calls);
    calls->level--;
    if (probe.paused) {
        /* A call that began before the pause still gets its true end. */
        if (level > calls->paused_level)
            return;
        calls->paused_level = level - 1;
    }
    if (level > probe.max_depth || !site || !probe.recording)
        return;
    if (thread_make_room(thread))
        stream_put(&thread->stream, EVENT_RETURN, site, level);
    else {
        thread_drop(thread, 0);
        thread->gap.lowest_return = Py_MIN(thread->gap.lowest_return, level);
    }
}

void record_call_slowly(const Event *event, PyObject *globals)
{
    Thread *thread = event->thread;
    PyCodeObject *code = event->code;
    if (!probe.recording || tag_is_idle(code_tag(code))
        || try_call(thread, event->frame, tag_for_call(thread, state_of(thread), code_tag(code))))
        return;
    SavedError saved = error_save();
    if (probe.awaiting_main && starts_program(code, !globals)) {
        probe.awaiting_main = false;
        update_gate();
    }
    uint32_t flags = probe.awaiting_main ? TAG_HIDDEN : tag_flags(code_classify(code, globals));
    if (flags & TAG_RUNS_TASK && !probe.paused) {
        current_task(thread);
        if (!tag_is_current(code_tag(code))) /* Meanwhile, another thread began a new recording. */
            flags = TAG_HIDDEN;
    }
    if (flags & TAG_CONTEXT)
        watch_outside_zone(event, flags);
    if (flags & TAG_HIDDEN)
        earlier_calls_check(thread, frame_id(event->frame));
    else if (enter_call(thread, frame_id(event->frame))) {
        put_call(thread, code_site(code));
        if (flags & TAG_HAS_ARGS)
            arguments_on_entry(event);
    }
    if (flags & TAG_CONTEXT)
        watch_inside_zone(event, flags);
    if (unlikely(probe.has_late_ends) && has_room(thread))
        send_late_ends(thread);
    error_restore(saved);
}

void record_return_slowly(const Event *event)
{
    if (!probe.recording)
        return;
    Thread *thread = event->thread;
    Frame *frame = event->frame;
    uint64_t tag = code_tag(event->code);
    if (try_return(thread, frame, tag_for_return(thread, frame, tag)))
        return;
    if (!tag_is_current(tag)) {
        /* Another tool that takes a slot on running code wipes out our tag. A return is paired by
         * its level, so any site will do. */
        if (is_innermost(&thread->calls, frame_id(frame)))
            leave_call(thread, frame_id(frame), probe.last_site);
        return;
    }
    uint32_t flags = tag_flags(tag);
    SavedError saved = error_save();
    if (flags & TAG_CONTEXT)
        watch_inside_zone(event, flags);
    if (flags & TAG_HAS_ARGS)
        arguments_on_exit(event, &saved);
    if (!(flags & TAG_HIDDEN))
        leave_call(thread, frame_id(frame), (uint32_t)tag);
    if (flags & TAG_CONTEXT)
        watch_outside_zone(event, flags);
    if (flags & TAG_RUNS_TASK && probe.recording)
        task_was_running(thread);
    else if (flags & TAG_RENAMES_THREAD && probe.recording)
        threads_refresh_names();
    error_restore(saved);
}
