/* What the files of context share. A *watch* names a function of a library, the role that it plays,
 * and where its values are. _collector/context/ has the table of watches, and explains the roles.
 *
 * Nothing here runs the program's code, lets go of the GIL, or leaves an error set that matters.
 */
#ifndef TRACEREEL_WATCH_H
#define TRACEREEL_WATCH_H

#include "probe.h"

#pragma GCC visibility push(hidden)

typedef enum {
    FIELD_KEY,
    FIELD_PROTOCOL,
    FIELD_METHOD,
    FIELD_SCHEME,
    FIELD_HOST,
    FIELD_PORT,
    FIELD_PATH,
    FIELD_MOUNT,
    FIELD_ROUTE,
    FIELD_STATUS,
    FIELD_STREAM,
    FIELD_PASSTHROUGH,
    FIELD_STATEMENT,
    FIELD_MODULE,
    FIELD_FILE,
    FIELD_LINE,
    FIELD_COUNT,
} WatchField;

typedef struct Watch Watch;
typedef void Action(const Watch *watch, const Event *event);

struct Watch {
    Action *act;
    bool is_inside_zone; /* it acts after the function's zone has begun, and before it ends */
    unsigned moments;    /* a bit for each Moment at which it acts */
    PyObject *module, *function, *callers; /* a tuple of the only ones that count, or an empty one */
    PyObject *fields[FIELD_COUNT];         /* each NULL, or a tuple of paths */
};

static inline bool is_entering(const Event *event) { return event->moment == STARTS || event->moment == RESUMES; }
static inline bool is_ending(const Event *event) { return event->moment == RETURNS || event->moment == RAISES; }

/* The nearest Python frame above the event's, or NULL. */
static inline Frame *caller_of(const Event *event)
{
    Frame *running = running_frame(); /* An evaluator acts while the caller still runs. */
    return python_frame_from(running == event->frame ? running->previous : running);
}

/* Dicts whose keys are numbers or addresses. The first two give a new reference, or NULL. */

static inline PyObject *numbered_get(PyObject *dict, uint64_t number)
{
    PyObject *key = PyDict_GET_SIZE(dict) ? PyLong_FromUnsignedLongLong(number) : NULL;
    PyObject *value = dict_get(dict, key);
    Py_XDECREF(key);
    return value;
}

static inline PyObject *numbered_pop(PyObject *dict, uint64_t number)
{
    PyObject *key = PyDict_GET_SIZE(dict) ? PyLong_FromUnsignedLongLong(number) : NULL;
    PyObject *value = dict_get(dict, key);
    if (value && PyDict_DelItem(dict, key) < 0) { /* Another thread took it first. */
        PyErr_Clear();
        Py_CLEAR(value);
    }
    Py_XDECREF(key);
    return value;
}

/* It takes over the reference to `value`, which may be NULL. */
static inline void numbered_put(PyObject *dict, uint64_t number, PyObject *value)
{
    PyObject *key = value ? PyLong_FromUnsignedLongLong(number) : NULL;
    if (!key || PyDict_SetItem(dict, key, value) < 0)
        PyErr_Clear();
    Py_XDECREF(key);
    Py_XDECREF(value);
}

/* Turns a reference to one of our own numbers, or NULL, into that number or 0. */
static inline uint64_t take_number(PyObject *object)
{
    uint64_t number = object ? PyLong_AsUnsignedLongLong(object) : 0;
    Py_XDECREF(object);
    return number;
}

/* watches.c */

bool is_same_text(PyObject *one, PyObject *other);
PyObject *module_name_in(PyObject *globals);
bool is_in_module(PyObject *globals, PyObject *module);

/* fields.c: reading a watch's values. Each gives a new reference or a number, or else NULL or 0. */

PyObject *frame_local(Frame *frame, int index);
PyObject *plain_attribute(PyObject *object, PyObject *name);
PyObject *field_value(const Watch *watch, WatchField field, const Event *event);
PyObject *field_text(const Watch *watch, WatchField field, const Event *event);
PyObject *bounded_text(PyObject *value);
int32_t field_number(const Watch *watch, WatchField field, const Event *event);
uintptr_t field_address(const Watch *watch, WatchField field, const Event *event);

/* origins.c: the line that caused something. */

typedef struct {
    PyObject *file; /* NULL if it is not known. It is never freed. */
    int line;       /* or 0 */
    bool is_handed_on; /* there is no file, and none is to be looked for further out */
} Origin;

int origins_init(void);
void origins_set_library_folders(PyObject *folders);
Origin own_origin(const Event *event);
Origin import_origin(const Event *event);
PyObject *own_file_named(PyObject *file);
Action note_task_origin;

/* landmarks.c: library frames that stand for an origin. */

/* Whether the event's frame settles the origin, which it then sets. The event has nothing but its frame. */
typedef bool Locator(const Watch *watch, const Event *event, Origin *origin);

int landmarks_init(void);
void landmarks_clear(void);
void landmarks_add(const Watch *watch, Locator *locate);
bool is_landmarks_name(PyObject *name);
bool landmark_origin(Frame *frame, Origin *origin);
void correct_template_line(Frame *frame, Origin *origin);
Locator locate_by_fields, locate_by_class, locate_in_template, locate_nowhere;

/* rows.c: the begins and ends of the rows of context. */

typedef uint32_t RowNumber; /* 0 is none. The numbers come round again. */
#define OTHERS_ROW UINT32_MAX /* is never a row's number: it stands for a row that another greenlet has */

void rows_clear(void);
RowNumber row_next_number(void);
void row_end(Thread *thread, RowNumber row, int32_t status);
void row_end_by_note(Thread *thread, RowNumber row, int32_t status, PyObject *mount, PyObject *route, uint64_t ended_at);
void row_keep_open(Thread *thread, uintptr_t key, RowNumber row);
RowNumber row_open_at(uintptr_t key);
RowNumber row_take(uintptr_t key);

/* scopes.c: what the running code is part of. A scope lasts while its frame runs without a break. */

typedef struct {
    FrameId frame;
    bool has_owner;      /* if not, the thread's contextvars say which request this is */
    uint64_t request;    /* or 0 */
    uint32_t task;       /* of the request, or 0 if this is no task's step */
    const void *context; /* that task's contextvars.Context, only to compare with */
    RowNumber query;     /* the row of the statement being executed, or 0 */
    bool is_in_http_call;
    bool is_in_test_client;
    bool drives_greenlet; /* a greenlet that it switches to works on its behalf */
    Origin sender;        /* what sent this work to its thread or greenlet */
    FrameId sent_frame;   /* where that work begins in the stack, or 0 at the stack's bottom */
} Scope;

Scope current_scope(const Thread *thread);
const void *context_of_scope(const Thread *thread);
void scope_enter(Thread *thread, Frame *frame, Scope scope);
void scope_leave(Thread *thread, Frame *frame);
void scopes_change_owner(Thread *thread, uint64_t old_request, uint64_t request, uint32_t task);

/* requests.c */

int requests_init(void);
void requests_clear(void);
uint64_t current_request(const Scope *scope);
bool request_is_live(uint64_t id);
bool request_add_work(uint64_t id, RowNumber row);
bool request_remove_work(uint64_t id, RowNumber row);
void follow_step(const Event *event);
Action run_test_client, serve_request, describe_request, end_request, step_stream, end_stream;

/* jobs.c */

int jobs_init(void);
void jobs_clear(void);
Action send_job, run_job, take_job, finish_job, drive_greenlet;

/* operations.c */

Action run_query, describe_query, end_query, run_import;
Action make_http_call, open_http_call, await_http_response, close_http_call;

#pragma GCC visibility pop

#endif
