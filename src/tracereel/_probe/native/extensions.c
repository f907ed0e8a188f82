/* The other end of tracereel.h. Nothing here needs the GIL, and nothing may touch Python.
 *
 * A thread holds its own lock while it writes, which keeps others from sealing its chunk or
 * unmapping the pool. Python's own events have the GIL for that, if there is one.
 */
#include "probe.h"

#include <dlfcn.h>
#include <link.h>

#define TRACEREEL_IMPLEMENTATION
#include "../../include/tracereel.h"

__attribute__((visibility("default"))) extern tracereel_api tracereel_api_v1;

void extensions_update(void)
{
    STORE_RELEASE(tracereel_api_v1.is_idle, probe.is_idle);
    STORE_RELEASE(tracereel_api_v1.recording, probe.recording ? probe.epoch : 0);
}

static void send_name(Thread *thread)
{
    thread->name_tries = 0;
    definitions_lock();
    note_write_plain(&probe.definitions, "sis", "thread_name", (int64_t)thread->stream.id, thread->given_name);
    definitions_unlock();
}

static __attribute__((noinline)) void join_recording(Thread *thread)
{
    thread_join_recording(thread);
    thread->native.epoch = probe.epoch;
    thread->native.depth = 0;
    /* Zones that outlive their call are found by token, so threads should not count in step. */
    thread->native.last_token = (uint16_t)(thread->stream.id * 40503);
    if (thread->given_name)
        send_name(thread);
}

/* Takes the calling thread's lock and returns the thread, or NULL if there is no recording. */
static inline Thread *enter(void)
{
    Thread *thread = likely(this_thread) ? this_thread : thread_create(false);
    if (unlikely(!thread))
        return NULL;
    if (!FREE_THREADED || !thread->depth++) /* Else a finalizer that the probe set off has come here. */
        thread_hold(thread, HELD_BRIEFLY);
    if (unlikely(!probe.recording)) {
        thread_release_own(thread);
        return NULL;
    }
    if (unlikely(thread->native.epoch != probe.epoch))
        join_recording(thread);
    return thread;
}

static __attribute__((noinline)) uint32_t define(tracereel_site *site)
{
    definitions_lock();
    uint64_t key = site->key;
    if (key >> 32 != probe.epoch) {
        bool sent = note_write_plain(&probe.definitions, "ssssiis", "site", site->name, site->function,
                                     site->file, (int64_t)site->line, (int64_t)-1, "native");
        key = sent ? (uint64_t)probe.epoch << 32 | ++probe.last_site : 0;
        STORE_RELEASE(site->key, key);
    }
    definitions_unlock();
    return (uint32_t)key;
}

/* A zone's handle has its site, then the low bits of its recording's number, then its token.
 * If its begin was dropped, it has no site. */
static inline uint16_t recording_bits(void) { return (uint16_t)(probe.epoch / EPOCH_STEP); }

static inline uint64_t begin_in(Thread *thread, tracereel_site *site)
{
    uint64_t key = LOAD_ACQUIRE(site->key);
    uint32_t id = likely(key >> 32 == probe.epoch) ? (uint32_t)key : define(site);
    if (unlikely(!taking_marks()))
        return 0;
    if (unlikely(!id || !(has_room(thread) || thread_make_room(thread)))) {
        thread_drop_zone(thread);
        return (uint64_t)recording_bits() << 16 | 1;
    }
    uint16_t token = ++thread->native.last_token;
    stream_put(&thread->stream, EVENT_ZONE_BEGIN, id, FIRST_NATIVE_TOKEN + token);
    return (uint64_t)id << 32 | (uint64_t)recording_bits() << 16 | token;
}

static inline void end_in(Thread *thread, uint64_t zone)
{
    bool is_current = (uint16_t)(zone >> 16) == recording_bits();
    if (likely(zone >> 32 && is_current))
        thread_end_zone(thread, (uint32_t)(zone >> 32), FIRST_NATIVE_TOKEN + (uint16_t)zone);
    else if (zone && is_current)
        thread_end_dropped_zone(thread);
}

static uint64_t begin_scope(tracereel_site *site)
{
    Thread *thread = enter();
    if (unlikely(!thread))
        return 0;
    uint64_t zone = begin_in(thread, site);
    thread_release_own(thread);
    return zone;
}

static void end_scope(uint64_t zone)
{
    Thread *thread = enter();
    if (unlikely(!thread))
        return;
    end_in(thread, zone);
    thread_release_own(thread);
}

static __attribute__((noinline)) void grow(NativeZones *zones)
{
    uint64_t *open = realloc(zones->open, (2 * (size_t)zones->capacity + 64) * sizeof *open);
    if (open) {
        zones->open = open;
        zones->capacity = 2 * zones->capacity + 64;
    }
}

static void begin_span(tracereel_site *site)
{
    Thread *thread = enter();
    if (unlikely(!thread))
        return;
    NativeZones *zones = &thread->native;
    if (unlikely(zones->depth == zones->capacity))
        grow(zones);
    if (likely(zones->depth < zones->capacity))
        zones->open[zones->depth] = begin_in(thread, site);
    else
        thread_drop(thread, 1);
    zones->depth += !probe.is_idle;
    thread_release_own(thread);
}

static void end_span(void)
{
    Thread *thread = enter();
    if (unlikely(!thread))
        return;
    NativeZones *zones = &thread->native;
    /* At depth 0, it began before the recording did. */
    if (likely(zones->depth && --zones->depth < zones->capacity))
        end_in(thread, zones->open[zones->depth]);
    thread_release_own(thread);
}

#define SEND(...)                                                                                  \
    Thread *thread = enter();                                                                      \
    if (!thread)                                                                                   \
        return;                                                                                    \
    if (taking_marks() && !(thread_make_room(thread) && note_write_plain(&thread->stream, __VA_ARGS__))) \
        thread_drop(thread, 1);                                                                    \
    thread_release_own(thread)

static const char *or_empty(const char *text) { return text ? text : ""; }

static void send_counter(const char *name, double value) { SEND("ssdO", "counter", or_empty(name), value, NULL); }
static void send_integer(const char *name, int64_t value) { SEND("ssiO", "counter", or_empty(name), value, NULL); }
static void send_message(const char *text) { SEND("sss", "message", or_empty(text), "info"); }

static void name_thread(const char *name)
{
    Thread *thread = this_thread ? this_thread : thread_create(false);
    if (!thread || !name)
        return;
    thread_keep_name(thread, name);
    if (thread->given_name && enter()) {
        send_name(thread);
        thread_release_own(thread);
    }
}

tracereel_api tracereel_api_v1 = {
    0, 0, begin_scope, end_scope, begin_span, end_span, send_counter, send_integer, send_message, name_thread,
};

static int list_library(struct dl_phdr_info *library, size_t size, void *names)
{
    PyObject *name = PyBytes_FromString(library->dlpi_name);
    int failed = !name || PyList_Append(names, name) < 0;
    Py_XDECREF(name);
    return failed;
}

/* Code that is loaded later finds the API by its name. Code that is loaded already is told. */
int extensions_init(void)
{
    Dl_info self;
    if (dladdr(&tracereel_api_v1, &self))
        dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
    /* They are listed first, since the loader must not be called from inside its own walk. */
    PyObject *names = PyList_New(0);
    int failed = !names || dl_iterate_phdr(list_library, names);
    for (Py_ssize_t i = 0; !failed && i < PyList_GET_SIZE(names); i++) {
        const char *name = PyBytes_AS_STRING(PyList_GET_ITEM(names, i));
        void *library = dlopen(*name ? name : NULL, RTLD_LAZY | RTLD_NOLOAD);
        const tracereel_api **link = library ? dlsym(library, "tracereel_link_v1") : NULL;
        if (link)
            STORE_RELEASE(*link, &tracereel_api_v1);
        if (library)
            dlclose(library);
    }
    dlerror();
    Py_XDECREF(names);
    return failed ? -1 : 0;
}
