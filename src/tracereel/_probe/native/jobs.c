/* Work that is sent to another thread or greenlet, and takes its request and its origin along. */
#include "watch.h"

typedef struct {
    uint64_t request;
    Origin origin;
} Sender;

static PyObject *senders; /* the address of a job that waits for its thread -> a Sender, as bytes */

int jobs_init(void) { return (senders = PyDict_New()) ? 0 : -1; }

void jobs_clear(void) { PyDict_Clear(senders); }

/* A job that never runs keeps its entry, until another job gets its address. */
void send_job(const Watch *watch, const Event *event)
{
    uintptr_t job = field_address(watch, FIELD_KEY, event);
    if (!job)
        return;
    Scope scope = current_scope(event->thread);
    Sender sender = {current_request(&scope), own_origin(event)};
    numbered_put(senders, job, PyBytes_FromStringAndSize((const char *)&sender, sizeof sender));
}

static void begin_job(const Watch *watch, const Event *event, Frame *frame)
{
    PyObject *stored = numbered_pop(senders, field_address(watch, FIELD_KEY, event));
    if (!stored)
        return;
    Sender sender;
    memcpy(&sender, PyBytes_AS_STRING(stored), sizeof sender);
    Py_DECREF(stored);
    Scope job = {.has_owner = true, .request = sender.request, .sender = sender.origin, .sent_frame = frame_id(frame)};
    scope_enter(event->thread, frame, job);
}

void run_job(const Watch *watch, const Event *event) { begin_job(watch, event, event->frame); }

/* In a worker's loop a job has no frame of its own, so its scope is that of the loop's frame. */

void finish_job(const Watch *watch, const Event *event) { scope_leave(event->thread, caller_of(event)); }

void take_job(const Watch *watch, const Event *event)
{
    finish_job(watch, event);
    if (event->moment == RETURNS)
        begin_job(watch, event, caller_of(event));
}

/* The greenlet executes the statements. What this coroutine awaits for it is only their lower layer. */
void drive_greenlet(const Watch *watch, const Event *event)
{
    Scope scope = current_scope(event->thread);
    scope.sender = own_origin(event);
    scope.sent_frame = 0;
    scope.context = PyThreadState_Get()->context;
    scope.drives_greenlet = true;
    scope.query = OTHERS_ROW;
    scope_enter(event->thread, event->frame, scope);
}
