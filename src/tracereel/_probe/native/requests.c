/* The requests that are being served, and which of them a task belongs to.
 *
 * A request puts its id into a context variable. So every task that it starts inherits the id, under
 * any event loop. The id of a request that has ended means nothing, wherever it is still found.
 */
#include "watch.h"

#define SERVER_ERROR 500

typedef struct {
    PyObject_HEAD
    uint64_t id;
    RowNumber row;
    PyObject *token; /* to put the context variable back */
    PyObject *tasks; /* the address of a task's context -> the task's number */
    SHARED uint32_t last_task;
    SHARED int32_t status;
    SHARED bool is_routed; /* by the innermost application that it has entered */
    uintptr_t body;           /* the address of a WSGI response's body that has yet to be fetched, or 0 */
    PyObject *body_reference; /* a weak one, which ends the request if the body is dropped */
    bool has_client;          /* a client in this process fetches that body when it likes, or never */
    SHARED uint64_t unread_since; /* the ticks since when that client has not been fetching it, or 0 */
    BriefLock lock; /* on all that follows */
    PyObject *mount, *route;
    bool has_ended;
    int work_count, work_capacity;
    RowNumber *work; /* its open rows of `request_work` */
} Request;

static PyObject *variable;
static PyObject *live;     /* id -> Request */
static PyObject *by_frame; /* the address of the frame that serves it -> Request */
static PyObject *by_body;  /* the address of its body -> Request */
static Request *last_found; /* in `live`, which holds the reference. Only with the GIL. */
static SHARED uint64_t last_id;
static Frame streaming; /* stands for the server's frames while they send a WSGI response's body */

static void free_request(PyObject *self)
{
    Request *request = (Request *)self;
    Py_XDECREF(request->token);
    Py_XDECREF(request->tasks);
    Py_XDECREF(request->body_reference);
    Py_XDECREF(request->mount);
    Py_XDECREF(request->route);
    free(request->work);
    PyObject_Free(self);
}

static PyTypeObject RequestType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.Request",
    .tp_basicsize = sizeof(Request),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = free_request,
};

int requests_init(void)
{
    variable = PyContextVar_New("tracereel.request", NULL);
    bool is_done = variable && (live = PyDict_New()) && (by_frame = PyDict_New()) && (by_body = PyDict_New());
    return is_done ? PyType_Ready(&RequestType) : -1;
}

void requests_clear(void)
{
    last_found = NULL;
    PyDict_Clear(live);
    PyDict_Clear(by_frame);
    PyDict_Clear(by_body);
}

/* A Request is always given as a new reference, or NULL. */
static Request *live_request(uint64_t id)
{
    if (last_found && last_found->id == id)
        return (Request *)Py_NewRef(last_found);
    Request *request = id ? (Request *)numbered_get(live, id) : NULL;
    if (!FREE_THREADED && request)
        last_found = request;
    return request;
}

static Request *request_in_variable(void)
{
    PyObject *id = NULL;
    if (PyDict_GET_SIZE(live) && PyContextVar_Get(variable, NULL, &id) < 0)
        PyErr_Clear();
    PyObject *request = id && PyLong_CheckExact(id) ? dict_get(live, id) : NULL;
    Py_XDECREF(id);
    return (Request *)request;
}

static Request *request_of(const Scope *scope)
{
    return scope->has_owner ? live_request(scope->request) : request_in_variable();
}

uint64_t current_request(const Scope *scope)
{
    Request *request = request_of(scope);
    uint64_t id = request ? request->id : 0;
    Py_XDECREF(request);
    return id;
}

bool request_is_live(uint64_t id) { return current_request(&(Scope){.has_owner = true, .request = id}); }

/* Work */

static bool make_room_for_work(Request *request)
{
    if (request->work_count < request->work_capacity)
        return true;
    int capacity = Py_MAX(4, 2 * request->work_capacity);
    RowNumber *work = realloc(request->work, (size_t)capacity * sizeof *work);
    if (work) {
        request->work = work;
        request->work_capacity = capacity;
    }
    return work;
}

/* False if the request has ended. */
bool request_add_work(uint64_t id, RowNumber row)
{
    Request *request = live_request(id);
    if (!request)
        return false;
    brief_lock(&request->lock);
    bool is_added = !request->has_ended && make_room_for_work(request);
    if (is_added)
        request->work[request->work_count++] = row;
    brief_unlock(&request->lock);
    Py_DECREF(request);
    return is_added;
}

/* False if the request has ended, and with it this row. */
bool request_remove_work(uint64_t id, RowNumber row)
{
    Request *request = live_request(id);
    if (!request)
        return false;
    bool is_removed = false;
    brief_lock(&request->lock);
    for (int i = 0; !request->has_ended && !is_removed && i < request->work_count; i++)
        if ((is_removed = request->work[i] == row))
            request->work[i] = request->work[--request->work_count];
    brief_unlock(&request->lock);
    Py_DECREF(request);
    return is_removed;
}

/* Tasks */

/* Each task has a context of its own, whose address a later task may get. */
static uint32_t task_number(Request *request, const void *context, bool is_new)
{
    uint32_t number = is_new ? 0 : (uint32_t)take_number(numbered_get(request->tasks, (uintptr_t)context));
    if (!number) {
        number = ++request->last_task;
        numbered_put(request->tasks, (uintptr_t)context, PyLong_FromUnsignedLong(number));
    }
    return number;
}

bool step_may_begin(const Thread *thread, const PyThreadState *state)
{
    return PyDict_GET_SIZE(live) && state->context != context_of_scope(thread);
}

/* A coroutine starts or resumes. If it is the first to do so in its context, a task's step begins. */
void follow_step(const Event *event)
{
    const PyThreadState *state = state_of(event->thread);
    if (!step_may_begin(event->thread, state))
        return;
    Scope outer = current_scope(event->thread);
    const void *context = state->context;
    Request *request = request_in_variable();
    if (!request && !outer.task) /* A job may run an event loop of its own. */
        request = live_request(outer.request);
    if (!request && !outer.request)
        return;
    Scope step = {.has_owner = true, .context = context};
    if (request) {
        step.request = request->id;
        step.task = task_number(request, context, event->moment == STARTS);
    }
    scope_enter(event->thread, event->frame, step);
    Py_XDECREF(request);
}

/* A request's life */

static void finish(Thread *thread, Request *request)
{
    brief_lock(&request->lock);
    bool had_ended = request->has_ended;
    request->has_ended = true; /* From here on, nothing changes it. */
    brief_unlock(&request->lock);
    if (had_ended)
        return;
    if (last_found == request)
        last_found = NULL;
    Py_XDECREF(numbered_pop(live, request->id));
    if (request->body)
        Py_XDECREF(numbered_pop(by_body, request->body));
    for (int i = 0; i < request->work_count; i++)
        row_end(thread, request->work[i], 0);
    row_end_by_note(thread, request->row, request->status, request->mount, request->route, request->unread_since);
}

static void restore_variable(Request *request)
{
    if (request->token && PyContextVar_Reset(variable, request->token) < 0)
        PyErr_Clear(); /* A coroutine may be closed from another context. */
    Py_CLEAR(request->token);
}

void run_test_client(const Watch *watch, const Event *event)
{
    Scope scope = current_scope(event->thread);
    scope.is_in_test_client = true;
    scope_enter(event->thread, event->frame, scope);
}

static bool is_in_client(const Scope *scope) { return scope->is_in_http_call || scope->is_in_test_client; }

/* Whether an application was called by another, as when it is mounted in it, and so routes that one's
 * request anew. A server may start a connection's next request in the context of the last, but only
 * after that one's response. */
static bool join_outer_request(const Scope *scope)
{
    Request *outer = is_in_client(scope) ? NULL : request_of(scope);
    bool awaits_response = outer && !outer->status;
    if (awaits_response)
        outer->is_routed = false;
    Py_XDECREF(outer);
    return awaits_response;
}

/* A WSGI response's body, which is fetched after the application has returned */

/* Takes over the reference to `request`, which may be NULL. */
static void finish_body(Thread *thread, Request *request)
{
    if (!request)
        return;
    finish(thread, request);
    Scope scope = current_scope(thread);
    if (scope.frame == frame_id(&streaming) && scope.request == request->id)
        scope_leave(thread, &streaming);
    Py_DECREF(request);
}

/* A server that takes its next request is done with the last one's body, even if it has not closed it. */
static void finish_streaming(Thread *thread)
{
    Scope scope = current_scope(thread);
    if (scope.frame != frame_id(&streaming))
        return;
    finish_body(thread, live_request(scope.request));
    scope_leave(thread, &streaming);
}

static PyObject *body_is_dropped(PyObject *id, PyObject *reference)
{
    ENTER(thread);
    if (thread && probe.recording) {
        bool was_collecting = hold_off_collections();
        finish_body(thread, (Request *)dict_get(live, id));
        allow_collections(was_collecting);
        PyErr_Clear();
    }
    Py_RETURN_NONE;
}

/* False if the body's end could go unnoticed. */
static bool follow_body(Request *request, PyObject *body)
{
    static PyMethodDef definition = {"body_is_dropped", body_is_dropped, METH_O, NULL};
    PyObject *id = PyLong_FromUnsignedLongLong(request->id), *callback = id ? PyCFunction_New(&definition, id) : NULL;
    request->body_reference = callback ? PyWeakref_NewRef(body, callback) : NULL;
    Py_XDECREF(callback);
    Py_XDECREF(id);
    PyErr_Clear();
    if (request->body_reference)
        numbered_put(by_body, request->body = (uintptr_t)body, Py_NewRef(request));
    return request->body_reference;
}

/* A server's thread does nothing but send the body. A client's goes on with its own work. */
static void await_body(Thread *thread, Request *request)
{
    Scope outer = current_scope(thread);
    if ((request->has_client = is_in_client(&outer) || outer.request))
        request->unread_since = now();
    else
        scope_enter(thread, &streaming, (Scope){.has_owner = true, .request = request->id, .context = outer.context});
}

static Request *request_of_body(const Watch *watch, const Event *event)
{
    return PyDict_GET_SIZE(by_body) ? (Request *)numbered_get(by_body, field_address(watch, FIELD_KEY, event)) : NULL;
}

void end_stream(const Watch *watch, const Event *event)
{
    Request *request = request_of_body(watch, event);
    if (request)
        request->unread_since = 0;
    finish_body(event->thread, request);
}

void step_stream(const Watch *watch, const Event *event)
{
    Request *request = request_of_body(watch, event);
    if (!request)
        return;
    if (event->moment == STARTS) {
        request->unread_since = 0;
        Scope step = {.has_owner = true, .request = request->id, .context = current_scope(event->thread).context};
        scope_enter(event->thread, event->frame, step);
    }
    else {
        scope_leave(event->thread, event->frame);
        if (event->moment == RAISES)
            end_stream(watch, event);
        else if (request->has_client)
            request->unread_since = now();
    }
    Py_DECREF(request);
}

/* For the end of the recording. */
void end_unread_requests(Thread *thread)
{
    PyObject *requests = PyDict_Values(by_body);
    for (Py_ssize_t i = 0; requests && i < PyList_GET_SIZE(requests); i++) {
        Request *request = (Request *)PyList_GET_ITEM(requests, i);
        if (request->unread_since)
            finish(thread, request);
    }
    Py_XDECREF(requests);
    PyErr_Clear();
}

/* The entry point */

static bool is_http(const Watch *watch, const Event *event)
{
    PyObject *protocol = field_text(watch, FIELD_PROTOCOL, event);
    bool matches = protocol ? !PyUnicode_CompareWithASCIIString(protocol, "http") : !watch->fields[FIELD_PROTOCOL];
    Py_XDECREF(protocol);
    return matches;
}

static Request *new_request(const Watch *watch, const Event *event)
{
    Request *request = PyObject_New(Request, &RequestType);
    if (!request)
        return NULL;
    *request = (Request){.ob_base = request->ob_base, .id = ++last_id, .row = row_next_number()};
    request->tasks = PyDict_New();
    request->mount = field_text(watch, FIELD_MOUNT, event);
    PyObject *method = field_text(watch, FIELD_METHOD, event), *path = field_text(watch, FIELD_PATH, event);
    if (!request->tasks || !method || !path
        || !note_try_to_send(event->thread, note_pack("siiOOO", "request", (int64_t)request->row,
                                                      (int64_t)request->id, method, path, request->mount)))
        Py_CLEAR(request);
    Py_XDECREF(method);
    Py_XDECREF(path);
    return request;
}

static void begin_serving(const Watch *watch, const Event *event)
{
    finish_streaming(event->thread);
    Scope outer = current_scope(event->thread);
    bool is_new = taking_marks() && is_http(watch, event) && !join_outer_request(&outer);
    Request *request = is_new ? new_request(watch, event) : NULL;
    if (!request)
        return;
    PyObject *id = PyLong_FromUnsignedLongLong(request->id);
    request->token = id ? PyContextVar_Set(variable, id) : NULL;
    Py_XDECREF(id);
    PyErr_Clear();
    numbered_put(live, request->id, Py_NewRef(request));
    Scope scope = {.has_owner = true, .request = request->id, .context = PyThreadState_Get()->context};
    if (event->code->co_flags & CO_COROUTINE)
        scope.task = task_number(request, scope.context, true);
    scope_enter(event->thread, event->frame, scope);
    numbered_put(by_frame, frame_id(event->frame), (PyObject *)request);
}

/* A server answers an error with 500, and a cancellation with nothing. */
static bool is_server_error(const Event *event)
{
    if (event->moment != RAISES)
        return false;
    if (!event->value) /* The profile hook is not told which exception it is. */
        return !(event->code->co_flags & CO_COROUTINE);
    return PyErr_GivenExceptionMatches(event->value, PyExc_Exception);
}

static bool has_body_to_come(const Watch *watch, const Event *event)
{
    PyObject *stream = event->moment == RETURNS ? field_value(watch, FIELD_STREAM, event) : NULL;
    PyObject *passthrough = stream ? field_value(watch, FIELD_PASSTHROUGH, event) : NULL;
    bool is_lazy = stream && (passthrough == Py_True ? PyGen_Check(stream) : stream == Py_True || PyIter_Check(stream));
    Py_XDECREF(passthrough);
    Py_XDECREF(stream);
    return is_lazy;
}

/* A task may serve a request for another one, whose step then goes on. */
static void give_step_back(Thread *thread, Request *ended)
{
    Request *outer = request_in_variable();
    if (outer)
        scopes_change_owner(thread, ended->id, outer->id, task_number(outer, PyThreadState_Get()->context, false));
    Py_XDECREF(outer);
}

static void end_serving(const Watch *watch, const Event *event, Request *request)
{
    int32_t status = field_number(watch, FIELD_STATUS, event);
    if (status)
        request->status = status;
    else if (!request->status && is_server_error(event))
        request->status = SERVER_ERROR;
    bool goes_on = has_body_to_come(watch, event) && event->value && follow_body(request, event->value);
    if (!goes_on)
        finish(event->thread, request);
    restore_variable(request);
    scope_leave(event->thread, event->frame);
    if (goes_on)
        await_body(event->thread, request);
    else
        give_step_back(event->thread, request);
}

void serve_request(const Watch *watch, const Event *event)
{
    Request *request = (Request *)numbered_pop(by_frame, frame_id(event->frame));
    if (request && event->moment == STARTS) /* It lost its end, and a new frame has its address. */
        finish(event->thread, request);
    else if (request)
        end_serving(watch, event, request);
    Py_XDECREF(request);
    if (event->moment == STARTS)
        begin_serving(watch, event);
}

/* Takes over the references to `prefix` and `route`, which may be NULL. */
static void set_route(Thread *thread, Request *request, PyObject *prefix, PyObject *route)
{
    brief_lock(&request->lock);
    PyObject *mount = Py_XNewRef(request->mount);
    brief_unlock(&request->lock);
    if (prefix) {
        PyObject *joined = mount ? PyUnicode_Concat(mount, prefix) : Py_NewRef(prefix);
        Py_XSETREF(mount, bounded_text(joined));
        Py_XDECREF(joined);
        Py_DECREF(prefix);
    }
    /* The end says this again. Here it is for a request that never ends. */
    note_try_to_send(thread, note_pack("siOO", "route", (int64_t)request->row, mount, route));
    brief_lock(&request->lock);
    if (!request->has_ended) {
        PyObject *old_mount = request->mount, *old_route = request->route;
        request->mount = mount;
        request->route = route;
        mount = old_mount;
        route = old_route;
    }
    brief_unlock(&request->lock);
    Py_XDECREF(mount);
    Py_XDECREF(route);
}

void describe_request(const Watch *watch, const Event *event)
{
    Scope scope = current_scope(event->thread);
    Request *request = request_of(&scope);
    if (!request)
        return;
    int32_t status = field_number(watch, FIELD_STATUS, event);
    if (status)
        request->status = status;
    /* A handler may have other URLs matched, as Flask's `test_request_context` does. */
    PyObject *route = request->is_routed ? NULL : field_value(watch, FIELD_ROUTE, event);
    if (route) {
        request->is_routed = !watch->fields[FIELD_MOUNT];
        set_route(event->thread, request, field_text(watch, FIELD_MOUNT, event), bounded_text(route));
    }
    Py_XDECREF(route);
    Py_DECREF(request);
}

/* What follows the response is no part of the request, though the application has not returned. */
void end_request(const Watch *watch, const Event *event)
{
    describe_request(watch, event);
    Scope scope = current_scope(event->thread);
    Request *request = request_of(&scope);
    if (request && request->status)
        finish(event->thread, request);
    Py_XDECREF(request);
}
