/* Counting each site's calls for --budget, and bringing muted code back. */
#include "muting.h"

#include "watch.h"

#if FREE_THREADED
#define ADD(counter, amount) __atomic_fetch_add(&(counter), (amount), __ATOMIC_RELAXED)
#else
#define ADD(counter, amount) ((counter) += (amount))
#endif

/* The hook does more for such code than to record its call. */
#define ALWAYS_NEEDED (TAG_RENAMES_THREAD | TAG_HAS_ARGS | (TAG_CONTEXT & ~TAG_MAY_BEGIN_STEP))

static PyObject *muted_code;

/* Calls in a pause or below --max-depth have no zones, but cost as much, and only a site can be muted. */
static void give_site(PyCodeObject *code)
{
    SavedError saved = error_save();
    code_site(code);
    error_restore(saved);
}

void record_counted_call(const Event *event, PyObject *globals)
{
    Thread *thread = event->thread;
    uint64_t context_version = thread->context_version;
    bool is_plain = try_call(thread, event->frame, code_tag(event->code));
    if (!is_plain)
        record_call_slowly(event, globals);
    bool has_begun = is_innermost(&thread->calls, frame_id(event->frame));
    if (!is_plain && has_begun && probe.recording)
        give_site(event->code);
    SiteLoad *load = load_of(event->code);
    if (load && has_begun) {
        ADD(load->calls, 1);
        ADD(load->open_calls, 1);
    }
    if (is_plain || !probe.recording)
        return;
    uint32_t flags = tag_flags(code_tag(event->code));
    bool begins_step = flags & TAG_MAY_BEGIN_STEP && current_scope(thread).frame == frame_id(event->frame);
    bool resumes_task = flags & TAG_RUNS_TASK && thread->context_version != context_version;
    if (load && (flags & ALWAYS_NEEDED || begins_step || resumes_task))
        load->is_pinned = true;
    if (flags & NEEDED_IN_TASKS)
        watch_new_tasks();
    if (flags >= TAG_FIRST_WATCH || begins_step)
        ADD(probe.pool->watched_calls, 1);
}

/* For an earlier call. Its return is then heard even if its site is muted. */
void count_open_call(uint32_t site)
{
    if (probe.recording && site < probe.load_count)
        ADD(probe.loads[site].open_calls, 1);
}

void count_return(uint32_t site)
{
    if (probe.recording && site < probe.load_count && probe.loads[site].open_calls)
        ADD(probe.loads[site].open_calls, -1);
}

void record_counted_return(const Event *event)
{
    Thread *thread = event->thread;
    int32_t level = thread->calls.level;
    uint64_t tag = code_tag(event->code);
    if (!try_return(thread, event->frame, tag))
        record_return_slowly(event);
    if (thread->calls.level < level && tag_is_current(tag))
        count_return((uint32_t)tag);
}

/* Without the collector's word, so it is told. */
void mute_at_once(SiteLoad *load)
{
    SavedError saved = error_save();
    if (!load->is_muted && !load->is_pinned)
        load->is_muted = note_define(note_pack("si", "muted", (int64_t)(load - probe.loads)));
    error_restore(saved);
}

void code_set_add(PyObject *set, PyCodeObject *code)
{
    SavedError saved = error_save();
    bool was_collecting = hold_off_collections();
    numbered_put(set, (uintptr_t)code, PyWeakref_NewRef((PyObject *)code, NULL));
    allow_collections(was_collecting);
    error_restore(saved);
}

PyObject *code_set_members(PyObject *set)
{
    bool was_collecting = hold_off_collections();
    PyObject *entries = PyDict_Copy(set), *members = entries ? PyList_New(0) : NULL, *address, *reference;
    for (Py_ssize_t at = 0; members && PyDict_Next(entries, &at, &address, &reference);) {
        PyObject *code = PyObject_CallNoArgs(reference);
        if (code == Py_None)
            PyDict_DelItem(set, address);
        else if (code)
            PyList_Append(members, code);
        Py_XDECREF(code);
        PyErr_Clear();
    }
    Py_XDECREF(entries);
    PyErr_Clear();
    allow_collections(was_collecting);
    return members;
}

/* Call this whenever a hook stops hearing of some code. */
void remember_muted(PyCodeObject *code) { code_set_add(muted_code, code); }

/* Revives the remembered code whose site is not muted now. In a new recording, that is all of it. */
void revive_all(void)
{
    PyObject *members = code_set_members(muted_code);
    for (Py_ssize_t i = 0; members && i < PyList_GET_SIZE(members); i++) {
        PyCodeObject *code = (PyCodeObject *)PyList_GET_ITEM(members, i);
        if (!is_muted(load_of(code))) {
            Py_XDECREF(numbered_pop(muted_code, (uintptr_t)code));
            revive(code);
        }
    }
    Py_XDECREF(members);
}

void pin(SiteLoad *load)
{
    load->is_pinned = true;
    if (load->is_muted) {
        load->is_muted = false;
        load->was_revived = true;
        revive_all();
    }
}

/* It needs no GIL. */
bool muting_has_news(void)
{
    lock_threads();
    bool has_news = probe.recording && can_revive() && LOAD_ACQUIRE(probe.pool->limits_raised) != probe.pool->limits_followed;
    unlock_threads();
    return has_news;
}

void muting_follow_limits(void)
{
    ENTER(thread);
    if (!thread || !probe.recording)
        return;
    probe.pool->limits_followed = LOAD_ACQUIRE(probe.pool->limits_raised);
    for (uint32_t site = 1; site < probe.load_count && site <= probe.last_site; site++) {
        SiteLoad *load = &probe.loads[site];
        if (load->is_muted && !is_over_limit(load)) {
            load->is_muted = false;
            load->was_revived = true;
        }
    }
    revive_all();
}

int muting_init(PyObject *module) { return (muted_code = PyDict_New()) ? muting_hooks_init(module) : -1; }
