/* What the probe's files share. Everything runs under the GIL unless it says otherwise. */
#ifndef TRACEREEL_PROBE_H
#define TRACEREEL_PROBE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "compat.h"
#include "pool.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#pragma GCC visibility push(hidden)

typedef struct {
    Slot *cursor, *limit; /* equal when there is no chunk or no room */
    Chunk *chunk;
    uint64_t position;
    uint32_t id, tid;
} Stream;

typedef struct Thread {
    Stream stream;
    int32_t level;        /* calls less returns; below 0 once frames older than the hook return */
    int32_t paused_level; /* calls up to this level began before the pause */
    uint32_t epoch;       /* the recording that `stream` belongs to */

    uint64_t gap_start, gap_count; /* events being dropped; gap_start is 0 when none are */
    int32_t gap_level;             /* the lowest level that returned during the gap */
    int32_t gap_token;             /* the last zone that ended during the gap, or -1 */

    unsigned long ident;
    Py_hash_t name_hash;
    int name_tries; /* how many more events look for the name that `threading` gave it */
    char *given_name; /* not a Python object: it is freed without the GIL */

    uintptr_t stack_low, stack_guard; /* the frame evaluator leaves this much C stack alone */
    int profiled_frames;              /* open calls that the profile hook recorded */

    struct Thread *previous, *next;
} Thread;

typedef struct {
    uint32_t open_gate; /* equals `epoch` while calls may take the fast path */
    int use_cycles;
    Py_ssize_t code_slot;
    uint32_t epoch; /* tells this recording's cached site ids from earlier ones */
    bool recording, paused, awaiting_main, tracing_calls;
    bool wait_when_full;
    PoolHeader *pool;
    size_t pool_size;
    Stream definitions;
    char folder[PATH_MAX];
    PyObject *own_prefix; /* the package's folder: calls into it are not recorded */
} Probe;

extern Probe probe;
extern THREAD_LOCAL Thread *current_thread;

static inline uint64_t now(void) { return read_ticks(probe.use_cycles); }

static inline void update_gate(void)
{
    bool open = probe.recording && !probe.paused && !probe.awaiting_main;
    probe.open_gate = open ? probe.epoch : UINT32_MAX;
}

/* stream.c: chunks, waiting and dropping */

int pool_attach(int fd, size_t size);
void pool_detach(void);
void stream_seal(Stream *stream);
bool stream_make_room(Stream *stream, bool may_wait);
bool thread_make_room(Thread *thread);
void thread_drop(Thread *thread, uint64_t count);
bool ring_collector(void);

static inline void stream_publish(Stream *stream, Slot *end)
{
    stream->cursor = end;
    STORE_RELEASE(stream->chunk->length, (uint32_t)(end - stream->chunk->slots));
}

static inline Slot make_slot(uint64_t ticks, int kind, uint32_t id, int32_t argument)
{
    return (Slot){ticks, id, (int32_t)((uint32_t)argument << KIND_BITS | (uint32_t)kind)};
}

/* The caller has made sure of room. */
static inline void stream_put(Stream *stream, int kind, uint32_t id, int32_t argument)
{
    Slot *slot = stream->cursor;
    *slot = make_slot(now(), kind, id, argument);
    stream_publish(stream, slot + 1);
}

static inline bool has_room(const Thread *thread)
{
    return thread->stream.cursor < thread->stream.limit;
}

/* notes.c: everything that is not a call or a zone. In a format, `s` is a C string, `i` an
 * int64_t, and `O` a str, int, float, None or NULL. These raise nothing. */

PyObject *note_pack(const char *format, ...);
bool note_write(Stream *stream, PyObject *packed);
bool note_define(PyObject *packed);
void note_send(PyObject *packed);

/* threads.c */

void threads_init(void);
Thread *thread_create(void);
void thread_join_recording(Thread *thread);
void thread_look_for_name(Thread *thread);
int thread_set_name(Thread *thread, PyObject *name);
void threads_refresh_names(void);
void threads_seal(void);
void threads_mark_pause(void);
void threads_leave_pool(void);

static inline Thread *this_thread(void)
{
    Thread *thread = current_thread;
    return likely(thread) ? thread : thread_create();
}

/* sites.c: names and source locations. Site 0 means that none could be defined. */

typedef struct {
    PyObject *name, *function, *file, *category;
    int64_t line, color; /* a colour of -1 is none */
} Site;

uint32_t site_define(const Site *site);
int sites_begin(void);

/* A code object's tag: its epoch and flags in the high half, its site in the low one. */
enum { TAG_HIDDEN = 1, TAG_RENAMES_THREAD = 2, EPOCH_STEP = 4 };

uint64_t code_define(PyCodeObject *code);
void code_set_tag(PyCodeObject *code, uint32_t flags, uint32_t site);

static inline uint64_t code_tag(PyCodeObject *code) { return code_extra(code, probe.code_slot); }
static inline uint32_t tag_flags(uint64_t tag) { return (uint32_t)(tag >> 32) % EPOCH_STEP; }

static inline bool tag_is_current(uint64_t tag)
{
    return (uint32_t)(tag >> 32) - tag_flags(tag) == probe.epoch;
}

/* calls.c: where all hooks meet */

void record_call_slowly(Thread *thread, PyCodeObject *code, bool frame_is_current);
void record_return_slowly(Thread *thread, PyCodeObject *code, int32_t level);

static inline void record_call(Thread *thread, PyCodeObject *code, bool frame_is_current)
{
    uint64_t tag = code_tag(code);
    int32_t level = ++thread->level;
    if (likely(tag >> 32 == probe.open_gate && has_room(thread) && !thread->name_tries))
        stream_put(&thread->stream, EVENT_CALL, (uint32_t)tag, level);
    else
        record_call_slowly(thread, code, frame_is_current);
}

static inline void record_return(Thread *thread, PyCodeObject *code)
{
    uint64_t tag = code_tag(code);
    int32_t level = thread->level--;
    if (likely(tag >> 32 == probe.open_gate && has_room(thread)))
        stream_put(&thread->stream, EVENT_RETURN, (uint32_t)tag, level);
    else
        record_return_slowly(thread, code, level);
}

/* Each of these adds its names to the module. */

int hooks_init(PyObject *module); /* evaluator.c on 3.11, monitoring.c from 3.12 */
int zone_init(PyObject *module);
int marks_init(PyObject *module);

/* marks.c */

PyObject *as_number(PyObject *value);

#pragma GCC visibility pop

#endif
