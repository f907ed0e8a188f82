/* tracereel.zone, and begin and end. */
#include "probe.h"

typedef struct {
    PyObject_HEAD
    PyObject *name, *category, *file, *text, *value; /* each may be NULL */
    PyCodeObject *code;                              /* where it was made, or what it decorates */
    int offset;                                      /* in `code`; -1 for its first line */
    int64_t line, color;                             /* -1 if not given */
    PyObject *module;     /* of the function whose call it replaces; else NULL */
    bool covers_awaits;   /* it decorates a coroutine, whose wrapper no hook sees */
    bool was_in_task;
    int32_t token;        /* pairs its begins with its ends, wherever those happen */
    uint32_t epoch, site; /* `site` and `open` hold for this recording only */
    uint32_t open;        /* recorded begins that await their end */
    PyObject *open_spans; /* if it came from begin(): its thread's dict of such spans */
} Zone;

static PyTypeObject ZoneType;

/* A `with zone("x")` makes a new object each time, so sites are also cached by calling place.
 * The references keep those addresses from being reused. */
typedef struct {
    PyCodeObject *code;
    PyObject *name, *category;
    int64_t color;
    int offset;
    uint32_t epoch, site;
} CachedSite;

#define MOST_IDLE_SITES 4096
#define CACHED_SITES 1024
static CachedSite cached_sites[CACHED_SITES];

static uint32_t define_site(Zone *zone)
{
    PyCodeObject *code = zone->code;
    Site site = {
        .name = zone->name ? zone->name : code ? code->co_qualname : NULL,
        .function = code ? code->co_qualname : NULL,
        .file = zone->file ? zone->file : code ? code->co_filename : NULL,
        .line = zone->line >= 0 ? zone->line : code ? PyCode_Addr2Line(code, zone->offset) : -1,
        .color = zone->color,
        .category = zone->category,
    };
    return site_define(&site);
}

static uint32_t find_site(Zone *zone)
{
    if (zone->file || zone->line >= 0)
        return define_site(zone);
    uint64_t key = (uintptr_t)zone->code + (uintptr_t)zone->name * 31 + (uint64_t)zone->offset;
    CachedSite *entry = &cached_sites[(key * 0x9E3779B97F4A7C15u >> 40) % CACHED_SITES];
    if (entry->epoch == probe.epoch && entry->code == zone->code && entry->name == zone->name
        && entry->offset == zone->offset && entry->category == zone->category
        && entry->color == zone->color)
        return entry->site;
    uint32_t site = define_site(zone);
    if (site) {
        CachedSite old = *entry;
        *entry = (CachedSite){(PyCodeObject *)Py_XNewRef(zone->code), Py_XNewRef(zone->name),
                              Py_XNewRef(zone->category), zone->color, zone->offset, probe.epoch, site};
        Py_XDECREF(old.code);
        Py_XDECREF(old.name);
        Py_XDECREF(old.category);
    }
    return site;
}

static inline void learn_site(Zone *zone)
{
    if (zone->epoch != probe.epoch || !zone->site) {
        zone->epoch = probe.epoch;
        zone->open = 0;
        zone->site = find_site(zone);
    }
}

static inline bool is_open(Zone *zone)
{
    return zone->open && zone->epoch == probe.epoch && probe.recording;
}

static void tell_task(Thread *thread, uint32_t task)
{
    if (task != thread->told_task && probe.recording && thread_make_room(thread)) {
        stream_put(&thread->stream, EVENT_TASK, task, 0);
        thread->told_task = task;
    }
}

/* Tasks can share a zone object, so its ends and details must say whose they are. */
static inline Thread *thread_in(Zone *zone)
{
    Thread *thread = this_thread();
    if (unlikely(zone->was_in_task) && thread && is_open(zone))
        tell_task(thread, current_task(thread));
    return thread;
}

static void send_detail(Zone *zone, const char *kind, PyObject *detail)
{
    Thread *thread = detail && is_open(zone) ? thread_in(zone) : NULL;
    Entry *entry = thread ? entry_find(thread, zone->token) : NULL;
    if (!thread || (entry && entry->epoch != probe.epoch))
        return;
    note_send(note_pack("siO", kind, (int64_t)zone->token, detail));
}

/* A decorator that adds no name would double the function's own zone. It lends that zone its
 * site instead. */
static bool lend_site_to_call(Thread *thread, Zone *zone)
{
    if (!probe.tracing_calls || thread->calls.level >= probe.max_depth)
        return false;
    uint64_t tag = code_tag(zone->code);
    if (!tag_is_current(tag)) {
        PyObject *module = PyDict_GetItem(PyImport_GetModuleDict(), zone->module);
        tag = code_classify(zone->code, module && PyModule_Check(module) ? PyModule_GetDict(module) : Py_None);
    }
    if (!tag_is_current(tag) || tag_flags(tag) & TAG_HIDDEN)
        return false;
    if ((uint32_t)tag != zone->site)
        code_set_site(zone->code, zone->site);
    return true;
}

/* The event with which a zone begins, where tasks run. */
static int begin_among_tasks(Thread *thread, Zone *zone)
{
    uint32_t task = current_task(thread);
    tell_task(thread, task);
    zone->was_in_task |= task != 0;
    return task && (zone->covers_awaits || !probe.sees_every_await) ? EVENT_SPAN_BEGIN : EVENT_ZONE_BEGIN;
}

/* True if the begin was recorded. */
static inline bool put_begin(Thread *thread, Zone *zone)
{
    if (unlikely(switched_off)) {
        PyObject *name = zone->name ? zone->name : zone->code ? zone->code->co_qualname : NULL;
        if (is_switched_off(name) || is_switched_off(zone->category))
            return false;
    }
    learn_site(zone);
    if (unlikely(zone->module) && zone->site && lend_site_to_call(thread, zone))
        return false;
    int kind = EVENT_ZONE_BEGIN;
    if (unlikely(thread->task_is_stale || thread->task.id || thread->told_task))
        kind = begin_among_tasks(thread, zone);
    if (unlikely(!probe.recording))
        return false;
    if (unlikely(!has_room(thread) || thread->name_tries))
        thread_look_for_name(thread);
    if (unlikely(!zone->site || !(has_room(thread) || thread_make_room(thread)))) {
        thread_drop(thread, 1);
        return false;
    }
    zone->open++;
    stream_put(&thread->stream, kind, zone->site, zone->token);
    return true;
}

/* A client lists the sites before it captures. Names made at run time must not fill that list. */
static void begin_while_listening(Thread *thread, Zone *zone)
{
    if (probe.is_idle && probe.last_site < MOST_IDLE_SITES)
        learn_site(zone);
    if (thread->is_main && !thread->entry_count)
        thread->frame_start = now();
}

static inline void zone_begin(Zone *zone)
{
    Thread *thread = this_thread();
    if (unlikely(!thread))
        return;
    if (probe.recording)
        follow_context(thread);
    if (unlikely(probe.is_listening) && probe.recording)
        begin_while_listening(thread, zone);
    bool is_recorded = taking_marks() && put_begin(thread, zone);
    if (unlikely(thread->entry_count == MOST_ENTRIES))
        entry_forget(thread, thread->entries);
    uint32_t epoch = is_recorded ? probe.epoch : 0;
    thread->entries[thread->entry_count++] = (Entry){zone->token, epoch, thread->owner};
    if (unlikely(zone->text || zone->value) && is_recorded) {
        send_detail(zone, "text", zone->text);
        send_detail(zone, "value", zone->value);
    }
}

/* False if this thread's entry was not recorded. One that it does not know may have been. */
static inline bool take_entry(Thread *thread, int32_t token)
{
    int latest = thread->entry_count - 1;
    if (likely(latest >= 0 && thread->entries[latest].token == token
               && thread->entries[latest].owner == thread->owner))
        return thread->entries[--thread->entry_count].epoch == probe.epoch;
    Entry *entry = entry_find(thread, token);
    bool is_recorded = !entry || entry->epoch == probe.epoch;
    if (entry)
        entry_forget(thread, entry);
    return is_recorded;
}

static inline void zone_end(Zone *zone)
{
    Thread *thread = thread_in(zone);
    if (unlikely(!thread))
        return;
    bool is_recorded = take_entry(thread, zone->token);
    if (unlikely(thread->frame_start) && !thread->entry_count) {
        time_frame(FRAMES_BY_ZONE, thread->frame_start);
        thread->frame_start = 0;
    }
    if (!is_recorded || !is_open(zone))
        return;
    zone->open--;
    thread_end_zone(thread, zone->site, zone->token);
}

/* Arguments */

static int parse_color(PyObject *value, int64_t *color)
{
    const char *text = PyUnicode_Check(value) ? PyUnicode_AsUTF8(value) : NULL;
    *color = -1;
    if (text && text[0] == '#' && strlen(text) == 7 && strspn(text + 1, "0123456789abcdefABCDEF") == 6)
        *color = strtol(text + 1, NULL, 16);
    else if (PyLong_Check(value))
        *color = PyLong_AsLongLong(value);
    if (*color >= 0 && *color <= 0xFFFFFF)
        return 0;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "color must be 0xRRGGBB or '#rrggbb', not %R", value);
    return -1;
}

static int parse_line(PyObject *value, int64_t *line)
{
    *line = PyLong_AsLongLong(value);
    if (*line >= 0 && *line <= INT32_MAX)
        return 0;
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "line must be a line number, not %R", value);
    return -1;
}

static int parse_string(PyObject *value, const char *what, PyObject **field)
{
    if (!PyUnicode_Check(value)) {
        PyErr_Format(PyExc_TypeError, "%s must be a str, not %s", what, Py_TYPE(value)->tp_name);
        return -1;
    }
    Py_XSETREF(*field, Py_NewRef(value));
    return 0;
}

static int parse_keyword(Zone *zone, PyObject *keyword, PyObject *value)
{
    const char *key = PyUnicode_AsUTF8(keyword);
    bool none = value == Py_None;
    if (!key)
        return -1;
    if (!strcmp(key, "color"))
        return none ? 0 : parse_color(value, &zone->color);
    if (!strcmp(key, "category"))
        return none ? 0 : parse_string(value, key, &zone->category);
    if (!strcmp(key, "text"))
        return none || (zone->text = PyObject_Str(value)) ? 0 : -1;
    if (!strcmp(key, "value"))
        return none || (zone->value = as_number(value)) ? 0 : -1;
    if (!strcmp(key, "file"))
        return none || PyUnicode_FSDecoder(value, &zone->file) ? 0 : -1;
    if (!strcmp(key, "line"))
        return none ? 0 : parse_line(value, &zone->line);
    if (!strcmp(key, "name") && !zone->name)
        return none ? 0 : parse_string(value, key, &zone->name);
    PyErr_Format(PyExc_TypeError, "unexpected keyword argument %R", keyword);
    return -1;
}

static Zone *zone_allocate(void)
{
    static uint32_t last_token;
    Zone *zone = PyObject_New(Zone, &ZoneType);
    if (zone) {
        *zone = (Zone){.ob_base = zone->ob_base, .line = -1, .color = -1};
        zone->token = (int32_t)(last_token++ % (FIRST_NATIVE_TOKEN - 1)) + 1;
    }
    return zone;
}

static Zone *zone_make(PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    if (count > 1) {
        PyErr_SetString(PyExc_TypeError, "only the name can be given by position");
        return NULL;
    }
    Zone *zone = zone_allocate();
    if (!zone)
        return NULL;
    zone->code = running_code(&zone->offset);
    int failed = count && args[0] != Py_None && parse_string(args[0], "name", &zone->name);
    for (Py_ssize_t i = 0; keywords && !failed && i < PyTuple_GET_SIZE(keywords); i++)
        failed = parse_keyword(zone, PyTuple_GET_ITEM(keywords, i), args[count + i]);
    if (failed)
        Py_CLEAR(zone);
    return zone;
}

/* The type */

static PyObject *decorate(PyObject *self, PyObject *args, PyObject *keywords)
{
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:zone", (char *[]){"", NULL}, &function))
        return NULL;
    PyObject *module = PyImport_ImportModule("tracereel._probe.decorator");
    PyObject *wrapper = module ? PyObject_CallMethod(module, "decorate", "OO", self, function) : NULL;
    Py_XDECREF(module);
    return wrapper;
}

static PyObject *zone_new(PyObject *type, PyObject *const *args, size_t nargsf, PyObject *keywords)
{
    Py_ssize_t count = PyVectorcall_NARGS(nargsf);
    if (likely(count != 1 || PyUnicode_Check(args[0]) || args[0] == Py_None))
        return (PyObject *)zone_make(args, count, keywords);
    PyObject *zone = (PyObject *)zone_make(args + 1, 0, keywords);
    PyObject *wrapper = zone ? PyObject_CallOneArg(zone, args[0]) : NULL;
    Py_XDECREF(zone);
    return wrapper;
}

static PyObject *zone_new_from_tuple(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    return PyVectorcall_Call((PyObject *)type, args, keywords);
}

static void zone_dealloc(Zone *zone)
{
    Py_XDECREF(zone->name);
    Py_XDECREF(zone->category);
    Py_XDECREF(zone->file);
    Py_XDECREF(zone->text);
    Py_XDECREF(zone->value);
    Py_XDECREF(zone->code);
    Py_XDECREF(zone->module);
    Py_XDECREF(zone->open_spans);
    PyObject_Free(zone);
}

static PyObject *zone_enter(Zone *zone, PyObject *unused)
{
    zone_begin(zone);
    return Py_NewRef(zone);
}

static PyObject *zone_exit(Zone *zone, PyObject *const *args, Py_ssize_t count)
{
    zone_end(zone);
    Py_RETURN_NONE;
}

static PyObject *attach_detail(Zone *zone, const char *kind, PyObject *detail)
{
    if (!detail)
        return NULL;
    send_detail(zone, kind, detail);
    Py_DECREF(detail);
    Py_RETURN_NONE;
}

static PyObject *zone_text(Zone *zone, PyObject *text)
{
    return is_open(zone) ? attach_detail(zone, "text", PyObject_Str(text)) : Py_NewRef(Py_None);
}

static PyObject *zone_value(Zone *zone, PyObject *value)
{
    return attach_detail(zone, "value", as_number(value));
}

/* _for_function(name, code, module, covers_awaits): this zone as the decorator of one function.
 * `module` is None unless the zone could stand for the function's own call. */
static PyObject *zone_for_function(Zone *zone, PyObject *args)
{
    PyObject *name, *code, *module;
    int covers_awaits;
    bool parsed = PyArg_ParseTuple(args, "UOOp", &name, &code, &module, &covers_awaits);
    Zone *copy = parsed ? zone_allocate() : NULL;
    if (!copy)
        return NULL;
    bool has_code = PyCode_Check(code);
    copy->name = Py_NewRef(zone->name ? zone->name : name);
    copy->category = Py_XNewRef(zone->category);
    copy->file = Py_XNewRef(zone->file);
    copy->text = Py_XNewRef(zone->text);
    copy->value = Py_XNewRef(zone->value);
    copy->code = (PyCodeObject *)Py_XNewRef(has_code ? code : (PyObject *)zone->code);
    copy->offset = has_code ? -1 : zone->offset;
    copy->line = zone->line;
    copy->color = zone->color;
    copy->covers_awaits = covers_awaits;
    if (has_code && !PyUnicode_Compare(copy->name, copy->code->co_qualname)) {
        bool resumes = copy->code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
        if (!resumes && PyUnicode_CheckExact(module) && !zone->text && !zone->value)
            copy->module = Py_NewRef(module);
        else
            code_give_up_name(copy->code);
    }
    return (PyObject *)copy;
}

static PyMethodDef zone_methods[] = {
    {"__enter__", (PyCFunction)zone_enter, METH_NOARGS, NULL},
    {"__exit__", _PyCFunction_CAST(zone_exit), METH_FASTCALL, NULL},
    {"text", (PyCFunction)zone_text, METH_O,
     "text($self, text, /)\n--\n\nAdd a line of text to the running zone."},
    {"value", (PyCFunction)zone_value, METH_O,
     "value($self, value, /)\n--\n\nAttach a number to the running zone."},
    {"_for_function", (PyCFunction)zone_for_function, METH_VARARGS, NULL},
    {NULL},
};

#define ZONE_SIGNATURE \
    "(name=None, *, color=None, category=None, text=None, value=None, file=None, line=None)\n--\n\n"

static PyTypeObject ZoneType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel.zone",
    .tp_doc = "zone" ZONE_SIGNATURE "A named stretch of time: a context manager or a decorator.",
    .tp_basicsize = sizeof(Zone),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = zone_new_from_tuple,
    .tp_vectorcall = zone_new,
    .tp_dealloc = (destructor)zone_dealloc,
    .tp_call = decorate,
    .tp_methods = zone_methods,
};

/* begin and end */

/* Borrowed: the spans that this thread began and nobody has ended, oldest first. */
static PyObject *open_spans(void)
{
    PyObject *locals = PyThreadState_GetDict(), *empty = locals ? PyDict_New() : PyErr_NoMemory();
    PyObject *spans = empty ? PyDict_SetDefault(locals, (PyObject *)&ZoneType, empty) : NULL;
    Py_XDECREF(empty);
    return spans;
}

static PyObject *begin(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    PyObject *spans = open_spans();
    Zone *zone = spans ? zone_make(args, count, keywords) : NULL;
    if (!zone || PyDict_SetItem(spans, (PyObject *)zone, Py_None) < 0) {
        Py_XDECREF(zone);
        return NULL;
    }
    zone->open_spans = Py_NewRef(spans);
    zone_begin(zone);
    return (PyObject *)zone;
}

static PyObject *end_latest(void)
{
    PyObject *spans = open_spans();
    if (!spans || !PyDict_GET_SIZE(spans))
        return spans ? Py_NewRef(Py_None) : NULL;
    PyObject *item = PyObject_CallMethod(spans, "popitem", NULL);
    if (!item)
        return NULL;
    Zone *zone = (Zone *)PyTuple_GET_ITEM(item, 0);
    zone_end(zone);
    Py_CLEAR(zone->open_spans);
    Py_DECREF(item);
    Py_RETURN_NONE;
}

static PyObject *end(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    if (count == 0 || (count == 1 && args[0] == Py_None))
        return end_latest();
    if (count > 1 || !Py_IS_TYPE(args[0], &ZoneType))
        return PyErr_Format(PyExc_TypeError, "end() takes the span that begin() returned, or nothing");
    Zone *zone = (Zone *)args[0];
    if (!zone->open_spans)
        Py_RETURN_NONE;
    zone_end(zone);
    int failed = PyDict_DelItem(zone->open_spans, args[0]);
    Py_CLEAR(zone->open_spans);
    return failed ? NULL : Py_NewRef(Py_None);
}

int zone_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"begin", _PyCFunction_CAST(begin), METH_FASTCALL | METH_KEYWORDS,
         "begin" ZONE_SIGNATURE "Begin a span that fits no scope, and return it for end()."},
        {"end", _PyCFunction_CAST(end), METH_FASTCALL,
         "end(span=None, /)\n--\n\nEnd a span, on any thread; by default this thread's latest."},
        {NULL},
    };
    return PyModule_AddType(module, &ZoneType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
