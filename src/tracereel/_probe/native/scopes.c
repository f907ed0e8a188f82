/* Each thread's or greenlet's stack of scopes, and the rows of `request_work` that follow from it.
 *
 * A scope starts as a copy of the one around it, so the innermost one says all. None holds a Python
 * object, since a thread's calls are freed without the GIL.
 */
#include "watch.h"

#define MOST_SCOPES 16

struct Scopes {
    int count;
    bool is_driven; /* it is a greenlet's that works for another, and only while it is switched in */
    struct {
        RowNumber row;
        uint64_t request;
        uint32_t task;
    } work; /* the open row of `request_work` */
    Scope items[MOST_SCOPES];
};

Scope current_scope(const Thread *thread)
{
    const Scopes *scopes = thread->calls.scopes;
    return scopes && scopes->count ? scopes->items[scopes->count - 1] : (Scope){0};
}

const void *context_of_scope(const Thread *thread)
{
    const Scopes *scopes = thread->calls.scopes;
    return scopes && scopes->count ? scopes->items[scopes->count - 1].context : NULL;
}

bool has_scope(const Thread *thread, const Frame *frame)
{
    const Scopes *scopes = thread->calls.scopes;
    for (int i = 0; scopes && i < scopes->count; i++)
        if (scopes->items[i].frame == frame_id(frame))
            return true;
    return false;
}

static void end_work(Thread *thread, Scopes *scopes)
{
    /* The end of a request has ended all its work already. */
    if (scopes->work.row && request_remove_work(scopes->work.request, scopes->work.row))
        row_end(thread, scopes->work.row, 0);
    scopes->work.row = scopes->work.request = scopes->work.task = 0;
}

/* Call this when the innermost scope has changed. */
static void report_work(Thread *thread)
{
    Scopes *scopes = thread->calls.scopes;
    Scope scope = current_scope(thread);
    if (scope.request == scopes->work.request && scope.task == scopes->work.task)
        return;
    end_work(thread, scopes);
    if (!scope.request || !taking_marks() || !request_is_live(scope.request))
        return;
    RowNumber row = row_next_number();
    if (!note_try_to_send(thread, note_pack("siii", "work", (int64_t)row, (int64_t)scope.request, (int64_t)scope.task)))
        return;
    if (!request_add_work(scope.request, row)) {
        row_end(thread, row, 0);
        return;
    }
    scopes->work.row = row;
    scopes->work.request = scope.request;
    scopes->work.task = scope.task;
}

void scope_enter(Thread *thread, Frame *frame, Scope scope)
{
    if (!thread->calls.scopes)
        thread->calls.scopes = calloc(1, sizeof(Scopes));
    Scopes *scopes = thread->calls.scopes;
    if (!scopes || scopes->count == MOST_SCOPES)
        return;
    scope.frame = frame_id(frame);
    scopes->items[scopes->count++] = scope;
    report_work(thread);
}

/* Leaves the frame's scopes, if it has any, and those inside them whose frames' returns were missed. */
void scope_leave(Thread *thread, Frame *frame)
{
    Scopes *scopes = thread->calls.scopes;
    for (int i = 0; scopes && i < scopes->count; i++)
        if (scopes->items[i].frame == frame_id(frame)) {
            scopes->count = i;
            report_work(thread);
        }
}

void scopes_change_owner(Thread *thread, uint64_t old_request, uint64_t request, uint32_t task)
{
    Scopes *scopes = thread->calls.scopes;
    for (int i = 0; scopes && i < scopes->count; i++)
        if (scopes->items[i].request == old_request) {
            scopes->items[i].request = request;
            scopes->items[i].task = task;
        }
    if (scopes)
        report_work(thread);
}

void scopes_switch_out(Thread *thread)
{
    if (thread->calls.scopes && thread->calls.scopes->is_driven)
        end_work(thread, thread->calls.scopes);
}

/* `left` are the scopes of the greenlet that ran before, or NULL. */
void scopes_switch_in(Thread *thread, const Scopes *left)
{
    if (thread->calls.scopes) {
        report_work(thread);
        return;
    }
    const Scope *driver = left && left->count ? &left->items[left->count - 1] : NULL;
    if (!driver || !driver->drives_greenlet || driver->context != PyThreadState_Get()->context)
        return;
    Scope scope = *driver;
    scope.drives_greenlet = false;
    scope.query = 0;
    scope_enter(thread, NULL, scope);
    if (thread->calls.scopes)
        thread->calls.scopes->is_driven = true;
}
