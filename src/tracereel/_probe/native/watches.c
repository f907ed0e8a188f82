/* The table of watches: finding a code object in it, and acting on that code's events. */
#include "watch.h"

static const struct {
    const char *name;
    Action *act;
    bool is_inside_zone;
    Locator *locate;
} roles[] = {
    {"Request", serve_request, .locate = locate_nowhere},
    {"RequestDetail", describe_request},
    {"RequestEnd", end_request},
    {"StreamStep", step_stream},
    {"StreamEnd", end_stream},
    {"TestClient", run_test_client},
    {"SendsJob", send_job},
    {"RunsJob", run_job},
    {"TakesJob", take_job},
    {"FinishesJob", finish_job},
    {"DrivesGreenlet", drive_greenlet},
    {"StartsTask", note_task_origin},
    {"Query", run_query, true},
    {"QueryText", describe_query},
    {"QueryEnd", end_query},
    {"HttpCall", make_http_call, true},
    {"OpensHttpCall", open_http_call},
    {"AwaitsHttpResponse", await_http_response, true},
    {"ClosesHttpCall", close_http_call},
    {"Import", run_import, true},
    {"Place", .locate = locate_by_fields},
    {"ClassPlace", .locate = locate_by_class},
    {"CompiledTemplate", .locate = locate_in_template},
    {"TakesRequestOn", .locate = locate_nowhere},
};

/* In the order of WatchField. */
static const char *const field_names[FIELD_COUNT] = {
    "key", "protocol", "method", "scheme", "host", "port", "path", "mount", "route", "status", "stream",
    "passthrough", "statement", "module", "file", "line",
};

static Watch watches[MOST_WATCHES + 1]; /* A tag has the index, and 0 stands for no watch. */
static int watch_count;
static PyObject *table; /* owns all that `watches` points to */
static PyObject *name_key;
static SHARED bool has_server;

/* Each new function is looked for in the table. Most have a name whose length and end no watch's has. */
static uint64_t name_ends[64]; /* for each length, a bit for each last character */

static uint64_t *ends_for_length(PyObject *name) { return &name_ends[PyUnicode_GET_LENGTH(name) % 64]; }

static uint64_t end_bit(PyObject *name)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(name);
    return (uint64_t)1 << (length ? PyUnicode_READ_CHAR(name, length - 1) % 64 : 0);
}

static int parse_watch(PyObject *entry, Watch *watch)
{
    const char *role;
    PyObject *fields;
    if (!PyArg_ParseTuple(entry, "sUUO!IO!", &role, &watch->module, &watch->function, &PyTuple_Type, &watch->callers,
                          &watch->moments, &PyDict_Type, &fields))
        return -1;
    *ends_for_length(watch->function) |= end_bit(watch->function);
    bool is_known = false;
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (!strcmp(roles[i].name, role)) {
            watch->act = roles[i].act;
            watch->is_inside_zone = roles[i].is_inside_zone;
            if (roles[i].locate)
                landmarks_add(watch, roles[i].locate);
            is_known = true;
        }
    PyObject *name, *paths;
    for (Py_ssize_t at = 0; PyDict_Next(fields, &at, &name, &paths);)
        for (int field = 0; field < FIELD_COUNT; field++)
            if (!PyUnicode_CompareWithASCIIString(name, field_names[field]))
                watch->fields[field] = paths;
    if (!is_known)
        PyErr_Format(PyExc_ValueError, "the probe has no role %s", role);
    return is_known ? 0 : -1;
}

/* An open request keeps the values of all its context variables alive. So this may run finalizers. */
void watches_forget_work(void)
{
    rows_clear();
    jobs_clear();
    requests_clear();
}

static PyObject *set_watches(PyObject *module, PyObject *args)
{
    PyObject *entries, *library_folders;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &entries, &PyTuple_Type, &library_folders))
        return NULL;
    if (PyTuple_GET_SIZE(entries) > MOST_WATCHES)
        return PyErr_Format(PyExc_ValueError, "a code object's tag has room for %d watches", MOST_WATCHES);
    EXCLUDE_OTHERS();
    if (probe.pool)
        return PyErr_Format(PyExc_RuntimeError, "the probe has a pool already");
    memset(watches, 0, sizeof watches);
    memset(name_ends, 0, sizeof name_ends);
    landmarks_clear();
    Py_XSETREF(table, Py_NewRef(entries));
    for (watch_count = 0; watch_count < PyTuple_GET_SIZE(entries); watch_count++)
        if (parse_watch(PyTuple_GET_ITEM(entries, watch_count), &watches[watch_count + 1]) < 0)
            return NULL;
    has_server = false;
    origins_set_library_folders(library_folders);
    watches_forget_work();
    Py_RETURN_NONE;
}

bool is_same_text(PyObject *one, PyObject *other)
{
    return PyUnicode_GET_LENGTH(one) == PyUnicode_GET_LENGTH(other) && !PyUnicode_Compare(one, other);
}

/* A new reference, or NULL. */
PyObject *module_name_in(PyObject *globals) { return dict_get(globals, name_key); }

bool is_in_module(PyObject *globals, PyObject *module)
{
    PyObject *name = module_name_in(globals ? globals : PyEval_GetGlobals());
    bool is_same = name && PyUnicode_Check(name) && is_same_text(name, module);
    Py_XDECREF(name);
    return is_same;
}

/* Only a program that can serve requests pays for following the steps of its tasks. */
static bool may_serve_requests(void)
{
    for (int i = 1; i <= watch_count && !has_server; i++) {
        PyObject *module = watches[i].act == serve_request ? imported_as(watches[i].module) : NULL;
        if (module)
            has_server = true;
        Py_XDECREF(module);
    }
    return has_server;
}

/* The flags that context adds to the code's tag. */
uint32_t watch_flags(PyCodeObject *code, PyObject *globals)
{
    uint32_t flags = code->co_flags & (CO_COROUTINE | CO_ASYNC_GENERATOR) && may_serve_requests() ? TAG_MAY_BEGIN_STEP : 0;
    if (!(*ends_for_length(code->co_qualname) & end_bit(code->co_qualname)))
        return flags;
    for (int i = 1; i <= watch_count; i++)
        if (watches[i].act && is_same_text(code->co_qualname, watches[i].function)
            && is_in_module(globals, watches[i].module))
            return flags | (uint32_t)i * TAG_FIRST_WATCH;
    return flags;
}

static bool has_right_caller(const Watch *watch, const Event *event)
{
    if (!PyTuple_GET_SIZE(watch->callers))
        return true;
    Frame *caller = caller_of(event);
    for (Py_ssize_t i = 0; caller && i < PyTuple_GET_SIZE(watch->callers); i++)
        if (is_same_text(frame_code(caller)->co_qualname, PyTuple_GET_ITEM(watch->callers, i)))
            return true;
    return false;
}

static void act(const Watch *watch, const Event *event)
{
    /* A compiled function can report events too, but the running frame is then not its own. */
    bool is_wanted = watch->moments >> event->moment & 1 && probe.recording && frame_code(event->frame) == event->code;
    if (is_wanted && has_right_caller(watch, event)) {
        bool was_collecting = hold_off_collections();
        watch->act(watch, event);
        allow_collections(was_collecting);
        PyErr_Clear();
    }
}

/* Just before a zone begins, and just after it ends. So a request's work covers its functions' zones. */
void watch_outside_zone(const Event *event, uint32_t flags)
{
    const Watch *watch = &watches[flags / TAG_FIRST_WATCH];
    if (flags & TAG_MAY_BEGIN_STEP && is_entering(event))
        follow_step(event);
    if (!watch->is_inside_zone)
        act(watch, event);
    if (!is_entering(event) && event->thread->calls.scopes)
        scope_leave(event->thread, event->frame);
}

/* Just after a zone begins, and just before it ends. Hidden code comes here too, though it has no zone. */
void watch_inside_zone(const Event *event, uint32_t flags)
{
    const Watch *watch = &watches[flags / TAG_FIRST_WATCH];
    if (watch->is_inside_zone)
        act(watch, event);
}

int watches_init(PyObject *module)
{
    static PyMethodDef functions[] = {{"set_watches", set_watches, METH_VARARGS, NULL}, {NULL}};
    bool failed = !(name_key = PyUnicode_InternFromString("__name__")) || origins_init() < 0
                  || requests_init() < 0 || jobs_init() < 0 || landmarks_init() < 0;
    return failed ? -1 : PyModule_AddFunctions(module, functions);
}
