/* Earlier calls: those that were already running when a capture began.
 *
 * They become each thread's outermost open calls. From 3.12, sys.monitoring reports their ends, as
 * it does for any call. The hooks of 3.11 hear only of frames that they started; see end_notices.c.
 * An end that nothing reports is found when the thread's next call has other callers. The collector
 * is told that its time is not known.
 */
#include "muting.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LONGEST_SITE_NUMBER 11 /* with the space after it */

/* For each site up to `site_count`: its earlier calls that may be open. NULL if none were taken in. */
static uint32_t *open_counts, site_count;

/* Ending them */

static bool is_on_stack(const Calls *calls, int32_t level, Frame *innermost, FrameId ignored)
{
    for (Frame *frame = innermost; frame; frame = frame->previous)
        if (frame_id(frame) != ignored && is_earlier_call(calls, level, frame))
            return true;
    return false;
}

static void end_innermost(Thread *thread)
{
    Calls *calls = &thread->calls;
    uint32_t site = calls->earlier[calls->level - 1].site;
    leave_call(thread, calls->frames[calls->level - 1], site);
    count_return(site);
    if (site < site_count)
        open_counts[site]--;
}

/* With `one_is_ending`, the outermost of those that left ends just now. The others ended before. */
static void end_those_that_left(Thread *thread, Frame *innermost, FrameId ignored, bool one_is_ending)
{
    Calls *calls = &thread->calls;
    int32_t staying = calls->level;
    while (staying && !is_on_stack(calls, staying, innermost, ignored))
        staying--;
    int32_t first_unheard = staying + 1 + one_is_ending;
    if (first_unheard <= calls->level && thread_make_room(thread))
        note_write_plain(&thread->stream, "si", "unheard_ends", (int64_t)first_unheard);
    while (calls->level > staying)
        end_innermost(thread);
    calls->above_earlier = calls->level ? calls->level + 1 : 0;
}

/* Ends those that are no longer on the calling thread's stack. A frame that starts or resumes must
 * be `ignored`: it may have the address and the code of one. */
void earlier_calls_check(Thread *thread, FrameId ignored)
{
    if (is_in_earlier_call(&thread->calls) && probe.recording)
        end_those_that_left(thread, current_frame(state_of(thread)), ignored, false);
}

/* The same, as a frame ends. That need not be an earlier call's. */
void earlier_calls_end_frame(Thread *thread, FrameId ending)
{
    Calls *calls = &thread->calls;
    if (!is_in_earlier_call(calls) || !probe.recording)
        return;
    int32_t level = calls->level;
    while (level && calls->frames[level - 1] != ending)
        level--;
    end_those_that_left(thread, current_frame(state_of(thread)), ending, level != 0);
}

/* For a return or a yield of code whose other calls the evaluator of bypass.c records. False once
 * the code has no earlier call left, so that it need not be heard again. */
bool earlier_calls_hear_return(Thread *thread, PyCodeObject *code)
{
    uint32_t site = (uint32_t)code_tag(code);
    if (site >= site_count || !open_counts[site])
        return false;
    if (is_in_earlier_call(&thread->calls)) {
        SavedError saved = error_save();
        earlier_calls_end_frame(thread, frame_id(running_frame()));
        error_restore(saved);
    }
    return true;
}

/* Taking them in */

/* The interpreter lists them newest first. Tracks are numbered in this order. */
static PyThreadState *oldest_state(void)
{
    PyThreadState *state = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
    while (state && state->next)
        state = state->next;
    return state;
}

static Frame *innermost_frame(PyThreadState *state) { return python_frame_from(current_frame(state)); }

static uint32_t tid_of(const PyThreadState *state)
{
    /* In early releases of 3.11, the thread that forked keeps the id that it had in the parent. */
    bool is_stale = PY_VERSION_HEX < 0x030C0000 && syscall(SYS_tgkill, getpid(), state->native_thread_id, 0) < 0
                    && errno == ESRCH;
    return is_stale ? (uint32_t)getpid() : (uint32_t)state->native_thread_id;
}

/* A dict from the address of each running code object to it and its globals, or NULL. */
static PyObject *find_running_code(void)
{
    PyObject *found = PyDict_New();
    for (PyThreadState *state = oldest_state(); found && state; state = state->prev)
        for (Frame *frame = innermost_frame(state); frame; frame = python_frame_from(frame->previous)) {
            PyObject *address = PyLong_FromVoidPtr(frame_code(frame));
            PyObject *pair = PyTuple_Pack(2, frame_code(frame), frame->f_globals);
            if (address && pair)
                PyDict_SetItem(found, address, pair);
            Py_XDECREF(address);
            Py_XDECREF(pair);
            PyErr_Clear();
        }
    return found;
}

/* Other threads may run meanwhile, so this is done before their frames are listed. */
static void classify_running_code(void)
{
    bool was_collecting = hold_off_collections();
    PyObject *found = find_running_code(), *pair;
    allow_collections(was_collecting);
    for (Py_ssize_t at = 0; found && probe.recording && PyDict_Next(found, &at, NULL, &pair);) {
        PyCodeObject *code = (PyCodeObject *)PyTuple_GET_ITEM(pair, 0);
        code_classify(code, PyTuple_GET_ITEM(pair, 1));
        code_site(code);
    }
    Py_XDECREF(found);
    PyErr_Clear();
}

/* 0 for code that is left out. */
static uint32_t site_of(const Frame *frame)
{
    uint64_t tag = code_tag(frame_code(frame));
    return tag_is_current(tag) && !(tag_flags(tag) & TAG_HIDDEN) ? (uint32_t)tag : 0;
}

/* False if the stack has no call to record, or there is no memory. */
static bool list_calls(Calls *calls, Frame *innermost)
{
    int32_t level = 0;
    for (Frame *frame = innermost; frame; frame = python_frame_from(frame->previous))
        level += site_of(frame) != 0;
    if (!level)
        return false;
    *calls = (Calls){.level = level, .capacity = level, .above_earlier = level + 1, .pause = probe.pauses};
    calls->frames = malloc((size_t)level * sizeof *calls->frames);
    calls->earlier = malloc((size_t)level * sizeof *calls->earlier);
    if (!calls->frames || !calls->earlier)
        return false;
    for (Frame *frame = innermost; frame; frame = python_frame_from(frame->previous))
        if (site_of(frame)) {
            level--;
            calls->frames[level] = frame_id(frame);
            calls->earlier[level] = (EarlierCall){frame_code(frame), site_of(frame)};
        }
    return true;
}

/* The sites' numbers, outermost first. The caller frees the text. */
static char *sites_as_text(const Calls *calls)
{
    int32_t count = Py_MIN(calls->level, probe.max_depth);
    char *text = calloc((size_t)count * LONGEST_SITE_NUMBER + 1, 1), *end = text;
    for (int32_t i = 0; text && i < count; i++)
        end += sprintf(end, "%u ", calls->earlier[i].site);
    return text;
}

/* A chunk for each of a thousand idle threads would fill the pool, so their calls go with the
 * definitions. Only a thread that has sent events already needs them in their place among those. */
static bool send_calls(Thread *thread, uint32_t tid, const char *sites, uint64_t ticks)
{
    if (thread->epoch == probe.epoch)
        return thread_make_room(thread) && note_write_plain(&thread->stream, "sis", "earlier_calls", (int64_t)ticks, sites);
    thread_join_recording_as(thread, tid);
    definitions_lock();
    bool is_sent = note_write_plain(&probe.definitions, "siiis", "earlier_calls", (int64_t)thread->stream.id,
                                    (int64_t)tid, (int64_t)ticks, sites);
    definitions_unlock();
    return is_sent;
}

/* Since the hook was installed, the thread may have given the running greenlet a track of its own. */
static bool is_among_greenlets(const Thread *thread, const PyThreadState *state)
{
    bool may_have_switched = thread->epoch == probe.epoch && thread->context_version != state->context_ver;
    return thread->greenlet.id || (probe.has_greenlets && may_have_switched);
}

static void open_calls(Thread *thread, PyThreadState *state, Calls *calls)
{
    calls->scopes = thread->calls.scopes;
    thread->calls.scopes = NULL;
    calls_move(&thread->calls, calls);
    thread->earlier_frames = first_frame_block(state);
    for (Frame *frame = innermost_frame(state); frame; frame = python_frame_from(frame->previous))
        if (site_of(frame)) {
            end_notice_add(frame);
            open_counts[site_of(frame)]++;
            count_open_call(site_of(frame));
            if (probe.is_bypassing)
                classify_for_bypass(frame);
        }
}

static void take_in_thread(PyThreadState *state, uint64_t ticks)
{
    Calls calls = {0};
    char *sites = list_calls(&calls, innermost_frame(state)) ? sites_as_text(&calls) : NULL;
    uint32_t tid = sites ? tid_of(state) : 0;
    Thread *thread = sites ? thread_find_or_reserve(state->thread_id, tid) : NULL;
    if (thread && !thread->calls.above_earlier && !is_among_greenlets(thread, state)) {
        thread_hold(thread, HELD_BRIEFLY); /* An extension writes without the GIL. */
        bool is_sent = send_calls(thread, tid, sites, ticks);
        thread_release(thread);
        if (is_sent)
            open_calls(thread, state, &calls);
    }
    free(sites);
    calls_clear(&calls);
}

static bool may_take_in(void) { return probe.tracing_calls && taking_marks() && !probe.awaiting_main; }

/* Without a GIL, other threads' frames would change while they are read. */
static PyObject *take_in_running_calls(PyObject *module, PyObject *unused)
{
    if (FREE_THREADED || open_counts || !may_take_in())
        Py_RETURN_NONE;
    classify_running_code();
    if (!(open_counts = calloc(probe.last_site + 1, sizeof *open_counts)))
        Py_RETURN_NONE;
    site_count = probe.last_site + 1;
    bool was_collecting = hold_off_collections();
    uint64_t ticks = now();
    for (PyThreadState *state = oldest_state(); state && may_take_in(); state = state->prev)
        take_in_thread(state, ticks);
    allow_collections(was_collecting);
    threads_refresh_names();
    Py_RETURN_NONE;
}

/* Letting them go */

static void check_other_thread(PyThreadState *state)
{
    Thread *thread = current_frame(state) ? thread_find(state->thread_id) : NULL;
    if (!thread || !is_in_earlier_call(&thread->calls))
        return;
    if (probe.has_greenlets && first_frame_block(state) != thread->earlier_frames)
        return; /* Another greenlet is running. */
    thread_hold(thread, HELD_BRIEFLY);
    end_those_that_left(thread, current_frame(state), 0, false);
    thread_release(thread);
}

/* As a recording ends: sends the ends that nothing has found yet, and leaves the frames as they were. */
void earlier_calls_release(void)
{
    if (!open_counts)
        return;
    for (PyThreadState *state = oldest_state(); state; state = state->prev) {
        if (probe.recording)
            check_other_thread(state);
        for (Frame *frame = python_frame_from(current_frame(state)); frame; frame = python_frame_from(frame->previous))
            end_notice_remove(frame);
    }
    free(open_counts);
    open_counts = NULL;
    site_count = 0;
}

int earlier_calls_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"take_in_running_calls", take_in_running_calls, METH_NOARGS, NULL},
        {NULL},
    };
    return end_notices_init() < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
