/* Recording a zone's begin, details and end. */
#include "zone.h"

/* A `with zone("x")` makes a new object each time, so sites are also cached by the calling place.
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
static BriefLock cache_locks[CACHED_SITES];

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
    size_t index = (key * 0x9E3779B97F4A7C15u >> 40) % CACHED_SITES;
    CachedSite *entry = &cached_sites[index];
    brief_lock(&cache_locks[index]);
    bool is_cached = entry->epoch == probe.epoch && entry->code == zone->code && entry->name == zone->name
                     && entry->offset == zone->offset && entry->category == zone->category
                     && entry->color == zone->color;
    uint32_t site = entry->site;
    brief_unlock(&cache_locks[index]);
    if (!is_cached && (site = define_site(zone))) {
        brief_lock(&cache_locks[index]);
        CachedSite old = *entry;
        *entry = (CachedSite){(PyCodeObject *)Py_XNewRef(zone->code), Py_XNewRef(zone->name),
                              Py_XNewRef(zone->category), zone->color, zone->offset, probe.epoch, site};
        brief_unlock(&cache_locks[index]);
        Py_XDECREF(old.code);
        Py_XDECREF(old.name);
        Py_XDECREF(old.category);
    }
    return site;
}

static inline void learn_site(Zone *zone)
{
    uint32_t epoch = probe.epoch;
    if (zone->epoch == epoch && zone->site)
        return;
    uint32_t site = find_site(zone);
    brief_lock(&zone->lock);
    if (zone->epoch != epoch || !zone->site) {
        zone->open = 0;
        zone->site = site;
        zone->epoch = epoch;
    }
    brief_unlock(&zone->lock);
}

static void report_task(Thread *thread, uint32_t task)
{
    if (task != thread->reported_task && probe.recording && thread_make_room(thread)) {
        stream_put(&thread->stream, EVENT_TASK, task, 0);
        thread->reported_task = task;
    }
}

/* Tasks can share a zone object, so its ends and details must say whose they are. */
static inline void report_task_of(Thread *thread, Zone *zone)
{
    if (unlikely(zone->was_in_task) && zone_is_open(zone))
        report_task(thread, current_task(thread));
}

void zone_add_detail(Zone *zone, const char *kind, PyObject *detail)
{
    ENTER(thread);
    if (!thread || !detail || !zone_is_open(zone))
        return;
    report_task_of(thread, zone);
    Entry *entry = entry_find(thread, zone->token);
    if (!entry || entry->epoch == probe.epoch)
        note_send(thread, note_pack("siO", kind, (int64_t)zone->token, detail));
}

/* A decorator that adds no name would double the function's own zone. It lends that zone its
 * site instead. */
static bool lend_site_to_call(Thread *thread, Zone *zone)
{
    if (!probe.tracing_calls || thread->calls.level >= probe.max_depth)
        return false;
    uint64_t tag = code_tag(zone->code);
    if (!tag_is_current(tag)) {
        PyObject *module = dict_get(PyImport_GetModuleDict(), zone->module);
        tag = code_classify(zone->code, module && PyModule_Check(module) ? PyModule_GetDict(module) : Py_None);
        Py_XDECREF(module);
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
    report_task(thread, task);
    if (task)
        zone->was_in_task = true;
    return task && (zone->covers_awaits || !probe.sees_every_await) ? EVENT_SPAN_BEGIN : EVENT_ZONE_BEGIN;
}

static uint32_t drop_begin(Thread *thread, Zone *zone)
{
    if (zone->open_spans || zone->was_in_task) { /* It need not end within what is running now. */
        thread_drop(thread, 1);
        return 0;
    }
    thread_drop_zone(thread);
    return dropped_epoch();
}

/* Records a zone's begin, if it is wanted. Returns the epoch for its Entry. */
static inline uint32_t put_begin(Thread *thread, Zone *zone)
{
    if (unlikely(switched_off)) {
        PyObject *name = zone->name ? zone->name : zone->code ? zone->code->co_qualname : NULL;
        if (is_switched_off(name) || is_switched_off(zone->category))
            return 0;
    }
    learn_site(zone);
    if (is_in_earlier_call(&thread->calls))
        earlier_calls_check(thread, 0);
    if (unlikely(zone->module) && zone->site && lend_site_to_call(thread, zone))
        return 0;
    int kind = EVENT_ZONE_BEGIN;
    if (unlikely(thread->task_is_stale || thread->task.id || thread->reported_task))
        kind = begin_among_tasks(thread, zone);
    if (unlikely(!probe.recording || zone->epoch != probe.epoch)) /* Asking a task lets others run. */
        return 0;
    if (unlikely(!has_room(thread) || thread->name_tries))
        thread_look_for_name(thread);
    if (unlikely(!zone->site || !(has_room(thread) || thread_make_room(thread))))
        return drop_begin(thread, zone);
    zone->open++;
    stream_put(&thread->stream, kind, zone->site, zone->token);
    return probe.epoch;
}

/* A client lists the sites before it captures. Names made at run time must not fill that list. */
static void begin_while_listening(Thread *thread, Zone *zone)
{
    if (probe.is_idle && probe.last_site < MOST_IDLE_SITES)
        learn_site(zone);
    if (thread->is_main && !thread->entry_count)
        thread->frame_start = now();
}

static inline void begin(Zone *zone)
{
    ENTER(thread);
    if (unlikely(!thread))
        return;
    if (probe.recording)
        follow_context(thread);
    if (unlikely(probe.is_listening) && probe.recording)
        begin_while_listening(thread, zone);
    uint32_t epoch = taking_marks() ? put_begin(thread, zone) : 0;
    if (unlikely(thread->entry_count == MOST_ENTRIES))
        entry_forget(thread, thread->entries);
    thread->entries[thread->entry_count++] = (Entry){zone->token, epoch, thread->owner};
    if (unlikely(zone->text || zone->value) && epoch && epoch == probe.epoch) {
        zone_add_detail(zone, "text", zone->text);
        zone_add_detail(zone, "value", zone->value);
    }
}

/* Removes the zone's Entry and returns its epoch. One that this thread does not know may have been
 * recorded. */
static inline uint32_t take_entry(Thread *thread, int32_t token)
{
    int latest = thread->entry_count - 1;
    if (likely(latest >= 0 && thread->entries[latest].token == token
               && thread->entries[latest].owner == thread->owner))
        return thread->entries[--thread->entry_count].epoch;
    Entry *entry = entry_find(thread, token);
    uint32_t epoch = entry ? entry->epoch : probe.epoch;
    if (entry)
        entry_forget(thread, entry);
    return epoch;
}

static inline void end(Zone *zone)
{
    ENTER(thread);
    if (unlikely(!thread))
        return;
    report_task_of(thread, zone);
    uint32_t epoch = take_entry(thread, zone->token);
    if (unlikely(thread->frame_start) && !thread->entry_count) {
        time_frame(FRAMES_BY_ZONE, thread->frame_start);
        thread->frame_start = 0;
    }
    if (epoch != probe.epoch) {
        if (epoch == dropped_epoch())
            thread_end_dropped_zone(thread);
        return;
    }
    brief_lock(&zone->lock);
    bool was_open = zone_is_open(zone);
    if (was_open)
        zone->open--;
    brief_unlock(&zone->lock);
    if (was_open)
        thread_end_zone(thread, zone->site, zone->token);
}

PyObject *zone_enter(Zone *zone, PyObject *unused)
{
    begin(zone);
    return Py_NewRef(zone);
}

PyObject *zone_exit(Zone *zone, PyObject *const *args, Py_ssize_t count)
{
    end(zone);
    Py_RETURN_NONE;
}
